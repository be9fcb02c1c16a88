//! The registration files of application services.

use std::path::Path;

use weft_store::config::Config;

/// Reads the files that `config` lists. A failure gives the file's place in that list, and names the file and the cause.
#[expect(clippy::disallowed_methods, reason = "a config is read before there is a runtime")]
pub(super) fn read_files(config: &mut Config, folder: &Path) -> Result<(), (usize, String)> {
    for (index, path) in config.appservices.iter().enumerate() {
        let path = folder.join(path);
        let added = std::fs::read_to_string(&path)
            .map_err(|error| format!("can't read it: {error}"))
            .and_then(|text| {
                serde_norway::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())
            })
            .and_then(|registration| config.services.add(registration, &config.server_name));
        added.map_err(|cause| (index, format!("{}: {cause}", path.display())))?;
    }
    Ok(())
}

//! Reading RocksDB's folder while another process may be writing to it.
//!
//! RocksDB only appends to files, and deletes one only after its manifest has stopped naming it. So files that were
//! opened while the manifest stood still are one consistent store, and stay readable for as long as they are open.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, ErrorKind},
    path::Path,
    time::Duration,
};

use super::{OpenError, wal::UNSYNCED};

const ATTEMPTS: usize = 200;
const PAUSE: Duration = Duration::from_millis(20);

/// `None` for a file that was deleted after it was listed.
pub(super) fn present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    outcome.map(Some).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

pub(super) fn names(store: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(store)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Changes whenever the files that make up the store do.
fn outline(store: &Path) -> io::Result<impl PartialEq + use<>> {
    let mut files = BTreeMap::new();
    for name in names(store)? {
        if name.starts_with("MANIFEST-") {
            files.insert(name.clone(), present(fs::metadata(store.join(name)))?.map(|file| file.len()));
        } else if name.ends_with(".log") {
            files.insert(name, None);
        }
    }
    Ok((fs::read(store.join("CURRENT"))?, files))
}

/// Repeats `open` until the store's files stayed the same while it ran.
pub(super) fn steadily<T>(store: &Path, open: impl Fn() -> Result<T, OpenError>) -> Result<T, OpenError> {
    for _ in 0..ATTEMPTS {
        let before = outline(store).map_err(OpenError::at(store))?;
        let opened = open();
        if outline(store).map_err(OpenError::at(store))? == before {
            return opened;
        }
        std::thread::sleep(PAUSE);
    }
    Err(OpenError::at(store)("its files change too fast to be read; try again when the daemon is less busy"))
}

/// Each file of the store by name, open, and with the length that it had at one moment.
pub(super) fn hold(store: &Path) -> Result<Vec<(String, File, fs::Metadata)>, OpenError> {
    let open = || {
        let mut files = Vec::new();
        for name in names(store)? {
            let is_data = ["CURRENT", UNSYNCED].contains(&name.as_str())
                || name.starts_with("MANIFEST-")
                || [".log", ".sst", ".blob"].iter().any(|end| name.ends_with(end));
            if is_data && let Some(file) = present(File::open(store.join(&name)))? {
                let metadata = file.metadata()?;
                files.push((name, file, metadata));
            }
        }
        io::Result::Ok(files)
    };
    steadily(store, || open().map_err(OpenError::at(store)))
}

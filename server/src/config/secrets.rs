//! Secrets from files: `shared_secret_file = "path"` stands for `shared_secret = "its first line"`.

use std::path::Path;

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::Fault;

const SECRETS: [&str; 8] = [
    "signing_key",
    "shared_secret",
    "secret_access_key",
    "client_secret",
    "bind_password",
    "password",
    "secret",
    "postgres",
];

#[expect(clippy::disallowed_methods, reason = "a config is read before there is a runtime")]
pub(super) fn read_files(table: &mut DeTable<'_>, folder: &Path) -> Result<(), Fault> {
    for (_, value) in table.iter_mut() {
        if let DeValue::Table(section) = value.get_mut() {
            read_files(section, folder)?;
        }
    }
    for name in SECRETS {
        // The parser's own message would quote the secret.
        if let Some(secret) = table.get(name).filter(|secret| !secret.get_ref().is_str()) {
            return Err(Fault(secret.span().start, format!("{name} must be a string, in quotes")));
        }
        let Some(path) = table.remove(format!("{name}_file").as_str()) else { continue };
        let span = path.span();
        let fault = |message: String| Fault(span.start, message);
        let path = folder.join(path.get_ref().as_str().ok_or_else(|| fault(format!("{name}_file must be a path")))?);
        let text =
            std::fs::read_to_string(&path).map_err(|error| fault(format!("can't read {}: {error}", path.display())))?;
        let secret = text.trim_start_matches('\u{feff}').lines().map(str::trim).find(|line| !line.is_empty());
        let secret = secret.ok_or_else(|| fault(format!("{} is empty", path.display())))?;
        let value = Spanned::new(span.clone(), DeValue::String(secret.to_owned().into()));
        if table.insert(Spanned::new(span.clone(), name.into()), value).is_some() {
            return Err(fault(format!("give {name} or {name}_file, not both")));
        }
    }
    Ok(())
}

//! Reading a config, with messages that name the line or the variable at fault.

mod appservices;
mod overrides;
mod proxy;
mod secrets;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde::Deserialize;
use toml::de::{DeTable, Deserializer};
use weft_event::Signer;
use weft_store::config::Config;

use self::overrides::Override;

/// What `weft serve` runs on when it is given no file.
pub const BUILT_IN: &str = "server_name = \"localhost\"";

/// The keys that end up in the last section when they are added to the end of a file.
const ABOVE_SECTIONS: [&str; 6] =
    ["appservices", "data_dir", "listeners", "server_name", "signing_key", "trusted_proxies"];

#[derive(Debug, thiserror::Error)]
#[error("{place}: {message}")]
pub struct ConfigError {
    /// A line, or an environment variable.
    pub place: String,
    pub message: String,
}

/// What is wrong, and at which byte.
struct Fault(usize, String);

impl From<toml::de::Error> for Fault {
    fn from(error: toml::de::Error) -> Self {
        Self(error.span().map_or(0, |span| span.start), with_suggestion(error.message()))
    }
}

/// Parses a config whose relative paths start at `folder`.
pub fn parse(text: &str, folder: &Path) -> Result<Config, ConfigError> {
    parse_with(text, folder, [])
}

/// As [`parse`], with the `WEFT__` variables of `environment` laid over the file, and its proxy variables under it.
pub fn parse_with(
    text: &str,
    folder: &Path,
    environment: impl IntoIterator<Item = (String, String)>,
) -> Result<Config, ConfigError> {
    let environment = Vec::from_iter(environment);
    let mut overrides = Override::all(environment.clone(), text.len() + 1);
    let mut outcome = read(text, folder, &overrides);
    while let Err(Fault(at, message)) = &outcome
        && message.contains("a string")
        && overrides.iter_mut().rfind(|one| one.start <= *at).is_some_and(Override::read_as_text)
    {
        outcome = read(text, folder, &overrides);
    }
    let mut config = outcome.map_err(|Fault(at, message)| {
        let line = || format!("line {}", 1 + text.bytes().take(at).filter(|byte| *byte == b'\n').count());
        let place = overrides.iter().rfind(|one| one.start <= at).map_or_else(line, |one| one.variable.clone());
        let invisible = text.get(at..).and_then(|rest| rest.lines().next()).is_some_and(|rest| rest.contains('\u{a0}'));
        let hint =
            if invisible { "; this line has a no-break space, which TOML does not take for a space" } else { "" };
        ConfigError { place, message: message + hint }
    })?;
    proxy::complete(&mut config.proxy, &environment)?;
    Ok(config)
}

fn read(text: &str, folder: &Path, overrides: &[Override]) -> Result<Config, Fault> {
    let mut table = DeTable::parse(text)?;
    overrides.iter().try_for_each(|one| one.apply(table.get_mut()))?;
    secrets::read_files(table.get_mut(), folder)?;
    let key_at = table.get_ref().get("signing_key").map_or(0, |key| key.span().start);
    let files = table.get_ref().get("appservices").and_then(|files| files.get_ref().as_array());
    let files_at: Vec<usize> = files.into_iter().flatten().map(|file| file.span().start).collect();
    let keys_at = Vec::from_iter(table.get_ref().keys().map(|key| (key.get_ref().to_string(), key.span().start)));
    let mut config = Config::deserialize(Deserializer::from(table))?;
    if let Some((misfit, why)) = config.misfit() {
        return Err(Fault(keys_at.iter().find(|(key, _)| key == misfit).map_or(0, |(_, at)| *at), why.to_owned()));
    }
    if let Some(key) = &config.signing_key {
        Signer::parse(config.server_name.clone(), key).map_err(|error| Fault(key_at, error.to_string()))?;
    }
    appservices::read_files(&mut config, folder)
        .map_err(|(index, message)| Fault(files_at.get(index).copied().unwrap_or(0), message))?;
    let tls = config
        .listeners
        .iter_mut()
        .flat_map(|listener| &mut listener.tls)
        .flat_map(|tls| [&mut tls.cert, &mut tls.key]);
    for path in tls.chain(&mut config.federation.ca_file).chain([&mut config.data_dir]) {
        *path = folder.join(&*path);
    }
    for path in config.cluster.iter_mut().flat_map(|cluster| &mut cluster.ca_file).chain(&mut config.media.directory) {
        *path = folder.join(&*path);
    }
    Ok(config)
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a pointer to the nearest known key.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(unknown) = quoted.next()
        && let Some(nearest) = quoted.min_by_key(|known| strsim::damerau_levenshtein(unknown, known))
    {
        if ABOVE_SECTIONS.contains(&unknown) {
            return format!("`{unknown}` is in no section, so it must come before the first [section]");
        }
        let is_near = strsim::damerau_levenshtein(unknown, nearest) <= (nearest.len() / 3).max(1);
        return match is_near {
            true => format!("unknown key `{unknown}`; the nearest known key is `{nearest}`"),
            false => format!("unknown key `{unknown}`; docs/reference/configuration.md lists the keys"),
        };
    }
    message.to_owned()
}

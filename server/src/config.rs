//! Reading a config, with messages that name the line at fault.

use std::path::Path;

use weft_actors::{config::Config, federation::Signer};

/// What `weft serve` runs on when it is given no file.
pub const BUILT_IN: &str = "server_name = \"localhost\"";

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ConfigError {
    pub line: usize,
    pub message: String,
}

/// Parses a config whose relative paths start at `folder`.
pub fn parse(text: &str, folder: &Path) -> Result<Config, ConfigError> {
    let mut config: Config = toml::from_str(text).map_err(|error| ConfigError {
        line: line_at(text, error.span().map_or(0, |span| span.start)),
        message: with_suggestion(error.message()),
    })?;
    if let Some(key) = &config.signing_key
        && let Err(error) = Signer::parse(config.server_name.clone(), key)
    {
        return Err(ConfigError { line: line_at(text, text.find(key).unwrap_or(0)), message: error.to_string() });
    }
    let tls = config
        .listeners
        .iter_mut()
        .flat_map(|listener| &mut listener.tls)
        .flat_map(|tls| [&mut tls.cert, &mut tls.key]);
    for path in tls.chain(&mut config.federation.ca_file).chain([&mut config.data_dir]) {
        *path = folder.join(&*path);
    }
    Ok(config)
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}

/// Turns serde's "unknown field `a`, expected one of `b`, `c`" into a pointer to the nearest known key.
fn with_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    if message.starts_with("unknown field")
        && let Some(unknown) = quoted.next()
        && let Some(nearest) = quoted.min_by_key(|known| strsim::damerau_levenshtein(unknown, known))
    {
        return format!("unknown key `{unknown}`; the nearest known key is `{nearest}`");
    }
    message.to_owned()
}

//! The subcommands of `weft`.

pub mod audit;
pub mod backup;
mod daemon;
pub mod doctor;
pub mod import;
pub mod init;
pub mod room;
pub mod serve;
pub mod verify_proof;

use std::path::Path;

use anyhow::Context;
use weft_server::config;
use weft_store::config::Config;

fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// Another server's text, with nothing in it that a terminal would act on.
fn plain(text: &str) -> String {
    text.chars()
        .map(|letter| if "'\"".contains(letter) { letter.into() } else { letter.escape_debug().to_string() })
        .collect()
}

fn load_config(file: Option<&Path>) -> anyhow::Result<Config> {
    let Some(file) = file else { return Ok(config::parse_with(config::BUILT_IN, Path::new(""), environment())?) };
    let text = std::fs::read_to_string(file).with_context(|| format!("can't read {}", file.display()))?;
    parse_config(&text, file)
}

fn parse_config(text: &str, file: &Path) -> anyhow::Result<Config> {
    config::parse_with(text, file.parent().unwrap_or(Path::new("")), environment())
        .with_context(|| file.display().to_string())
}

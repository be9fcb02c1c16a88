//! The subcommands of `weft`.

pub mod serve;

use std::path::Path;

use anyhow::Context;
use weft_actors::config::Config;
use weft_server::config;

fn load_config(file: Option<&Path>) -> anyhow::Result<Config> {
    let Some(file) = file else { return Ok(config::parse(config::BUILT_IN, Path::new(""))?) };
    let text = std::fs::read_to_string(file).with_context(|| format!("can't read {}", file.display()))?;
    config::parse(&text, file.parent().unwrap_or(Path::new(""))).with_context(|| file.display().to_string())
}

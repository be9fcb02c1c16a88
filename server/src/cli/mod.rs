//! The subcommands of `weft`.

pub mod audit;
pub mod backup;
pub mod cluster;
mod daemon;
pub mod doctor;
pub mod import;
pub mod init;
pub mod media;
pub mod purge;
pub mod room;
pub mod serve;
mod stand_in;
pub mod token;
pub mod user;
pub mod verify_proof;

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use weft_server::config;
use weft_store::config::Config;

const SYSTEM_CONFIG: &str = "/etc/weft/weft.toml";

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    Text,
    Json,
}

fn environment() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

/// Another server's text, with nothing in it that a terminal would act on.
fn plain(text: &str) -> String {
    text.chars()
        .map(|letter| if "'\"".contains(letter) { letter.into() } else { letter.escape_debug().to_string() })
        .collect()
}

/// The config that a command takes when it is given none. An empty `WEFT_CONFIG` means the built-in one.
fn usual_config() -> Option<PathBuf> {
    match std::env::var_os("WEFT_CONFIG") {
        Some(named) => Some(PathBuf::from(named)).filter(|named| named != Path::new("")),
        // A file in a folder that this user may not enter is not a missing file.
        None => Some(PathBuf::from(SYSTEM_CONFIG)).filter(|file| file.try_exists().unwrap_or(true)),
    }
}

fn describe(config: Option<&Path>) -> String {
    config.map_or_else(|| "using the built-in config".to_owned(), |file| format!("using {}", file.display()))
}

/// Says which config it found, unless it was given one.
fn find_config(given: Option<&Path>) -> Option<PathBuf> {
    given.map(Path::to_owned).or_else(|| {
        let found = usual_config();
        eprintln!("weft: {}", describe(found.as_deref()));
        found
    })
}

/// The daemon could not open the files that another user, such as root, had written into its folder.
fn require_daemons_user(data_dir: &Path) -> anyhow::Result<()> {
    if let Some((folder, owner)) = data_dir.ancestors().find_map(|folder| Some((folder, folder.metadata().ok()?.uid())))
    {
        let (folder, is_owner) = (folder.display(), owner == rustix::process::geteuid().as_raw());
        ensure!(is_owner, "this writes to {folder}, which is another user's; run it with sudo -u '#{owner}'");
    }
    Ok(())
}

fn load_config(given: Option<&Path>) -> anyhow::Result<Config> {
    read_config(find_config(given).as_deref())
}

fn read_config(file: Option<&Path>) -> anyhow::Result<Config> {
    let Some(file) = file else { return Ok(config::parse_with(config::BUILT_IN, Path::new(""), environment())?) };
    let text = std::fs::read_to_string(file).with_context(|| format!("can't read {}", file.display()))?;
    parse_config(&text, file)
}

fn parse_config(text: &str, file: &Path) -> anyhow::Result<Config> {
    config::parse_with(text, file.parent().unwrap_or(Path::new("")), environment())
        .with_context(|| file.display().to_string())
}

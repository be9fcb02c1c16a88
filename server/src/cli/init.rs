//! `weft init`.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use ruma::OwnedServerName;
use weft_event::Signer;
use weft_runtime::production::OsEntropy;

const TEMPLATE: &str = include_str!("weft.toml.in");

#[derive(clap::Args)]
pub struct Arguments {
    /// The part of user IDs after the colon. It can never change
    server_name: OwnedServerName,
    /// The config file to write
    #[arg(long, value_name = "FILE", default_value = "weft.toml")]
    config: PathBuf,
    /// Where the store goes, relative to the config file
    #[arg(long, value_name = "DIR", default_value = "weft-data")]
    data_dir: String,
    /// Use this key, such as Synapse's, instead of making one
    #[arg(long, value_name = "FILE")]
    signing_key: Option<PathBuf>,
}

pub(super) fn create(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    let written = file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.with_context(|| format!("can't create {}", path.display()))
}

pub fn run(Arguments { server_name, config, data_dir, signing_key }: Arguments) -> anyhow::Result<()> {
    ensure!(!config.exists(), "{} is there already, and is left as it is", config.display());
    let folder = config.parent().unwrap_or(Path::new(""));
    let key_file = signing_key.as_ref().map_or(Ok("signing.key".into()), std::path::absolute)?;
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let (name, key, data) = (quoted(server_name.as_str()), quoted(&key_file.to_string_lossy()), quoted(&data_dir));
    let text: String =
        TEMPLATE.split("{}").zip([&*name, &data, &key, ""]).flat_map(|(text, value)| [text, value]).collect();

    fs::create_dir_all(folder).with_context(|| format!("can't create {}", folder.display()))?;
    if signing_key.is_none() {
        create(&folder.join(&key_file), &(Signer::generate(&OsEntropy) + "\n"), 0o600)?;
    }
    weft_server::config::parse(&text, folder)
        .map_err(|error| anyhow::anyhow!("{}: {}", key_file.display(), error.message))?;
    create(&config, &text, 0o644)?;
    println!("Wrote {0}. Start the server with: weft serve --config {0}", config.display());
    println!(
        "It trusts matrix.org for the signing keys of servers that are down or gone, as Synapse does. \
         To trust no notary, set federation.notaries = [] there."
    );
    Ok(())
}

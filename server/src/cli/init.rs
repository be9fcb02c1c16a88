//! `weft init`.

use std::{
    fs::{self, OpenOptions},
    io::{IsTerminal, Write, stdin},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use ruma::{OwnedServerName, ServerName};
use url::Url;
use weft_event::Signer;
use weft_runtime::production::OsEntropy;

const TEMPLATE: &str = include_str!("weft.toml.in");
const KEY_FILE: &str = "signing.key";

#[derive(clap::Args)]
pub struct Arguments {
    /// The part of user IDs after the colon. It can never change
    server_name: OwnedServerName,
    /// The address that apps and other servers reach, such as https://matrix.example.org. A terminal is asked for it
    #[arg(long, value_parser = public_url)]
    url: Option<Url>,
    /// The config file to write
    #[arg(long, value_name = "FILE", default_value = "weft.toml")]
    config: PathBuf,
    /// Where the store goes, relative to the config file
    #[arg(long, value_name = "DIR", default_value = "weft-data")]
    data_dir: String,
    /// Copy this key, such as Synapse's, instead of making one
    #[arg(long, value_name = "FILE")]
    signing_key: Option<PathBuf>,
}

pub(super) fn create(path: &Path, text: &str, mode: u32) -> anyhow::Result<()> {
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    let written = file.and_then(|mut file| file.write_all(text.as_bytes()).and_then(|()| file.sync_all()));
    written.with_context(|| format!("can't create {}", path.display()))
}

fn public_url(text: &str) -> Result<Url, &'static str> {
    let is_plain = |url: &Url| url.query().is_none() && url.fragment().is_none() && url.authority().find('@').is_none();
    let url = Url::parse(text).ok().filter(|url| ["https", "http"].contains(&url.scheme()) && is_plain(url));
    url.ok_or("give an address such as https://matrix.example.org")
}

fn ask_for_url(name: &ServerName) -> anyhow::Result<Url> {
    let usual = format!("https://{name}");
    loop {
        eprint!("At which address will apps and other servers reach Weft? [{usual}] ");
        let line = stdin().lines().next().context("no address was given")??;
        match public_url(Some(line.trim()).filter(|line| !line.is_empty()).unwrap_or(&usual)) {
            Ok(url) => return Ok(url),
            Err(advice) => eprintln!("That is no address: {advice}."),
        }
    }
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// The two sections that tell apps and other servers where Weft is. Other servers speak only TLS, and take no path.
fn pointers(url: Option<&Url>) -> [String; 2] {
    let delegate = url.filter(|url| url.scheme() == "https" && url.path() == "/");
    let delegate = delegate.and_then(|url| Some(format!("{}:{}", url.host()?, url.port_or_known_default()?)));
    [
        url.map_or_else(
            || "# base_url = \"https://matrix.example.org\"".to_owned(),
            |url| format!("base_url = {}", quoted(url.as_str().trim_end_matches('/'))),
        ),
        delegate.map_or_else(
            || "# server = \"matrix.example.org:443\"".to_owned(),
            |delegate| format!("server = {}", quoted(&delegate)),
        ),
    ]
}

pub fn run(Arguments { server_name, url, config, data_dir, signing_key }: Arguments) -> anyhow::Result<()> {
    ensure!(!config.exists(), "{} is there already, and is left as it is", config.display());
    let lower = server_name.as_str().to_ascii_lowercase();
    ensure!(server_name == lower, "a server's name can never change, and capitals in it count; use {lower}");
    let url = if url.is_none() && stdin().is_terminal() { Some(ask_for_url(&server_name)?) } else { url };
    let (folder, [base_url, delegate]) = (config.parent().unwrap_or(Path::new("")), pointers(url.as_ref()));
    let values = [quoted(server_name.as_str()), quoted(&data_dir), quoted(KEY_FILE), base_url, delegate, String::new()];
    let text: String = TEMPLATE.split("{}").zip(&values).flat_map(|(text, value)| [text, value]).collect();

    fs::create_dir_all(folder).with_context(|| format!("can't create {}", folder.display()))?;
    let key_file = folder.join(KEY_FILE);
    let is_in_place = |given: &PathBuf| {
        fs::canonicalize(given).is_ok_and(|given| fs::canonicalize(&key_file).is_ok_and(|own| own == given))
    };
    let is_made = !signing_key.as_ref().is_some_and(is_in_place);
    if is_made {
        let key = match &signing_key {
            Some(given) => fs::read_to_string(given).with_context(|| format!("can't read {}", given.display()))?,
            None => Signer::generate(&OsEntropy) + "\n",
        };
        create(&key_file, &key, 0o600)?;
    }
    if let Err(error) = weft_server::config::parse(&text, folder) {
        if is_made {
            fs::remove_file(&key_file)?;
        }
        bail!("{}: {}", signing_key.as_ref().unwrap_or(&key_file).display(), error.message);
    }
    create(&config, &text, 0o644)?;
    println!("Wrote {0}. Start the server with: weft serve --config {0}", config.display());
    if let Some(url) = url.filter(|url| url.host_str() != Some(server_name.host())) {
        let (name, origin) = (server_name.host(), url.origin().ascii_serialization());
        println!("Have https://{name}/.well-known/matrix/ passed on to Weft, as {origin} is. `weft doctor` checks it.");
    }
    println!(
        "It trusts matrix.org for the signing keys of servers that are down or gone, as Synapse does. \
         To trust no notary, set federation.notaries = [] there."
    );
    Ok(())
}

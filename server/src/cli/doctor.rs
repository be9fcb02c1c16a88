//! `weft doctor`.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use ruma::OwnedServerName;
use weft_event::Signer;
use weft_runtime::production::{SystemClock, TcpNetwork};
use weft_server::doctor::{Doctor, Grade};

#[derive(clap::Args)]
pub struct Arguments {
    /// The part of user IDs after the colon. Without it, the config's server_name
    #[arg(value_parser = server_name)]
    server: Option<OwnedServerName>,
    /// Trust this config's federation.ca_file, use its proxy, and expect its signing key
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn server_name(text: &str) -> Result<OwnedServerName, &'static str> {
    text.parse().map_err(|_| "give a server name such as example.org, not a URL or a user ID")
}

pub fn run(Arguments { server, config }: Arguments) -> anyhow::Result<()> {
    let config = if server.is_some() { config } else { super::find_config(config.as_deref()) };
    let config = config.map(|file| super::load_config(Some(&file))).transpose()?;
    let server = server
        .or(config.as_ref().map(|config| config.server_name.clone()))
        .context("name a server, or give --config")?;
    let key =
        config.as_ref().filter(|config| config.server_name == server).and_then(|config| config.signing_key.as_ref());
    let doctor = Doctor {
        proxy: config.clone().map_or_else(|| super::read_config(None), Ok)?.proxy,
        network: Arc::new(TcpNetwork::new(config.as_ref().and_then(|config| config.federation.ca_file.as_deref()))?),
        clock: Arc::new(SystemClock::default()),
        signer: key.map(|key| Signer::parse(server.clone(), key)).transpose()?,
        server,
    };
    let mut failures = 0;
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(doctor.examine(|finding| {
        failures += usize::from(finding.grade == Grade::Failure);
        println!("{finding}");
    }));
    ensure!(failures == 0, "{} failed {failures} of its checks", doctor.server);
    Ok(())
}

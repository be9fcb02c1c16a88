//! `weft serve`.

use std::{
    io::{IsTerminal, stderr},
    path::Path,
};

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;
use weft_accounts::user;
use weft_actors::migrations::FORMAT;
use weft_runtime::production::{self, Options, Threads};

pub fn run(file: Option<&Path>) -> anyhow::Result<()> {
    let config = super::load_config(file)?;
    // The variable is laid over the default, so that an empty or misspelt value does not silence the log.
    let filter = EnvFilter::new(format!("info,{}", std::env::var("WEFT_LOG").unwrap_or_default()));
    // Reporting that the log can't be written, as on a full disk, would itself panic.
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_env_filter(filter).with_writer(stderr);
    if config.log.json {
        log.json().flatten_event(true).init()
    } else {
        log.with_ansi(stderr().is_terminal()).init()
    }
    Threads::run(async |threads| {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hangup = signal(SignalKind::hangup())?;
        let options = Options {
            data_dir: &config.data_dir,
            format: FORMAT,
            ca_file: config.federation.ca_file.as_deref(),
            cache_bytes: config.cache.store_bytes(),
        };
        let rt = production::open(&options, threads)?;
        let running = weft_server::start(config, rt).await?;
        if running.hs.needs_first_account()?
            && let Some(token) = user::first_run_token(&running.hs).await?
        {
            tracing::warn!("register the first account, an admin, with this one-use registration token: {token}");
        }
        for address in &running.addresses {
            tracing::info!("{} is listening on {address}", running.hs.name());
        }
        loop {
            tokio::select! {
                _ = terminate.recv() => break,
                _ = interrupt.recv() => break,
                _ = hangup.recv() => match running.reload_certificates() {
                    Ok(()) => tracing::info!("reloaded the certificates"),
                    Err(error) => tracing::error!(%error, "can't reload a certificate, so the old one stays"),
                },
            }
        }
        tracing::info!("stopping");
        running.drain().await;
        Ok(())
    })?
}

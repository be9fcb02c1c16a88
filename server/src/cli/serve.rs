//! `weft serve`.

use std::{
    io::{IsTerminal, stderr},
    path::Path,
};

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;
use weft_actors::{db::FORMAT, user};
use weft_runtime::production::{self, Options, Threads};

pub fn run(file: Option<&Path>) -> anyhow::Result<()> {
    let config = super::load_config(file)?;
    let filter = EnvFilter::try_from_env("WEFT_LOG").unwrap_or_else(|_| "info,ruma_state_res=error".into());
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(stderr).with_ansi(stderr().is_terminal()).init();
    Threads::run(async |threads| {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let options = Options {
            data_dir: &config.data_dir,
            format: FORMAT,
            ca_file: config.federation.ca_file.as_deref(),
            cache_bytes: config.cache.store_mib.saturating_mul(1 << 20),
        };
        let rt = production::open(&options, threads)?;
        let running = weft_server::start(config, rt).await?;
        if file.is_none()
            && let Some(token) = user::first_run_token(&running.hs).await?
        {
            tracing::info!("register the first account, an admin, with this one-use registration token: {token}");
        }
        for address in &running.addresses {
            tracing::info!("{} is listening on {address}", running.hs.name());
        }
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        Ok(())
    })?
}

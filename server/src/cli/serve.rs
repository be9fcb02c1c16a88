//! `weft serve`.

use std::{
    fmt,
    io::{IsTerminal, stderr},
    path::Path,
    sync::Arc,
};

use tokio::signal::unix::{SignalKind, signal};
use tracing::field::Field;
use tracing_subscriber::{
    EnvFilter,
    field::MakeExt,
    fmt::format::{Writer, debug_fn},
};
use weft_accounts::user;
use weft_actors::migrations::FORMAT;
use weft_runtime::production::{self, Options, Threads};
use weft_server::Running;
use weft_store::config::Config;

/// Escapes control characters, so that text from a peer can't pass for a line of the log, such as a failed login.
fn on_one_line(out: &mut Writer<'_>, field: &Field, value: &dyn fmt::Debug) -> fmt::Result {
    if field.name() != "message" {
        write!(out, "{field}=")?;
    }
    format!("{value:?}").chars().try_for_each(|letter| {
        if letter.is_control() { write!(out, "{}", letter.escape_debug()) } else { out.write_char(letter) }
    })
}

pub(super) async fn start(config: Config, threads: Arc<Threads>) -> anyhow::Result<Running> {
    let options = Options {
        data_dir: &config.data_dir,
        format: FORMAT,
        ca_file: config.federation.ca_file.as_deref(),
        cache_bytes: config.cache.store_bytes(),
        bucket: config.media.s3.as_ref(),
    };
    let rt = production::open(&options, threads)?;
    weft_server::start(config, rt).await
}

async fn reload(running: &Running, file: Option<&Path>) {
    let certificates = running.reload_certificates();
    let config = async { Ok::<_, anyhow::Error>(running.reload(&super::read_config(file)?).await?) }.await;
    if let Err(error) = &certificates {
        tracing::error!(%error, "can't reload a certificate, so the old one stays");
    }
    match config {
        Err(error) => tracing::error!(error = format!("{error:#}"), "can't reload the config, so the old one stays"),
        Ok(()) if certificates.is_ok() => {
            tracing::info!("reloaded the certificates, limits, lists and bridges; other settings take a restart")
        }
        Ok(()) => {}
    }
}

pub fn run(given: Option<&Path>) -> anyhow::Result<()> {
    let file = given.map(Path::to_owned).or_else(super::usual_config);
    let config = super::read_config(file.as_deref())?;
    // The variable is laid over the default, so that an empty or misspelt value does not silence the log.
    let filter = EnvFilter::new(format!("info,{}", std::env::var("WEFT_LOG").unwrap_or_default()));
    // Reporting that the log can't be written, as on a full disk, would itself panic.
    let log = tracing_subscriber::fmt().log_internal_errors(false).with_env_filter(filter).with_writer(stderr);
    if config.log.json {
        log.json().flatten_event(true).init()
    } else {
        log.fmt_fields(debug_fn(on_one_line).delimited(" ")).with_ansi(stderr().is_terminal()).init()
    }
    tracing::info!("{}", super::describe(file.as_deref()));
    Threads::run(async |threads| {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let mut hangup = signal(SignalKind::hangup())?;
        let running = start(config, threads).await?;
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
                _ = hangup.recv() => reload(&running, file.as_deref()).await,
            }
        }
        tracing::info!("stopping");
        running.drain().await;
        Ok(())
    })?
}

//! `weft serve`.

use std::{
    fmt,
    io::{IsTerminal, stderr},
    path::Path,
    sync::Arc,
};

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::field::Field;
use tracing_subscriber::{
    EnvFilter,
    field::MakeExt,
    fmt::format::{Writer, debug_fn},
};
use weft_accounts::user;
use weft_actors::migrations::FORMAT;
use weft_runtime::{
    Runtime,
    production::{self, Options, Threads},
};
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

pub(super) fn runtime(config: &Config, threads: Arc<Threads>) -> anyhow::Result<Runtime> {
    let options = Options {
        data_dir: &config.data_dir,
        format: FORMAT,
        ca_file: config.federation.ca_file.as_deref(),
        cache_bytes: config.cache.store_bytes(),
        is_replica: config.cluster.is_some(),
        bucket: config.media.s3.as_ref(),
        media_dir: config.media.directory.as_deref(),
    };
    Ok(production::open(&options, threads)?)
}

pub(super) async fn start(config: Config, threads: Arc<Threads>) -> anyhow::Result<Running> {
    let rt = runtime(&config, threads)?;
    weft_server::start(config, rt).await
}

async fn reload(
    certificates: std::io::Result<()>,
    heed: impl AsyncFnOnce(&Config) -> weft_store::Result<()>,
    file: Option<&Path>,
) {
    let config = async { Ok::<_, anyhow::Error>(heed(&super::read_config(file)?).await?) }.await;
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

async fn serve_as_node(
    config: Config,
    threads: Arc<Threads>,
    file: Option<&Path>,
    [mut terminate, mut interrupt, mut hangup]: [Signal; 3],
) -> anyhow::Result<()> {
    if config.media.directory.is_none() && !config.media.s3.as_ref().is_some_and(|bucket| bucket.takes_files) {
        tracing::warn!("without a shared media.directory or [media.s3], a file is there only while its node leads");
    }
    let (log, rt, name) = (super::cluster::log(&config)?, runtime(&config, threads)?, config.server_name.clone());
    let mut node = weft_server::cluster::start(config, rt, log).await?;
    for address in &node.addresses {
        tracing::info!("{name} is listening on {address}");
    }
    loop {
        tokio::select! {
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hangup.recv() => reload(node.reload_certificates(), async |new| node.reload(new).await, file).await,
            failure = node.failure() => return Err(failure),
        }
    }
    tracing::info!("stopping");
    node.drain().await;
    Ok(())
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
        if config.cluster.is_some() {
            return serve_as_node(config, threads, file.as_deref(), [terminate, interrupt, hangup]).await;
        }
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
                _ = hangup.recv() => reload(running.reload_certificates(), async |new| running.reload(new).await, file.as_deref()).await,
            }
        }
        tracing::info!("stopping");
        running.drain().await;
        Ok(())
    })?
}

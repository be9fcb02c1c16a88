//! `weft cluster status` and `weft cluster leave`.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use serde_json::json;
use weft_actors::{migrations::FORMAT, restore};
use weft_runtime::{
    Log, Sighting, Store,
    production::{self, PostgresLog, RocksStore, Threads},
};
use weft_store::{cluster::Membership, config::Config};

use super::{Output, plain};

const PATIENCE: Duration = Duration::from_secs(10);
/// A node reports each second.
const SILENCE: Duration = Duration::from_secs(5);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each node's role and lag. It fails if no node leads
    Status(Status),
    /// Make a stopped node a server of its own, and delete the cluster from PostgreSQL. Stop every node first
    Leave {
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Go on from what this node has, without PostgreSQL. As after a restore, one-time keys are dropped
        #[arg(long)]
        force: bool,
    },
}

#[derive(clap::Args)]
pub struct Status {
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

/// Call this inside a tokio runtime.
pub(super) fn log(config: &Config) -> anyhow::Result<Arc<dyn Log>> {
    let settings = config.cluster.as_ref().context("the config has no [cluster]")?;
    Ok(Arc::new(PostgresLog::new(&settings.postgres, settings.ca_file.as_deref())?))
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Status(Status { config, output }) => status(&super::load_config(config.as_deref())?, output),
        Command::Leave { config, force } => leave(super::load_config(config.as_deref())?, force),
    }
}

fn status(config: &Config, output: Output) -> anyhow::Result<()> {
    let look = async {
        let log = log(config)?;
        let head = log.head().await?.context("the database has no cluster; the first `weft serve` founds one")?;
        anyhow::Ok((head, log.sightings().await?))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let seen = runtime.block_on(async { tokio::time::timeout(PATIENCE, look).await });
    let (head, sightings) = seen.context("PostgreSQL does not answer")??;
    let rows = sightings.iter().map(|Sighting { node, role, applied, ago }| {
        let role = match role.as_str() {
            _ if head.leader.as_ref() == Some(node) => "leader",
            "stopped" => "stopped",
            _ if *ago > SILENCE => "silent",
            "leader" => "seeking",
            role => role,
        };
        (
            node,
            role,
            applied,
            if role == "leader" { 0 } else { head.last.index.saturating_sub(*applied) },
            ago.as_secs(),
        )
    });
    if output == Output::Json {
        let nodes = Vec::from_iter(rows.map(|(node, role, applied, lag, ago)| {
            json!({"address": node, "role": role, "applied": applied, "lag": lag, "seen_seconds_ago": ago})
        }));
        let (leader, epoch, entries, format) = (&head.leader, head.epoch, head.last.index, head.format);
        println!("{}", json!({"leader": leader, "epoch": epoch, "entries": entries, "format": format, "nodes": nodes}));
    } else {
        println!("{}: {} entries, format {}, epoch {}", config.server_name, head.last.index, head.format, head.epoch);
        println!("{:<24} {:<9} {:>8}  SEEN", "NODE", "ROLE", "LAG");
        rows.for_each(|(node, role, _, lag, ago)| {
            println!("{:<24} {:<9} {lag:>8}  {ago} s ago", plain(node), plain(role))
        });
    }
    ensure!(head.leader.is_some(), "no node leads");
    Ok(())
}

fn leave(config: Config, force: bool) -> anyhow::Result<()> {
    production::format(&config.data_dir, FORMAT)?;
    super::require_daemons_user(&config.data_dir)?;
    if force {
        let shelf = super::backup::shelf(&config)?;
        let store = RocksStore::open(&config.data_dir, FORMAT, config.cache.store_bytes())?;
        restore::require_owner(&*store.snapshot(), &config.server_name)?;
        ensure!(Membership::of(&*store.snapshot())?.is_some(), "this store is in no cluster");
        super::backup::recover(&store, &shelf, None)?;
    } else {
        Threads::run(async |threads| {
            let (log, rt) = (log(&config)?, super::serve::runtime(&config, threads)?);
            weft_server::cluster::leave(config, rt, log).await
        })??;
    }
    println!("this store is in no cluster now. Take [cluster] out of its config, or it founds a new one");
    Ok(())
}

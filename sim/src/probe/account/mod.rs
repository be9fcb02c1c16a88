//! Account probes. The model in `weft_oracle::account` says what to ask and what must come of it, and this plays that.

mod draw;
mod families;
mod outside;
mod player;

use std::{io::Write, time::Duration};

use anyhow::Context;
use tempfile::NamedTempFile;
pub use weft_oracle::account::Probe as AccountProbe;
use weft_oracle::account::{self, Model, Outcome};

pub use self::draw::draw;
use self::player::Player;
use crate::{
    Options, Plan, Report, World,
    cluster::{Cluster, Simulation},
    journal::now,
    probe::inline,
    report::{Happening, Kind},
};

const TICK: Duration = Duration::from_millis(50);

/// The bridge's registration, which a server reads from a file at each start.
fn registration() -> std::io::Result<NamedTempFile> {
    let mut file = NamedTempFile::new()?;
    file.write_all(account::registration().to_string().as_bytes()).map(|()| file)
}

pub fn run(plan: &Plan, options: &Options) -> Report {
    let World { max_fork_window, crowd_size, state_nodes, idle_seconds, .. } = plan.world;
    let config = format!(
        "{}
         rooms.max_fork_window = {max_fork_window}
         rooms.crowd_size = {crowd_size}
         cache.state_nodes = {state_nodes}
         cache.idle_seconds = {idle_seconds}",
        account::CONFIG
    );
    let written = registration();
    let path = written.as_ref().map(|file| toml::Value::from(file.path().to_string_lossy().as_ref()));
    let bridged = path.map_or(config.clone(), |path| format!("{config}\nappservices = [{path}]"));
    let (configs, probes) = (vec![bridged, config], plan.account_probes.clone());
    let simulation = Simulation { configs, tick: TICK, logs: options.logs.clone(), ..Simulation::new(plan.seed, 2) };
    simulation.run(async move |cluster| {
        let _file = written.context("the bridge's registration can't be written")?;
        play(cluster, &probes).await
    })
}

/// Stops at the first violation, since the model and the servers have parted there.
async fn play(cluster: Cluster, probes: &[AccountProbe]) -> anyhow::Result<()> {
    let (player, mut model) = (Player::start(cluster).await?, Model::new());
    let journal = &player.cluster.journal;
    if !player.catch_up(&mut model, "the start").await? {
        return Ok(());
    }
    for probe in probes {
        let (from, label, (outcome, steps)) = (now(), inline(probe), model.play(probe));
        tracing::info!("{label}");
        let held = player.follow(steps, &label).await? && player.catch_up(&mut model, &label).await?;
        let (kind, mark) = match outcome {
            Outcome::Nothing => continue,
            Outcome::Refused => (Kind::Refusal, "account_refusal"),
            Outcome::Done => (Kind::Action, "account_probe"),
        };
        journal.mark(mark, 1);
        let server =
            serde_json::from_value(serde_json::to_value(probe)?["user"].take()).map_or(0, account::Who::server);
        journal.tell(Happening { server, kind, from, until: now(), label, event: None });
        if !held {
            return Ok(());
        }
    }
    model.audit();
    player.catch_up(&mut model, "the last probe").await.map(drop)
}

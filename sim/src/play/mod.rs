//! Plays a plan at the servers, as their users and as everything that goes wrong.

mod account_steps;
mod acts;
mod devices;
mod erasure;
mod faults;
mod hub;
mod odd;
mod rogue;
mod rooms;
pub mod sign_in;
mod watcher;

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use anyhow::bail;
use futures_util::future::try_join_all;
use http::Method;
use serde_json::Value;
use tokio::task::spawn_local;
use weft_store::plants;

pub use self::{
    acts::Interrupted,
    devices::{Ledger, device_keys},
    rogue::FORGED,
    rooms::{Room, Sent},
    watcher::{Folded, Seen, Sight, SyncAnswer},
};
use crate::{
    Plan, Report, check,
    cluster::{Cluster, Logs, Reply, Simulation, User},
    journal::now,
    plan::{Person, Step, World},
    probe,
    report::{Happening, Kind},
};

const ATTEMPTS: u32 = 5;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The name of a bug to switch on.
    pub plant: Option<&'static str>,
    pub logs: Option<Logs>,
}

/// Plays the probes and then the steps, each list on servers of its own, and stops at the first that fails.
pub fn run(plan: &Plan, options: &Options) -> Report {
    type Player = fn(&Plan, &Options) -> Report;
    let parts: [(bool, Player); 3] = [
        (!plan.room_probes.is_empty(), probe::room::run),
        (!plan.account_probes.is_empty(), probe::account::run),
        (plan.steps.len() == plan.size() || !plan.steps.is_empty(), run_steps),
    ];
    let mut report: Option<Report> = None;
    for (_, part) in parts.into_iter().filter(|(played, _)| *played) {
        if report.as_ref().is_none_or(|report| report.violations.is_empty()) {
            let next = plants::with(options.plant, || part(plan, options));
            report = Some(report.iter().fold(next, Report::after));
        }
    }
    report.expect("a plan with no probes has its steps played")
}

fn run_steps(plan: &Plan, options: &Options) -> Report {
    let World { max_fork_window, crowd_size, state_nodes, idle_seconds, presence, .. } = plan.world;
    let config = format!(
        "rooms.max_fork_window = {max_fork_window}
        rooms.crowd_size = {crowd_size}
        rooms.directory_over_federation = true
        cache.state_nodes = {state_nodes}
        cache.idle_seconds = {idle_seconds}
        presence.enabled = {presence}"
    );
    let simulation = Simulation {
        seed: plan.seed,
        configs: (0..plan.world.servers)
            .map(|no| format!("{config}\nhub.enabled = {}\n{}", !plan.world.plain.contains(&no), sign_in::config(no)))
            .collect(),
        notaries: plan.world.notaries.clone(),
        clusters: plan
            .world
            .clusters
            .iter()
            .filter_map(|no| Some((*no, plan.world.log_seconds.try_into().ok()?)))
            .collect(),
        rate_limits: plan.world.rate_limits,
        tick: Duration::from_millis(plan.world.tick_ms),
        logs: options.logs.clone(),
    };
    let plan = plan.clone();
    simulation.run(async move |cluster| play(cluster, plan).await)
}

/// A run in progress, and all that its users were told.
pub struct Stage {
    pub cluster: Cluster,
    pub world: World,
    pub users: BTreeMap<Person, User>,
    pub rooms: RefCell<BTreeMap<usize, Rc<Room>>>,
    pub seen: BTreeMap<Person, RefCell<Seen>>,
    pub ledger: RefCell<Ledger>,
    pub interrupted: RefCell<Vec<Interrupted>>,
    pub rogue: rogue::Rogue,
    pub hubs: hub::Hubs,
    pub sign_ins: sign_in::SignIns,
    /// Whether the steps are over, and the faults with them.
    pub calm: Cell<bool>,
    serial: Cell<u64>,
}

async fn play(cluster: Cluster, plan: Plan) -> anyhow::Result<()> {
    let stage = Stage::set_up(cluster, &plan).await?;
    let mut playing = Vec::new();
    for step in plan.steps {
        if let Step::Wait { ms } = step {
            stage.cluster.sleep(Duration::from_millis(ms)).await;
        } else {
            playing.push(spawn_local(stage.clone().play(step)));
            stage.cluster.sleep(Duration::from_millis(stage.world.pace_ms)).await;
        }
    }
    // The last steps too must meet the faults that were set for them.
    stage.cluster.sleep(stage.cluster.tick * 4).await;
    tracing::warn!("the faults stop");
    stage.calm.set(true);
    stage.cluster.mend().await;
    try_join_all(playing).await?;
    check::all(&stage).await
}

impl Stage {
    async fn set_up(cluster: Cluster, plan: &Plan) -> anyhow::Result<Rc<Self>> {
        let people = || Person::all(plan.world.servers);
        let users = try_join_all(people().map(|who| cluster.client.register(who.server, who.role.name()))).await?;
        let stage = Rc::new(Self {
            hubs: hub::Hubs::new(plan),
            rogue: rogue::Rogue::new(plan.seed)?,
            cluster,
            world: plan.world.clone(),
            users: people().zip(users).collect(),
            rooms: RefCell::default(),
            seen: people().map(|person| (person, RefCell::default())).collect(),
            ledger: RefCell::default(),
            interrupted: RefCell::default(),
            sign_ins: sign_in::SignIns::default(),
            calm: Cell::default(),
            serial: Cell::default(),
        });
        spawn_local(stage.clone().serve_as_rogue());
        spawn_local(stage.clone().serve_as_provider());
        spawn_local(stage.clone().serve_mail());
        try_join_all(
            people().map(|person| stage.publish_device(&stage.users[&person], crate::cluster::Client::DEVICE)),
        )
        .await?;
        for (number, version) in plan.world.rooms.iter().enumerate() {
            stage.found_room(number, *version).await?;
        }
        people().for_each(|person| drop(spawn_local(stage.clone().watch(person))));
        Ok(stage)
    }

    async fn play(self: Rc<Self>, step: Step) {
        let (from, journal) = (now(), &self.cluster.journal);
        let (kind, outcome) = match self.inflict(&step).await {
            Some(outcome) => (Kind::Fault, outcome),
            None => {
                let room = step.number("room").and_then(|room| self.room(room as usize).ok());
                let room = room.as_ref().map(|room| tracing::field::display(&room.id));
                tracing::info!(room, "{step}");
                let outcome = self.act(&step).await;
                if let Err(error) = &outcome {
                    tracing::info!(room, "{step} failed: {error:#}");
                }
                (if outcome.is_ok() { Kind::Action } else { Kind::Refusal }, outcome)
            }
        };
        let label = outcome.as_ref().map_or_else(|error| format!("{step}: {error:#}"), |_| step.to_string());
        let server = step.servers().first().copied().unwrap_or_default();
        journal.tell(Happening { server, kind, from, until: now(), label, event: outcome.ok().flatten() });
    }

    /// A number that nothing else in the run has.
    fn serial(&self) -> u64 {
        self.serial.replace(self.serial.get() + 1)
    }

    /// Calls as a client does, trying again while there is no answer or the server can't give one.
    async fn insist(&self, user: &User, method: Method, path: &str, body: &Value) -> anyhow::Result<Value> {
        for attempt in 1..ATTEMPTS {
            match self.cluster.client.call(user, method.clone(), path, body).await {
                Ok(reply) if reply.status < 500 => return refused_or_ok(reply),
                _ => self.cluster.sleep(Duration::from_millis(150) * attempt).await,
            }
        }
        refused_or_ok(self.cluster.client.call(user, method, path, body).await?)
    }
}

fn refused_or_ok(reply: Reply) -> anyhow::Result<Value> {
    if reply.status != 200 {
        bail!("{} {}", reply.status, reply.body["error"].as_str().unwrap_or_default());
    }
    Ok(reply.body)
}

//! A plan is a world and the steps to play in it. It is data, so it can be printed, shrunk and kept.

mod act;
mod draw;
mod step;

use std::{fmt, ops::RangeInclusive};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

pub use self::{
    act::Act,
    draw::Profile,
    step::{Ending, Lie, Oddity, Person, Role, Step, Way},
};
use crate::probe::{account::AccountProbe, inline, room::RoomProbe};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// Decides all that the steps leave open: keys, latencies, and the order of tasks.
    pub seed: u64,
    #[serde(default)]
    pub steps: Vec<Step>,
    #[serde(default)]
    pub room_probes: Vec<RoomProbe>,
    #[serde(default)]
    pub account_probes: Vec<AccountProbe>,
    #[serde(default)]
    pub world: World,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct World {
    pub servers: usize,
    /// The first so many servers have an admin in each first room from start to end. The others come and go.
    pub homes: usize,
    /// The version of each room that exists at the start.
    pub rooms: Vec<u32>,
    /// Whether a misbehaving server is in those rooms.
    pub rogue: bool,
    /// Whether its user has power 100 there.
    pub mighty_rogue: bool,
    /// The server that creates those rooms. Its admin is in them even if it is no home.
    pub founder: usize,
    /// The servers that every server may ask for others' keys.
    pub notaries: Vec<usize>,
    /// The hub of those rooms, and then its successors. With none, they have no charter.
    pub hubs: Vec<usize>,
    /// The servers that take no part in hub mode.
    pub plain: Vec<usize>,
    /// The servers that are clusters of three nodes.
    pub clusters: Vec<usize>,
    /// How long their logs keep an entry.
    pub log_seconds: u32,
    pub max_fork_window: u64,
    pub crowd_size: u64,
    pub state_nodes: u64,
    pub idle_seconds: u64,
    pub tick_ms: u64,
    /// The gap between steps. Most steps take longer, so they overlap.
    pub pace_ms: u64,
    /// How long a client waits between syncs.
    pub sync_gap_ms: u64,
    pub timeline_limit: u64,
    /// Whether every other user syncs by sliding sync.
    pub sliding_sync: bool,
    /// Whether each carol who uses `/sync` loads members lazily.
    pub lazy_members: bool,
    pub presence: bool,
    /// Whether rate limits are on, with rates for users and servers that the steps reach.
    pub rate_limits: bool,
}

impl Default for World {
    fn default() -> Self {
        Self {
            servers: 2,
            homes: 2,
            rooms: vec![12],
            rogue: false,
            mighty_rogue: false,
            founder: 0,
            notaries: Vec::new(),
            hubs: Vec::new(),
            plain: Vec::new(),
            clusters: Vec::new(),
            log_seconds: 3600,
            max_fork_window: 512,
            crowd_size: 50,
            state_nodes: 32_768,
            idle_seconds: 300,
            tick_ms: 20,
            pace_ms: 100,
            sync_gap_ms: 500,
            timeline_limit: 10,
            sliding_sync: false,
            lazy_members: false,
            presence: false,
            rate_limits: false,
        }
    }
}

/// The lists of a plan, which are played apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Part {
    #[default]
    All,
    Steps,
    RoomProbes,
    AccountProbes,
}

impl Part {
    pub fn of(self, mut plan: Plan) -> Plan {
        plan.steps.retain(|_| matches!(self, Self::All | Self::Steps));
        plan.room_probes.retain(|_| matches!(self, Self::All | Self::RoomProbes));
        plan.account_probes.retain(|_| matches!(self, Self::All | Self::AccountProbes));
        plan
    }
}

const LONGEST_MS: u64 = 3_600_000;

fn within(name: &str, value: u64, range: RangeInclusive<u64>) -> anyhow::Result<()> {
    ensure!(range.contains(&value), "{name} is {value}, and must be from {} to {}", range.start(), range.end());
    Ok(())
}

impl Plan {
    /// Reads the form that [`Display`](fmt::Display) writes, which is TOML.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let plan: Self = toml::from_str(text)?;
        plan.validate()?;
        Ok(plan)
    }

    /// How many steps and probes it has.
    pub fn size(&self) -> usize {
        self.steps.len() + self.room_probes.len() + self.account_probes.len()
    }

    pub(crate) fn validate(&self) -> anyhow::Result<()> {
        let world = &self.world;
        within("servers", world.servers as u64, 1..=16)?;
        within("homes", world.homes as u64, 1..=world.servers as u64)?;
        within("the number of rooms", world.rooms.len() as u64, 1..=16)?;
        world.rooms.iter().try_for_each(|version| within("a room version", (*version).into(), 1..=12))?;
        for server in world.hubs.iter().chain(&world.plain).chain(&world.notaries).chain([&world.founder]) {
            within("a hub, a plain server, a notary or the founder", *server as u64, 0..=world.servers as u64 - 1)?;
        }
        for server in &world.clusters {
            within("a cluster", *server as u64, 0..=world.servers as u64 - 1)?;
            within("tick_ms of a world with clusters", world.tick_ms, 1..=100)?;
        }
        within("log_seconds", world.log_seconds.into(), 1..=u32::MAX.into())?;
        within("tick_ms", world.tick_ms, 1..=1000)?;
        within("pace_ms", world.pace_ms, 0..=60_000)?;
        within("sync_gap_ms", world.sync_gap_ms, 0..=10_000)?;
        within("timeline_limit", world.timeline_limit, 1..=1000)?;
        let rooms = world.rooms.len() + self.steps.iter().filter(|step| matches!(step, Step::Upgrade { .. })).count();
        for (index, step) in self.steps.iter().enumerate() {
            let checked = || {
                step.servers()
                    .iter()
                    .try_for_each(|no| within("a server", *no as u64, 0..=world.servers as u64 - 1))?;
                step.number("room").map_or(Ok(()), |room| within("room", room, 0..=rooms as u64 + 16))?;
                step.number("times").map_or(Ok(()), |times| within("times", times, 0..=10_000))?;
                step.number("ms").map_or(Ok(()), |ms| within("ms", ms, 0..=LONGEST_MS))?;
                ensure!(!step.unseats_an_admin(), "admins stay as they are, so that the checkers can rely on them");
                ensure!(!matches!(step, Step::Die { server, .. } if *server < world.homes), "a home does not die");
                ensure!(
                    !matches!(step, Step::Die { server, .. } if world.clusters.contains(server)),
                    "a cluster does not die"
                );
                Ok(())
            };
            checked().with_context(|| format!("step {}, {step}", index + 1))?;
        }
        Ok(())
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "seed = {}", self.seed)?;
        let lists: [(_, Vec<_>); 3] = [
            ("steps", self.steps.iter().map(inline).collect()),
            ("room_probes", self.room_probes.iter().map(inline).collect()),
            ("account_probes", self.account_probes.iter().map(inline).collect()),
        ];
        for (name, lines) in lists.iter().filter(|(_, lines)| !lines.is_empty()) {
            writeln!(out, "{name} = [\n    {},\n]", lines.join(",\n    "))?;
        }
        write!(out, "\n[world]\n{}", toml::to_string(&self.world).map_err(|_| fmt::Error)?)
    }
}

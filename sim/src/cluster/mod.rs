//! Simulated servers, and a script that drives them over HTTP on virtual time.
//!
//! The script runs on a host of its own, which no partition cuts off. `sim/tests/sim/cluster.rs` shows its use.

mod client;
mod logs;
mod machine;
mod rack;
mod serve;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU32,
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    time::{Duration, UNIX_EPOCH},
};

use sha2::{Digest, Sha256};
use turmoil::Sim;
use weft_runtime::Runtime;
use weft_store::Backlog;

pub use self::{
    client::{Client, Reply, User, encoded, items, text},
    logs::Logs,
    machine::Machine,
    rack::{NodeFault, Rack},
    serve::serve,
};
use crate::{
    Checker, Journal, Report,
    journal::now,
    report::Kind,
    runtime::{Hardware, simulated},
};

pub const PORT: u16 = 8448;
/// The script's host.
pub const OUTSIDE: &str = "rogue.test";
/// What makes an admin on any server.
const SHARED_SECRET: &str = "shared";
const EPOCH: Duration = Duration::from_secs(1_800_000_000);
const LEASE_AND_MORE: Duration = Duration::from_secs(4);
const LONGEST_RECOVERY: Duration = Duration::from_secs(60);
const LONGEST_RUN: Duration = Duration::from_secs(48 * 3600);

/// The limits of a world that has them. Under the default rates, no plan would ever be refused.
const LOW_RATES: &str = "rate_limits.user = { per_minute = 120, burst = 4 }
    rate_limits.server = { per_minute = 600, burst = 20 }";

pub fn server_name(server: usize) -> String {
    format!("hs{server}.test")
}

pub(crate) fn derive(seed: u64, purpose: &str) -> [u8; 32] {
    Sha256::digest(format!("{seed} {purpose}")).into()
}

fn derive_seed(seed: u64, purpose: &str) -> u64 {
    derive(seed, purpose).iter().take(8).fold(0, |number, byte| number << 8 | u64::from(*byte))
}

pub struct Simulation {
    pub seed: u64,
    /// For each server, TOML that is added to its config.
    pub configs: Vec<String>,
    /// The servers that each may ask for others' keys.
    pub notaries: Vec<usize>,
    /// The servers that are clusters, each with how many seconds its log keeps an entry.
    pub clusters: BTreeMap<usize, NonZeroU32>,
    pub rate_limits: bool,
    /// Messages move between hosts once a tick. A run's cost in idle time is in inverse proportion to it.
    pub tick: Duration,
    pub logs: Option<Logs>,
}

/// Changes that only the loop outside the hosts can make.
type Orders = Rc<RefCell<Vec<Box<dyn FnOnce(&mut Sim<'_>)>>>>;

/// What a script has to work with.
pub struct Cluster {
    pub rt: Runtime,
    pub journal: Journal,
    pub client: Client,
    pub machines: Vec<Rc<Machine>>,
    pub tick: Duration,
    /// The servers that can't get the members of some room, and so can't say what their events there follow.
    pub stranded: RefCell<BTreeSet<usize>>,
    orders: Orders,
}

impl Simulation {
    pub fn new(seed: u64, servers: usize) -> Self {
        Self {
            seed,
            configs: vec![String::new(); servers],
            notaries: Vec::new(),
            clusters: BTreeMap::new(),
            rate_limits: false,
            tick: Duration::from_millis(20),
            logs: None,
        }
    }

    /// Starts the servers and then `script`. An error or a panic, in either, is a violation.
    pub fn run(self, script: impl AsyncFnOnce(Cluster) -> anyhow::Result<()> + 'static) -> Report {
        let Self { seed, configs, notaries, clusters, rate_limits, tick, logs } = self;
        let rates = if rate_limits { LOW_RATES } else { "rate_limits.enabled = false" };
        let configs = configs.into_iter().map(|config| format!("{rates}\n{config}"));
        let journal = Journal::default();
        let _logging = logs::capture(&journal, logs);
        let mut sim = turmoil::Builder::new()
            .rng_seed(seed)
            .epoch(UNIX_EPOCH + EPOCH)
            .simulation_duration(LONGEST_RUN)
            .tick_duration(tick)
            .max_message_latency(tick * 3)
            .ephemeral_ports(10_000..=65_535)
            .tcp_capacity(4096)
            .build();
        let machines = configs.enumerate().map(|(no, config)| {
            Machine::new(seed, no, config, &notaries, &journal).clustered(clusters.get(&no).copied())
        });
        let machines: Vec<_> = machines.map(Rc::new).collect();
        for machine in machines.iter().cloned() {
            sim.host(server_name(machine.number), move || machine.clone().live());
        }
        let orders = Orders::default();
        let parts = (journal.clone(), machines.clone(), orders.clone());
        sim.client(OUTSIDE, async move {
            let (journal, machines, orders) = parts;
            let rt = simulated(derive_seed(seed, "script"), &Hardware::new(seed, &journal));
            let client = Client::new(&rt, journal.clone(), machines.clone(), rate_limits)?;
            let cluster = Cluster { client, rt, journal, machines, tick, stranded: RefCell::default(), orders };
            cluster.until_up().await;
            Ok(script(cluster).await.map_err(|error| format!("{error:#}"))?)
        });
        (0..machines.len()).for_each(|server| sim.set_link_latency(OUTSIDE, server_name(server), Duration::ZERO));

        let outcome = catch_unwind(AssertUnwindSafe(|| {
            while !sim.step()? {
                orders.take().into_iter().for_each(|order| order(&mut sim));
                machines.iter().for_each(|machine| machine.supervise(&mut sim));
            }
            turmoil::Result::Ok(())
        }));
        match outcome {
            Ok(Ok(())) => {}
            Ok(Err(error)) => journal.violation(Checker::Health.says(format!("the run stopped: {error}"))),
            Err(_) => journal.violation(Checker::Health.says("a panic took a whole host down")),
        }
        machines.iter().for_each(|machine| machine.retire());
        machines.iter().for_each(|machine| crate::check::disk::check(&journal, machine));
        journal.report(seed, machines.len(), sim.elapsed())
    }
}

impl Cluster {
    pub async fn sleep(&self, duration: Duration) {
        self.rt.clock.sleep(duration).await;
    }

    /// Waits until `holds`, and says whether it did within `limit`.
    pub async fn within(&self, limit: Duration, mut holds: impl AsyncFnMut() -> bool) -> bool {
        let start = now();
        while !holds().await {
            if now() - start > limit {
                return false;
            }
            self.sleep(self.tick.max((now() - start) / 8)).await;
        }
        true
    }

    pub async fn until_up(&self) {
        self.within(LONGEST_RUN, async || self.machines.iter().all(|machine| machine.is_up() || machine.is_dead()))
            .await;
    }

    pub fn is_dead(&self, server: usize) -> bool {
        self.machines[server].is_dead()
    }

    pub fn dead(&self) -> impl Iterator<Item = usize> {
        (0..self.machines.len()).filter(|server| self.is_dead(*server))
    }

    /// The servers with something left to send or retry, but for what needs a dead or stranded server, and for what a room
    /// waits to ask for again. Nobody may be left who would give that.
    pub fn busy(&self) -> impl Iterator<Item = &Rc<Machine>> {
        let excused = |Backlog { name, stepping, .. }: &Backlog| {
            let is_named = |server: usize| *name == server_name(server);
            name.starts_with('!') && !stepping
                || self.dead().any(is_named)
                || !stepping && self.stranded.borrow().iter().copied().any(is_named)
        };
        self.machines.iter().filter(move |machine| machine.is_busy(excused))
    }

    /// Waits until no server has anything left to send or retry, and says whether that came within `limit`.
    pub async fn until_quiet(&self, limit: Duration) -> bool {
        self.within(limit, async || self.busy().next().is_none()).await
    }

    /// Drops everything between `side` and the other servers, or with `one_way` only what `side` sends. Open
    /// connections hang, or with `reset` break at once.
    pub fn partition(&self, side: &[usize], one_way: bool, reset: bool) {
        let others: Vec<_> = (0..self.machines.len()).filter(|server| !side.contains(server)).collect();
        for &inside in side {
            for &outside in &others {
                let ends = [inside, outside].map(|server| turmoil::lookup(server_name(server)));
                if one_way {
                    turmoil::partition_oneway(ends[0], ends[1])
                } else {
                    turmoil::partition(ends[0], ends[1])
                }
                if reset {
                    self.machines[inside].hardware.socket.reset(ends[1]);
                    self.machines[outside].hardware.socket.reset(ends[0]);
                }
            }
            let others: Vec<_> = others.iter().map(|server| format!("hs{server}")).collect();
            let label = format!("{} {}", if one_way { "can't send to" } else { "cut off from" }, others.join(", "));
            self.journal.begin(inside, Kind::Partition, now(), label);
        }
        self.journal.mark("partition", 1);
        self.journal.mark("one_way_partition", one_way.into());
    }

    /// Ends every partition.
    pub fn heal(&self) {
        for server in 0..self.machines.len() {
            (0..server).for_each(|other| turmoil::repair(server_name(server), server_name(other)));
            self.journal.end(server, Kind::Partition, now());
        }
        self.journal.mark("heal", 1);
    }

    /// Makes messages between `server` and the others take `delay`, and up to twice that or three ticks more.
    pub fn delay(&self, server: usize, delay: Duration) {
        let (servers, longest) = (self.machines.len(), delay + delay.max(self.tick * 3));
        self.orders.borrow_mut().push(Box::new(move |sim| {
            for other in (0..servers).filter(|other| *other != server) {
                sim.set_link_latency(server_name(server), server_name(other), delay);
                sim.set_link_max_message_latency(server_name(server), server_name(other), longest);
            }
        }));
    }

    /// Ends every fault but wrong clocks, and waits for the servers that are down.
    pub async fn mend(&self) {
        let mended = now();
        self.heal();
        for machine in &self.machines {
            self.delay(machine.number, Duration::ZERO);
            machine.hardware.disk.mend();
            machine.hardware.socket.mend();
        }
        self.sleep(self.tick * 2).await;
        // A lease that a fault has doomed may last a little longer.
        let racks = || self.machines.iter().filter_map(|machine| machine.rack.as_ref());
        while racks().next().is_some() {
            racks().for_each(|rack| rack.mend());
            self.sleep(LEASE_AND_MORE).await;
            if racks().all(|rack| rack.is_whole()) {
                break;
            }
            if now() > mended + LONGEST_RECOVERY {
                return self.journal.violation(Checker::Liveness.says("a cluster does not recover from its faults"));
            }
        }
        self.until_up().await;
    }
}

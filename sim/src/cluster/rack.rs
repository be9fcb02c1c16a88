//! A server that is a cluster: three nodes on one host, behind a balancer that deals connections at random.
//!
//! What happens to the host happens to all of them. Each also has faults of its own.

use std::{
    cell::{Cell, RefCell},
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    rc::Rc,
    sync::{Arc, Weak},
    time::Duration,
};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde::{Deserialize, Serialize};
use tokio::{sync::watch, task::spawn_local};
use weft_actors::Hs;
use weft_runtime::{Place, Runtime, Store};
use weft_server::cluster::RunningNode;
use weft_store::{cluster::Membership, config::Config, db::Db};

use super::{PORT, derive_seed};
use crate::{
    Checker, Journal,
    journal::now,
    runtime::{Cable, Database, Disk, Hardware, Power, Switch, process, simulated},
};

const NODES: usize = 3;
/// Each node's two ports are these plus its number.
const CLIENT_PORT: u16 = 8000;
const LINK_PORT: u16 = 9000;
const LOOK_EVERY: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeFault {
    Kill,
    /// As by SIGTERM.
    Stop,
    Pause,
    /// Its calls to the log hang.
    CutOff,
    /// It reaches the log and other servers, but its connections with clients and other nodes hang.
    Unplug,
    /// It is killed, and comes back with an empty disk. This is left out if no other node could go on.
    LoseDisk,
    /// Its disk is slow.
    Lag,
    FailDisk,
    /// The next appends take effect, and get no answer.
    LoseReplies,
    /// The log refuses every node.
    Outage,
}

type Observer = Box<dyn Fn() -> Option<(Hs, bool)>>;

struct Node {
    disk: RefCell<Disk>,
    power: RefCell<watch::Sender<Power>>,
    running: RefCell<Option<RunningNode>>,
    observer: RefCell<Option<Observer>>,
    /// When it is to be started again, or to go on.
    back_at: Cell<Duration>,
    slow_until: Cell<Duration>,
    cable: Cable,
    unplugged_until: Cell<Duration>,
}

pub struct Rack {
    pub database: Database,
    /// The store of each homeserver that a node has had in this life of the host.
    stores: RefCell<Vec<Weak<Db>>>,
    nodes: [Node; NODES],
    hardware: Arc<Hardware>,
    rng: RefCell<ChaCha8Rng>,
    log_seconds: NonZeroU32,
    journal: Journal,
}

fn link_address(node: usize) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, LINK_PORT + node as u16).into()
}

impl Node {
    fn power(&self) -> Power {
        *self.power.borrow().borrow()
    }

    fn kill(&self) {
        self.disk.borrow().cut_power();
        self.power.borrow().send_replace(Power::Off);
        drop((self.running.take(), self.observer.take()));
    }

    fn homeserver(&self) -> Option<(Hs, bool)> {
        self.observer.borrow().as_ref()?()
    }

    fn at(&self) -> Option<Place> {
        place(&*self.disk.borrow().mount().snapshot())
    }
}

fn place(store: &dyn weft_runtime::Snapshot) -> Option<Place> {
    Membership::of(store).ok()??.at
}

impl Rack {
    pub(super) fn new(seed: u64, log_seconds: NonZeroU32, hardware: &Arc<Hardware>, journal: &Journal) -> Rc<Self> {
        let node = |number| Node {
            disk: Disk::new(derive_seed(seed, &format!("node {number}")), journal.clone()).into(),
            power: watch::Sender::new(Power::Off).into(),
            running: None.into(),
            observer: None.into(),
            back_at: Cell::default(),
            slow_until: Cell::default(),
            cable: Cable::default(),
            unplugged_until: Cell::default(),
        };
        Rc::new(Self {
            database: Database::new(derive_seed(seed, "log"), hardware, journal),
            stores: RefCell::default(),
            nodes: std::array::from_fn(node),
            hardware: hardware.clone(),
            rng: ChaCha8Rng::seed_from_u64(seed).into(),
            log_seconds,
            journal: journal.clone(),
        })
    }

    fn draw<T>(&self, from: &[T]) -> Option<T>
    where
        T: Copy,
    {
        (!from.is_empty()).then(|| from[self.rng.borrow_mut().random_range(0..from.len())])
    }

    fn holder(&self) -> Option<usize> {
        let leader = self.database.head()?.leader?;
        (0..NODES).find(|node| link_address(*node).to_string() == leader)
    }

    /// One life of the host. `heed` is told again and again which homeserver leads.
    pub(super) async fn live(self: Rc<Self>, config: Config, heed: impl Fn(Option<Hs>)) -> anyhow::Result<()> {
        let (rt, switch) = (simulated(0, &self.hardware), Switch::default());
        self.nodes.iter().for_each(Node::kill);
        self.stores.take();
        let listener = rt.network.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), None).await?;
        let (this, ports) = (self.clone(), switch.clone());
        spawn_local(async move {
            while let Ok(incoming) = listener.accept().await {
                let open = Vec::from_iter((CLIENT_PORT..).take(NODES).filter(|port| ports.is_open(*port)));
                drop(this.draw(&open).map(|port| ports.connect(port, incoming)));
            }
        });
        loop {
            for (number, node) in self.nodes.iter().enumerate() {
                self.tend(number, &config, &switch).await?;
                if let Some(db) = node.homeserver().map(|(hs, _)| Arc::downgrade(&hs.db))
                    && !self.stores.borrow().iter().any(|known| known.ptr_eq(&db))
                {
                    self.stores.borrow_mut().push(db);
                }
            }
            let leader = self.holder().and_then(|node| self.nodes[node].homeserver());
            heed(leader.filter(|(_, leads)| *leads).map(|(hs, _)| hs));
            rt.clock.sleep(LOOK_EVERY).await;
        }
    }

    /// Ends a node's faults when they are due to end.
    async fn tend(&self, number: usize, config: &Config, switch: &Switch) -> anyhow::Result<()> {
        let node = &self.nodes[number];
        if node.slow_until.get() <= now() && !node.slow_until.take().is_zero() {
            node.disk.borrow().mend();
        }
        if node.unplugged_until.get() <= now() {
            node.cable.plug_in();
        }
        if let Some(Some(failure)) =
            node.running.borrow_mut().as_mut().map(|it| futures_util::FutureExt::now_or_never(it.failure()))
        {
            self.journal.violation(Checker::Health.says(format!("a node has given up: {failure:#}")));
            anyhow::bail!("a node has ended");
        }
        match node.power() {
            Power::Paused if node.back_at.get() <= now() => drop(node.power.borrow().send_replace(Power::On)),
            Power::Off if node.back_at.get() <= now() => {
                let (mut config, (power, is_on)) = (config.clone(), watch::channel(Power::On));
                config.listeners[0].address.set_port(CLIENT_PORT + number as u16);
                let (postgres, secret, address) = (String::new(), String::new(), link_address(number));
                let log_seconds = self.log_seconds;
                config.cluster =
                    Some(weft_store::config::Cluster { postgres, address, secret, ca_file: None, log_seconds });
                let (seed, store) = (self.rng.borrow_mut().random(), Arc::new(node.disk.borrow().mount()));
                let rt = process(Runtime { store, ..simulated(seed, &self.hardware) }, (switch, &node.cable), is_on);
                node.power.replace(power);
                let running = weft_server::cluster::start(config, rt, self.database.connect(number)).await?;
                node.observer.replace(Some(Box::new(running.observer())));
                node.running.replace(Some(running));
            }
            _ => {}
        }
        Ok(())
    }

    /// Inflicts a fault on the leader or on another node, for `time`.
    pub async fn hit(&self, fault: NodeFault, on_leader: bool, time: Duration) {
        let holder = self.holder();
        let fitting = Vec::from_iter((0..NODES).filter(|node| holder.is_none_or(|it| (it == *node) == on_leader)));
        let Some(number) = self.draw(&fitting) else { return };
        let (node, mark) = (&self.nodes[number], |name| self.journal.mark(name, 1));
        let could_go_on = |other: usize| {
            place(&self.nodes[other].disk.borrow().at_worst()).is_some_and(|at| self.database.has_all_after(at.index))
        };
        match fault {
            NodeFault::Kill => {
                mark("node_killed");
                node.kill();
            }
            NodeFault::Stop => {
                let Some(running) = node.running.borrow_mut().take_if(|_| node.power() == Power::On) else { return };
                mark("node_stopped");
                let power = node.power.borrow().clone();
                running.drain().await;
                if node.power.borrow().same_channel(&power) {
                    node.kill();
                }
            }
            NodeFault::Pause if node.power() == Power::On => {
                mark(if holder == Some(number) { "leader_paused" } else { "follower_paused" });
                node.power.borrow().send_replace(Power::Paused);
            }
            NodeFault::LoseDisk if (0..NODES).any(|other| other != number && could_go_on(other)) => {
                mark("disk_lost");
                node.kill();
                node.disk.replace(Disk::new(self.rng.borrow_mut().random(), self.journal.clone()));
            }
            NodeFault::Pause | NodeFault::LoseDisk => return,
            NodeFault::CutOff => return self.database.cut_off(number, time),
            NodeFault::Unplug => {
                mark("node_unplugged");
                node.unplugged_until.set(now() + time);
                return node.cable.unplug();
            }
            NodeFault::Lag => {
                mark("lagging_node");
                node.slow_until.set(now() + time);
                return node.disk.borrow().slow_down(400);
            }
            NodeFault::FailDisk => return node.disk.borrow().fail_writes(2),
            NodeFault::LoseReplies => return self.database.lose_replies(2),
            NodeFault::Outage => {
                mark("log_outage");
                return self.database.go_away(time);
            }
        }
        node.back_at.set(now() + time);
    }

    pub(super) fn mend(&self) {
        self.database.mend();
        for node in &self.nodes {
            node.back_at.take();
            node.unplugged_until.take();
            node.disk.borrow().mend();
        }
    }

    /// Whether every node serves.
    pub(super) fn is_whole(&self) -> bool {
        let serves =
            |node: &Node| node.power() == Power::On && node.running.borrow().is_some() && node.homeserver().is_some();
        self.nodes.iter().all(serves)
    }

    /// Each node's place in the log, and its disk.
    pub fn copies(&self) -> impl Iterator<Item = (Option<Place>, Disk)> {
        self.nodes.iter().map(|node| (node.at(), node.disk.borrow().clone()))
    }

    /// How many homeservers are still in memory beside those that serve.
    pub fn leaked(&self) -> usize {
        self.stores.borrow().iter().filter(|db| db.strong_count() > 0).count().saturating_sub(NODES)
    }
}

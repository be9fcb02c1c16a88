//! One server's host, through all of its lives.

use std::{
    cell::{Cell, RefCell},
    net::Ipv4Addr,
    num::NonZeroU32,
    path::Path,
    rc::Rc,
    sync::{Arc, Weak, atomic::Ordering},
    time::Duration,
};

use ruma::serde::{Base64, base64::Standard};
use tokio::sync::watch;
use turmoil::{Sim, net::TcpListener};
use weft_actors::Homeserver;
use weft_event::Signer;
use weft_store::{
    Backlog,
    config::Config,
    metrics::{MergeCase, Metrics},
};

use super::{PORT, Rack, SHARED_SECRET, derive, derive_seed, server_name};
use crate::{
    Journal,
    journal::now,
    report::Kind,
    runtime::{Hardware, simulated},
};

const FORK_MARKS: [&str; 4] = ["fork_case_1", "fork_case_2", "fork_case_3", "fork_overflow"];

const LAST_WORDS: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
enum Death {
    Refusing,
    Silent,
}

pub struct Machine {
    pub number: usize,
    pub hardware: Arc<Hardware>,
    /// There if the server is a cluster. The disk of `hardware` then holds what its log has made.
    pub rack: Option<Rc<Rack>>,
    seed: u64,
    extra_config: String,
    notaries: Vec<usize>,
    journal: Journal,
    /// Whether it starts with registration closed.
    pub closed: Cell<bool>,
    /// The policy lists that it starts with.
    pub policy_lists: RefCell<Vec<String>>,
    crashes: Cell<u32>,
    rotations: Cell<u32>,
    furthest_skew_ms: Cell<i64>,
    /// The clock does not go back until the server has started with the key of this generation.
    clock_held_for: Cell<Option<u32>>,
    signer: RefCell<Option<Rc<Signer>>>,
    /// There while the server is up.
    metrics: RefCell<Option<Arc<Metrics>>>,
    server: RefCell<Weak<Homeserver>>,
    /// There once it is gone for good.
    death: watch::Sender<Option<Death>>,
    died_at: Cell<Duration>,
    downtime: Cell<Duration>,
    back_at: Cell<Option<Duration>>,
}

impl Machine {
    pub(super) fn new(seed: u64, number: usize, extra_config: String, notaries: &[usize], journal: &Journal) -> Self {
        Self {
            number,
            hardware: Hardware::new(derive_seed(seed, &format!("disk {number}")), journal),
            rack: None,
            seed,
            extra_config,
            notaries: notaries.to_vec(),
            journal: journal.clone(),
            closed: Cell::default(),
            policy_lists: RefCell::default(),
            crashes: Cell::default(),
            rotations: Cell::default(),
            furthest_skew_ms: Cell::default(),
            clock_held_for: Cell::default(),
            signer: RefCell::default(),
            metrics: RefCell::default(),
            server: RefCell::default(),
            death: watch::Sender::default(),
            died_at: Cell::default(),
            downtime: Cell::default(),
            back_at: Cell::default(),
        }
    }

    pub(super) fn clustered(self, log_seconds: Option<NonZeroU32>) -> Self {
        let seed = derive_seed(self.seed, &format!("rack {}", self.number));
        Self { rack: log_seconds.map(|seconds| Rack::new(seed, seconds, &self.hardware, &self.journal)), ..self }
    }

    fn key(&self) -> String {
        let generation = self.rotations.get();
        let seed = derive(self.seed, &format!("key {} {generation}", self.number));
        format!("ed25519 k{generation} {}", Base64::<Standard, _>::new(seed))
    }

    /// The server's present key, with which a script can ask in its name.
    pub fn signer(&self) -> anyhow::Result<Rc<Signer>> {
        if let Some(signer) = &*self.signer.borrow() {
            return Ok(signer.clone());
        }
        let signer = Signer::parse(server_name(self.number).try_into()?, &self.key())?;
        Ok(self.signer.borrow_mut().insert(Rc::new(signer)).clone())
    }

    fn config(&self) -> anyhow::Result<Config> {
        let (name, key) = (server_name(self.number), self.key());
        let (open, lists) = (!self.closed.get(), self.policy_lists.borrow());
        let notaries = Vec::from_iter(self.notaries.iter().copied().map(server_name));
        let text = format!(
            "server_name = '{name}'
            signing_key = '{key}'
            listeners = [{{ address = '0.0.0.0:{PORT}', apis = ['client', 'federation', 'admin'] }}]
            registration.open = {open}
            registration.shared_secret = '{SHARED_SECRET}'
            passwords = {{ memory_kib = 8, iterations = 1 }}
            federation.allow_networks = ['0.0.0.0/0']
            federation.notaries = {notaries:?}
            moderation.policy_lists = {lists:?}
            {}",
            self.extra_config
        );
        Ok(weft_server::config::parse(&text, Path::new(""))?)
    }

    pub(super) async fn live(self: Rc<Self>) -> turmoil::Result {
        let death = *self.death.borrow();
        match death {
            None => {}
            Some(Death::Refusing) => std::future::pending().await,
            Some(Death::Silent) => {
                let (listener, mut held) = (TcpListener::bind((Ipv4Addr::UNSPECIFIED, PORT)).await?, Vec::new());
                loop {
                    held.push(listener.accept().await?);
                }
            }
        }
        let seed = derive_seed(self.seed, &format!("entropy {} {}", self.number, self.crashes()));
        let (failed_writes, generation) = (self.journal.marked("failed_write"), self.rotations.get());
        let serve = |hs: &Arc<Homeserver>| {
            self.metrics.replace(Some(hs.metrics.clone()));
            self.server.replace(Arc::downgrade(hs));
            self.clock_held_for.update(|held| held.filter(|awaited| *awaited > generation));
        };
        self.hardware.socket.begin_life();
        if let Some(rack) = self.rack.clone() {
            let heed = |leader: Option<Arc<Homeserver>>| {
                if self.metrics.borrow().as_ref().map(Arc::as_ptr) != leader.as_ref().map(|hs| Arc::as_ptr(&hs.metrics))
                {
                    self.retire();
                    leader.iter().for_each(serve);
                }
            };
            return Ok(rack.live(self.config()?, heed).await?);
        }
        match weft_server::start(self.config()?, simulated(seed, &self.hardware)).await {
            Ok(running) => serve(&running.hs),
            // A daemon that can't write at start exits, and is started again.
            Err(_) if self.journal.marked("failed_write") > failed_writes => self.crash(0, Duration::from_secs(1)),
            Err(error) => return Err(error.into()),
        }
        std::future::pending().await
    }

    pub fn is_up(&self) -> bool {
        self.metrics.borrow().is_some()
    }

    pub fn is_dead(&self) -> bool {
        self.death.borrow().is_some()
    }

    pub(super) async fn until_dead(&self) {
        drop(self.death.subscribe().wait_for(Option::is_some).await);
    }

    /// Whether the server is down for a while, or has a queue that is not empty and is not `excused`.
    pub fn is_busy(&self, excused: impl Fn(&Backlog) -> bool) -> bool {
        let Some(busy) = self.metrics.borrow().as_ref().map(|metrics| metrics.busy_senders.get()) else {
            return !self.is_dead();
        };
        busy > 0 && self.backlogs().iter().filter(|backlog| backlog.busy && excused(backlog)).count() < busy as usize
    }

    /// What the server still has to do with other servers.
    pub fn backlogs(&self) -> Vec<Backlog> {
        self.server.borrow().upgrade().map(|hs| hs.remote_work()).unwrap_or_default()
    }

    pub fn die(&self, silent: bool) {
        if !self.is_dead() {
            self.crash(0, Duration::ZERO);
            self.died_at.set(now());
            self.death.send_replace(Some(if silent { Death::Silent } else { Death::Refusing }));
            self.journal.mark(if silent { "silent_death" } else { "death" }, 1);
        }
    }

    /// Whether `other` has refused it a connection, long enough after its death that nothing of it was still on the way, and
    /// long enough ago for that to be on disk.
    pub fn has_found_dead(&self, other: &Self) -> bool {
        let refusal = self.hardware.socket.last_refusal((turmoil::lookup(server_name(other.number)), PORT).into());
        refusal.is_some_and(|at| other.died_at.get() + LAST_WORDS < at && at + LAST_WORDS < now())
    }

    pub fn crashes(&self) -> u32 {
        self.crashes.get()
    }

    /// Cuts the power during the `write`-th write from now, or at once if that is 0, and restores it after `downtime`.
    pub fn crash(&self, write: u32, downtime: Duration) {
        if !self.is_dead() {
            self.downtime.set(downtime);
            self.hardware.disk.blow_fuse(write);
        }
    }

    /// Puts the clock `skew_ms` ahead of true time.
    pub fn set_clock(&self, skew_ms: i64) {
        self.furthest_skew_ms.update(|furthest| furthest.max(skew_ms));
        let skew_ms = if self.clock_held_for.get().is_some() { self.furthest_skew_ms.get() } else { skew_ms };
        self.hardware.skew_ms.store(skew_ms, Ordering::Relaxed);
    }

    /// Keeps the clock from going back until the server has started with its present key.
    pub fn hold_clock(&self) {
        self.clock_held_for.set(Some(self.rotations.get()));
    }

    /// Restarts the server with a new signing key. The old key expires after every event that the server has stored, but
    /// that could void a join that is on its way. So the clock first goes as far ahead as it has ever been.
    pub fn rotate_key(&self) {
        self.set_clock(self.furthest_skew_ms.get());
        self.rotations.update(|rotations| rotations + 1);
        self.signer.take();
        self.crash(0, Duration::ZERO);
        self.journal.mark("key_rotation", 1);
    }

    /// Runs between ticks, and stops or starts the host when that is due.
    pub(super) fn supervise(&self, sim: &mut Sim<'_>) {
        if self.hardware.disk.take_blown() && self.back_at.get().is_none() {
            self.hardware.disk.cut_power();
            sim.crash(server_name(self.number));
            self.retire();
            self.crashes.update(|crashes| crashes + 1);
            self.back_at.set(Some(sim.elapsed() + self.downtime.get()));
            self.journal.mark("crash", 1);
            self.journal.begin(self.number, Kind::Down, sim.elapsed(), "crashed".to_owned());
        }
        if self.back_at.get().is_some_and(|at| at <= sim.elapsed()) {
            self.back_at.set(None);
            sim.bounce(server_name(self.number));
            self.journal.end(self.number, Kind::Down, sim.elapsed());
            if self.is_dead() {
                self.journal.begin(self.number, Kind::Down, sim.elapsed(), "dead".to_owned());
            }
        }
    }

    /// Takes what the ending life counted into the journal.
    pub(super) fn retire(&self) {
        let Some(metrics) = self.metrics.take() else { return };
        for (case, mark) in MergeCase::ALL.into_iter().zip(FORK_MARKS) {
            self.journal.mark(mark, metrics.merges(case).get());
        }
        self.journal.mark("hub_suspension", metrics.hub_suspensions.get());
        self.journal.mark("hub_failover", metrics.hub_failovers.get());
        self.journal.mark("equivocation_proved", metrics.hub_equivocations.get());
        crate::check::health::of_life(&self.journal, self, &metrics);
    }
}

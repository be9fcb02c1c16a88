//! One server's host, through all of its lives.

use std::{
    cell::{Cell, RefCell},
    path::Path,
    rc::Rc,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use ruma::serde::{Base64, base64::Standard};
use turmoil::Sim;
use weft_actors::{config::Config, federation::Signer, metrics::Metrics, room::MergeCase};

use super::{PORT, derive, derive_seed, server_name};
use crate::{
    Journal,
    report::Kind,
    runtime::{Hardware, simulated},
};

const FORK_MARKS: [&str; 4] = ["fork_case_1", "fork_case_2", "fork_case_3", "fork_overflow"];

pub struct Machine {
    pub number: usize,
    pub hardware: Arc<Hardware>,
    seed: u64,
    extra_config: String,
    journal: Journal,
    crashes: Cell<u32>,
    rotations: Cell<u32>,
    furthest_skew_ms: Cell<i64>,
    /// The clock does not go back until the server has started with the key of this generation.
    clock_held_for: Cell<Option<u32>>,
    signer: RefCell<Option<Rc<Signer>>>,
    /// There while the server is up.
    metrics: RefCell<Option<Arc<Metrics>>>,
    downtime: Cell<Duration>,
    back_at: Cell<Option<Duration>>,
}

impl Machine {
    pub(super) fn new(seed: u64, number: usize, extra_config: String, journal: &Journal) -> Self {
        Self {
            number,
            hardware: Hardware::new(derive_seed(seed, &format!("disk {number}")), journal),
            seed,
            extra_config,
            journal: journal.clone(),
            crashes: Cell::default(),
            rotations: Cell::default(),
            furthest_skew_ms: Cell::default(),
            clock_held_for: Cell::default(),
            signer: RefCell::default(),
            metrics: RefCell::default(),
            downtime: Cell::default(),
            back_at: Cell::default(),
        }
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
        let text = format!(
            "server_name = '{name}'
            signing_key = '{key}'
            listeners = [{{ address = '0.0.0.0:{PORT}' }}]
            registration.open = true
            passwords = {{ memory_kib = 8, iterations = 1 }}
            federation.allow_networks = ['0.0.0.0/0']
            federation.notaries = []
            federation.join_key_wait_seconds = 3600
            rate_limits.enabled = false
            {}",
            self.extra_config
        );
        Ok(weft_server::config::parse(&text, Path::new(""))?)
    }

    pub(super) async fn live(self: Rc<Self>) -> turmoil::Result {
        let seed = derive_seed(self.seed, &format!("entropy {} {}", self.number, self.crashes()));
        let (failed_writes, generation) = (self.journal.marked("failed_write"), self.rotations.get());
        match weft_server::start(self.config()?, simulated(seed, &self.hardware)).await {
            Ok(running) => {
                self.metrics.replace(Some(running.hs.metrics.clone()));
                self.clock_held_for.update(|held| held.filter(|awaited| *awaited > generation));
            }
            // A daemon that can't write at start exits, and is started again.
            Err(_) if self.journal.marked("failed_write") > failed_writes => self.crash(0, Duration::from_secs(1)),
            Err(error) => return Err(error.into()),
        }
        std::future::pending().await
    }

    pub fn is_up(&self) -> bool {
        self.metrics.borrow().is_some()
    }

    /// Whether the server is down, or its metrics show a queue that is not empty.
    pub fn is_busy(&self) -> bool {
        self.metrics.borrow().as_ref().is_none_or(|metrics| metrics.busy_senders.get() > 0)
    }

    pub fn crashes(&self) -> u32 {
        self.crashes.get()
    }

    /// Cuts the power during the `write`-th write from now, or at once if that is 0, and restores it after `downtime`.
    pub fn crash(&self, write: u32, downtime: Duration) {
        self.downtime.set(downtime);
        self.hardware.disk.blow_fuse(write);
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

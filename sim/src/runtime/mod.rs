//! The simulated runtime: turmoil's clock and network, seeded entropy, and a store that can lose unsynced writes.

#![expect(clippy::disallowed_methods, reason = "these reach turmoil's tokio, not the real world")]

mod blobs;
mod log;
mod network;
mod process;
mod store;
mod wire;

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, AtomicUsize, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
pub use blobs::SimBlobs;
use futures_util::future::BoxFuture;
pub use log::Database;
use parking_lot::Mutex;
pub use process::{Cable, Power, Switch, process};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
pub use store::{Backup, Disk};
use weft_runtime::{Clock, Entropy, Job, Runtime, Tasks};
pub use wire::{Ignored, Socket, Traffic};

/// What a host keeps from one life to the next, and what faults act on.
pub struct Hardware {
    pub disk: Disk,
    pub socket: Arc<Socket>,
    /// How far the wall clock is ahead of true time.
    pub skew_ms: AtomicI64,
    /// The most tasks that were ever alive at once.
    pub most_tasks: AtomicUsize,
}

impl Hardware {
    pub fn new(seed: u64, journal: &crate::Journal) -> Arc<Self> {
        let (disk, socket) = (Disk::new(seed, journal.clone()), Socket::new(journal.clone()));
        Arc::new(Self { disk, socket, skew_ms: 0.into(), most_tasks: 0.into() })
    }
}

/// The runtime of one life of one host. Must be called inside that host.
pub fn simulated(seed: u64, hardware: &Arc<Hardware>) -> Runtime {
    let disk = &hardware.disk;
    Runtime {
        blobs: Arc::new(disk.blobs()),
        clock: Arc::new(SimClock { started: turmoil::elapsed(), hardware: hardware.clone() }),
        entropy: Arc::new(SimEntropy(Mutex::new(ChaCha8Rng::seed_from_u64(seed)))),
        network: Arc::new(network::SimNetwork(hardware.socket.clone())),
        store: Arc::new(disk.mount()),
        tasks: Arc::new(SimTasks {
            alive: Arc::default(),
            hardware: hardware.clone(),
            is_frail: seed.is_multiple_of(5),
        }),
    }
}

struct SimClock {
    started: Duration,
    hardware: Arc<Hardware>,
}

#[async_trait]
impl Clock for SimClock {
    fn now_ms(&self) -> u64 {
        let true_ms = u64::try_from(turmoil::since_epoch().unwrap_or_default().as_millis()).unwrap_or(u64::MAX);
        true_ms.saturating_add_signed(self.hardware.skew_ms.load(Ordering::Relaxed))
    }

    fn uptime(&self) -> Duration {
        turmoil::elapsed().saturating_sub(self.started)
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

struct SimEntropy(Mutex<ChaCha8Rng>);

impl Entropy for SimEntropy {
    fn fill(&self, buffer: &mut [u8]) {
        self.0.lock().fill_bytes(buffer);
    }
}

/// Everything runs on the host's one thread.
struct SimTasks {
    /// Each task holds a clone.
    alive: Arc<()>,
    hardware: Arc<Hardware>,
    /// Whether even small reads count as heavy, so that they are cut short and done again.
    is_frail: bool,
}

impl Tasks for SimTasks {
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        self.hardware.most_tasks.fetch_max(Arc::strong_count(&self.alive), Ordering::Relaxed);
        let alive = self.alive.clone();
        tokio::task::spawn_local(async move {
            task.await;
            drop(alive);
        });
    }

    fn place(&self, start: Job) {
        self.spawn_boxed(Box::pin(async move { start() }));
    }

    fn offload(&self, job: Job) {
        self.place(job);
    }

    fn light_effort(&self) -> usize {
        if self.is_frail { 100 } else { weft_runtime::LIGHT_EFFORT }
    }
}

//! The simulated runtime: turmoil's clock and network, seeded entropy, and a store that can lose unsynced writes.

#![expect(clippy::disallowed_methods, reason = "these reach turmoil's tokio, not the real world")]

mod blobs;
mod network;
mod store;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
pub use blobs::SimBlobs;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
pub use store::Disk;
use weft_runtime::{Clock, Entropy, Job, Runtime, Tasks};

/// The runtime of one life of one host. Must be called inside that host.
pub fn simulated(seed: u64, disk: &Disk) -> Runtime {
    Runtime {
        blobs: Arc::new(disk.blobs()),
        clock: Arc::new(SimClock { started: turmoil::elapsed() }),
        entropy: Arc::new(SimEntropy(Mutex::new(ChaCha8Rng::seed_from_u64(seed)))),
        network: Arc::new(network::SimNetwork),
        store: Arc::new(disk.mount()),
        tasks: Arc::new(SimTasks),
    }
}

struct SimClock {
    started: Duration,
}

#[async_trait]
impl Clock for SimClock {
    fn now_ms(&self) -> u64 {
        turmoil::since_epoch().unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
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
struct SimTasks;

impl Tasks for SimTasks {
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        tokio::task::spawn_local(task);
    }

    fn place(&self, start: Job) {
        self.spawn_boxed(Box::pin(async move { start() }));
    }

    fn offload(&self, job: Job) {
        self.place(job);
    }
}

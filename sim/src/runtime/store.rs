//! A disk in memory. A write takes time, and a crash during it loses the whole batch or none of it.

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use imbl::OrdMap;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use weft_runtime::{Batch, Direction, Op, Snapshot, Store, StoreError, Visitor};

use crate::Journal;

#[derive(Clone, Default)]
struct Rows(OrdMap<Bytes, Bytes>);

/// Outlives the crashes of its host.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<Platter>>);

struct Platter {
    blobs: super::SimBlobs,
    synced: Rows,
    /// Counts crashes. A store that was mounted before the last one is cut off.
    life: u64,
    rng: ChaCha8Rng,
    journal: Journal,
}

impl Disk {
    pub fn new(seed: u64, journal: Journal) -> Self {
        Self(Arc::new(Mutex::new(Platter {
            blobs: super::SimBlobs::default(),
            synced: Rows::default(),
            life: 0,
            rng: ChaCha8Rng::seed_from_u64(seed),
            journal,
        })))
    }

    pub fn blobs(&self) -> super::SimBlobs {
        self.0.lock().blobs.clone()
    }

    pub fn mount(&self) -> impl Store + use<> {
        let platter = self.0.lock();
        Mounted { disk: self.clone(), life: platter.life, acknowledged: Mutex::new(platter.synced.clone()) }
    }

    /// Call this before the host's tasks are dropped, so that nothing they do on the way out reaches the disk.
    pub fn cut_power(&self) {
        self.0.lock().life += 1;
    }
}

struct Mounted {
    disk: Disk,
    life: u64,
    acknowledged: Mutex<Rows>,
}

impl Mounted {
    /// Waits for the disk, and fails if the power was cut meanwhile.
    async fn spin(&self) -> Result<(), StoreError> {
        let latency = Duration::from_millis(self.disk.0.lock().rng.random_range(0..8));
        tokio::time::sleep(latency).await;
        if self.disk.0.lock().life == self.life { Ok(()) } else { Err(StoreError("the power is off".to_owned())) }
    }
}

#[async_trait]
impl Store for Mounted {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        Arc::new(self.acknowledged.lock().clone())
    }

    async fn write(&self, batch: Batch) -> Result<(), StoreError> {
        self.spin().await?;
        for op in &batch {
            let platter = &mut *self.disk.0.lock();
            platter.synced.apply(op);
            if let Op::Put(key, value) = op {
                platter.journal.record(&[&key[..], value].concat());
            }
        }
        self.spin().await?;
        batch.iter().for_each(|op| self.acknowledged.lock().apply(op));
        Ok(())
    }
}

impl Rows {
    fn apply(&mut self, op: &Op) {
        match op {
            Op::Put(key, value) => drop(self.0.insert(key.clone(), value.clone())),
            Op::Delete(key) => drop(self.0.remove(key)),
            Op::DeleteRange(start, end) if start < end => {
                for (key, _) in self.0.clone().range(start.clone()..end.clone()) {
                    self.0.remove(key);
                }
            }
            Op::DeleteRange(..) => {}
        }
    }
}

impl Snapshot for Rows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.0.get(key).map(|value| value.to_vec()))
    }

    fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        if start < end {
            let mut rows = self.0.range(Bytes::copy_from_slice(start)..Bytes::copy_from_slice(end));
            let mut next = || if direction == Direction::Forward { rows.next() } else { rows.next_back() };
            while next().is_some_and(|(key, value)| visit(key, value)) {}
        }
        Ok(())
    }
}

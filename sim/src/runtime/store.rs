//! A disk in memory. A write takes time, and a crash during it loses the whole batch or none of it. It may also
//! lose the last of the writes that were not synced.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use imbl::OrdMap;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use weft_runtime::{Batch, Direction, Op, Snapshot, Store, StoreError, Visitor};

use crate::Journal;

const USUAL_LATENCY_MS: u64 = 7;
/// With more than this many, the system writes the oldest out by itself.
const MOST_UNSYNCED: usize = 64;

#[derive(Clone, Default)]
struct Rows(OrdMap<Bytes, Bytes>);

pub struct Backup(Rows);

/// Outlives the crashes of its host.
#[derive(Clone)]
pub struct Disk(Arc<Mutex<Platter>>);

struct Platter {
    blobs: super::SimBlobs,
    synced: Rows,
    /// What `synced` was before each write that a power cut can still take back.
    before_unsynced: VecDeque<Rows>,
    /// The last value of each row that was deleted by its key.
    deleted: Rows,
    /// Counts crashes. A store that was mounted before the last one is cut off.
    life: u64,
    /// The longest that each half of a write takes.
    latency_ms: u64,
    /// How many of the next writes fail.
    failures: u32,
    /// The power goes during this many-th write from now.
    fuse: Option<u32>,
    /// The power is gone, and the host has yet to be stopped.
    blown: bool,
    rng: ChaCha8Rng,
    journal: Journal,
}

impl Disk {
    pub fn new(seed: u64, journal: Journal) -> Self {
        Self(Arc::new(Mutex::new(Platter {
            blobs: super::SimBlobs::default(),
            synced: Rows::default(),
            before_unsynced: VecDeque::new(),
            deleted: Rows::default(),
            life: 0,
            latency_ms: USUAL_LATENCY_MS,
            failures: 0,
            fuse: None,
            blown: false,
            rng: ChaCha8Rng::seed_from_u64(seed),
            journal,
        })))
    }

    pub fn blobs(&self) -> super::SimBlobs {
        self.0.lock().blobs.clone()
    }

    pub fn mount(&self) -> impl Store + use<> {
        let platter = self.0.lock();
        Mounted {
            disk: self.clone(),
            life: platter.life,
            acknowledged: Mutex::new(platter.synced.clone()),
            head: ().into(),
        }
    }

    /// Call this before the host's tasks are dropped, so that nothing they do on the way out reaches the disk.
    pub fn cut_power(&self) {
        let platter = &mut *self.0.lock();
        platter.life += 1;
        let mut before = std::mem::take(&mut platter.before_unsynced);
        if !before.is_empty()
            && let Some(rows) = before.remove(platter.rng.random_range(0..=before.len()))
        {
            platter.journal.mark("unsynced_writes_lost", 1);
            platter.synced = rows;
        }
    }

    /// The least that a power cut would leave.
    pub fn at_worst(&self) -> impl Snapshot + use<> {
        let platter = self.0.lock();
        platter.before_unsynced.front().unwrap_or(&platter.synced).clone()
    }

    /// Has the host crashed during its `write`-th write from now, or at once if that is 0.
    pub fn blow_fuse(&self, write: u32) {
        let platter = &mut *self.0.lock();
        platter.blown |= write == 0;
        platter.fuse = write.checked_sub(1);
    }

    pub(crate) fn take_blown(&self) -> bool {
        std::mem::take(&mut self.0.lock().blown)
    }

    /// The rows that it holds, and those that it once held.
    pub fn past_and_present(&self) -> [impl Snapshot + use<>; 2] {
        let platter = self.0.lock();
        [platter.deleted.clone(), platter.synced.clone()]
    }

    pub fn back_up(&self) -> Backup {
        Backup(self.0.lock().synced.clone())
    }

    /// Call this while the host is down.
    pub fn restore(&self, backup: Backup) {
        self.0.lock().synced = backup.0;
    }

    /// Writes at once, with the faults that are set. Says whether the batch landed, and whether the power lasted.
    pub(super) fn land(&self, batch: &Batch) -> Result<(bool, bool), StoreError> {
        self.0.lock().write(batch)
    }

    pub(super) fn latency_ms(&self) -> u64 {
        self.0.lock().latency_ms
    }

    pub fn slow_down(&self, latency_ms: u64) {
        self.0.lock().latency_ms = latency_ms;
    }

    pub fn fail_writes(&self, count: u32) {
        self.0.lock().failures = count;
    }

    /// Takes back every fault that is set.
    pub fn mend(&self) {
        let platter = &mut *self.0.lock();
        (platter.latency_ms, platter.failures, platter.fuse) = (USUAL_LATENCY_MS, 0, None);
    }
}

impl Platter {
    fn sync(&mut self, batch: &Batch) {
        for op in batch {
            if let Op::Delete(key) = op {
                self.deleted.0.extend(self.synced.0.get(key).map(|value| (key.clone(), value.clone())));
            }
            self.synced.apply(op);
            if let Op::Put(key, value) = op {
                self.journal.record(key);
                self.journal.record(value);
            }
        }
    }

    /// Whether the batch landed, and whether the power lasted.
    fn write(&mut self, batch: &Batch) -> Result<(bool, bool), StoreError> {
        if self.failures > 0 {
            self.failures -= 1;
            self.journal.mark("failed_write", 1);
            return Err(StoreError("the disk failed".to_owned()));
        }
        let blows = self.fuse == Some(0);
        self.fuse = self.fuse.and_then(|writes| writes.checked_sub(1));
        self.blown |= blows;
        let is_lost = blows && self.rng.random_bool(0.7);
        if is_lost {
            self.journal.mark("crash_lost_write", 1);
        } else {
            self.sync(batch);
        }
        Ok((!is_lost, !blows))
    }
}

struct Mounted {
    disk: Disk,
    life: u64,
    acknowledged: Mutex<Rows>,
    head: tokio::sync::Mutex<()>,
}

impl Mounted {
    /// Waits for the disk, and fails if the power was cut meanwhile.
    async fn spin(&self) -> Result<(), StoreError> {
        let latency_ms = {
            let platter = &mut *self.disk.0.lock();
            platter.rng.random_range(0..=platter.latency_ms)
        };
        tokio::time::sleep(Duration::from_millis(latency_ms)).await;
        if self.disk.0.lock().life == self.life { Ok(()) } else { Err(StoreError("the power is off".to_owned())) }
    }

    async fn put(&self, batch: Batch, syncs: bool) -> Result<(), StoreError> {
        let _one_at_a_time = self.head.lock().await;
        self.spin().await?;
        let before = (!syncs).then(|| self.disk.0.lock().synced.clone());
        if !self.disk.0.lock().write(&batch)?.1 {
            return std::future::pending().await;
        }
        let written = {
            let platter = &mut *self.disk.0.lock();
            platter.before_unsynced.extend(before);
            let kept = if syncs { 0 } else { MOST_UNSYNCED };
            platter.before_unsynced.drain(..platter.before_unsynced.len().saturating_sub(kept));
            platter.synced.clone()
        };
        self.spin().await?;
        *self.acknowledged.lock() = written;
        Ok(())
    }
}

#[async_trait]
impl Store for Mounted {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        Arc::new(self.acknowledged.lock().clone())
    }

    async fn write(&self, batch: Batch) -> Result<(), StoreError> {
        self.put(batch, true).await
    }

    async fn write_unsynced(&self, batch: Batch) -> Result<(), StoreError> {
        self.put(batch, false).await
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

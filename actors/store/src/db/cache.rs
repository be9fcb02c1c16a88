//! Recently read rows, shared by every snapshot.
//!
//! Each entry names the position at which it was read. Keys and tables hash to counters, which hold the position of the
//! last write to any of theirs. An entry serves a snapshot only if that write came before both, so nothing is ever
//! invalidated, and two keys that share a counter cost each other only a miss.

use std::{
    any::TypeId,
    hash::BuildHasher,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use prometheus_client::metrics::counter::Counter;
use quick_cache::{DefaultHashBuilder, Weighter, sync::Cache};
use weft_runtime::{Decoded, Decoder, Direction, Op, Snapshot, StoreError, Visitor};

use super::{key::Position, table::past};

/// What an entry takes beside its bytes.
const OVERHEAD: usize = 160;
const BYTES_PER_COUNTER: usize = 1024;
/// A longer scan is not kept.
const MAX_SCAN_BYTES: usize = 4096;

type Row = (Box<[u8]>, Box<[u8]>);

/// When an entry was read, and which counter says whether it has been written since.
#[derive(Clone, Copy)]
struct Stamp {
    at: Position,
    counter: usize,
}

/// What the read of one key gave.
#[derive(Clone)]
struct CachedRow {
    stamp: Stamp,
    value: Option<Decoded>,
    bytes: usize,
}

/// What one scan gave.
struct CachedScan {
    stamp: Stamp,
    /// In the order in which they came.
    rows: Vec<Row>,
    /// False for a scan that was stopped before the end of its range.
    whole: bool,
}

#[derive(Clone)]
struct Scale;

impl Weighter<Box<[u8]>, CachedRow> for Scale {
    fn weight(&self, key: &Box<[u8]>, point: &CachedRow) -> u64 {
        (OVERHEAD + key.len() + point.bytes) as u64
    }
}

impl Weighter<Box<[u8]>, Arc<CachedScan>> for Scale {
    fn weight(&self, key: &Box<[u8]>, reading: &Arc<CachedScan>) -> u64 {
        (OVERHEAD + key.len() + reading.rows.iter().map(|(key, value)| weight(key, value)).sum::<usize>()) as u64
    }
}

fn weight(key: &[u8], value: &[u8]) -> usize {
    64 + key.len() + value.len()
}

pub struct RowCache {
    by_key: Cache<Box<[u8]>, CachedRow, Scale>,
    scans: Cache<Box<[u8]>, Arc<CachedScan>, Scale>,
    written: Box<[AtomicU64]>,
    /// The position of the last deletion of a range, which may have touched anything.
    swept: AtomicU64,
    hasher: DefaultHashBuilder,
    /// Counts the rows and seeks that reach the store.
    reads: Counter,
}

/// The owner and the table's name, with which every key of a table begins.
fn table_of(key: &[u8]) -> Option<&[u8]> {
    let (end, _) = key.iter().enumerate().skip(1).filter(|(_, byte)| **byte == 0).nth(1)?;
    Some(&key[..=end])
}

impl RowCache {
    pub fn new(bytes: usize, reads: Counter) -> Self {
        let quarter = bytes / 4;
        Self {
            by_key: Cache::with_weighter(quarter * 3 / 512 + 1, quarter as u64 * 3, Scale),
            scans: Cache::with_weighter(quarter / 512 + 1, quarter as u64, Scale),
            written: (0..(bytes / BYTES_PER_COUNTER).clamp(16, 1 << 20)).map(|_| AtomicU64::new(0)).collect(),
            swept: AtomicU64::new(0),
            hasher: DefaultHashBuilder::default(),
            reads,
        }
    }

    fn counter(&self, name: &[u8]) -> usize {
        self.hasher.hash_one(name) as usize % self.written.len()
    }

    /// Must be called before any snapshot that holds `batch` is read.
    pub(super) fn note(&self, batch: &[Op], position: Position) {
        for op in batch {
            match op {
                Op::Put(key, _) | Op::Delete(key) => {
                    for name in table_of(key).into_iter().chain([&key[..]]) {
                        self.written[self.counter(name)].store(position.0, Ordering::Release);
                    }
                }
                Op::DeleteRange(..) => self.swept.store(position.0, Ordering::Release),
            }
        }
    }
}

/// The store at `position`, read through the cache.
pub(super) struct Cached {
    pub cache: Arc<RowCache>,
    pub position: Position,
    pub store: Arc<dyn Snapshot>,
}

impl Cached {
    /// For an entry that is read now, of the key or table `name`.
    fn stamp(&self, name: &[u8]) -> Stamp {
        Stamp { at: self.position, counter: self.cache.counter(name) }
    }

    /// Whether an entry is valid for this snapshot, because its key has not been written since the earlier of the two.
    fn trusts(&self, stamp: Stamp) -> bool {
        let written = self.cache.written[stamp.counter].load(Ordering::Acquire);
        written.max(self.cache.swept.load(Ordering::Acquire)) <= stamp.at.min(self.position).0
    }

    fn scan_store(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        let mut reads = 1;
        let outcome = self.store.scan(start, end, direction, &mut |key, value| {
            reads += 1;
            visit(key, value)
        });
        self.cache.reads.inc_by(reads);
        outcome
    }
}

impl Snapshot for Cached {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let as_it_is = Decoder { makes: TypeId::of::<Vec<u8>>(), decode: |bytes| Arc::new(bytes) };
        Ok(self.decoded(key, as_it_is)?.and_then(|value| value.downcast_ref().cloned()))
    }

    fn get_once(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.cache.reads.inc();
        self.store.get(key)
    }

    fn decoded(&self, key: &[u8], decoder: Decoder) -> Result<Option<Decoded>, StoreError> {
        if let Some(CachedRow { stamp, value, .. }) = self.cache.by_key.get(key)
            && self.trusts(stamp)
            && value.as_deref().is_none_or(|value| std::any::Any::type_id(value) == decoder.makes)
        {
            return Ok(value);
        }
        self.cache.reads.inc();
        let stored = self.store.get(key)?;
        let (length, value) = (stored.as_ref().map_or(0, Vec::len), stored.map(decoder.decode));
        let bytes = length + value.as_deref().map_or(0, size_of_val);
        self.cache.by_key.insert(key.into(), CachedRow { stamp: self.stamp(key), value: value.clone(), bytes });
        Ok(value)
    }

    fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        let Some(table) = table_of(start).filter(|table| end.starts_with(table) || end == past(table)) else {
            return self.scan_store(start, end, direction, visit);
        };
        let forward = direction == Direction::Forward;
        let name = [&[u8::from(forward)], &start.len().to_be_bytes()[..], start, end].concat();
        if let Some(reading) = self.cache.scans.get(&name[..]).filter(|reading| self.trusts(reading.stamp)) {
            if !reading.rows.iter().all(|(key, value)| visit(key, value)) || reading.whole {
                return Ok(());
            }
            return match reading.rows.last() {
                Some((last, _)) if forward => self.scan_store(&[last, &[0][..]].concat(), end, direction, visit),
                Some((last, _)) => self.scan_store(start, last, direction, visit),
                None => self.scan_store(start, end, direction, visit),
            };
        }
        let (mut reading, mut bytes) = (CachedScan { stamp: self.stamp(table), rows: Vec::new(), whole: true }, 0);
        self.scan_store(start, end, direction, &mut |key, value| {
            bytes += weight(key, value);
            reading.rows.extend((bytes <= MAX_SCAN_BYTES).then(|| (key.into(), value.into())));
            reading.whole = visit(key, value);
            reading.whole
        })?;
        if bytes <= MAX_SCAN_BYTES {
            self.cache.scans.insert(name.into(), Arc::new(reading));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use sha2::{Digest, Sha256};

    use super::*;

    #[derive(Clone, Default)]
    struct Plain(BTreeMap<Vec<u8>, Vec<u8>>);

    impl Snapshot for Plain {
        fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
            Ok(self.0.get(key).cloned())
        }

        fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
            let mut rows: Vec<_> = self.0.iter().filter(|(key, _)| (start..end).contains(&&key[..])).collect();
            if direction == Direction::Backward {
                rows.reverse();
            }
            rows.into_iter().all(|(key, value)| visit(key, value));
            Ok(())
        }
    }

    #[test]
    fn every_snapshot_reads_what_its_store_holds_whatever_other_snapshots_have_cached() {
        let cache = Arc::new(RowCache::new(1 << 20, Counter::default()));
        let (mut history, mut asked) = (vec![Plain::default()], 0);
        for step in 0..40_000_u32 {
            let dice = Sha256::digest(step.to_be_bytes());
            let key = |table: u8, row: u8| vec![b'g', 0, b'a' + table % 2, 0, row % 4];
            let (first, second) =
                (key(dice[1], dice[2]), key(dice[1] + u8::from(dice[3] == 0 && dice[1] < 9), dice[4]));
            if dice[0] < 4 {
                let mut rows = history[history.len() - 1].clone();
                let op = match dice[5] % 8 {
                    0 => Op::DeleteRange(first.into(), second.into()),
                    1 | 2 => Op::Delete(first.into()),
                    _ => Op::Put(first.into(), dice.to_vec().into()),
                };
                match &op {
                    Op::Put(key, value) => drop(rows.0.insert(key.to_vec(), value.to_vec())),
                    Op::Delete(key) => drop(rows.0.remove(&key[..])),
                    Op::DeleteRange(start, end) => rows.0.retain(|key, _| !(&start[..]..&end[..]).contains(&&key[..])),
                }
                cache.note(&[op], Position(history.len() as u64));
                history.push(rows);
                continue;
            }
            let at = (history.len() - 1).saturating_sub(usize::from(dice[5] % 8).saturating_sub(4));
            let cached =
                Cached { cache: cache.clone(), position: Position(at as u64), store: Arc::new(history[at].clone()) };
            let mut read = |snapshot: &dyn Snapshot| {
                let (mut rows, direction) =
                    (Vec::new(), [Direction::Forward, Direction::Backward][usize::from(dice[6] % 2)]);
                let mut visit = |key: &[u8], value: &[u8]| {
                    rows.push([key, value].concat());
                    rows.len() <= usize::from(dice[7] % 4)
                };
                snapshot.scan(&first, &second, direction, &mut visit).unwrap();
                asked += rows.len() as u64 + 2;
                (snapshot.get(&first).unwrap(), rows)
            };
            assert_eq!(read(&cached), read(&history[at]), "at step {step}");
        }
        assert!(cache.reads.get() < asked / 2 * 3 / 4, "{} of {} reads missed", cache.reads.get(), asked / 2);
    }
}

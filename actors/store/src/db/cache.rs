//! Recently read rows and short scans, shared by every snapshot.
//!
//! An entry is named by its key, or by a prefix of all keys that its scans could meet. A commit removes the entries that
//! its keys name, so what is left is current. Names also hash to counters, which hold the position of the last write to
//! any of theirs. That says from which snapshot on an entry holds, and keeps an old snapshot from adding a stale one.

use std::{hash::BuildHasher, sync::Arc};

use foldhash::fast::FixedState;
use parking_lot::{Mutex, MutexGuard};
use prometheus_client::metrics::counter::Counter;
use quick_cache::{Weighter, unsync::Cache};
use weft_runtime::{Decoded, Decoder, Direction, Op, Snapshot, StoreError, Visitor};

use super::key::Position;
use crate::effort;

/// What an entry takes beside its bytes.
const OVERHEAD: usize = 112;
const SHARDS: usize = 16;
const COUNTERS_PER_SHARD: usize = 512;
/// Only the start of a longer scan is kept.
const MAX_SCAN_BYTES: usize = 4096;
const SCANS_PER_NAME: usize = 4;

fn pack(out: &mut Vec<u8>, parts: &[&[u8]]) {
    for part in parts {
        out.extend_from_slice(&(part.len() as u32).to_ne_bytes());
        out.extend_from_slice(part);
    }
}

/// What [`pack`] wrote, `N` parts at a time.
fn unpack<const N: usize>(mut packed: &[u8]) -> impl Iterator<Item = [&[u8]; N]> {
    std::iter::from_fn(move || {
        let mut parts = [&[][..]; N];
        for part in &mut parts {
            let (length, rest) = packed.split_first_chunk()?;
            (*part, packed) = rest.split_at_checked(u32::from_ne_bytes(*length) as usize)?;
        }
        Some(parts)
    })
}

/// What follows the name in an entry's bytes.
#[derive(Clone)]
enum Reading {
    Absent,
    /// The value.
    Raw,
    /// Nothing.
    Decoded(Decoded),
    /// For each scan, the newest first: its direction and whether it is whole, what its start and its end add to the stem of
    /// the name, and its keys and values in the order in which they came.
    Scans,
}

/// It is one allocation, since a crowd's entries are rarely in the processor's cache.
#[derive(Clone)]
struct Entry {
    /// It holds for the snapshots from this one on.
    since: Position,
    reading: Reading,
    bytes: Arc<[u8]>,
    name_length: u32,
    weight: u32,
}

impl Entry {
    fn payload(&self) -> &[u8] {
        &self.bytes[self.name_length as usize..]
    }

    fn name(&self) -> &[u8] {
        &self.bytes[..self.name_length as usize]
    }

    fn scans(&self) -> impl Iterator<Item = [&[u8]; 4]> {
        unpack(if matches!(self.reading, Reading::Scans) { self.payload() } else { &[] })
    }
}

struct Scale;

impl Weighter<u64, Entry> for Scale {
    fn weight(&self, _: &u64, entry: &Entry) -> u64 {
        entry.weight.into()
    }
}

struct Shard {
    /// By the hash of their names.
    entries: Cache<u64, Entry, Scale>,
    written: Box<[Position]>,
}

pub struct RowCache {
    shards: [Mutex<Shard>; SHARDS],
    hasher: FixedState,
    /// Counts the rows and seeks that reach the store.
    reads: Counter,
}

/// The names that a scan over `key` may be kept under: its table, and its table with the key's first part.
fn prefixes(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.iter().enumerate().skip(1).filter(|(_, byte)| **byte == 0).skip(1).take(2).map(|(end, _)| &key[..=end])
}

/// Whether every key from one that starts with `prefix` up to `end` does so too. A prefix ends with a zero.
fn bounds(prefix: &[u8], end: &[u8]) -> bool {
    end.starts_with(prefix) || end.split_last() == Some((&1, &prefix[..prefix.len() - 1]))
}

impl RowCache {
    pub fn new(bytes: usize, seed: u64, reads: Counter) -> Self {
        let shard = |_| {
            let written = vec![Position::default(); COUNTERS_PER_SHARD].into();
            Mutex::new(Shard { entries: Cache::with_weighter((bytes / SHARDS) as u64, Scale), written })
        };
        Self { shards: std::array::from_fn(shard), hasher: FixedState::with_seed(seed), reads }
    }

    pub(super) fn resize(&self, bytes: usize) {
        self.shards.iter().for_each(|shard| shard.lock().entries.set_capacity((bytes / SHARDS) as u64));
    }

    /// The shard of `name`, and its hash and its counter there.
    fn place(&self, name: &[u8]) -> (MutexGuard<'_, Shard>, u64, usize) {
        let hash = self.hasher.hash_one(name);
        (self.shards[hash as usize % SHARDS].lock(), hash, hash as usize / SHARDS % COUNTERS_PER_SHARD)
    }

    /// Must be called before any snapshot that holds `batch` is read.
    pub(super) fn note(&self, batch: &[Op], position: Position) {
        for op in batch {
            match op {
                Op::Put(key, _) | Op::Delete(key) => {
                    for name in prefixes(key).chain([&key[..]]) {
                        let (mut shard, hash, counter) = self.place(name);
                        shard.written[counter] = position;
                        shard.entries.remove(&hash);
                    }
                }
                Op::DeleteRange(start, end) => {
                    let overlaps = |name: &[u8]| name < &end[..] && (name >= &start[..] || start.starts_with(name));
                    for mut shard in self.shards.iter().map(Mutex::lock) {
                        shard.written.fill(position);
                        shard.entries.retain(|_, entry| !overlaps(entry.name()));
                    }
                }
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
    fn recall(&self, name: &[u8]) -> Result<Option<Entry>, StoreError> {
        effort::spend(1)?;
        let (shard, hash, _) = self.cache.place(name);
        let entry = shard.entries.get(&hash).filter(|entry| entry.since <= self.position).cloned();
        drop(shard);
        Ok(entry.filter(|entry| entry.name() == name))
    }

    /// Keeps an entry, unless `name` may have been written after this snapshot. `beside` is what `reading` takes.
    fn remember(&self, name: &[u8], reading: Reading, payload: &[u8], beside: usize) {
        let bytes: Arc<[u8]> = [name, payload].concat().into();
        let weight = u32::try_from(OVERHEAD + bytes.len() + beside).unwrap_or(u32::MAX);
        let (mut shard, hash, counter) = self.cache.place(name);
        let since = shard.written[counter];
        if since <= self.position {
            shard.entries.insert(hash, Entry { since, reading, bytes, name_length: name.len() as u32, weight });
        }
    }

    fn scan_store(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        let (mut reads, mut afforded) = (1, Ok(()));
        effort::spend(effort::STORE_READ)?;
        let outcome = self.store.scan(start, end, direction, &mut |key, value| {
            reads += 1;
            afforded = effort::spend(2 + value.len() / effort::BYTES_PER_READ);
            afforded.is_ok() && visit(key, value)
        });
        self.cache.reads.inc_by(reads);
        outcome.and(afforded)
    }
}

impl Snapshot for Cached {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        let mut value = None;
        self.peek(key, &mut |bytes| value = Some(bytes.to_vec())).map(|()| value)
    }

    fn peek(&self, key: &[u8], look: &mut dyn FnMut(&[u8])) -> Result<(), StoreError> {
        match self.recall(key)? {
            Some(Entry { reading: Reading::Absent, .. }) => {}
            Some(entry @ Entry { reading: Reading::Raw, .. }) => look(entry.payload()),
            _ => match self.get_once(key)? {
                Some(value) => {
                    self.remember(key, Reading::Raw, &value, 0);
                    look(&value);
                }
                None => self.remember(key, Reading::Absent, &[], 0),
            },
        }
        Ok(())
    }

    fn get_once(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        effort::spend(effort::STORE_READ)?;
        self.cache.reads.inc();
        self.store.get(key)
    }

    fn decoded(&self, key: &[u8], decoder: Decoder) -> Result<Option<Decoded>, StoreError> {
        let stored = match self.recall(key)? {
            Some(Entry { reading: Reading::Absent, .. }) => return Ok(None),
            Some(Entry { reading: Reading::Decoded(value), .. })
                if std::any::Any::type_id(&*value) == decoder.makes =>
            {
                return Ok(Some(value));
            }
            Some(entry @ Entry { reading: Reading::Raw, .. }) => Some(entry.payload().to_vec()),
            _ => self.get_once(key)?,
        };
        let length = stored.as_ref().filter(|_| decoder.keeps_all).map_or(0, Vec::len);
        let value = stored.map(decoder.decode);
        let beside = value.as_deref().map_or(0, |value| OVERHEAD / 2 + length + size_of_val(value));
        self.remember(key, value.clone().map_or(Reading::Absent, Reading::Decoded), &[], beside);
        Ok(value)
    }

    fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        let Some(name) = prefixes(start).filter(|prefix| bounds(prefix, end)).last() else {
            return self.scan_store(start, end, direction, visit);
        };
        let (forward, stem, entry) = (direction == Direction::Forward, name.len() - 1, self.recall(name)?);
        let is_same =
            |[flags, from, to, _]: &[&[u8]; 4]| (flags[0] == 1, *from, *to) == (forward, &start[stem..], &end[stem..]);
        let known = entry.iter().flat_map(Entry::scans).find(is_same);
        let (had, mut last) = (known.map_or(&[][..], |[.., rows]| rows), None);
        effort::spend(had.len() / (2 * effort::BYTES_PER_READ))?;
        if !unpack(had).all(|[key, value]| visit(last.insert(key), value))
            || known.is_some_and(|[flags, ..]| flags[1] == 1)
        {
            return Ok(());
        }
        let (from, to) = match last {
            Some(last) if forward => (&[last, &[0][..]].concat()[..], end),
            Some(last) => (start, last),
            None => (start, end),
        };
        let (mut rows, mut fits, mut goes_on) = (had.to_vec(), true, true);
        self.scan_store(from, to, direction, &mut |key, value| {
            fits &= rows.len() + key.len() + value.len() <= MAX_SCAN_BYTES;
            if fits {
                pack(&mut rows, &[key, value]);
            }
            goes_on = visit(key, value);
            goes_on
        })?;
        if (fits && goes_on) || rows.len() > had.len() {
            let mut scans = Vec::new();
            pack(&mut scans, &[&[forward.into(), (fits && goes_on).into()], &start[stem..], &end[stem..], &rows]);
            let others = entry.iter().flat_map(Entry::scans).filter(|scan| !is_same(scan));
            others.take(SCANS_PER_NAME - 1).for_each(|scan| pack(&mut scans, &scan));
            self.remember(name, Reading::Scans, &scans, 0);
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
        let cache = Arc::new(RowCache::new(1 << 20, 0, Counter::default()));
        let (mut history, mut asked) = (vec![Plain::default()], 0);
        for step in 0..40_000_u32 {
            let dice = Sha256::digest(step.to_be_bytes());
            let key = |table: u8, row: u8| vec![b'g', 0, b'a' + table % 2, 0, 1 + row / 4 % 2, 0, row % 4];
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
        assert!(cache.reads.get() < asked / 2 * 7 / 8, "{} of {} reads missed", cache.reads.get(), asked / 2);
    }
}

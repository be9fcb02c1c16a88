//! One turn's view of the store: its own writes, over its writer's submitted ones, over what is durable.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound,
    sync::Arc,
};

use bytes::Bytes;
use weft_runtime::{Batch, Decoded, Decoder, Direction, Op, Snapshot, StoreError, Visitor};

use super::{
    key::{AsKey, KeyBytes, Position, Seq},
    notice::Notice,
};

/// Writes that were submitted and may not be durable yet. `None` is a deletion.
pub(super) type Pending = BTreeMap<Bytes, (Position, Option<Bytes>)>;

pub struct Txn {
    base: Option<Arc<dyn Snapshot>>,
    pub(super) pending: Pending,
    draft: Draft,
    pub(super) failures: u64,
}

#[derive(Default)]
struct Draft {
    writes: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    stamped: BTreeSet<Vec<u8>>,
    appends: Vec<(KeyBytes, Vec<u8>)>,
    notices: BTreeSet<Notice>,
    erased: Batch,
}

impl Txn {
    pub(super) fn new(base: Arc<dyn Snapshot>, pending: Pending) -> Self {
        Self { base: Some(base), pending, draft: Draft::default(), failures: 0 }
    }

    /// A transaction over no store, for driving a core without an executor. [`Self::keep`] ends each turn.
    pub fn in_memory() -> Self {
        Self { base: None, pending: Pending::new(), draft: Draft::default(), failures: 0 }
    }

    /// How many writes had failed in this process when the turn began.
    pub fn failures_before(&self) -> u64 {
        self.failures
    }

    /// Keeps this turn's writes in memory, as the batch at `position`.
    pub fn keep(&mut self, position: Position) -> Batch {
        self.seal(position).0
    }

    /// Forgets this turn's writes.
    pub fn discard(&mut self) {
        self.draft = Draft::default();
    }

    /// Announces `notice` once this turn's writes are durable.
    pub fn notify(&mut self, notice: Notice) {
        self.draft.notices.insert(notice);
    }

    /// Deletes a range of keys. Reads go on seeing them until the batch is durable, so nobody may depend on them.
    pub fn erase(&mut self, start: Bytes, end: Bytes) {
        self.draft.erased.push(Op::DeleteRange(start, end));
    }

    pub fn is_empty(&self) -> bool {
        self.draft.writes.is_empty()
            && self.draft.erased.is_empty()
            && self.draft.appends.is_empty()
            && self.draft.notices.is_empty()
    }

    /// What this turn or a pending one has done to `key`, if anything.
    fn written(&self, key: &[u8]) -> Option<Option<&[u8]>> {
        let pending = || self.pending.get(key).map(|(_, value)| value.as_deref());
        self.draft.writes.get(key).map(Option::as_deref).or_else(pending)
    }

    fn own(&self, key: &[u8]) -> Option<Option<Vec<u8>>> {
        self.written(key).map(|value| value.map(<[u8]>::to_vec))
    }

    pub(super) fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) {
        self.draft.stamped.remove(&key);
        self.draft.writes.insert(key, value);
    }

    pub(super) fn set_stamped(&mut self, key: Vec<u8>, value: Vec<u8>) {
        self.draft.stamped.insert(key.clone());
        self.draft.writes.insert(key, Some(value));
    }

    pub(super) fn append(&mut self, prefix: KeyBytes, value: Vec<u8>) {
        self.draft.appends.push((prefix, value));
    }

    /// Makes this turn's writes the batch at `position`, and adds them to the pending ones.
    pub(super) fn seal(&mut self, position: Position) -> (Batch, BTreeSet<Notice>) {
        let Draft { mut writes, stamped, appends, notices, erased } = mem::take(&mut self.draft);
        for key in stamped {
            if let Some(Some(value)) = writes.get_mut(&key) {
                value[..8].copy_from_slice(&position.0.to_be_bytes());
            }
        }
        let appended = (0..).zip(appends).map(|(index, (mut key, value))| {
            Seq { position, index }.write(&mut key);
            (key.into_vec(), Some(value))
        });
        let batch = writes.into_iter().chain(appended).map(|(key, value)| {
            let (key, value) = (Bytes::from(key), value.map(Bytes::from));
            self.pending.insert(key.clone(), (position, value.clone()));
            match value {
                Some(value) => Op::Put(key, value),
                None => Op::Delete(key),
            }
        });
        (erased.into_iter().chain(batch).collect(), notices)
    }
}

impl Snapshot for Txn {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.own(key).map_or_else(|| self.base.as_ref().map_or(Ok(None), |base| base.get(key)), Ok)
    }

    fn peek(&self, key: &[u8], look: &mut dyn FnMut(&[u8])) -> Result<(), StoreError> {
        match (self.written(key), &self.base) {
            (None, Some(base)) => return base.peek(key, look),
            (own, _) => own.flatten().into_iter().for_each(look),
        }
        Ok(())
    }

    fn get_once(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        match (self.own(key), &self.base) {
            (None, Some(base)) => base.get_once(key),
            (own, _) => Ok(own.flatten()),
        }
    }

    fn decoded(&self, key: &[u8], decoder: Decoder) -> Result<Option<Decoded>, StoreError> {
        match (self.own(key), &self.base) {
            (None, Some(base)) => base.decoded(key, decoder),
            (own, _) => Ok(own.flatten().map(decoder.decode)),
        }
    }

    fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        if start >= end {
            return Ok(());
        }
        let bounds = (Bound::Included(start), Bound::Excluded(end));
        let pending = self.pending.range::<[u8], _>(bounds).map(|(key, (_, value))| (&key[..], value.as_deref()));
        let drafted = self.draft.writes.range::<[u8], _>(bounds).map(|(key, value)| (&key[..], value.as_deref()));
        let (mut pending, mut drafted) = (directed(pending, direction), directed(drafted, direction));
        let precedes = |a: &[u8], b: &[u8]| if direction == Direction::Forward { a < b } else { a > b };
        let mut own = std::iter::from_fn(|| match (pending.peek(), drafted.peek()) {
            (Some(old), Some(new)) if old.0 == new.0 => pending.next().and(drafted.next()),
            (Some(old), Some(new)) if precedes(old.0, new.0) => pending.next(),
            _ => drafted.next().or_else(|| pending.next()),
        })
        .peekable();

        let mut going = true;
        if let Some(base) = &self.base {
            base.scan(start, end, direction, &mut |key, value| {
                while going && let Some((key, value)) = own.next_if(|row| precedes(row.0, key)) {
                    going = value.is_none_or(|value| visit(key, value));
                }
                let value = own.next_if(|row| row.0 == key).map_or(Some(value), |row| row.1);
                going = going && value.is_none_or(|value| visit(key, value));
                going
            })?;
        }
        while going && let Some((key, value)) = own.next() {
            going = value.is_none_or(|value| visit(key, value));
        }
        Ok(())
    }
}

fn directed<T>(
    mut rows: impl DoubleEndedIterator<Item = T>,
    direction: Direction,
) -> std::iter::Peekable<impl Iterator<Item = T>> {
    std::iter::from_fn(move || if direction == Direction::Forward { rows.next() } else { rows.next_back() }).peekable()
}

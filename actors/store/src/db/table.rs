//! Typed tables. A key is `owner's space, owner, table name, row key`, and a value is postcard.

use std::{
    any::TypeId,
    marker::PhantomData,
    ops::{Bound, ControlFlow, RangeBounds},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use weft_runtime::{Decoded, Decoder, Direction, Snapshot};

use super::{
    catalog::{Listing, Part},
    key::{AsKey, Key, KeyBytes, Owner, Position, Seq, read_text, write_text},
    txn::Txn,
};
use crate::error::{Error, Result};

/// A map from `K` to `V` for each owner of type `O`. Its name must be unique among that type's tables.
pub struct Table<O: ?Sized, K, V> {
    name: &'static str,
    types: PhantomData<fn(&O, K, V)>,
}

impl<O: Owner + ?Sized, K, V> Table<O, K, V> {
    pub const fn new(name: &'static str) -> Self {
        Self { name, types: PhantomData }
    }

    pub fn of(&self, owner: &O) -> Rows<K, V> {
        Rows { prefix: prefix(O::SPACE, owner.name(), self.name), types: PhantomData }
    }

    pub const fn listed(self, file: &'static str) -> Part
    where
        K: Key + DeserializeOwned,
        V: Serialize + DeserializeOwned,
    {
        Part::Table(Listing::of::<O, K, V>(self.name, file))
    }
}

pub(super) fn prefix(space: u8, owner: &str, table: &str) -> KeyBytes {
    let mut prefix = KeyBytes::from_slice(&[space]);
    write_text(owner, &mut prefix);
    write_text(table, &mut prefix);
    prefix
}

/// One owner's rows of a table.
pub struct Rows<K, V> {
    prefix: KeyBytes,
    types: PhantomData<fn(K, V)>,
}

/// A value with the position of the batch that wrote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stamped<V> {
    /// The position is the first field so that the committer can fill it in. It is `u64::MAX` within the turn that
    /// writes it.
    pub at: Position,
    pub value: V,
}

pub(super) fn encode<V: Serialize>(value: &V) -> Vec<u8> {
    postcard::to_extend(value, Vec::with_capacity(64)).expect("records hold only types that postcard can write")
}

fn damaged(key: &[u8]) -> Error {
    Error::invariant(format!("the record at {} can't be read", key.escape_ascii()))
}

/// The first byte string after all that start with `prefix`.
pub(super) fn past(prefix: &[u8]) -> KeyBytes {
    let mut end =
        KeyBytes::from_slice(&prefix[..prefix.iter().rposition(|byte| *byte < u8::MAX).map_or(0, |last| last + 1)]);
    if let Some(last) = end.last_mut() {
        *last += 1;
    }
    end
}

impl<K: Key, V: Serialize + DeserializeOwned> Rows<K, V> {
    fn key(&self, key: impl AsKey<K>) -> KeyBytes {
        let mut bytes = KeyBytes::from_slice(&self.prefix);
        key.write(&mut bytes);
        bytes
    }

    pub fn get(&self, read: &dyn Snapshot, key: impl AsKey<K>) -> Result<Option<V>> {
        let (key, mut value) = (self.key(key), None);
        read.peek(&key, &mut |bytes| value = Some(postcard::from_bytes(bytes)))?;
        value.transpose().map_err(|_| damaged(&key))
    }

    /// As [`Self::require`], bypassing the row cache.
    pub fn require_once(&self, read: &dyn Snapshot, key: impl AsKey<K>) -> Result<V> {
        let key = self.key(key);
        read.get_once(&key)?.and_then(|value| postcard::from_bytes(&value).ok()).ok_or_else(|| damaged(&key))
    }

    /// A row that must be there.
    pub fn require(&self, read: &dyn Snapshot, key: impl AsKey<K>) -> Result<V> {
        self.get(read, &key)?.ok_or_else(|| damaged(&self.key(&key)))
    }

    pub fn put(&self, txn: &mut Txn, key: impl AsKey<K>, value: &V) {
        txn.set(self.key(key).into_vec(), Some(encode(value)));
    }

    pub fn delete(&self, txn: &mut Txn, key: impl AsKey<K>) {
        txn.set(self.key(key).into_vec(), None);
    }

    /// Puts `value`, or with none deletes the row.
    pub fn set(&self, txn: &mut Txn, key: impl AsKey<K>, value: Option<&V>) {
        txn.set(self.key(key).into_vec(), value.map(encode));
    }

    /// Deletes every row.
    pub fn clear(&self, txn: &mut Txn) -> Result<()> {
        for (key, _) in self.all(txn)? {
            self.delete(txn, key);
        }
        Ok(())
    }

    /// Deletes every row, and reads only a few. Turns may go on seeing them until the batch is durable.
    pub fn erase(self, txn: &mut Txn) -> Result<()> {
        // Deleting a range makes the committer go through the whole row cache.
        const FEW: usize = 256;
        if self.range(txn, .., Direction::Forward, FEW)?.len() < FEW {
            return self.clear(txn);
        }
        let end = past(&self.prefix);
        txn.erase(self.prefix.into_vec().into(), end.into_vec().into());
        Ok(())
    }

    /// Visits the rows in `range` until `visit` breaks.
    pub fn scan(
        &self,
        read: &dyn Snapshot,
        range: impl RangeBounds<K>,
        direction: Direction,
        mut visit: impl FnMut(K, V) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let start = match range.start_bound() {
            Bound::Included(key) => self.key(key),
            Bound::Excluded(key) => past(&self.key(key)),
            Bound::Unbounded => KeyBytes::from_slice(&self.prefix),
        };
        let end = match range.end_bound() {
            Bound::Included(key) => past(&self.key(key)),
            Bound::Excluded(key) => self.key(key),
            Bound::Unbounded => past(&self.prefix),
        };
        let mut outcome = Ok(ControlFlow::Continue(()));
        read.scan(&start, &end, direction, &mut |key, value| {
            let row = K::read(&mut &key[self.prefix.len()..]).zip(postcard::from_bytes(value).ok());
            outcome = row.ok_or_else(|| damaged(key)).and_then(|(key, value)| visit(key, value));
            matches!(outcome, Ok(ControlFlow::Continue(())))
        })?;
        outcome.map(drop)
    }

    /// Up to `limit` rows of `range`.
    pub fn range(
        &self,
        read: &dyn Snapshot,
        range: impl RangeBounds<K>,
        direction: Direction,
        limit: usize,
    ) -> Result<Vec<(K, V)>> {
        let mut rows = Vec::new();
        if limit > 0 {
            self.scan(read, range, direction, |key, value| {
                rows.push((key, value));
                Ok(if rows.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
        }
        Ok(rows)
    }

    pub fn all(&self, read: &dyn Snapshot) -> Result<Vec<(K, V)>> {
        self.range(read, .., Direction::Forward, usize::MAX)
    }

    pub fn first(&self, read: &dyn Snapshot, range: impl RangeBounds<K>) -> Result<Option<(K, V)>> {
        Ok(self.range(read, range, Direction::Forward, 1)?.pop())
    }

    pub fn last(&self, read: &dyn Snapshot, range: impl RangeBounds<K>) -> Result<Option<(K, V)>> {
        Ok(self.range(read, range, Direction::Backward, 1)?.pop())
    }
}

/// For rows that are read far more often than written. The row cache keeps them decoded.
impl<K: Key, V: Serialize + DeserializeOwned + Send + Sync + 'static> Rows<K, V> {
    pub fn get_shared(&self, read: &dyn Snapshot, key: impl AsKey<K>) -> Result<Option<Arc<V>>> {
        let decode = |bytes: Vec<u8>| -> Decoded {
            match postcard::from_bytes::<V>(&bytes) {
                Ok(value) => Arc::new(value),
                Err(error) => Arc::new(error),
            }
        };
        let key = self.key(key);
        let value = read.decoded(&key, Decoder { makes: TypeId::of::<V>(), decode, keeps_all: true })?;
        value.map(|value| value.downcast().map_err(|_| damaged(&key))).transpose()
    }

    pub fn require_shared(&self, read: &dyn Snapshot, key: impl AsKey<K>) -> Result<Arc<V>> {
        self.get_shared(read, &key)?.ok_or_else(|| damaged(&self.key(&key)))
    }
}

impl<A, B, V> Rows<(A, B), V> {
    /// The rows whose key starts with `first`.
    pub fn within(mut self, first: impl AsKey<A>) -> Rows<B, V> {
        first.write(&mut self.prefix);
        Rows { prefix: self.prefix, types: PhantomData }
    }
}

impl<K: Key, V: Serialize + DeserializeOwned> Rows<K, Stamped<V>> {
    /// Stores `value` with the position that its batch will get.
    pub fn stamp(&self, txn: &mut Txn, key: impl AsKey<K>, value: &V) {
        txn.set_stamped(self.key(key).into_vec(), encode(&Stamped { at: Position(u64::MAX), value }));
    }

    /// When a row was written. The row cache keeps only that, however large the row is.
    pub fn written_at(&self, read: &dyn Snapshot, key: impl AsKey<K>) -> Result<Option<Position>> {
        let decode = |bytes: Vec<u8>| -> Decoded { Arc::new(postcard::from_bytes::<Position>(&bytes).ok()) };
        let (key, makes) = (self.key(key), TypeId::of::<Option<Position>>());
        let value = read.decoded(&key, Decoder { makes, decode, keeps_all: false })?;
        value
            .map(|at| at.downcast_ref::<Option<Position>>().copied().flatten().ok_or_else(|| damaged(&key)))
            .transpose()
    }
}

impl<V: Serialize> Rows<Seq, V> {
    /// Adds a row after all others. Any actor may do this, since no two appends share a key. The row can be read
    /// from the next turn on.
    pub fn append(self, txn: &mut Txn, value: &V) {
        txn.append(self.prefix, encode(value));
    }
}

/// For a log that grows at its end. These read it from its end, whatever the position, so that all who ask share
/// one scan in the row cache.
impl<V: Serialize + DeserializeOwned> Rows<Seq, V> {
    /// The rows after `position`, newest first.
    pub fn tail(&self, read: &dyn Snapshot, position: Position) -> Result<Vec<(Seq, V)>> {
        let mut rows = Vec::new();
        self.scan(read, .., Direction::Backward, |seq, value| {
            rows.extend((seq.position > position).then_some((seq, value)));
            Ok(if seq.position > position { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        Ok(rows)
    }

    /// The last row up to `position`.
    pub fn as_of(&self, read: &dyn Snapshot, position: Position) -> Result<Option<V>> {
        /// Past this many rows, a seek is cheaper.
        const NEAR: usize = 16;
        let (mut found, mut passed) = (None, 0);
        self.scan(read, .., Direction::Backward, |seq, value| {
            (found, passed) = ((seq.position <= position).then_some(value), passed + 1);
            Ok(if found.is_none() && passed < NEAR { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
        if found.is_some() || passed < NEAR {
            return Ok(found);
        }
        Ok(self.last(read, ..Seq::after(position))?.map(|(_, value)| value))
    }
}

/// The range of keys that holds all of an owner's rows, and nobody else's.
pub fn span_of<O: Owner + ?Sized>(owner: &O) -> (bytes::Bytes, bytes::Bytes) {
    let mut start = KeyBytes::from_slice(&[O::SPACE]);
    write_text(owner.name(), &mut start);
    let end = past(&start);
    (start.into_vec().into(), end.into_vec().into())
}

/// Whether `key` names an owner and a table, or is one of the store's own.
pub fn is_key(key: &[u8]) -> bool {
    let Some((space, mut rest)) = key.split_first() else { return false };
    *space == 0 || (space.is_ascii_lowercase() && read_text(&mut rest).and(read_text(&mut rest)).is_some())
}

/// Whether any owner of type `O` has a row in any table.
pub fn has_owners<O: Owner + ?Sized>(read: &dyn Snapshot) -> Result<bool> {
    let mut found = false;
    read.scan(&[O::SPACE], &[O::SPACE + 1], Direction::Forward, &mut |_, _| {
        found = true;
        false
    })?;
    Ok(found)
}

/// The name of every owner of type `O` that has a row in any table.
pub fn owners<O: Owner + ?Sized>(read: &dyn Snapshot) -> Result<Vec<String>> {
    owners_after::<O>(read, None, usize::MAX)
}

/// Up to `limit` of [`owners`], from after the one named `last`.
pub fn owners_after<O: Owner + ?Sized>(read: &dyn Snapshot, last: Option<&str>, limit: usize) -> Result<Vec<String>> {
    let mut names = Vec::<String>::new();
    while names.len() < limit {
        let mut start = KeyBytes::from_slice(&[O::SPACE]);
        if let Some(name) = names.last().map(String::as_str).or(last) {
            write_text(name, &mut start);
            start = past(&start);
        }
        let mut found = None;
        read.scan(&start, &[O::SPACE + 1], Direction::Forward, &mut |key, _| {
            found = Some(read_text(&mut &key[1..]).ok_or_else(|| damaged(key)));
            false
        })?;
        let Some(name) = found.transpose()? else { break };
        names.push(name);
    }
    Ok(names)
}

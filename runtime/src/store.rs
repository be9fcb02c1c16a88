//! An ordered key-value store: atomic, durable writes, and reads from snapshots.

use std::{
    any::{Any, TypeId},
    sync::Arc,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct StoreError(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Op {
    Put(Bytes, Bytes),
    Delete(Bytes),
    /// Deletes the keys from the first up to, but not including, the second.
    DeleteRange(Bytes, Bytes),
}

impl Op {
    /// The bytes of its keys and its value.
    pub fn size(&self) -> usize {
        match self {
            Self::Put(first, second) | Self::DeleteRange(first, second) => first.len() + second.len(),
            Self::Delete(key) => key.len(),
        }
    }
}

/// Operations that take effect in order, all or none.
pub type Batch = Vec<Op>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Backward,
}

/// Receives a key and its value, and says whether to go on.
pub type Visitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> bool;

/// A decoded value, which its readers share.
pub type Decoded = Arc<dyn Any + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Decoder {
    /// The type that `decode` gives for a valid value.
    pub makes: TypeId,
    pub decode: fn(Vec<u8>) -> Decoded,
    /// Whether what it makes takes about as much memory as the value did. If not, it is only the type's own size.
    pub keeps_all: bool,
}

/// The store as it was at one moment. Reads are synchronous: a cached read costs less than a hop to another thread.
pub trait Snapshot: Send + Sync {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// As [`Self::get`], with no copy. `look` is not called if there is no value.
    fn peek(&self, key: &[u8], look: &mut dyn FnMut(&[u8])) -> Result<(), StoreError> {
        self.get(key).map(|value| value.iter().for_each(|value| look(value)))
    }

    /// As [`Self::get`], for one of very many rows that are read in passing. A cache does not keep it.
    fn get_once(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.get(key)
    }

    /// A value, decoded. A cache may answer with what was made of it before.
    fn decoded(&self, key: &[u8], decoder: Decoder) -> Result<Option<Decoded>, StoreError> {
        Ok(self.get(key)?.map(decoder.decode))
    }

    /// Visits the keys from `start` up to, but not including, `end`.
    fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError>;
}

#[async_trait]
pub trait Store: Send + Sync {
    /// Holds every write that has returned `Ok`, and nothing that a crash could take back but
    /// [unsynced writes](Self::write_unsynced).
    fn snapshot(&self) -> Arc<dyn Snapshot>;

    /// Returns `Ok` only once the whole batch would survive a power cut. It may block its thread until then, so a
    /// running server calls it only from [`Tasks::spawn_writer`](crate::Tasks::spawn_writer).
    async fn write(&self, batch: Batch) -> Result<(), StoreError>;

    /// For a batch that is durable elsewhere. Until the next [`Self::write`], a power cut may take it back whole, with
    /// all that came after it.
    async fn write_unsynced(&self, batch: Batch) -> Result<(), StoreError> {
        self.write(batch).await
    }

    /// As [`Self::write`]. A store that has copies passes them what `note` makes, with the batch.
    fn write_noted(&self, batch: Batch, _note: &dyn Fn() -> Vec<u8>) -> BoxFuture<'_, Result<(), StoreError>> {
        self.write(batch)
    }

    /// Gives back now the space of a range that was deleted, if the store would otherwise do that in its own time.
    async fn reclaim(&self, _start: Bytes, _end: Bytes) -> Result<(), StoreError> {
        Ok(())
    }
}

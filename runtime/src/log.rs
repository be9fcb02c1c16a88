//! The commit log that the nodes of a cluster share, and the lease on writing it.

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

/// The call got no answer. It may have taken effect, and it may still do so.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct LogError(pub String);

/// Names one entry. The first has index 1, so the default is the place before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub index: u64,
    /// The lease under which it was appended.
    pub epoch: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    /// The name that the founder drew.
    pub cluster: String,
    /// The latest lease. A later one has a higher number.
    pub epoch: u64,
    /// Who holds that lease, unless it has run out.
    pub leader: Option<String>,
    pub last: Place,
    /// The highest format that a leader has had.
    pub format: u32,
}

/// What a node that asks for the lease says of itself.
#[derive(Clone, Copy)]
pub struct Bid<'a> {
    pub cluster: &'a str,
    pub node: &'a str,
    /// The last entry that it has applied.
    pub at: Place,
    pub format: u32,
}

/// What a node last said of itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub node: String,
    pub role: String,
    pub applied: u64,
    pub ago: Duration,
}

/// Each call is atomic, and what it changes is durable when it returns. Leases run out on the log's own clock.
#[async_trait]
pub trait Log: Send + Sync {
    /// `None` until a cluster is founded.
    async fn head(&self) -> Result<Option<Head>, LogError>;

    /// Does nothing if there is a cluster already.
    async fn found(&self, cluster: &str, format: u32) -> Result<(), LogError>;

    /// Gives a new epoch, if the last lease has run out, and the bidder has every entry and a format that is no older.
    async fn acquire(&self, bid: Bid<'_>, lasts: Duration) -> Result<Option<u64>, LogError>;

    /// Makes the lease run out after `lasts`, and says whether it was still held. Zero gives it up.
    async fn renew(&self, epoch: u64, lasts: Duration) -> Result<bool, LogError>;

    /// Appends the next entry, unless a later lease has been given out. Repeating the last append succeeds and changes
    /// nothing, which is how its outcome is read back after an error. So one place must never be given other `data`.
    async fn append(&self, at: Place, data: &[u8]) -> Result<bool, LogError>;

    /// The first few of the entries that are kept after index `after` and up to `last`, in order.
    async fn read(&self, after: u64, last: u64) -> Result<Vec<Bytes>, LogError>;

    /// Deletes the oldest entries, up to index `last`, as far as they are older than `age`.
    async fn trim(&self, last: u64, age: Duration) -> Result<(), LogError>;

    /// Notes a node's role and progress, for operators.
    async fn report(&self, node: &str, role: &str, applied: u64) -> Result<(), LogError>;

    /// The nodes that have reported within a day, by name.
    async fn sightings(&self) -> Result<Vec<Sighting>, LogError>;

    /// Deletes the cluster and its entries, unless a later lease has been given out. Says whether it did.
    async fn dissolve(&self, epoch: u64) -> Result<bool, LogError>;
}

//! Files that are too large for the store: written once, as a stream, and read back as one.

use std::io;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use serde::{Deserialize, Serialize};

pub type Chunks<'a> = BoxStream<'a, io::Result<Bytes>>;

/// A blob's name. It is not text, so nothing that a peer sends can become part of a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BlobName(pub [u8; 16]);

#[async_trait]
pub trait Blobs: Send + Sync {
    /// Gives the blob's length, once all of it would survive a power cut. A write that fails, or is dropped, leaves
    /// the whole blob or nothing. A name is written once.
    async fn write(&self, name: BlobName, content: Chunks<'_>) -> io::Result<u64>;

    /// What follows the first `skipped` bytes. A read that has begun is not disturbed by a deletion.
    async fn read(&self, name: BlobName, skipped: u64) -> io::Result<Option<Chunks<'static>>>;

    /// Deleting what is not there succeeds.
    async fn delete(&self, name: BlobName) -> io::Result<()>;
}

//! Blobs that may each be on the disk or in a bucket, while another process moves them from one to the other.
//!
//! A move copies a blob, and then deletes the original. So a read and a deletion both go to the disk, the bucket and
//! the disk again: whichever way a blob is moving, they reach its new place after its old one.

use std::{io, path::Path, sync::Arc};

use async_trait::async_trait;
use tokio::{fs::File, sync::oneshot};

use super::{
    Bucket, FileBlobs, OpenError,
    blobs::{INCOMING, chunks_of},
};
use crate::{BlobName, Blobs, BucketSettings, Chunks};

/// The file in `incoming/` that says which bucket the running daemon reads.
pub(super) const BUCKET_NOTE: &str = "bucket";

pub struct Tiers {
    disk: FileBlobs,
    bucket: Arc<Bucket>,
    bucket_takes_files: bool,
}

impl Tiers {
    /// The caller must hold the data folder's lock.
    pub fn open(root: &Path, settings: &BucketSettings) -> Result<Self, OpenError> {
        let (disk, bucket) = (FileBlobs::open(root)?, Bucket::new(settings).map_err(OpenError::Bucket)?);
        std::fs::write(root.join(INCOMING).join(BUCKET_NOTE), &bucket.address).map_err(OpenError::at(root))?;
        Ok(Self { disk, bucket: Arc::new(bucket), bucket_takes_files: settings.takes_files })
    }

    fn in_order(&self) -> [&dyn Blobs; 3] {
        [&self.disk, &*self.bucket, &self.disk]
    }
}

#[async_trait]
impl Blobs for Tiers {
    async fn write(&self, name: BlobName, content: Chunks<'_>) -> io::Result<u64> {
        if !self.bucket_takes_files {
            return self.disk.write(name, content).await;
        }
        // It is gathered on the disk, so that a slow sender holds no memory and no turn at the bucket.
        let (draft, ..) = self.disk.draft(name, content).await?;
        let (bucket, content) = (self.bucket.clone(), chunks_of(File::open(&draft.0).await?));
        let (done, outcome) = oneshot::channel();
        // A request that was dropped in flight could land after the deletion that was meant to undo it.
        tokio::spawn(async move {
            if done.send(bucket.write(name, content).await).is_err() {
                let _ = bucket.delete(name).await;
            }
        });
        outcome.await.map_err(io::Error::other)?
    }

    async fn read(&self, name: BlobName, skipped: u64) -> io::Result<Option<Chunks<'static>>> {
        for place in self.in_order() {
            if let Some(content) = place.read(name, skipped).await? {
                return Ok(Some(content));
            }
        }
        Ok(None)
    }

    async fn delete(&self, name: BlobName) -> io::Result<()> {
        for place in self.in_order() {
            place.delete(name).await?;
        }
        Ok(())
    }
}

//! Blobs that may each be on the disk or in a bucket, while another process moves them from one to the other.
//!
//! A move copies a blob, and then deletes the original. So a read and a deletion both go to the disk, the bucket and
//! the disk again: whichever way a blob is moving, they reach its new place after its old one.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::{
    fs::File,
    sync::{OnceCell, oneshot},
};

use super::{Bucket, FileBlobs, OpenError, blobs::chunks_of, bucket_notes, data_dir::MEDIA};
use crate::{BlobName, Blobs, BucketSettings, Chunks};

pub struct Tiers {
    data_dir: PathBuf,
    disk: FileBlobs,
    bucket: Arc<Bucket>,
    noted: OnceCell<()>,
}

impl Tiers {
    /// The caller must hold the data folder's lock.
    pub fn open(data_dir: &Path, settings: &BucketSettings) -> Result<Self, OpenError> {
        let bucket = Arc::new(Bucket::new(settings).map_err(OpenError::Bucket)?);
        bucket_notes::require_same(data_dir, Some(&bucket))?;
        let disk = FileBlobs::open(&data_dir.join(MEDIA))?;
        bucket_notes::note_daemon(data_dir, &bucket)?;
        Ok(Self { data_dir: data_dir.to_owned(), disk, bucket, noted: OnceCell::new() })
    }

    fn in_order(&self) -> [&dyn Blobs; 3] {
        [&self.disk, &*self.bucket, &self.disk]
    }

    /// It runs on if it is dropped, since a request in flight could land after the deletion that was meant to undo it.
    async fn send(&self, name: BlobName, file: File) -> io::Result<u64> {
        let (bucket, awaited, (done, outcome)) = (self.bucket.clone(), Arc::new(()), oneshot::channel());
        let is_awaited = Arc::downgrade(&awaited);
        let content =
            chunks_of(file).map(move |chunk| is_awaited.upgrade().ok_or(io::ErrorKind::Interrupted).map(|_| chunk)?);
        tokio::spawn(async move {
            if let Err(Ok(_)) = done.send(bucket.write(name, content.boxed()).await)
                && let Err(error) = bucket.delete(name).await
            {
                tracing::warn!(%error, "an upload that was given up stays in the bucket");
            }
        });
        outcome.await.map_err(io::Error::other)?
    }
}

#[async_trait]
impl Blobs for Tiers {
    async fn write(&self, name: BlobName, content: Chunks<'_>) -> io::Result<u64> {
        if !self.bucket.takes_files {
            return self.disk.write(name, content).await;
        }
        // It is gathered on the disk, so that a slow sender holds no memory and no turn at the bucket.
        let (draft, ..) = self.disk.draft(name, content).await?;
        let length = self.send(name, File::open(&draft.0).await?).await?;
        // Only now, so that settings which never worked can be put right.
        let note = async || bucket_notes::note_in_use(&self.data_dir, &self.bucket).map_err(io::Error::other);
        self.noted.get_or_try_init(note).await.map(|()| length)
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

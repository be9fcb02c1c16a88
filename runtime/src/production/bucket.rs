//! Blobs as objects in an S3 bucket.

use std::{collections::BTreeMap, future::ready, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt};
use object_store::{
    ClientOptions, Error, GetOptions, GetRange, ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder,
    buffered::BufWriter, path::Path,
};
use tokio::{io::AsyncWriteExt, sync::Semaphore};

use super::{
    archive::Stamp,
    blobs::{file_name, named},
    tls,
};
use crate::{BlobName, Blobs, BucketSettings, Chunks};

/// The smallest part that S3 takes.
const PART: usize = 5 << 20;
/// Each holds up to two parts in memory.
pub(super) const WRITES_AT_ONCE: usize = 8;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// Sending counts as silence. In this time, all writes at once get a part through 1 Mbit/s.
const LONGEST_PART: Duration = Duration::from_secs(360);

pub struct Bucket {
    store: Arc<dyn ObjectStore>,
    writer: Arc<dyn ObjectStore>,
    prefix: Path,
    writes: Semaphore,
    /// The URL of the folder that has the blobs.
    pub(super) address: String,
    pub(super) takes_files: bool,
}

impl Bucket {
    /// Sends nothing yet. The keys are always given, so no metadata service is ever asked for any.
    pub fn new(settings: &BucketSettings) -> io::Result<Self> {
        // reqwest takes the process's provider, which an earlier bucket may have set.
        let _ = tls::provider().install_default();
        let store = |patience| {
            // A download lasts for as long as its client takes.
            let client = ClientOptions::new().with_timeout_disabled().with_read_timeout(patience);
            let store = AmazonS3Builder::new()
                .with_client_options(client.with_allow_http(true))
                .with_retry(RetryConfig {
                    max_retries: 3,
                    retry_timeout: Duration::from_secs(10),
                    ..Default::default()
                })
                .with_disable_bulk_delete(true)
                .with_endpoint(&settings.endpoint)
                .with_bucket_name(&settings.bucket)
                .with_region(&settings.region)
                .with_access_key_id(&settings.access_key_id)
                .with_secret_access_key(&settings.secret_access_key);
            store.build().map(Arc::new).map_err(io::Error::other)
        };
        let prefix = Path::from(settings.prefix.as_str());
        Ok(Self {
            store: store(LONGEST_SILENCE)?,
            writer: store(LONGEST_PART)?,
            writes: Semaphore::new(WRITES_AT_ONCE),
            address: format!("{}/{}/{prefix}", settings.endpoint, settings.bucket),
            prefix,
            takes_files: settings.takes_files,
        })
    }

    fn key(&self, name: BlobName) -> Path {
        self.prefix.clone().join(file_name(name))
    }

    /// Passes over folders, and objects that are no blobs.
    pub(super) async fn list(&self) -> io::Result<BTreeMap<BlobName, Stamp>> {
        let objects = self.store.list_with_delimiter(Some(&self.prefix)).await.map_err(io::Error::other)?.objects;
        let blobs = objects.into_iter().filter_map(|object| {
            let stamp = Stamp { length: object.size, modified: (object.last_modified.timestamp(), 0) };
            Some((named(object.location.filename()?)?, stamp))
        });
        Ok(blobs.collect())
    }

    pub(super) async fn has(&self, name: BlobName) -> io::Result<bool> {
        Ok(found(self.store.head(&self.key(name)).await)?.is_some())
    }
}

fn found<T>(outcome: Result<T, Error>) -> io::Result<Option<T>> {
    match outcome {
        Err(Error::NotFound { .. }) => Ok(None),
        other => other.map(Some).map_err(io::Error::other),
    }
}

#[async_trait]
impl Blobs for Bucket {
    async fn write(&self, name: BlobName, mut content: Chunks<'_>) -> io::Result<u64> {
        let _turn = self.writes.acquire().await.map_err(io::Error::other)?;
        let mut object = BufWriter::with_capacity(self.writer.clone(), self.key(name), PART).with_max_concurrency(1);
        let mut length = 0;
        let sent = async {
            while let Some(chunk) = content.try_next().await? {
                length += chunk.len() as u64;
                object.put(chunk).await.map_err(io::Error::other)?;
            }
            io::Result::Ok(())
        };
        if let Err(error) = sent.await {
            // Parts that can't be withdrawn now are left to the bucket's own rules.
            let _ = object.abort().await;
            return Err(error);
        }
        object.shutdown().await.map(|()| length)
    }

    async fn read(&self, name: BlobName, skipped: u64) -> io::Result<Option<Chunks<'static>>> {
        // S3 refuses an empty range, so one byte more is asked for, and dropped.
        let range = skipped.checked_sub(1).map(GetRange::Offset);
        let mut extra = usize::from(range.is_some());
        let object = found(self.store.get_opts(&self.key(name), GetOptions { range, ..Default::default() }).await)?;
        Ok(object.map(|object| {
            let content = object.into_stream().map_err(io::Error::other);
            let content = content.try_filter(|chunk| ready(!chunk.is_empty()));
            content.map_ok(move |chunk| chunk.slice(std::mem::take(&mut extra)..)).boxed()
        }))
    }

    async fn delete(&self, name: BlobName) -> io::Result<()> {
        found(self.store.delete(&self.key(name)).await).map(drop)
    }
}

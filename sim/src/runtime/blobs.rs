//! Blobs in memory. A write takes time, so a crash can fall before it lands, or between that and its acknowledgement.

use std::{collections::BTreeMap, io, sync::Arc, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use weft_runtime::{BlobName, Blobs, Chunks};

const LATENCY: Duration = Duration::from_millis(3);

/// Outlives the crashes of its host.
#[derive(Clone, Default)]
pub struct SimBlobs(Arc<Mutex<BTreeMap<BlobName, Vec<Bytes>>>>);

impl SimBlobs {
    /// The SHA-256 of a blob.
    pub fn digest(&self, name: BlobName) -> io::Result<[u8; 32]> {
        let chunks = self.0.lock().get(&name).cloned().ok_or(io::ErrorKind::NotFound)?;
        Ok(chunks.iter().fold(Sha256::new(), Digest::chain_update).finalize().into())
    }

    /// The content of every blob, as one text.
    pub fn text(&self) -> String {
        self.0.lock().values().map(|chunks| String::from_utf8_lossy(&chunks.concat()).into_owned()).collect()
    }
}

#[async_trait]
impl Blobs for SimBlobs {
    async fn write(&self, name: BlobName, content: Chunks<'_>) -> io::Result<u64> {
        let chunks: Vec<Bytes> = content.try_collect().await?;
        let length = chunks.iter().map(|chunk| chunk.len() as u64).sum();
        tokio::time::sleep(LATENCY).await;
        self.0.lock().insert(name, chunks);
        tokio::time::sleep(LATENCY).await;
        Ok(length)
    }

    async fn read(&self, name: BlobName, mut skipped: u64) -> io::Result<Option<Chunks<'static>>> {
        let rest = move |chunk: Bytes| {
            let cut = skipped.min(chunk.len() as u64);
            skipped -= cut;
            Ok(chunk.slice(cut as usize..))
        };
        Ok(self.0.lock().get(&name).cloned().map(|chunks| stream::iter(chunks).map(rest).boxed()))
    }

    async fn delete(&self, name: BlobName) -> io::Result<()> {
        self.0.lock().remove(&name);
        Ok(())
    }
}

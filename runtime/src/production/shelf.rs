//! A data folder's blobs as a command sees them, wherever each one is, and whether a daemon runs or not.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use tokio::runtime::{Builder, Runtime};
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::{
    Bucket, FileBlobs, Lock, OpenError,
    archive::{self, Stamp, listing},
    blobs::{INCOMING, named},
    bucket_notes,
    data_dir::{self, MEDIA},
    live::present,
};
use crate::{BlobName, Blobs, BucketSettings};

pub struct Shelf {
    pub(super) data_dir: PathBuf,
    pub(super) bucket: Option<(Bucket, Runtime)>,
}

impl Shelf {
    pub fn new(data_dir: &Path, bucket: Option<&BucketSettings>) -> Result<Self, OpenError> {
        super::media_link::require_mounted(data_dir)?;
        let reach = |settings| {
            io::Result::Ok((
                Bucket::new(settings)?,
                Builder::new_multi_thread().worker_threads(1).enable_all().build()?,
            ))
        };
        let bucket = bucket.map(reach).transpose().map_err(OpenError::Bucket)?;
        bucket_notes::require_same(data_dir, bucket.as_ref().map(|(bucket, _)| bucket))?;
        Ok(Self { data_dir: data_dir.to_owned(), bucket })
    }

    pub(super) fn on_disk(&self) -> Result<BTreeMap<BlobName, Stamp>, OpenError> {
        let (root, mut found) = (self.data_dir.join(MEDIA), BTreeMap::new());
        for folder in listing(&root)?.iter().filter(|name| *name != INCOMING) {
            for name in listing(&root.join(folder))?.iter().filter_map(|name| named(name)) {
                let path = FileBlobs::locate(&self.data_dir, name);
                let metadata = present(fs::metadata(&path)).map_err(OpenError::at(&path))?;
                found.extend(metadata.map(|metadata| (name, Stamp::from(&metadata))));
            }
        }
        Ok(found)
    }

    pub(super) fn in_bucket(&self) -> Result<BTreeMap<BlobName, Stamp>, OpenError> {
        let listed = self.bucket.as_ref().map(|(bucket, runtime)| runtime.block_on(bucket.list()));
        Ok(listed.transpose().map_err(OpenError::Bucket)?.unwrap_or_default())
    }

    /// Keeps a move away from whoever looks for blobs, who could miss one that moves.
    pub fn hold_still(&self) -> Result<Option<Lock>, OpenError> {
        let root = self.data_dir.join(MEDIA);
        if self.bucket.is_none() || !root.exists() {
            return Ok(None);
        }
        data_dir::lock(&root).map(Some).map_err(|error| match error {
            OpenError::InUse { .. } => {
                OpenError::at(&root)("a backup, a check or a move of it is under way; wait for its end")
            }
            other => other,
        })
    }

    /// Says whether a blob is there. The bucket is listed once, now.
    pub fn has(&self) -> Result<impl Fn(BlobName) -> bool, OpenError> {
        let listed = self.in_bucket()?;
        Ok(move |name| listed.contains_key(&name) || FileBlobs::locate(&self.data_dir, name).exists())
    }

    pub(super) fn open(&self, name: BlobName) -> io::Result<Box<dyn Read>> {
        match (File::open(FileBlobs::locate(&self.data_dir, name)), &self.bucket) {
            (Err(absent), Some((bucket, runtime))) if absent.kind() == io::ErrorKind::NotFound => {
                let content = runtime.block_on(bucket.read(name, 0))?.ok_or(absent)?;
                Ok(Box::new(SyncIoBridge::new_with_handle(StreamReader::new(content), runtime.handle().clone())))
            }
            (file, _) => Ok(Box::new(file?)),
        }
    }

    /// Whether an error in reading a blob may be the bucket's or the network's, and say nothing of the blob.
    pub fn is_unreachable(&self, name: BlobName, error: &io::Error) -> bool {
        self.bucket.is_some()
            && error.kind() != io::ErrorKind::NotFound
            && !FileBlobs::locate(&self.data_dir, name).exists()
    }

    /// A blob's SHA-256.
    pub fn digest(&self, name: BlobName) -> io::Result<[u8; 32]> {
        Ok(archive::copy(self.open(name)?, io::sink(), drop)?.0)
    }
}

//! Moving blobs between the disk and a bucket. Each is whole in one of them at every moment, so a move keeps no record
//! of its own: the next one takes what is left.

use std::{fs, io};

use futures_util::{StreamExt, stream};

use super::{
    Bucket, FileBlobs, Lock, OpenError, Progress, Shelf,
    blobs::INCOMING,
    bucket::WRITES_AT_ONCE,
    data_dir::{self, MEDIA},
    live::present,
    tiers::BUCKET_NOTE,
};
use crate::{BlobName, Blobs};

pub struct Move<'a> {
    shelf: &'a Shelf,
    to_bucket: bool,
    /// With their lengths.
    pub blobs: Vec<(BlobName, u64)>,
}

impl<'a> Move<'a> {
    /// Takes those of `wanted` that are in the wrong place. What no record names is left alone.
    pub fn plan(shelf: &'a Shelf, to_bucket: bool, wanted: Vec<BlobName>) -> Result<Self, OpenError> {
        // The bucket is listed in either case, which tests its settings.
        let (in_bucket, on_disk) = (shelf.in_bucket()?, shelf.on_disk()?);
        let misplaced = if to_bucket { on_disk } else { in_bucket };
        let blobs = wanted.into_iter().filter_map(|name| Some((name, misplaced.get(&name)?.length))).collect();
        Ok(Self { shelf, to_bucket, blobs })
    }

    pub fn bytes(&self) -> u64 {
        self.blobs.iter().map(|(_, length)| length).sum()
    }

    pub fn run(&self, progress: Progress<'_>) -> Result<(), OpenError> {
        let Some((bucket, runtime)) = &self.shelf.bucket else { return Ok(()) };
        let (disk, _no_daemon) = self.claim(bucket)?;
        let _no_backup = self.shelf.hold_still()?;
        let (total, mut done) = (self.bytes(), 0);
        runtime.block_on(async {
            let moves =
                self.blobs.iter().map(async |(name, length)| self.one(&disk, bucket, *name).await.map(|()| length));
            let mut moves = stream::iter(moves).buffer_unordered(WRITES_AT_ONCE);
            while let Some(length) = moves.next().await {
                done += length.map_err(OpenError::Move)?;
                progress("moving", done, total);
            }
            Ok(())
        })
    }

    /// Keeps a daemon from starting, or makes sure that the one that runs will find what is moved.
    fn claim(&self, bucket: &Bucket) -> Result<(FileBlobs, Option<Lock>), OpenError> {
        let (dir, root) = (&self.shelf.data_dir, self.shelf.data_dir.join(MEDIA));
        match data_dir::lock(dir) {
            Err(OpenError::InUse { .. }) => {
                let note = present(fs::read_to_string(root.join(INCOMING).join(BUCKET_NOTE)));
                if note.map_err(OpenError::at(&root))?.as_ref() != Some(&bucket.address) {
                    let fault = "a weft that was started without this bucket is using it; restart that one first";
                    return Err(OpenError::at(dir)(fault));
                }
                Ok((FileBlobs::beside_daemon(&root), None))
            }
            lock => lock.and_then(|lock| Ok((FileBlobs::open(&root)?, Some(lock)))),
        }
    }

    async fn one(&self, disk: &FileBlobs, bucket: &Bucket, name: BlobName) -> io::Result<()> {
        let (from, to): (&dyn Blobs, &dyn Blobs) = if self.to_bucket { (disk, bucket) } else { (bucket, disk) };
        let Some(content) = from.read(name, 0).await? else { return Ok(()) };
        to.write(name, content).await?;
        let is_wanted = if self.to_bucket { disk.read(name, 0).await?.is_some() } else { bucket.has(name).await? };
        // If the daemon has deleted the original meanwhile, it may have looked for the copy too early.
        if is_wanted { from.delete(name).await } else { to.delete(name).await }
    }
}

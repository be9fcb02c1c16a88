//! Moving blobs between the disk and a bucket. Each is whole in one of them at every moment, so a move keeps no record
//! of its own: the next one takes what is left.

use std::{cell::OnceCell, future::ready, io};

use futures_util::{StreamExt, TryStreamExt, stream};
use sha2::{Digest, Sha256};

use super::{
    Bucket, FileBlobs, Lock, OpenError, Progress, Shelf,
    bucket::WRITES_AT_ONCE,
    bucket_notes,
    data_dir::{self, MEDIA},
};
use crate::{BlobName, Blobs, Chunks};

/// The right to move blobs. It is taken before they are listed, so that no new one comes to the wrong place unseen.
pub struct Claim {
    disk: FileBlobs,
    _no_daemon: Option<Lock>,
    _no_backup: Option<Lock>,
}

impl Claim {
    pub fn take(shelf: &Shelf) -> Result<Self, OpenError> {
        let (dir, root, _no_backup) = (&shelf.data_dir, shelf.data_dir.join(MEDIA), shelf.hold_still()?);
        match (data_dir::lock(dir), &shelf.bucket) {
            (Err(OpenError::InUse { .. }), Some((bucket, _))) => {
                bucket_notes::require_daemon_agrees(dir, bucket)?;
                Ok(Self { disk: FileBlobs::beside_daemon(&root), _no_daemon: None, _no_backup })
            }
            (lock, _) => Ok(Self { _no_daemon: Some(lock?), disk: FileBlobs::open(&root)?, _no_backup }),
        }
    }
}

pub struct Misplaced {
    name: BlobName,
    sha256: [u8; 32],
    length: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("a file does not match its record")]
struct Damaged;

/// Fails at its end unless it has that hash, so that the copy is never made whole.
fn verified(content: Chunks<'static>, sha256: [u8; 32]) -> Chunks<'static> {
    let next = move |(mut content, mut hash): (Chunks<'static>, Sha256)| async move {
        match content.try_next().await? {
            Some(chunk) => {
                hash.update(&chunk);
                Ok(Some((chunk, (content, hash))))
            }
            None if hash.finalize()[..] == sha256 => Ok(None),
            None => Err(io::Error::other(Damaged)),
        }
    };
    stream::try_unfold((content, Sha256::new()), next).boxed()
}

impl Misplaced {
    async fn carry(&self, disk: &FileBlobs, bucket: &Bucket) -> io::Result<()> {
        let name = self.name;
        let is_on_disk = async || io::Result::Ok(disk.read(name, 0).await?.is_some());
        // After a restore both have it, and the disk's copy is the one that was verified.
        if !bucket.takes_files && is_on_disk().await? {
            return bucket.delete(name).await;
        }
        let (from, to): (&dyn Blobs, &dyn Blobs) = if bucket.takes_files { (disk, bucket) } else { (bucket, disk) };
        let Some(content) = from.read(name, 0).await? else { return Ok(()) };
        to.write(name, verified(content, self.sha256)).await?;
        let is_wanted = if bucket.takes_files { is_on_disk().await? } else { bucket.has(name).await? };
        // If the daemon has deleted the original meanwhile, it may have looked for the copy too early.
        if is_wanted { from.delete(name).await } else { to.delete(name).await }
    }
}

pub struct Move<'a> {
    shelf: &'a Shelf,
    pub blobs: Vec<Misplaced>,
}

impl<'a> Move<'a> {
    /// Takes those of `wanted`, each with its SHA-256, that are in the wrong place. What no record names is left alone.
    pub fn plan(shelf: &'a Shelf, wanted: Vec<(BlobName, [u8; 32])>) -> Result<Self, OpenError> {
        // The bucket is listed in either case, which tests its settings.
        let (in_bucket, on_disk) = (shelf.in_bucket()?, shelf.on_disk()?);
        let found =
            if shelf.bucket.as_ref().is_some_and(|(bucket, _)| bucket.takes_files) { on_disk } else { in_bucket };
        let misplaced = |(name, sha256)| Some(Misplaced { name, sha256, length: found.get(&name)?.length });
        Ok(Self { shelf, blobs: wanted.into_iter().filter_map(misplaced).collect() })
    }

    pub fn bytes(&self) -> u64 {
        self.blobs.iter().map(|blob| blob.length).sum()
    }

    /// Gives how many blobs stay where they were, because they are damaged.
    pub fn run(&self, claim: &Claim, progress: Progress<'_>) -> Result<usize, OpenError> {
        let (Some((bucket, runtime)), dir) = (&self.shelf.bucket, &self.shelf.data_dir) else { return Ok(0) };
        if bucket.takes_files {
            bucket_notes::note_in_use(dir, bucket)?;
        }
        let (total, mut done, mut damaged, failure) = (self.bytes(), 0, 0, OnceCell::new());
        // After a failure, those that have begun are finished.
        let begun = self.blobs.iter().take_while(|_| failure.get().is_none());
        let moves = stream::iter(begun.map(async |blob| (blob.length, blob.carry(&claim.disk, bucket).await)));
        runtime.block_on(moves.buffer_unordered(WRITES_AT_ONCE).for_each(|(length, outcome)| {
            match outcome.map_err(io::Error::downcast::<Damaged>) {
                Ok(()) => {}
                Err(Ok(Damaged)) => damaged += 1,
                Err(Err(error)) => drop(failure.set(error)),
            }
            done += length;
            progress("moving", done, total);
            ready(())
        }));
        failure.into_inner().map_or(Ok(()), |error| Err(OpenError::Move(error)))?;
        if !bucket.takes_files && damaged == 0 {
            bucket_notes::note_emptied(dir)?;
        }
        Ok(damaged)
    }
}

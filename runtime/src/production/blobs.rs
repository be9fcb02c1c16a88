//! Blobs as files. One is written under `incoming/`, synced, and then renamed into a folder named after its first byte.

use std::{
    io,
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use bytes::BytesMut;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::{
    fs::{self, File},
    io::{AsyncReadExt, AsyncSeekExt, AsyncWriteExt, BufWriter},
};

use super::{OpenError, data_dir::MEDIA, live::present};
use crate::{BlobName, Blobs, Chunks};

pub(super) const INCOMING: &str = "incoming";
const CHUNK: usize = 1 << 17;

pub struct FileBlobs {
    root: PathBuf,
}

/// Removes a file that was not finished.
pub(super) struct Draft(pub PathBuf);

impl Drop for Draft {
    fn drop(&mut self) {
        // A finished draft has been renamed, and one that can't be removed goes at the next start.
        let _ = std::fs::remove_file(&self.0);
    }
}

pub(super) fn file_name(name: BlobName) -> String {
    hex::encode(name.0)
}

pub(super) fn named(file_name: &str) -> Option<BlobName> {
    hex::decode(file_name).ok()?.try_into().ok().map(BlobName)
}

pub(super) fn chunks_of(file: File) -> Chunks<'static> {
    let next = |mut file: File| async {
        let mut chunk = BytesMut::with_capacity(CHUNK);
        Ok((file.read_buf(&mut chunk).await? > 0).then(|| (chunk.freeze(), file)))
    };
    stream::try_unfold(file, next).boxed()
}

impl FileBlobs {
    /// Removes what a crash left unfinished, so the caller must hold the data folder's lock.
    pub fn open(root: &Path) -> Result<Self, OpenError> {
        let prepare = || {
            if root.is_symlink() {
                super::media_link::sweep(&root.join(INCOMING))?;
            } else {
                present(std::fs::remove_dir_all(root.join(INCOMING)))?;
            }
            std::fs::create_dir_all(root.join(INCOMING))?;
            std::fs::File::open(root.join(".."))?.sync_all()
        };
        prepare().map_err(OpenError::at(root))?;
        Ok(Self { root: root.to_owned() })
    }

    /// Leaves alone what a running daemon is writing.
    pub(super) fn beside_daemon(root: &Path) -> Self {
        Self { root: root.to_owned() }
    }

    /// Where a blob is in a data folder.
    pub fn locate(data_dir: &Path, name: BlobName) -> PathBuf {
        Self { root: data_dir.join(MEDIA) }.path(name)
    }

    /// Writes a file that is neither synced nor in its place, and gives its length too.
    pub(super) async fn draft(&self, name: BlobName, mut content: Chunks<'_>) -> io::Result<(Draft, File, u64)> {
        let draft = Draft(self.root.join(INCOMING).join(file_name(name)));
        let (mut file, mut length) = (BufWriter::with_capacity(CHUNK, File::create(&draft.0).await?), 0);
        while let Some(chunk) = content.try_next().await? {
            file.write_all(&chunk).await?;
            length += chunk.len() as u64;
        }
        file.flush().await?;
        Ok((draft, file.into_inner(), length))
    }

    fn folder(&self, name: BlobName) -> PathBuf {
        self.root.join(format!("{:02x}", name.0[0]))
    }

    fn path(&self, name: BlobName) -> PathBuf {
        self.folder(name).join(file_name(name))
    }
}

#[async_trait]
impl Blobs for FileBlobs {
    async fn write(&self, name: BlobName, content: Chunks<'_>) -> io::Result<u64> {
        let (draft, file, length) = self.draft(name, content).await?;
        file.sync_all().await?;
        fs::create_dir_all(self.folder(name)).await?;
        fs::rename(&draft.0, self.path(name)).await?;
        for folder in [&self.folder(name), &self.root] {
            File::open(folder).await?.sync_all().await?;
        }
        Ok(length)
    }

    async fn read(&self, name: BlobName, skipped: u64) -> io::Result<Option<Chunks<'static>>> {
        let Some(mut file) = present(File::open(self.path(name)).await)? else { return Ok(None) };
        file.seek(io::SeekFrom::Start(skipped)).await?;
        Ok(Some(chunks_of(file)))
    }

    async fn delete(&self, name: BlobName) -> io::Result<()> {
        present(fs::remove_file(self.path(name)).await).map(drop)
    }
}

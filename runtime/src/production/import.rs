//! A data folder that an import is filling.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    FileBlobs, OpenError, RocksStore,
    archive::{self, listing, sync},
    data_dir::{self, FORMAT, IMPORTING},
    live::present,
};
use crate::BlobName;

/// No daemon opens the folder until [`Self::finish`].
pub struct Importing {
    pub store: Arc<RocksStore>,
    dir: PathBuf,
    /// The folders whose new files are not durable yet.
    unsynced: BTreeSet<PathBuf>,
}

impl Importing {
    /// Refuses a folder that holds anything but an unfinished import.
    pub fn require_free(dir: &Path) -> Result<(), OpenError> {
        if dir.join(IMPORTING).exists() || listing(dir)?.iter().all(|name| name.starts_with(IMPORTING)) {
            return Ok(());
        }
        Err(OpenError::at(dir)("it is not empty; move it aside, or choose another data_dir"))
    }

    pub fn open(dir: &Path, format: u32, cache_bytes: usize) -> Result<Self, OpenError> {
        data_dir::create(dir)?;
        let lock = data_dir::lock(dir)?;
        Self::require_free(dir)?;
        data_dir::replace(dir, IMPORTING, b"")?;
        let store = Arc::new(RocksStore::open_locked(dir, lock, cache_bytes)?);
        data_dir::replace(dir, FORMAT, format!("{format}\n").as_bytes())?;
        Ok(Self { store, dir: dir.to_owned(), unsynced: BTreeSet::new() })
    }

    /// Makes the file `from` a blob, by a hard link if that is allowed and possible, and else by a copy. Gives its SHA-256
    /// and its length, and whether it was copied. It is durable after [`Self::sync_blobs`].
    pub fn adopt(&mut self, name: BlobName, from: File, link: Option<&Path>) -> io::Result<(([u8; 32], u64), bool)> {
        let path = FileBlobs::locate(&self.dir, name);
        let folders = || path.ancestors().skip(1).take(3);
        folders().take(1).try_for_each(fs::create_dir_all)?;
        self.unsynced.extend(folders().map(Path::to_owned));
        // An earlier attempt may have left a link here, and writing to that would change the original.
        present(fs::remove_file(&path))?;
        if link.is_some_and(|original| fs::hard_link(original, &path).is_ok()) {
            return Ok((archive::copy(from, io::sink(), drop)?, false));
        }
        let mut copy = File::create_new(&path)?;
        let copied = archive::copy(from, &mut copy, drop)?;
        copy.sync_all().map(|()| (copied, true))
    }

    pub fn sync_blobs(&mut self) -> Result<(), OpenError> {
        std::mem::take(&mut self.unsynced).iter().try_for_each(|folder| sync(folder))
    }

    /// Any `losses` are kept in a file, so that they can be read whatever becomes of the command's output.
    pub fn finish(self, losses: &str) -> Result<(), OpenError> {
        if !losses.is_empty() {
            data_dir::replace(&self.dir, "import-losses.txt", losses.as_bytes())?;
        }
        fs::remove_file(self.dir.join(IMPORTING)).map_err(OpenError::at(&self.dir))?;
        sync(&self.dir)
    }
}

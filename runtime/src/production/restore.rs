//! Putting a backup into an empty data folder.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use super::{
    OpenError, RocksStore,
    archive::{Manifest, Progress, listing, sync},
    data_dir::{self, FORMAT, MEDIA, RESTORING, STORE},
    live::present,
};

/// A store whose files are in place. No daemon opens it until [`Self::finish`].
pub struct Restored {
    pub store: RocksStore,
    dir: PathBuf,
}

/// Refuses a folder that holds data. What an unfinished restore left behind does not count.
fn require_empty(dir: &Path) -> Result<(), OpenError> {
    if listing(dir)?.iter().all(|name| name.starts_with(RESTORING)) || dir.join(RESTORING).exists() {
        return Ok(());
    }
    Err(OpenError::at(dir)("it is not empty; move it aside, or choose another data_dir"))
}

impl Restored {
    /// Reads every file of the backup in `from`, and writes nothing unless all are good.
    pub fn unpack(from: &Path, dir: &Path, supported: u32, progress: Progress<'_>) -> Result<Self, OpenError> {
        let _backup = data_dir::lock(from)?;
        let manifest = Manifest::read(from)?;
        if manifest.format > supported {
            return Err(OpenError::Format { dir: from.to_owned(), found: manifest.format, supported });
        }
        require_empty(dir)?;
        let (total, mut done) = (manifest.bytes(), 0);
        for (path, entry) in &manifest.files {
            entry.extract(from, path, io::sink(), |bytes| {
                done += bytes;
                progress("verifying the backup", done, total);
            })?;
        }

        data_dir::create(dir)?;
        let lock = data_dir::lock(dir)?;
        require_empty(dir)?;
        data_dir::replace(dir, RESTORING, b"")?;
        for folder in [STORE, MEDIA] {
            present(fs::remove_dir_all(dir.join(folder))).map_err(OpenError::at(dir))?;
        }
        let folders = manifest.files.keys().flat_map(|path| path.ancestors().skip(1));
        let folders: BTreeSet<_> = folders.map(|folder| dir.join(folder)).collect();
        folders.iter().try_for_each(|folder| data_dir::create(folder))?;
        done = 0;
        for (path, entry) in &manifest.files {
            let path = dir.join(path);
            let mut file = File::create(&path).map_err(OpenError::at(&path))?;
            entry.extract(from, &path, &mut file, |bytes| {
                done += bytes;
                progress("restoring", done, total);
            })?;
            file.sync_all().map_err(OpenError::at(&path))?;
        }
        folders.iter().try_for_each(|folder| sync(folder))?;
        data_dir::replace(dir, FORMAT, format!("{supported}\n").as_bytes())?;
        Ok(Self { store: RocksStore::open_locked(dir, lock, 64 << 20)?, dir: dir.to_owned() })
    }

    pub fn finish(self) -> Result<(), OpenError> {
        fs::remove_file(self.dir.join(RESTORING)).map_err(OpenError::at(&self.dir))?;
        sync(&self.dir)
    }
}

//! Claiming a data folder: its format version, and the lock that keeps a second daemon out.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

pub(super) const FORMAT: &str = "FORMAT";
pub(super) const STORE: &str = "store";
pub(super) const MEDIA: &str = "media";
/// This file exists from the first write of a restore until its last.
pub(super) const RESTORING: &str = "RESTORING";
/// The same, for an import.
pub(super) const IMPORTING: &str = "IMPORTING";

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{dir} is in use by another weft process; stop it, or choose another data_dir")]
    InUse { dir: PathBuf },
    #[error(
        "{dir} holds a store of format {found}, and this weft reads format {supported}; \
         the store is untouched, so run the weft that wrote it, or a newer one"
    )]
    Format { dir: PathBuf, found: u32, supported: u32 },
    #[error("{path}: {cause}")]
    File { path: PathBuf, cause: String },
    #[error("can't use the bucket: {0}")]
    Bucket(io::Error),
    #[error("cluster.postgres can't be used: {0}")]
    Postgres(String),
    #[error("the move has stopped with nothing lost, and can be run again: {0}")]
    Move(io::Error),
}

impl OpenError {
    pub(super) fn at<E: ToString>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Keeps other weft processes out of a folder.
pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // The lock is released by hand, because closing the file would not release it while a child that another thread
        // has just forked shares the file.
        let _ = self.0.unlock();
    }
}

pub fn lock(dir: &Path) -> Result<Lock, OpenError> {
    let lock = File::open(dir).map_err(OpenError::at(dir))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::InUse { dir: dir.to_owned() },
        TryLockError::Error(error) => OpenError::at(dir)(error),
    })?;
    Ok(Lock(lock))
}

/// Makes a folder that only its owner can read, unless it is there.
pub(super) fn create(dir: &Path) -> Result<(), OpenError> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(OpenError::at(dir))
}

/// The format of the store in `dir`, which is `supported` or an earlier one.
pub fn format(dir: &Path, supported: u32) -> Result<u32, OpenError> {
    let path = dir.join(FORMAT);
    if dir.join(RESTORING).exists() {
        return Err(OpenError::at(dir)("a restore into it did not finish; run `weft restore` again"));
    }
    if dir.join(IMPORTING).exists() {
        return Err(OpenError::at(dir)("an import into it did not finish; run `weft import` again, and it goes on"));
    }
    if !path.try_exists().map_err(OpenError::at(dir))? {
        return Err(OpenError::at(dir)("it holds no store; is data_dir right?"));
    }
    let text = fs::read_to_string(&path).map_err(OpenError::at(&path))?;
    let found: u32 = text.trim().parse().map_err(|_| OpenError::at(&path)("this is not a format version"))?;
    if !(1..=supported).contains(&found) {
        return Err(OpenError::Format { dir: dir.to_owned(), found, supported });
    }
    Ok(found)
}

/// Creates `dir` if it is new, locks it, and has `open` open its store. A folder that has had a store never gets an
/// empty one. It is marked as of the `supported` format before a migration begins, so that an older weft stays out of
/// a half-migrated store.
pub(super) fn claim<T>(
    dir: &Path,
    supported: u32,
    open: impl FnOnce(Lock) -> Result<T, OpenError>,
) -> Result<T, OpenError> {
    create(dir)?;
    let lock = lock(dir)?;
    let is_new = [FORMAT, RESTORING, IMPORTING].iter().all(|name| !dir.join(name).exists());
    let found = (!is_new).then(|| format(dir, supported)).transpose()?;
    if !is_new && !dir.join(STORE).join("CURRENT").exists() {
        return Err(OpenError::at(dir)("its store/CURRENT is gone, and it is left as it is; restore a backup"));
    }
    let store = open(lock)?;
    if found != Some(supported) {
        replace(dir, FORMAT, format!("{supported}\n").as_bytes())?;
    }
    Ok(store)
}

/// Writes a file so that a power cut leaves the old one or the new.
pub(super) fn replace(dir: &Path, name: &str, content: &[u8]) -> Result<(), OpenError> {
    let (path, draft) = (dir.join(name), dir.join(name).with_extension("new"));
    let write = || -> io::Result<()> {
        let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(dir)?.sync_all()
    };
    write().map_err(OpenError::at(&path))
}

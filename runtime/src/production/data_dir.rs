//! Claiming a data folder: its format version, and the lock that keeps a second daemon out.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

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
}

impl OpenError {
    pub(super) fn at<E: ToString>(path: &Path) -> impl Fn(E) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause: cause.to_string() }
    }
}

/// Checks the format of `dir`, creating it if it is new, and locks it for as long as the returned file is open.
pub(super) fn claim(dir: &Path, supported: u32) -> Result<File, OpenError> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(OpenError::at(dir))?;
    let lock = File::open(dir).map_err(OpenError::at(dir))?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => OpenError::InUse { dir: dir.to_owned() },
        TryLockError::Error(error) => OpenError::at(dir)(error),
    })?;

    let path = dir.join("FORMAT");
    if !path.exists() {
        write_format(&path, supported).and_then(|()| lock.sync_all()).map_err(OpenError::at(&path))?;
    }
    let text = fs::read_to_string(&path).map_err(OpenError::at(&path))?;
    let found: u32 = text.trim().parse().map_err(|_| OpenError::at(&path)("this is not a format version"))?;
    if found != supported {
        return Err(OpenError::Format { dir: dir.to_owned(), found, supported });
    }
    Ok(lock)
}

fn write_format(path: &Path, format: u32) -> io::Result<()> {
    let draft = path.with_extension("new");
    let mut file = File::create(&draft)?;
    writeln!(file, "{format}")?;
    file.sync_all()?;
    fs::rename(draft, path)
}

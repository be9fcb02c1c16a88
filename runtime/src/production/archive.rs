//! A backup's folder: files named by their SHA-256, and a manifest that says what each one is.
//!
//! A new backup adds files, swaps the manifest, and only then deletes what is no longer named. So the folder holds a
//! whole backup at every moment after the first.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{OpenError, data_dir};

pub(super) const MANIFEST: &str = "MANIFEST";
pub(super) const OBJECTS: &str = "objects";

/// Hears what is being done, how much of it is done, and how much there is.
pub type Progress<'a> = &'a mut dyn FnMut(&str, u64, u64);

/// What a listing says of a file.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub length: u64,
    pub modified: (i64, i64),
}

impl From<&fs::Metadata> for Stamp {
    fn from(metadata: &fs::Metadata) -> Self {
        Self { length: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    pub length: u64,
    /// Seconds and nanoseconds. A file with the same path, length and time is not copied again.
    pub modified: (i64, i64),
    pub sha256: String,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// Whose data this is.
    pub owner: String,
    /// Which of the owner's stores it is.
    pub store: Option<String>,
    /// A secret that the owner keeps outside the data folder.
    pub secret: Option<String>,
    pub format: u32,
    /// By path within the data folder.
    pub(super) files: BTreeMap<PathBuf, Entry>,
}

fn damaged(dir: &Path, cause: impl std::fmt::Display) -> OpenError {
    OpenError::at(dir)(format!("the backup is damaged: {cause}"))
}

impl Manifest {
    /// The file is the SHA-256 of the JSON on one line, and then the JSON.
    pub(super) fn write(&self, dir: &Path) -> Result<(), OpenError> {
        let json = serde_json::to_string_pretty(self).map_err(OpenError::at(dir))?;
        data_dir::replace(dir, MANIFEST, format!("{}\n{json}", hex::encode(Sha256::digest(&json))).as_bytes())
    }

    pub fn read(dir: &Path) -> Result<Self, OpenError> {
        let bytes = fs::read(dir.join(MANIFEST))
            .map_err(|error| OpenError::at(dir)(format!("it holds no finished backup ({MANIFEST}: {error})")))?;
        let parts = str::from_utf8(&bytes).ok().and_then(|text| text.split_once('\n'));
        let json = parts.filter(|(sum, json)| *sum == hex::encode(Sha256::digest(json)));
        let (_, json) = json.ok_or_else(|| damaged(dir, format!("{MANIFEST} does not match its checksum")))?;
        let manifest: Self = serde_json::from_str(json).map_err(|error| damaged(dir, error))?;
        let is_plain = |path: &Path| path.components().all(|part| matches!(part, Component::Normal(_)));
        match manifest.files.iter().find(|(path, entry)| !is_plain(path) || !is_plain(entry.sha256.as_ref())) {
            Some((path, _)) => Err(damaged(dir, format!("{} lies outside the data folder", path.display()))),
            None => Ok(manifest),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.files.values().map(|entry| entry.length).sum()
    }
}

impl Entry {
    pub fn object(&self, dir: &Path) -> PathBuf {
        dir.join(OBJECTS).join(&self.sha256)
    }

    /// Copies the file `path` out of the backup in `dir`, and fails unless it is as it was put in.
    pub fn extract(&self, dir: &Path, path: &Path, to: impl Write, step: impl FnMut(u64)) -> Result<(), OpenError> {
        let fault = |what: String| damaged(dir, format!("{OBJECTS}/{} ({}) {what}", self.sha256, path.display()));
        let object = File::open(self.object(dir)).map_err(|error| fault(format!("can't be opened: {error}")))?;
        let (sha256, _) = copy(object, to, step).map_err(OpenError::at(path))?;
        if hex::encode(sha256) == self.sha256 { Ok(()) } else { Err(fault("does not match its checksum".to_owned())) }
    }
}

/// Gives the SHA-256 and the length of what it copied, and tells `step` of each part.
pub(super) fn copy(mut from: impl Read, mut to: impl Write, mut step: impl FnMut(u64)) -> io::Result<([u8; 32], u64)> {
    let (mut hash, mut length, mut buffer) = (Sha256::new(), 0, vec![0; 1 << 17]);
    while let count @ 1.. = from.read(&mut buffer)? {
        hash.update(&buffer[..count]);
        to.write_all(&buffer[..count])?;
        length += count as u64;
        step(count as u64);
    }
    Ok((hash.finalize().into(), length))
}

/// The names in `dir`, but for the one that a file system keeps at its root.
pub(super) fn listing(dir: &Path) -> Result<Vec<String>, OpenError> {
    let names = super::live::present(super::live::names(dir)).map_err(OpenError::at(dir))?;
    Ok(names.into_iter().flatten().filter(|name| name != "lost+found").collect())
}

pub(super) fn sync(dir: &Path) -> Result<(), OpenError> {
    File::open(dir).and_then(|dir| dir.sync_all()).map_err(OpenError::at(dir))
}

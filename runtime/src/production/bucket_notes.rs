//! What a data folder says of its bucket, so that no process works on it with another one in mind.

use std::{fs, path::Path};

use super::{
    Bucket, OpenError,
    archive::sync,
    blobs::INCOMING,
    data_dir::{self, MEDIA},
    live::present,
};

/// It has the bucket's address, from before a record names a blob there until the last one has been moved out.
const BUCKET: &str = "BUCKET";

fn read(path: &Path) -> Result<Option<String>, OpenError> {
    present(fs::read_to_string(path)).map_err(OpenError::at(path))
}

/// Without this, the blobs in a bucket that the config has lost would pass for gone.
pub(super) fn require_same(data_dir: &Path, bucket: Option<&Bucket>) -> Result<(), OpenError> {
    match read(&data_dir.join(BUCKET))? {
        Some(used) if bucket.is_none_or(|bucket| bucket.address != used) => Err(OpenError::at(data_dir)(format!(
            "it has media in {used}, and [media.s3] in the config does not name that. \
             If you have copied all of it to where the config now says, delete the file {BUCKET} in this folder"
        ))),
        _ => Ok(()),
    }
}

pub(super) fn note_in_use(data_dir: &Path, bucket: &Bucket) -> Result<(), OpenError> {
    if data_dir.join(BUCKET).exists() { Ok(()) } else { data_dir::replace(data_dir, BUCKET, bucket.address.as_bytes()) }
}

pub(super) fn note_emptied(data_dir: &Path) -> Result<(), OpenError> {
    present(fs::remove_file(data_dir.join(BUCKET))).map_err(OpenError::at(data_dir))?;
    sync(data_dir)
}

/// Every start of a daemon empties this file's folder.
fn daemons_note(data_dir: &Path, bucket: &Bucket) -> (std::path::PathBuf, String) {
    (data_dir.join(MEDIA).join(INCOMING).join("bucket"), format!("{} {}", bucket.address, bucket.takes_files))
}

pub(super) fn note_daemon(data_dir: &Path, bucket: &Bucket) -> Result<(), OpenError> {
    let (path, note) = daemons_note(data_dir, bucket);
    fs::write(&path, note).map_err(OpenError::at(&path))
}

/// The running daemon must find what is moved, and put new blobs where the others go.
pub(super) fn require_daemon_agrees(data_dir: &Path, bucket: &Bucket) -> Result<(), OpenError> {
    let (path, note) = daemons_note(data_dir, bucket);
    if read(&path)? == Some(note) {
        return Ok(());
    }
    Err(OpenError::at(data_dir)("a weft that was started with another [media.s3] is using it; restart that one first"))
}

//! Checks that the files which media records name are there and undamaged.

use std::ops::ControlFlow::Continue;

use weft_runtime::BlobName;
use weft_store::{
    Error, Result,
    db::{Direction::Forward, Global, Snapshot, Txn},
    report::{BlobDigest, Report, ensure},
};

use crate::{
    Mxc,
    file::File,
    records::{RECORDS, THUMBNAILS},
};

pub fn check_files(
    read: &dyn Snapshot,
    digest: BlobDigest<'_>,
    report: &mut Report,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    let mut check = |mxc: Mxc, file: Option<File>| {
        if let Some(file) = file {
            let found = digest(file.blob).map_err(|error| Error::invariant(format!("its file can't be read: {error}")));
            report.note(mxc.uri(), found.and_then(|found| ensure(found == file.sha256, "its file has changed")));
            report.files += 1;
            progress(report.files);
        }
        Ok(Continue(()))
    };
    RECORDS.of(&Global).scan(read, .., Forward, |(server, id), record| check(Mxc { server, id }, record.file))?;
    THUMBNAILS.of(&Global).scan(read, .., Forward, |(mxc, _), file| check(mxc, Some(file)))
}

/// The files that records name, each with its SHA-256.
pub fn named_files(read: &dyn Snapshot) -> Result<Vec<(BlobName, [u8; 32])>> {
    let mut named = Vec::new();
    let mut look = |file: Option<File>| {
        named.extend(file.map(|file| (file.blob, file.sha256)));
        Ok(Continue(()))
    };
    RECORDS.of(&Global).scan(read, .., Forward, |_, record| look(record.file))?;
    THUMBNAILS.of(&Global).scan(read, .., Forward, |_, file| look(Some(file)))?;
    Ok(named)
}

/// Those of them that are not there.
pub fn missing_files(read: &dyn Snapshot, has_blob: impl Fn(BlobName) -> bool) -> Result<Vec<BlobName>> {
    Ok(named_files(read)?.into_iter().map(|(blob, _)| blob).filter(|blob| !has_blob(*blob)).collect())
}

/// Forgets the media that was deleted while a backup was being taken: the backup has its record, but not its file.
pub fn drop_missing(txn: &mut Txn, has_blob: impl Fn(BlobName) -> bool) -> Result<()> {
    let (mut records, mut thumbnails) = (Vec::new(), Vec::new());
    RECORDS.of(&Global).scan(txn, .., Forward, |(server, id), record| {
        if record.file.as_ref().is_some_and(|file| !has_blob(file.blob)) {
            records.push((Mxc { server, id }, record));
        }
        Ok(Continue(()))
    })?;
    THUMBNAILS.of(&Global).scan(txn, .., Forward, |key, file| {
        thumbnails.extend((!has_blob(file.blob)).then_some(key));
        Ok(Continue(()))
    })?;
    records.iter().for_each(|(mxc, record)| record.remove(txn, mxc));
    thumbnails.iter().for_each(|key| THUMBNAILS.of(&Global).delete(txn, key));
    Ok(())
}

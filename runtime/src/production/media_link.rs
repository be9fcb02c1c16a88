//! Blobs outside the data folder, perhaps shared with other nodes. The folder's `media` is then a link to them, by which
//! backups, checks and moves find them too.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::Path,
    time::Duration,
};

use super::{
    OpenError,
    blobs::{INCOMING, named},
    data_dir::{self, MEDIA},
    live::present,
};

/// A draft that has not grown for this long is no other node's upload.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

/// A folder that has held blobs has one for drafts. Without it, every file would seem lost.
fn require_used(media_dir: &Path, link: &Path) -> Result<(), OpenError> {
    if !link.is_symlink() || media_dir.join(INCOMING).is_dir() {
        return Ok(());
    }
    Err(OpenError::at(media_dir)(format!(
        "the media is not there. Mount the folder, or move the old one there. If the files are lost, delete the link {}",
        link.display()
    )))
}

/// Fails if the data folder links to blobs that are not there.
pub(super) fn require_mounted(data_dir: &Path) -> Result<(), OpenError> {
    let link = data_dir.join(MEDIA);
    require_used(&fs::read_link(&link).map(|target| data_dir.join(target)).unwrap_or_default(), &link)
}

/// Makes the link, after moving out the blobs that the data folder has. The caller must hold that folder's lock.
pub(super) fn point(data_dir: &Path, media_dir: &Path) -> Result<(), OpenError> {
    require_used(media_dir, &data_dir.join(MEDIA))?;
    data_dir::create(&media_dir.join(INCOMING))?;
    let (own, link) = (data_dir.canonicalize().map_err(OpenError::at(data_dir))?, data_dir.join(MEDIA));
    let target = media_dir.canonicalize().map_err(OpenError::at(media_dir))?;
    if link.canonicalize().is_ok_and(|found| found == target) {
        return Ok(());
    }
    if target.starts_with(&own) || own.starts_with(&target) {
        return Err(OpenError::at(media_dir)("media.directory and data_dir must not be inside one another"));
    }
    let relink = || {
        if link.is_symlink() {
            fs::remove_file(&link)?;
        } else if link.exists() {
            tracing::info!("moving the media from {} to {}", link.display(), target.display());
            copy_blobs(&link, &target)?;
            fs::remove_dir_all(&link)?;
        }
        symlink(&target, &link)?;
        File::open(data_dir)?.sync_all()
    };
    relink().map_err(OpenError::at(&link))
}

/// A copy that is cut short is made again at the next start, since the originals go only after the last.
fn copy_blobs(from: &Path, to: &Path) -> io::Result<()> {
    for folder in fs::read_dir(from)? {
        let folder = folder?;
        if folder.file_name() == INCOMING {
            continue;
        }
        let there = to.join(folder.file_name());
        fs::create_dir_all(&there)?;
        for file in fs::read_dir(folder.path())? {
            let file = file?;
            let draft = to.join(INCOMING).join(file.file_name());
            fs::copy(file.path(), &draft)?;
            File::open(&draft)?.sync_all()?;
            fs::rename(&draft, there.join(file.file_name()))?;
        }
        File::open(&there)?.sync_all()?;
    }
    File::open(to)?.sync_all()
}

/// Empties the folder of drafts, but for those that another node may be writing.
pub(super) fn sweep(incoming: &Path) -> io::Result<()> {
    for file in present(fs::read_dir(incoming))?.into_iter().flatten() {
        let file = file?;
        let age = present(file.metadata())?.and_then(|metadata| metadata.modified().ok()?.elapsed().ok());
        if file.file_name().to_str().and_then(named).is_none() || age.is_some_and(|age| age > ABANDONED) {
            present(fs::remove_file(file.path()))?;
        }
    }
    Ok(())
}

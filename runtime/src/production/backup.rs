//! Taking a backup of a data folder, whether a daemon is writing to it or not.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use super::{
    FileBlobs, OpenError, Shelf,
    archive::{Entry, MANIFEST, Manifest, OBJECTS, Progress, Stamp, copy, listing, sync},
    data_dir::{self, Lock, STORE},
    live::{self, present},
};
use crate::BlobName;

pub struct Backup<'a> {
    pub shelf: &'a Shelf,
    pub to: &'a Path,
    /// The format of the store.
    pub format: u32,
    pub owner: &'a str,
    /// The store's [identity](super::RocksStore::identity).
    pub store: &'a str,
    /// Blobs that the store names, and that are lost. The backup keeps its copies of them.
    pub lost: &'a [BlobName],
    pub secret: Option<&'a str>,
    /// Trusts the files that the backup has already, instead of reading them back.
    pub quick: bool,
}

pub struct Taken {
    pub files: usize,
    pub bytes: u64,
    pub copied_bytes: u64,
}

enum Source {
    Held(File),
    Blob(BlobName),
}

/// Where a restore puts a blob, also one that was in a bucket.
fn place(name: BlobName) -> PathBuf {
    FileBlobs::locate(Path::new(""), name)
}

impl Backup<'_> {
    pub fn take(&self, progress: Progress<'_>) -> Result<Taken, OpenError> {
        let (_lock, previous) = self.open()?;
        // The store comes first: a blob is written before the record that names it, so none is missed.
        let store = live::hold(&self.shelf.data_dir.join(STORE))?.into_iter();
        let mut sources: Vec<_> = store
            .map(|(name, file, metadata)| (Path::new(STORE).join(name), Source::Held(file), Stamp::from(&metadata)))
            .collect();
        let mut blobs = self.shelf.in_bucket()?;
        blobs.extend(self.shelf.on_disk()?);
        sources.extend(blobs.into_iter().map(|(name, stamp)| (place(name), Source::Blob(name), stamp)));

        let (total, mut done) = (sources.iter().map(|(.., stamp)| stamp.length).sum(), 0);
        let (mut files, mut copied_bytes) = (BTreeMap::new(), 0);
        let lost = self.lost.iter().filter_map(|name| previous.get_key_value(&place(*name)));
        let good = lost.filter(|(path, entry)| self.holds(path, entry, drop));
        files.extend(good.map(|(path, entry)| (path.clone(), entry.clone())));
        for (path, source, Stamp { length, modified }) in sources {
            let mut step = |bytes| {
                done += bytes;
                progress("backing up", done.min(total), total);
            };
            if let Some(entry) = previous.get(&path).filter(|old| (old.length, old.modified) == (length, modified))
                && self.holds(&path, entry, &mut step)
            {
                files.insert(path, entry.clone());
                continue;
            }
            let file: io::Result<Box<dyn Read>> = match source {
                Source::Held(file) => Ok(Box::new(file)),
                Source::Blob(name) => self.shelf.open(name),
            };
            let source = self.shelf.data_dir.join(&path);
            let Some(file) = present(file).map_err(OpenError::at(&source))? else { continue };
            let fault = |error| OpenError::at(self.to)(format!("can't copy {} into it: {error}", source.display()));
            let (sha256, length) = self.add(file.take(length), step).map_err(fault)?;
            copied_bytes += length;
            files.insert(path, Entry { length, modified, sha256 });
        }

        let (owner, secret) = (self.owner.to_owned(), self.secret.map(str::to_owned));
        let (manifest, objects) = (
            Manifest { owner, store: Some(self.store.to_owned()), secret, format: self.format, files },
            self.to.join(OBJECTS),
        );
        sync(&objects)?;
        manifest.write(self.to)?;
        let kept: BTreeSet<_> = manifest.files.values().map(|entry| &entry.sha256).collect();
        for name in listing(&objects)?.iter().filter(|name| !kept.contains(name)) {
            fs::remove_file(objects.join(name)).map_err(OpenError::at(&objects))?;
        }
        Ok(Taken { files: manifest.files.len(), bytes: manifest.bytes(), copied_bytes })
    }

    /// Locks the backup's folder, and gives the files of the backup that is in it.
    fn open(&self) -> Result<(Lock, BTreeMap<PathBuf, Entry>), OpenError> {
        if let Some(name) = listing(self.to)?.iter().find(|name| *name != OBJECTS && !name.starts_with(MANIFEST)) {
            return Err(OpenError::at(self.to)(format!("it holds {name}, so it is no backup; choose an empty folder")));
        }
        data_dir::create(&self.to.join(OBJECTS))?;
        let lock = data_dir::lock(self.to)?;
        match Manifest::read(self.to) {
            Ok(previous) if previous.owner != self.owner => {
                Err(OpenError::at(self.to)(format!("it holds a backup of {}; choose another folder", previous.owner)))
            }
            Ok(previous) if previous.store.as_ref().is_some_and(|store| store != self.store) => {
                Err(OpenError::at(self.to)(
                    "it holds a backup of another store than the one in data_dir; restore it, or choose another folder",
                ))
            }
            // With no manifest, or a damaged one, everything is copied.
            previous => Ok((lock, previous.map(|previous| previous.files).unwrap_or_default())),
        }
    }

    /// Whether the backup's copy of a file is still good.
    fn holds(&self, path: &Path, entry: &Entry, mut step: impl FnMut(u64)) -> bool {
        if !self.quick {
            return entry.extract(self.to, path, io::sink(), step).is_ok();
        }
        step(entry.length);
        fs::metadata(entry.object(self.to)).is_ok_and(|object| object.len() == entry.length)
    }

    /// Gives the new object's name and length.
    fn add(&self, content: impl Read, step: impl FnMut(u64)) -> io::Result<(String, u64)> {
        let draft = self.to.join(OBJECTS).join("draft");
        let mut file = File::create(&draft)?;
        let (sha256, length) = copy(content, &mut file, step)?;
        file.sync_all()?;
        fs::rename(&draft, draft.with_file_name(hex::encode(sha256)))?;
        Ok((hex::encode(sha256), length))
    }
}

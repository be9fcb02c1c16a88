//! Telling a write that a power cut tore from damage to writes that were acknowledged.
//!
//! Each write is one record of RocksDB's log, and is synced before the next begins. So only the last record can be torn,
//! and a record that another follows was acknowledged. The file `ACKNOWLEDGED` tells of the last one.
//!
//! A node of a cluster syncs only some of its writes, and says so by the file `UNSYNCED`. Its log ends at the first
//! damage, which must come after the last synced write.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use crc::{CRC_32_ISCSI, Crc, Table};

use super::{
    data_dir::{OpenError, replace},
    live::{names, present},
};

const ACKNOWLEDGED: &str = "ACKNOWLEDGED";
pub(super) const UNSYNCED: &str = "UNSYNCED";
const BLOCK: usize = 32 << 10;
/// A checksum, a length and a type.
const HEADER: usize = 7;
const FULL: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
static CRC: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&CRC_32_ISCSI);

pub(super) const ADVICE: &str = "restore a backup, or have `weft salvage` keep what comes before the damage";

/// The type and the end of the fragment at `at`, if a sound one is there. A fragment stays within its block.
fn fragment(log: &[u8], at: usize) -> Option<(u8, usize)> {
    let [a, b, c, d, low, high, kind] = *log.get(at..)?.first_chunk()?;
    let size = HEADER + usize::from(u16::from_le_bytes([low, high]));
    let summed = log.get(at + HEADER - 1..at + size).filter(|_| at % BLOCK + size <= BLOCK)?;
    let masked = CRC.checksum(summed).rotate_right(15).wrapping_add(0xa282_ead8);
    (masked == u32::from_le_bytes([a, b, c, d])).then_some((kind, at + size))
}

/// Where the log's whole records end, or `Err` with that place if a later write follows what is not a record.
fn whole_records(log: &[u8]) -> Result<usize, usize> {
    let (mut at, mut whole) = (0, 0);
    while let Some((kind, end)) = fragment(log, at) {
        at = if BLOCK - end % BLOCK < HEADER { end.next_multiple_of(BLOCK) } else { end };
        if !matches!(kind, FIRST | MIDDLE) {
            whole = end;
        }
    }
    let begins_write =
        |at: usize| matches!(log.get(at + HEADER - 1), Some(&FULL | &FIRST)) && fragment(log, at).is_some();
    if (at..log.len()).any(begins_write) { Err(whole) } else { Ok(whole) }
}

/// The end of the newest log, which is not a whole record.
pub(super) struct TornTail {
    log: String,
    at: usize,
    bytes: Vec<u8>,
}

/// Fails if a log is damaged before a later write.
pub(super) fn find_torn_tail(store: &Path) -> Result<Option<TornTail>, OpenError> {
    let mut logs = present(names(store)).map_err(OpenError::at(store))?.unwrap_or_default();
    logs.retain(|name| name.ends_with(".log"));
    logs.sort_by_key(|name| (name.len(), name.clone()));
    let mut tail = None;
    for log in logs {
        let path = store.join(&log);
        let mut bytes = present(fs::read(&path)).map_err(OpenError::at(&path))?.unwrap_or_default();
        let damaged =
            |at| OpenError::at(&path)(format!("Corruption: acknowledged writes are damaged after byte {at}; {ADVICE}"));
        let at = whole_records(&bytes).map_err(damaged)?;
        if !bytes.is_empty() {
            tail = (at < bytes.len()).then(|| TornTail { log, at, bytes: bytes.split_off(at) });
        }
    }
    Ok(tail)
}

impl TornTail {
    /// Moves the tail out of the log, into a file beside it.
    pub fn set_aside(self, store: &Path) -> Result<(), OpenError> {
        let (path, kept) = (store.join(&self.log), "TORN");
        replace(store, kept, &self.bytes)?;
        let cut = File::options().write(true).open(&path).and_then(|log| {
            log.set_len(self.at as u64)?;
            log.sync_all()
        });
        cut.map_err(OpenError::at(&path))?;
        let (bytes, kept) = (self.bytes.len(), store.join(kept));
        tracing::warn!(bytes, ?kept, "the write-ahead log ended in an unfinished write, which is set aside");
        Ok(())
    }
}

/// The sequence number of the last write that was acknowledged. It is not synced, so a power cut can make it lower
/// than the truth, but nothing makes it higher.
pub(super) struct Acknowledged(File);

impl Acknowledged {
    /// Zero if the file is missing or not whole.
    pub fn read(store: &Path) -> Result<u64, OpenError> {
        let path = store.join(ACKNOWLEDGED);
        let bytes = present(fs::read(&path)).map_err(OpenError::at(&path))?.unwrap_or_default();
        let number = bytes.first_chunk().copied().map(u64::from_be_bytes);
        Ok(number.filter(|number| bytes[8..] == (!number).to_be_bytes()).unwrap_or(0))
    }

    /// Starts the file afresh, durably, since a salvage lowers its number.
    pub fn open(store: &Path, sequence: u64) -> Result<Self, OpenError> {
        let path = store.join(ACKNOWLEDGED);
        let open = || {
            let file = Self(File::options().write(true).create(true).truncate(false).open(&path)?);
            file.set(sequence)?;
            file.0.sync_all().map(|()| file)
        };
        open().map_err(OpenError::at(&path))
    }

    pub fn set(&self, sequence: u64) -> io::Result<()> {
        self.0.write_all_at([sequence, !sequence].map(u64::to_be_bytes).as_flattened(), 0)
    }
}

/// The mark of a store that has had unsynced writes since it was opened. A power cut can leave holes among those.
pub(super) struct Unsynced {
    store: PathBuf,
    is_set: AtomicBool,
}

impl Unsynced {
    pub fn is_marked(store: &Path) -> bool {
        store.join(UNSYNCED).exists()
    }

    /// Call this once RocksDB has opened the store, which moves all that its log had to synced tables.
    pub fn clear(store: &Path) -> Result<Self, OpenError> {
        present(fs::remove_file(store.join(UNSYNCED))).map_err(OpenError::at(store))?;
        Ok(Self { store: store.to_owned(), is_set: false.into() })
    }

    pub fn mark(&self) -> Result<(), OpenError> {
        if !self.is_set.load(Ordering::SeqCst) {
            replace(&self.store, UNSYNCED, b"")?;
            self.is_set.store(true, Ordering::SeqCst);
        }
        Ok(())
    }
}

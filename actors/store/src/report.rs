//! What a check of the store has found.

use std::{collections::BTreeSet, fmt::Display, io};

use weft_runtime::BlobName;

use crate::error::{Error, Result};

/// The SHA-256 of a blob.
pub type BlobDigest<'a> = &'a dyn Fn(BlobName) -> io::Result<[u8; 32]>;

#[derive(Debug, Default)]
pub struct Report {
    pub records: u64,
    pub rooms: u64,
    pub events: u64,
    pub files: u64,
    /// Empty if the store is sound.
    pub faults: BTreeSet<String>,
}

impl Report {
    pub fn add(&mut self, Self { records, rooms, events, files, faults }: Self) {
        self.records += records;
        self.rooms += rooms;
        self.events += events;
        self.files += files;
        self.faults.extend(faults);
    }

    /// Notes the fault that `outcome` holds, if any.
    pub fn note(&mut self, place: impl Display, outcome: Result<()>) {
        match outcome {
            Ok(()) => {}
            Err(Error::Invariant(fault)) => drop(self.faults.insert(format!("{place}: {fault}"))),
            Err(error) => drop(self.faults.insert(format!("{place}: {error}"))),
        }
    }
}

pub fn ensure(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invariant(fault)) }
}

//! Verifying a store that no daemon writes to.

use std::{collections::BTreeSet, fmt::Display, io};

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId};
use weft_runtime::{BlobName, Direction, Snapshot};

use crate::{
    Error, Result,
    db::{Reader, catalog::table_of, is_key, offline, owners},
    e2ee, media, restore, room,
};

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
    /// Notes the fault that `outcome` holds, if any.
    pub(crate) fn note(&mut self, place: impl Display, outcome: Result<()>) {
        match outcome {
            Ok(()) => {}
            Err(Error::Invariant(fault)) => drop(self.faults.insert(format!("{place}: {fault}"))),
            Err(error) => drop(self.faults.insert(format!("{place}: {error}"))),
        }
    }
}

pub(crate) fn ensure(holds: bool, fault: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invariant(fault)) }
}

/// `progress` hears what is being checked, how many are done, and how many there are.
pub fn check(
    reader: &Reader,
    name: &ServerName,
    digest: BlobDigest<'_>,
    progress: &mut dyn FnMut(&str, u64, u64),
) -> Result<Report> {
    restore::require_owner(reader, name)?;
    if !offline::is_migrated(reader)? {
        return Err(Error::invalid_param("a migration of this store did not finish; `weft serve` resumes it"));
    }
    let mut report = Report::default();
    // Reading every record makes the store verify its own checksums.
    let (mut malformed, mut unreadable) = (Vec::new(), Vec::new());
    let read = reader.scan(&[], &[u8::MAX], Direction::Forward, &mut |key, value| {
        report.records += 1;
        progress("records", report.records, 0);
        malformed.extend((!is_key(key)).then(|| format!("{}: this is no table's key", key.escape_ascii())));
        // Keys that start with a zero byte are the store's own, and in no table.
        unreadable.extend((key.first() != Some(&0)).then(|| table_of(key, value).err()).flatten());
        true
    });
    report.faults.extend(malformed);
    report.note("the store", read.map_err(Error::from));
    if !report.faults.is_empty() {
        return Ok(report);
    }
    unreadable.into_iter().for_each(|fault| report.note("the store", Err(fault)));

    let rooms = owners::<RoomId>(reader)?;
    for id in &rooms {
        let done = report.rooms;
        let outcome = OwnedRoomId::try_from(id.as_str()).map_err(Error::invariant).and_then(|id| {
            room::check_room(reader, name, &id, &mut report, &mut || progress("rooms", done, rooms.len() as u64))
        });
        report.note(id, outcome);
        report.rooms += 1;
    }
    report.note("the index of events", room::check_event_index(reader));
    let users = owners::<UserId>(reader)?;
    for (done, id) in (0..).zip(&users) {
        progress("users", done, users.len() as u64);
        let outcome = OwnedUserId::try_from(id.as_str()).map_err(Error::invariant).and_then(|user| {
            room::check_rooms_of(reader, &user)?;
            e2ee::check_keys(reader, &user)
        });
        report.note(id, outcome);
    }
    let outcome = media::check_files(reader, digest, &mut report, &mut |done| progress("media files", done, 0));
    report.note("media", outcome);
    Ok(report)
}

//! Verifying a store that no daemon writes to.

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId};
use weft_accounts::{account_data::threads, e2ee, profile, user::dehydrated};
use weft_runtime::{Direction, Snapshot};
use weft_store::{
    Error, Result,
    db::{Reader, is_key, owners},
    report::{BlobDigest, Report},
};

use crate::{catalog::table_of, migrations, restore};

/// `progress` hears what is being checked, how many are done, and how many there are.
pub fn check(
    reader: &Reader,
    name: &ServerName,
    digest: BlobDigest<'_>,
    progress: &mut dyn FnMut(&str, u64, u64),
) -> Result<Report> {
    restore::require_owner(reader, name)?;
    if !migrations::is_migrated(reader)? {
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
            let deleting = crate::admin::closure::is_being_deleted(reader, &id)?;
            weft_room::check_room(reader, name, &id, deleting, &mut report, &mut || {
                progress("rooms", done, rooms.len() as u64)
            })
        });
        report.note(id, outcome);
        report.rooms += 1;
    }
    report.note("the index of events", weft_room::check_event_index(reader));
    report.note("the user directory", weft_room::check_stems(reader, |user| profile::display_name(reader, user)));
    let users = owners::<UserId>(reader)?;
    for (done, id) in (0..).zip(&users) {
        progress("users", done, users.len() as u64);
        let outcome = OwnedUserId::try_from(id.as_str()).map_err(Error::invariant).and_then(|user| {
            weft_room::check_rooms_of(reader, &user)?;
            threads::check(reader, &user)?;
            dehydrated::check(reader, &user)?;
            e2ee::check_keys(reader, &user)
        });
        report.note(id, outcome);
    }
    let outcome = weft_media::check_files(reader, digest, &mut report, &mut |done| progress("media files", done, 0));
    report.note("media", outcome);
    Ok(report)
}

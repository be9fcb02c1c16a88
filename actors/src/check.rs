//! Verifying a store that no daemon writes to.

use std::{
    num::NonZero,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId};
use weft_accounts::{account_data::threads, e2ee, profile, user::dehydrated};
use weft_runtime::{Direction, Snapshot};
use weft_store::{
    Error, Result,
    db::{Reader, is_key, owners},
    report::{BlobDigest, Report},
};

use crate::{catalog::table_of, migrations, restore};

/// It hears what is being checked, how many are done, and how many there are.
type Progress<'a> = &'a mut dyn FnMut(&str, u64, u64);

/// What can be checked apart from the rest.
enum Part {
    Room(String),
    EventIndex,
    Directory,
    User(String),
}

impl Part {
    fn all(reader: &Reader) -> Result<Vec<Self>> {
        let mut rooms = owners::<RoomId>(reader)?;
        // The largest come first, so that the threads end together.
        rooms.sort_by_cached_key(|id| std::cmp::Reverse(weft_room::events_in(reader, id)));
        let users = owners::<UserId>(reader)?.into_iter().map(Self::User);
        let mut parts = Vec::from_iter(rooms.into_iter().map(Self::Room).chain(users));
        parts.splice(0..0, [Self::EventIndex, Self::Directory]);
        Ok(parts)
    }

    fn check(&self, reader: &Reader, name: &ServerName, report: &mut Report, tick: &mut dyn FnMut()) {
        match self {
            Self::Room(id) => {
                let outcome = OwnedRoomId::try_from(id.as_str()).map_err(Error::invariant).and_then(|id| {
                    let deleting = crate::admin::closure::is_being_deleted(reader, &id)?;
                    weft_room::check_room(reader, name, &id, deleting, report, tick)
                });
                report.note(id, outcome);
                report.rooms += 1;
            }
            Self::EventIndex => report.note("the index of events", weft_room::check_event_index(reader)),
            Self::Directory => report
                .note("the user directory", weft_room::check_stems(reader, |user| profile::display_name(reader, user))),
            Self::User(id) => {
                let outcome = OwnedUserId::try_from(id.as_str()).map_err(Error::invariant).and_then(|user| {
                    weft_room::check_rooms_of(reader, &user)?;
                    threads::check(reader, &user)?;
                    dehydrated::check(reader, &user)?;
                    e2ee::check_keys(reader, &user)
                });
                report.note(id, outcome);
            }
        }
    }
}

/// Reading every record makes the store verify its own checksums. Says whether the rest is worth checking.
fn check_records(reader: &Reader, report: &mut Report, progress: Progress<'_>) -> bool {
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
        return false;
    }
    unreadable.into_iter().for_each(|fault| report.note("the store", Err(fault)));
    true
}

/// The report is the same for any number of `threads`. With one, none is started.
pub fn check(
    reader: &Reader,
    name: &ServerName,
    digest: BlobDigest<'_>,
    threads: NonZero<usize>,
    progress: Progress<'_>,
) -> Result<Report> {
    restore::require_owner(reader, name)?;
    if !migrations::is_migrated(reader)? {
        return Err(Error::invalid_param("a migration of this store did not finish; `weft serve` resumes it"));
    }
    let (listed, next) = (Part::all(reader), AtomicUsize::new(0));
    let parts = listed.as_deref().unwrap_or_default();
    let work = |progress: Progress<'_>| {
        let mut report = Report::default();
        while let Some(part) = parts.get(next.fetch_add(1, Relaxed)) {
            let mut tick =
                || progress("rooms and users", next.load(Relaxed).min(parts.len()) as u64, parts.len() as u64);
            tick();
            part.check(reader, name, &mut report, &mut tick);
        }
        report
    };
    let mut report = Report::default();
    let is_readable = thread::scope(|scope| {
        let others = Vec::from_iter((1..threads.get()).map(|_| scope.spawn(|| work(&mut |_, _, _| {}))));
        if !check_records(reader, &mut report, progress) {
            next.store(parts.len(), Relaxed);
            return false;
        }
        let outcome =
            weft_media::check_files(reader, digest, &mut report, &mut |done| progress("media files", done, 0));
        report.note("media", outcome);
        report.add(work(progress));
        for other in others {
            report.add(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        true
    });
    if is_readable { listed.map(|_| report) } else { Ok(report) }
}

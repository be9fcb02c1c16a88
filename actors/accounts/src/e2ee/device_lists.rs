//! Whose devices a client must look at again, and whose it can stop following.
//!
//! Each room has a log of who joined, left or changed their devices, so a sync reads only the rooms that changed.
//! Clients encrypt for those who are invited too, so a room's members follow them from the invite on.

use std::collections::BTreeSet;

use ruma::{OwnedRoomId, OwnedUserId, RoomId, UserId, api::client::sync::sync_events::DeviceLists};
use serde::{Deserialize, Serialize};
use weft_room::{Roster, standings};
use weft_store::{
    Result, StoreLayer,
    db::{Direction, Global, Notice, Position, Reader, Seq, Snapshot, Table, Txn},
};

use super::{announcer, remote};
use crate::service_queue::OweServices;

pub(super) const ROOM_NEWS: Table<RoomId, Seq, (News, OwnedUserId)> = Table::new("device_news");
/// Changes that one user hears of whatever rooms they are in: their own, and their signatures on others' keys.
pub(super) const OWN_NEWS: Table<UserId, Seq, OwnedUserId> = Table::new("device_news");

/// Whose keys changed before an import, by the stream ID that Synapse gave the change.
pub(super) const IMPORTED: Table<Global, (u64, OwnedUserId), ()> = Table::new("imported_device_changes");

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum News {
    Changed,
    Joined,
    Left,
    /// An invite ended, and not in a join.
    Uninvited,
}

/// Tells `user` alone that the keys of `about` changed.
pub(super) fn tell(txn: &mut Txn, user: &UserId, about: &UserId) {
    OWN_NEWS.of(user).append(txn, &about.to_owned());
    txn.notify(Notice::User { user: user.to_owned(), room: None });
}

/// The rooms whose members follow the devices of `user`.
fn audience(read: &dyn Snapshot, user: &UserId) -> Result<Vec<OwnedRoomId>> {
    Ok([Roster(read).rooms_of(user)?, Roster(read).invitations_of(user)?].concat())
}

fn follows(read: &dyn Snapshot, user: &UserId, other: &UserId) -> Result<bool> {
    for room in audience(read, other)? {
        if Roster(read).is_joined(&room, user)? {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Tells the local members of each room of `user`, and the services near them, that their keys changed.
pub(super) fn tell_rooms(hs: &StoreLayer, txn: &mut Txn, user: &UserId) -> Result<()> {
    hs.config.services.keys_changed(txn, user)?;
    let mut rooms = BTreeSet::from_iter(audience(txn, user)?);
    if !hs.is_local(user) {
        // In a room with partial state, clients can get events from a member whom the roster lacks. So every such room
        // that has the user's server is told too.
        rooms.extend(Roster(txn).partial_rooms_of(user.server_name())?);
    }
    for room in rooms {
        ROOM_NEWS.of(&room).append(txn, &(News::Changed, user.to_owned()));
        txn.notify(Notice::Room(room));
    }
    Ok(())
}

/// Called by a room, in the batch in which `user` starts or stops being joined.
pub fn membership_moved(txn: &mut Txn, room: &RoomId, user: &UserId, joined: bool, local: bool) -> Result<()> {
    membership_moved_unwatched(txn, room, user, joined);
    if joined
        && local
        && weft_federation::link::has_followers(txn, room)?
        && announcer::needs_introducing(txn, room, user)?
    {
        // It goes in the transaction that has the join. The link reads the devices only then.
        weft_federation::link::post_introduction(txn, room, user)?;
    }
    remote::member_moved(txn, room, user, joined, local)
}

/// As [`membership_moved`], while none of our users is in the room. The log must still lead back to the members whom they left.
pub fn membership_moved_unwatched(txn: &mut Txn, room: &RoomId, user: &UserId, joined: bool) {
    ROOM_NEWS.of(room).append(txn, &(if joined { News::Joined } else { News::Left }, user.to_owned()));
}

/// Called by a room, in the batch in which `user` is invited, or stops being invited without joining.
pub fn invite_moved(txn: &mut Txn, room: &RoomId, user: &UserId, invited: bool) {
    ROOM_NEWS.of(room).append(txn, &(if invited { News::Changed } else { News::Uninvited }, user.to_owned()));
}

/// What changed for `user` after `from` and up to `to`. `rooms` has each of their rooms that may have changed since
/// `from`; `None` if any may have.
pub fn device_list_changes(
    reader: &Reader,
    user: &UserId,
    rooms: Option<&[OwnedRoomId]>,
    from: Position,
    to: Position,
) -> Result<DeviceLists> {
    let mut tally = Tally { read: reader, user, from, to, changed: BTreeSet::new(), parted: BTreeSet::new() };
    match rooms {
        Some(rooms) => rooms.iter().try_for_each(|room| tally.room(room))?,
        None => standings(reader, user)?.iter().try_for_each(|(room, _)| tally.room(room))?,
    }
    let mut lists = DeviceLists::new();
    for other in tally.parted {
        if other != user && !follows(reader, user, &other)? {
            tally.changed.remove(&other);
            lists.left.push(other);
        }
    }
    let own = OWN_NEWS.of(user).tail(reader, from)?;
    tally.changed.extend(own.into_iter().filter(|(seq, _)| seq.position <= to).map(|(_, about)| about));
    lists.changed = tally.changed.into_iter().collect();
    Ok(lists)
}

/// Adds the changes of keys that Synapse had not told `user` of, whose token has reached `stream`. A client that is far behind
/// is told of everyone in its rooms instead.
pub fn add_imported_changes(read: &dyn Snapshot, user: &UserId, stream: u64, lists: &mut DeviceLists) -> Result<()> {
    const FAR_BEHIND: usize = 2000;
    let rows = IMPORTED.of(&Global).range(read, .., Direction::Backward, FAR_BEHIND)?.into_iter();
    let others = Vec::from_iter(rows.filter(|((at, _), ())| *at > stream).map(|((_, other), ())| other));
    let mut changed = BTreeSet::from_iter(std::mem::take(&mut lists.changed));
    if others.len() == FAR_BEHIND {
        changed.insert(user.to_owned());
        for room in Roster(read).rooms_of(user)? {
            changed.extend(Roster(read).members(&room)?);
        }
    }
    for other in others {
        if other == user || follows(read, user, &other)? {
            changed.insert(other);
        }
    }
    lists.changed = changed.into_iter().collect();
    Ok(())
}

/// Answers `/keys/changes`.
pub fn key_changes(reader: &Reader, user: &UserId, from: Position, to: Position) -> Result<DeviceLists> {
    device_list_changes(reader, user, None, from, to)
}

struct Tally<'a> {
    read: &'a dyn Snapshot,
    user: &'a UserId,
    from: Position,
    to: Position,
    changed: BTreeSet<OwnedUserId>,
    /// Those who stopped sharing some room with the user.
    parted: BTreeSet<OwnedUserId>,
}

impl Tally<'_> {
    /// Walks the room's log of changes back from now. It skips what happened while the user was outside the room, which
    /// they may not learn.
    fn room(&mut self, room: &RoomId) -> Result<()> {
        let log = ROOM_NEWS.of(room).tail(self.read, self.from)?;
        let roster = Roster(self.read);
        let mut inside = !log.is_empty() && roster.is_joined(room, self.user)?;
        // The members at each moment of the walk, which matter only if the user came or went.
        let mut members = BTreeSet::new();
        if log.iter().any(|(_, (news, who))| matches!(news, News::Joined | News::Left) && who == self.user) {
            members.extend(roster.members(room)?);
        }
        // Those who are invited may have changed while the user was away.
        let came = |(seq, (news, who)): &(Seq, (News, OwnedUserId))| {
            *news == News::Joined && who == self.user && seq.position <= self.to
        };
        if inside && log.iter().any(came) {
            self.changed.extend(roster.invitees(room)?);
        }
        for (seq, (news, who)) in log {
            let (own, counts) = (who == self.user, seq.position <= self.to);
            match news {
                News::Joined if own && counts => self.changed.extend(members.iter().cloned()),
                News::Left if own && counts => self.parted.extend(members.iter().cloned()),
                News::Left | News::Uninvited if inside && counts => drop(self.parted.insert(who.clone())),
                // The user's own changes reach them directly.
                _ if inside && counts && !own => drop(self.changed.insert(who.clone())),
                _ => {}
            }
            match news {
                News::Joined => drop(members.remove(&who)),
                News::Left => drop(members.insert(who)),
                News::Changed | News::Uninvited => continue,
            }
            if own {
                inside = news == News::Left;
            }
        }
        Ok(())
    }
}

weft_store::catalog!(ROOM_NEWS, OWN_NEWS, IMPORTED);

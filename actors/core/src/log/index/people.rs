//! The user directory's index.

use std::{
    collections::BTreeSet,
    ops::{Bound, ControlFlow},
};

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId};
use weft_event::{MEMBER, Membership, pdu::field};
use weft_store::{
    Error, Result,
    db::{Direction, Global, Snapshot, Table, Txn},
    report::ensure,
    text::stems,
};

use crate::log::{
    record::{
        event::StoredEvent,
        roster::Roster,
        state::Entry,
        tables::{EVENTS, SERVERS},
    },
    turn::Room,
};

/// Every joined member of every room, with a remote one's name in that room. Each room's actor writes its own rows.
pub const PEOPLE: Table<Global, (OwnedUserId, OwnedRoomId), Option<String>> = Table::new("people");
/// Each stem, with who has it and where: a member by their local part and their name in a room, a server by its name in a
/// room, or with no room a local user by their profile. The room's actor, or else the user's, writes the row.
pub const STEMS: Table<Global, (String, (String, String)), ()> = Table::new("stems");

const MAX_NAME_CHARS: usize = 256;
const MIGRATED_AT_ONCE: usize = 2000;

type Stems = BTreeSet<String>;

fn of_member(user: &UserId, name: Option<&str>) -> Stems {
    stems(&format!("{} {}", user.localpart(), name.unwrap_or_default()))
}

/// What the user's ID does not give anyway.
fn of_profile(user: &UserId, name: Option<&str>) -> Stems {
    &of_member(user, name) - &of_member(user, None)
}

fn replace(txn: &mut Txn, who: (&str, &str), old: &Stems, new: &Stems) {
    for stem in old.symmetric_difference(new) {
        STEMS.of(&Global).set(txn, (stem, who), new.contains(stem).then_some(&()));
    }
}

/// Follows a change of the name in a local user's profile.
pub fn index_profile(txn: &mut Txn, user: &UserId, old: Option<&str>, new: Option<&str>) {
    replace(txn, (user.as_str(), ""), &of_profile(user, old), &of_profile(user, new));
}

/// Lets a new local account be found by its ID while it is in no room.
pub fn index_account(txn: &mut Txn, user: &UserId) {
    replace(txn, (user.as_str(), ""), &Stems::new(), &of_member(user, None));
}

fn add_server(txn: &mut Txn, room: &RoomId, server: &ServerName) {
    replace(txn, (server.as_str(), room.as_str()), &Stems::new(), &stems(server.as_str()));
}

/// A step of the migration from format 1, which has no stems. The cursor is the last membership that is done.
pub fn index_stems(txn: &mut Txn, cursor: &[u8]) -> Result<Option<Vec<u8>>> {
    let last: Option<(OwnedUserId, OwnedRoomId)> =
        (!cursor.is_empty()).then(|| postcard::from_bytes(cursor)).transpose().map_err(Error::invariant)?;
    let rest = (last.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
    let people = PEOPLE.of(&Global).range(txn, rest, Direction::Forward, MIGRATED_AT_ONCE)?;
    for ((user, room), name) in &people {
        replace(txn, (user.as_str(), room.as_str()), &Stems::new(), &of_member(user, name.as_deref()));
        add_server(txn, room, user.server_name());
    }
    people.last().map(|(key, _)| postcard::to_stdvec(key).map_err(Error::invariant)).transpose()
}

/// Checks that the stems are those of the members, and that none is left of a name that a profile no longer has.
pub fn check_stems(read: &dyn Snapshot, name_of: impl Fn(&UserId) -> Result<Option<String>>) -> Result<()> {
    PEOPLE.of(&Global).scan(read, .., Direction::Forward, |(user, room), name| {
        let server = user.server_name().as_str();
        for (who, stems) in [(user.as_str(), of_member(&user, name.as_deref())), (server, stems(server))] {
            for stem in stems {
                let row = STEMS.of(&Global).get(read, (stem, (who, room.as_str())))?;
                ensure(row.is_some(), &format!("it lacks {who} in {room}"))?;
            }
        }
        Ok(ControlFlow::Continue(()))
    })?;
    STEMS.of(&Global).scan(read, .., Direction::Forward, |(stem, (who, room)), ()| {
        let expected = match (UserId::parse(&who), RoomId::parse(&room)) {
            (Ok(user), Ok(room)) => {
                PEOPLE.of(&Global).get(read, (&user, room))?.map(|name| of_member(&user, name.as_deref()))
            }
            (Ok(user), Err(_)) => Some(of_member(&user, name_of(&user)?.as_deref())),
            (Err(_), room) => {
                let (room, server) =
                    (room.map_err(Error::invariant)?, ServerName::parse(&who).map_err(Error::invariant)?);
                SERVERS.of(&room).get(read, server)?.map(|_| stems(&who))
            }
        };
        let is_sound = expected.is_some_and(|stems| stems.contains(&stem));
        ensure(is_sound, &format!("it has a stray row for {who}")).map(ControlFlow::Continue)
    })
}

impl Room<'_> {
    /// Lists `user` under a name or under none, or with `None` takes them out.
    fn list_member(&mut self, user: &UserId, was_listed: bool, name: Option<Option<String>>) -> Result<()> {
        let old = if was_listed { PEOPLE.of(&Global).get(self.txn, (user, self.id))? } else { None };
        let [old, new] = [&old, &name].map(|name| name.as_ref().map(|name| of_member(user, name.as_deref())));
        replace(self.txn, (user.as_str(), self.id.as_str()), &old.unwrap_or_default(), &new.unwrap_or_default());
        PEOPLE.of(&Global).set(self.txn, (user, self.id), name.as_ref());
        Ok(())
    }

    fn remove_server(&mut self, server: &ServerName) {
        replace(self.txn, (server.as_str(), self.id.as_str()), &stems(server.as_str()), &Stems::new());
    }

    /// Follows a change of `user`'s slot in the current state, before the roster does.
    pub(crate) fn index_member(&mut self, user: &UserId, old: Option<Entry>, new: Option<Entry>) -> Result<()> {
        let [old, new] = [old, new].map(|entry| entry.filter(|entry| entry.membership == Some(Membership::Join)));
        let (server, peers) = (user.server_name(), Roster(self.txn).count_on(self.id, user.server_name())?);
        if let Some(entry) = new {
            let mut name: Option<String> = None;
            if !self.is_local(user) {
                let event = EVENTS.of(self.id).require_once(self.txn, entry.event)?;
                name = field(event.content()?, "displayname");
            }
            self.list_member(user, old.is_some(), Some(name.map(|name| name.chars().take(MAX_NAME_CHARS).collect())))?;
            if peers == 0 {
                add_server(self.txn, self.id, server);
            }
        } else if old.is_some() {
            self.list_member(user, true, None)?;
            if peers == 1 {
                self.remove_server(server);
            }
        }
        Ok(())
    }

    pub(super) fn unindex_name(&mut self, stored: &StoredEvent) -> Result<()> {
        let user = &stored.sender;
        if stored.kind == MEMBER
            && self.membership(user)? == Some(Membership::Join)
            && self.current(MEMBER, user.as_str())?.is_some_and(|current| current.id == stored.id)
        {
            self.list_member(user, true, Some(None))?;
        }
        Ok(())
    }

    /// For a room that is being deleted.
    pub(crate) fn unindex_members(&mut self, members: &[OwnedUserId]) -> Result<()> {
        for server in BTreeSet::from_iter(members.iter().map(|user| user.server_name())) {
            self.remove_server(server);
        }
        members.iter().try_for_each(|user| self.list_member(user, true, None))
    }
}

weft_store::catalog!(PEOPLE, STEMS);

//! Who is joined where. This decides whom the server tells of something; it is not for showing to anyone.

use ruma::{OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, ServerName, UserId};
use weft_store::{Result, db::Snapshot};

use super::tables::{INVITED_MEMBERS, INVITED_ROOMS, JOINED_MEMBERS, JOINED_ROOMS, SERVERS};
use crate::log::incomplete::{NAMED_SERVERS, is_partial};

/// The roster as a reader or a turn sees it. It covers remote users too.
#[derive(Clone, Copy)]
pub struct Roster<'a>(pub &'a dyn Snapshot);

fn keys<K, V>(rows: Vec<(K, V)>) -> Vec<K> {
    rows.into_iter().map(|(key, _)| key).collect()
}

impl Roster<'_> {
    pub fn is_joined(self, room: &RoomId, user: &UserId) -> Result<bool> {
        Ok(JOINED_ROOMS.of(user).get(self.0, room)?.is_some())
    }

    pub fn rooms_of(self, user: &UserId) -> Result<Vec<OwnedRoomId>> {
        JOINED_ROOMS.of(user).all(self.0).map(keys)
    }

    /// The rooms that `user` is invited to, of those whose state we have.
    pub fn invitations_of(self, user: &UserId) -> Result<Vec<OwnedRoomId>> {
        INVITED_ROOMS.of(user).all(self.0).map(keys)
    }

    pub fn members(self, room: &RoomId) -> Result<Vec<OwnedUserId>> {
        Ok(JOINED_MEMBERS.of(room).all(self.0)?.into_iter().map(|((_, user), ())| user).collect())
    }

    pub fn invitees(self, room: &RoomId) -> Result<Vec<OwnedUserId>> {
        INVITED_MEMBERS.of(room).all(self.0).map(keys)
    }

    pub fn members_on(self, room: &RoomId, server: &ServerName) -> Result<Vec<OwnedUserId>> {
        JOINED_MEMBERS.of(room).within(server).all(self.0).map(keys)
    }

    /// How many users of `server` are joined.
    pub fn count_on(self, room: &RoomId, server: &ServerName) -> Result<u32> {
        Ok(SERVERS.of(room).get(self.0, server)?.unwrap_or(0))
    }

    /// While the members are being fetched, this and [`Self::servers`] use the list from the server that let us in.
    pub fn has_member_on(self, room: &RoomId, server: &ServerName) -> Result<bool> {
        Ok(SERVERS.of(room).get(self.0, server)?.is_some() || NAMED_SERVERS.of(room).get(self.0, server)?.is_some())
    }

    /// The servers with a joined member, ours included. The others get what the room sends: see `Room::servers_changed`.
    pub fn servers(self, room: &RoomId) -> Result<Vec<OwnedServerName>> {
        let mut servers = keys(SERVERS.of(room).all(self.0)?);
        let named = keys(NAMED_SERVERS.of(room).all(self.0)?);
        if !named.is_empty() {
            servers.extend(named);
            servers.sort();
            servers.dedup();
        }
        Ok(servers)
    }

    /// The rooms in which `server` may have members whom we have yet to hear of.
    pub fn partial_rooms_of(self, server: &ServerName) -> Result<Vec<OwnedRoomId>> {
        let mut rooms = Vec::new();
        for room in crate::log::incomplete::incomplete_rooms(self.0)? {
            if is_partial(self.0, &room)? && self.has_member_on(&room, server)? {
                rooms.push(room);
            }
        }
        Ok(rooms)
    }

    pub fn share_a_room(self, user: &UserId, other: &UserId) -> Result<bool> {
        for room in self.rooms_of(other)? {
            if self.is_joined(&room, user)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

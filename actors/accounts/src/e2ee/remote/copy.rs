//! The copy of a remote user's keys, which that user's actor writes, and when it can be believed.
//!
//! A server sends a user's updates only to those that share a room with them. So a copy is current only while some room
//! has been shared without a break since it was fetched. That is worked out at each read, from when each side came in.

use ruma::{OwnedDeviceId, OwnedUserId, RoomId, ServerName, UserId};
use serde::{Deserialize, Serialize};
use weft_room::Roster;
use weft_store::{
    Result,
    db::{Position, Snapshot, Stamped, Table, Txn},
};

use super::{answers::List, resync};
use crate::e2ee::signed::Signed;

pub(super) const HEAD: Table<UserId, (), Stamped<Head>> = Table::new("remote_keys");
pub(super) const DEVICES: Table<UserId, OwnedDeviceId, Signed> = Table::new("remote_devices");
/// When our server last came into the room.
const ENTERED: Table<RoomId, (), Stamped<()>> = Table::new("devices_followed");
/// When a remote member joined, if that was while our server was in the room.
const ARRIVED: Table<RoomId, OwnedUserId, Stamped<()>> = Table::new("devices_followed_member");

/// We can't notice that a user's latest update was lost, so a copy that is in use is fetched again this often.
const MAX_AGE_MS: u64 = 24 * 3600 * 1000;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Head {
    /// The store's position and the time at which the list was asked for. `None` until there is one.
    pub fetched: Option<(Position, u64)>,
    /// The `stream_id` of the latest update that the copy includes.
    pub stream: u64,
    /// An update may have been missed.
    pub stale: bool,
    /// How many devices updates have added since the list was fetched.
    pub added: u32,
    pub master: Option<Signed>,
    pub self_signing: Option<Signed>,
}

impl Head {
    pub fn is_old(&self, now_ms: u64) -> bool {
        self.fetched.is_none_or(|(_, at)| now_ms.abs_diff(at) > MAX_AGE_MS)
    }

    pub fn list(self, read: &dyn Snapshot, user: &UserId) -> Result<List> {
        let devices = DEVICES.of(user).all(read)?.into_iter().collect();
        Ok(List { devices, master: self.master, self_signing: self.self_signing })
    }
}

pub(super) fn head(read: &dyn Snapshot, user: &UserId) -> Result<Option<Head>> {
    Ok(HEAD.of(user).get(read, ())?.map(|head| head.value))
}

/// Since when a room of `user` has had our server in it too; `None` if there is no such room.
pub(super) fn followed_since(read: &dyn Snapshot, ours: &ServerName, user: &UserId) -> Result<Option<Position>> {
    let mut starts = Vec::new();
    for room in Roster(read).rooms_of(user)? {
        if Roster(read).has_member_on(&room, ours)? {
            let stamps = [ENTERED.of(&room).get(read, ())?, ARRIVED.of(&room).get(read, user)?];
            starts.push(stamps.into_iter().flatten().map(|stamp| stamp.at).max().unwrap_or_default());
        }
    }
    Ok(starts.into_iter().min())
}

/// The copy, if no update can have been missed.
pub(super) fn current(read: &dyn Snapshot, ours: &ServerName, user: &UserId) -> Result<Option<Head>> {
    let Some(head) = head(read, user)?.filter(|head| !head.stale) else { return Ok(None) };
    let span = followed_since(read, ours, user)?.zip(head.fetched);
    Ok(span.is_some_and(|(since, (fetched, _))| since <= fetched).then_some(head))
}

/// Replaces the copy with a list that was asked for at `asked`. Says whether that changed an earlier copy.
pub(super) fn replace(txn: &mut Txn, user: &UserId, list: &List, stream: u64, asked: (Position, u64)) -> Result<bool> {
    let earlier = HEAD.of(user).get(txn, ())?;
    // An update that came while the answer was on its way may be missing from it.
    let stale = earlier.as_ref().is_some_and(|head| head.at > asked.0);
    let earlier = earlier.filter(|head| head.value.fetched.is_some());
    let earlier = earlier.map(|head| head.value.list(txn, user)).transpose()?;
    if earlier.as_ref() != Some(list) {
        DEVICES.of(user).clear(txn)?;
        list.devices.iter().for_each(|(id, keys)| DEVICES.of(user).put(txn, id, keys));
    }
    let (master, self_signing) = (list.master.clone(), list.self_signing.clone());
    HEAD.of(user).stamp(txn, (), &Head { fetched: Some(asked), stream, stale, added: 0, master, self_signing });
    if stale {
        resync::queue(txn, user);
    }
    Ok(earlier.is_some_and(|earlier| earlier != *list))
}

pub(super) fn discard(txn: &mut Txn, user: &UserId) -> Result<()> {
    HEAD.of(user).delete(txn, ());
    DEVICES.of(user).clear(txn)
}

/// Marks the copy as stale. A store that has lost its latest writes has also lost updates, which will not be sent
/// again.
pub(crate) fn distrust(txn: &mut Txn, user: &UserId) -> Result<()> {
    if let Some(head) = head(txn, user)? {
        HEAD.of(user).stamp(txn, (), &Head { stale: true, ..head });
    }
    Ok(())
}

/// Called in the batch in which `user` starts or stops being joined, once the roster says so.
pub(crate) fn member_moved(txn: &mut Txn, room: &RoomId, user: &UserId, joined: bool, local: bool) -> Result<()> {
    let mut parted = Vec::new();
    match (local, joined, Roster(txn).count_on(room, user.server_name())?) {
        (true, true, 1) => ENTERED.of(room).stamp(txn, (), &()),
        (true, false, 0) => parted = Roster(txn).members(room)?,
        (true, ..) => {}
        (false, true, _) => ARRIVED.of(room).stamp(txn, user, &()),
        (false, false, _) => {
            ARRIVED.of(room).delete(txn, user);
            parted.push(user.to_owned());
        }
    }
    for user in parted {
        if head(txn, &user)?.is_some() {
            resync::queue(txn, &user);
        }
    }
    Ok(())
}

weft_store::catalog!(HEAD, DEVICES, ENTERED, ARRIVED);

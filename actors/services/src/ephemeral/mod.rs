//! What members tell each other outside a room's DAG: receipts, typing and presence.

pub mod presence;
pub mod receipts;
pub mod typing;

use ruma::{RoomId, ServerName, UserId};
use serde::Serialize;
use weft_federation::link::post_status;
use weft_room::{OwnView, Room, RoomLayer, Roster, check_acl, is_partial};
use weft_store::{Error, Result};

pub(crate) use self::presence::Claims;

fn require_member(room: &Room<'_>, user: &UserId) -> Result<()> {
    if Roster(room.txn).is_joined(room.id, user)? { Ok(()) } else { Err(Error::forbidden("You are not in this room.")) }
}

/// Whether `user` is joined, or may be. While a room has partial state, a server that is in it is believed about those
/// of its users whom the state lacks.
fn may_be_joined(hs: &RoomLayer, room: &RoomId, user: &UserId) -> Result<bool> {
    let reader = hs.reader();
    Ok(Roster(&reader).is_joined(room, user)?
        || is_partial(&reader, room)?
            && Roster(&reader).has_member_on(room, user.server_name())?
            && OwnView::required(hs, room)?.is_unsure_of(user)?)
}

/// Whether `origin` may speak for `user` in a room.
fn speaks_for(hs: &RoomLayer, origin: &ServerName, user: &UserId, room: &RoomId) -> Result<bool> {
    if user.server_name() != origin || hs.is_local(user) || !may_be_joined(hs, room, user)? {
        return Ok(false);
    }
    match check_acl(hs, origin, room) {
        Err(Error::Refused(_)) => Ok(false),
        outcome => outcome.map(|()| true),
    }
}

/// Posts an EDU about the local `user` for the room's other servers. It replaces the last of its `kind` and `thread`.
fn tell_servers(room: &mut Room<'_>, user: &UserId, kind: &str, thread: &str, content: impl Serialize) -> Result<()> {
    post_status(room.txn, room.id, kind, &format!("{user} {thread}"), content)
}

weft_store::catalog!(presence::TABLES, receipts::TABLES, typing::TABLES);

//! What members tell each other outside a room's DAG.

pub mod receipts;

use ruma::{RoomId, ServerName, UserId};
use serde_json::Value;

use crate::{
    Error, Result,
    link::owe_edu,
    room::{Room, Roster},
};

fn require_member(room: &Room<'_>, user: &UserId) -> Result<()> {
    if Roster(room.txn).is_joined(room.id, user)? { Ok(()) } else { Err(Error::forbidden("You are not in this room.")) }
}

/// Whether `origin` may speak for `user` in a room.
fn speaks_for(hs: &crate::Hs, origin: &ServerName, user: &UserId, room: &RoomId) -> Result<bool> {
    Ok(user.server_name() == origin && !hs.is_local(user) && Roster(&hs.reader()).is_joined(room, user)?)
}

/// Owes an EDU about the local `user` to the room's other servers.
fn tell_servers(room: &mut Room<'_>, user: &UserId, kind: &str, content: &Value) -> Result<()> {
    for server in Roster(room.txn).servers(room.id)? {
        if server != user.server_name() {
            owe_edu(room.txn, &server, kind, content);
        }
    }
    Ok(())
}

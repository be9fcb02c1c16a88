//! Forgetting a room, which ends a former member's access to its history.

use std::sync::Arc;

use ruma::{RoomId, UserId, api::error::ErrorCode};
use weft_event::Membership;
use weft_store::{Error, Result};

use super::{
    actor::RoomLayer,
    record::standing::{Standing, standing},
};

pub async fn forget(hs: &Arc<RoomLayer>, user: &UserId, room: &RoomId) -> Result<()> {
    let Some(known) = standing(&hs.reader(), user, room)?.filter(|standing| !standing.value.forgotten) else {
        return Ok(());
    };
    let user = user.to_owned();
    // After an invite or a knock, this server may never have been in the room.
    let turn = hs.room_or_new(room, Some(known.value.version), move |room| {
        let Some(old) = room.standing(&user)?.filter(|old| !old.forgotten) else { return Ok(()) };
        if !matches!(old.membership, Membership::Leave | Membership::Ban) {
            return Err(Error::bad_request(ErrorCode::Unknown, "Leave the room before you forget it."));
        }
        // Without its reach, a later invite does not bring the history back.
        room.put_standing(&user, &Standing { forgotten: true, departed: None, ..old });
        Ok(())
    });
    turn.await
}

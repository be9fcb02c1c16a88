//! The right to see one event, for an outsider that the room has decided should have it.

use ruma::{OwnedRoomId, RoomId};
use serde::{Deserialize, Serialize};

use super::{record::standing::Cause, turn::Room};

/// `view::service` honours it.
#[derive(Serialize, Deserialize)]
pub struct Pass {
    pub room: OwnedRoomId,
    pub cause: Cause,
    /// The stripped state that goes with an invite.
    pub preview: Vec<String>,
}

impl Pass {
    pub fn room(&self) -> &RoomId {
        &self.room
    }
}

impl Room<'_> {
    pub fn issue_pass(&self, cause: Cause, preview: Vec<String>) -> Pass {
        Pass { room: self.id.to_owned(), cause, preview }
    }
}

//! The right to see one event. The room gives it to a bridge, which need not be a member.

use ruma::{OwnedRoomId, RoomId};
use serde::{Deserialize, Serialize};

use super::{record::standing::Cause, turn::Room};

/// `show_grant`, in the crate of the views, turns it into the event.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct EventGrant {
    pub room: OwnedRoomId,
    pub cause: Cause,
    /// The stripped state that goes with an invite.
    pub preview: Vec<String>,
}

impl EventGrant {
    pub fn room(&self) -> &RoomId {
        &self.room
    }
}

impl Room<'_> {
    pub fn issue_grant(&self, cause: Cause, preview: Vec<String>) -> EventGrant {
        EventGrant { room: self.id.to_owned(), cause, preview }
    }
}

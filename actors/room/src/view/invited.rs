//! Who was in a room when a user was invited to it. Element asks as it accepts an invite, and Synapse answers.

use ruma::{RoomId, serde::Raw};
use weft_core::log::{
    actor::RoomLayer,
    incomplete::is_partial,
    record::{
        data::RoomData,
        event::Mark,
        standing::{Cause, Standing, standing},
        state::Visibility,
    },
};
use weft_event::Membership;
use weft_store::Result;

use super::{RoomView, Viewer};

/// Gives the members, and nothing else of the room.
pub struct InvitedView<'a>(RoomView<'a>);

impl<'a> InvitedView<'a> {
    /// `None` unless the viewer has an open invite, and the room would show them that moment once they join.
    pub fn open(hs: &'a RoomLayer, viewer: &'a Viewer, room: &RoomId) -> Result<Option<Self>> {
        let reader = hs.reader();
        let Some(Standing { membership: Membership::Invite, cause: Cause::Inside(invite), .. }) =
            standing(&reader, &viewer.user, room)?.map(|standing| standing.value)
        else {
            return Ok(None);
        };
        let data = RoomData { read: &reader, env: &hs.env, id: room };
        let (Some(head), Some(states)) = (data.head()?, data.shared(invite)?.states) else { return Ok(None) };
        if data.visibility(states.after)? == Visibility::Joined || is_partial(&reader, room)? {
            return Ok(None);
        }
        let (id, reach) = (room.to_owned(), Mark { state: states.after, ..Mark::default() });
        Ok(Some(Self(RoomView {
            hs,
            reader,
            viewer,
            id,
            head,
            reach,
            insider: false,
            joined: false,
            partial: false,
            sees_all: false,
        })))
    }

    pub fn members<T>(
        &self,
        wanted: impl Fn(Membership) -> bool,
    ) -> Result<impl Iterator<Item = Result<Raw<T>>> + Clone> {
        self.0.members(None, wanted)
    }
}

//! What the core tells the rest of the server, and asks of it. Each call is made in the room's turn, so whatever it
//! writes is in the event's own batch.

use std::collections::BTreeSet;

use ruma::{OwnedDeviceId, OwnedUserId, RoomId, ServerName, UserId};
use serde_json::{Map, Value};
use weft_event::Pdu;
use weft_store::{
    Result,
    db::{Position, Snapshot},
};

use super::{
    build::Draft,
    orphans::Owner,
    record::{event::EventNo, standing::Cause},
    send::{Sending, Sent},
    turn::Room,
};

/// What was decided by the state before an event, and is done once the event is in the log.
pub type FollowUp<'a> = Box<dyn FnOnce(&mut Room<'_>, EventNo) -> Result<()> + 'a>;

/// A user has begun or ceased to be joined, and the roster shows it.
pub struct MemberChange<'a> {
    pub user: &'a UserId,
    pub joined: bool,
    /// Their server had nobody in the room.
    pub first_of_server: bool,
    /// This server had a member before the event.
    pub was_resident: bool,
    /// The room had no state here before the event.
    pub is_new_room: bool,
    pub cause: EventNo,
}

/// What a turn has done to the room's servers that [`Features::servers_changed`] has not been told yet.
#[derive(Default)]
pub struct ServerChanges {
    /// One may have come or gone.
    pub any: bool,
    /// This server has come into the room.
    pub entered: bool,
}

/// By default nothing follows from an event, and everything is allowed.
#[expect(unused_variables, reason = "the defaults do nothing")]
pub trait Features: Send + Sync {
    /// `pdu` is about to move the current state.
    fn appending<'a>(&self, room: &mut Room<'_>, pdu: &'a Pdu) -> Result<FollowUp<'a>> {
        Ok(Box::new(|_, _| Ok(())))
    }

    /// `pdu` is about to be appended, and this server must send it to the others.
    fn sending(&self, room: &mut Room<'_>, pdu: &Pdu) -> Result<FollowUp<'static>> {
        Ok(Box::new(|_, _| Ok(())))
    }

    /// A slot of the current state has changed. It held an event before if it was `replaced`.
    fn state_changed(&self, room: &mut Room<'_>, kind: &str, key: &str, replaced: bool) -> Result<()> {
        Ok(())
    }

    /// A stored event of this type has got back the content that a peer left out.
    fn content_refilled(&self, room: &mut Room<'_>, kind: &str) {}

    /// An invite was made, or has ended with no join.
    fn invite_changed(&self, room: &mut Room<'_>, user: &UserId, invited: bool) -> Result<()> {
        Ok(())
    }

    fn member_changed(&self, room: &mut Room<'_>, change: MemberChange<'_>) -> Result<()> {
        Ok(())
    }

    /// A local user's standing has changed by an event that is not being appended.
    fn standing_changed(&self, room: &mut Room<'_>, user: &UserId, pdu: &Pdu, cause: &Cause) -> Result<()> {
        Ok(())
    }

    fn servers_changed(&self, room: &mut Room<'_>, changes: ServerChanges) -> Result<()> {
        Ok(())
    }

    /// The room is being deleted, so nothing may point into it after this turn.
    fn deleting(&self, room: &mut Room<'_>) -> Result<()> {
        Ok(())
    }

    /// Refuses what the sender's account may not send.
    fn check_draft(&self, room: &mut Room<'_>, draft: &Draft) -> Result<()> {
        Ok(())
    }

    /// Refuses a join, a knock or an invite to a room that is closed.
    fn require_open(&self, read: &dyn Snapshot, room: &RoomId) -> Result<()> {
        Ok(())
    }

    /// Whether the operator lets in what the users of `server` say.
    fn admits(&self, room: &Room<'_>, server: &ServerName) -> bool {
        true
    }

    /// Whether a local user is in a directory that holds all local users.
    fn is_findable(&self, read: &dyn Snapshot, user: &UserId) -> Result<bool> {
        Ok(false)
    }

    /// Whether the user's events only seem to be sent.
    fn is_shadow_banned(&self, read: &dyn Snapshot, user: &UserId) -> Result<bool> {
        Ok(false)
    }

    /// Whether a local event must wait for another server to order it. Asked only in a room that has a charter.
    fn must_queue(&self, room: &mut Room<'_>) -> Result<bool> {
        Ok(false)
    }

    /// Takes over an event for which [`Self::must_queue`] held.
    fn enqueue(&self, room: &mut Room<'_>, draft: Draft, sending: Option<Sending>) -> Result<Sent> {
        room.send_now(draft, sending).map(Sent::Logged)
    }

    /// The device and the transaction ID of a queued event that has come back ordered.
    fn sent_with(&self, room: &Room<'_>, pdu: &Pdu) -> Result<Option<(OwnedDeviceId, String)>> {
        Ok(None)
    }

    fn ignored_users(&self, read: &dyn Snapshot, user: &UserId) -> Result<BTreeSet<OwnedUserId>> {
        Ok(BTreeSet::new())
    }

    fn ignores(&self, read: &dyn Snapshot, user: &UserId, other: &UserId) -> Result<bool> {
        Ok(false)
    }

    /// When a local user had their content erased, if they have.
    fn erased_at(&self, read: &dyn Snapshot, user: &UserId) -> Result<Option<Position>> {
        Ok(None)
    }

    /// Up to `limit` of the users who may have had their content erased.
    fn erased_users(&self, read: &dyn Snapshot, limit: usize) -> Result<Vec<OwnedUserId>> {
        Ok(Vec::new())
    }

    /// Whose a join or an invite of a local user is, if it was made at `ts`.
    fn owner_at(&self, room: &Room<'_>, user: &UserId, ts: u64) -> Result<Owner> {
        Ok(Owner::Present)
    }

    /// The room holds a membership for an earlier owner of a local name. It is among [`Room::orphans`] until it ends.
    fn orphan_found(&self, room: &mut Room<'_>) {}

    /// A local user's name and avatar.
    fn profile(&self, read: &dyn Snapshot, user: &UserId) -> Result<Map<String, Value>> {
        Ok(Map::new())
    }

    /// Whether the room is in the server's public list.
    fn is_listed(&self, read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
        Ok(false)
    }

    /// Whether requests to `server` have been failing.
    fn is_failing(&self, read: &dyn Snapshot, server: &ServerName) -> bool {
        false
    }
}

/// For a room that is only checked, inspected or tested.
pub struct NoFeatures;

impl Features for NoFeatures {}

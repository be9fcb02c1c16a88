//! What other servers send of rooms that this one is not in, or not yet.

use std::sync::Arc;

use ruma::{OwnedUserId, RoomId};
use serde::Deserialize;
use serde_json::value::RawValue;
use weft_event::{Membership, Unverified};
use weft_room::{OwnView, RoomLayer, standing};
use weft_store::{Result, version};

use crate::{FederationLayer, keys::verify::verify_pdu};

/// Looks at a PDU of a room that we are not in, in case it ends a local user's invite or knock.
pub(crate) async fn hear_from_outside(hs: &Arc<FederationLayer>, room: &RoomId, json: &RawValue) -> Result<()> {
    #[derive(Deserialize)]
    struct Target {
        state_key: OwnedUserId,
    }
    let Ok(Target { state_key: user }) = serde_json::from_str(json.get()) else { return Ok(()) };
    let Some(standing) = standing(&hs.reader(), &user, room)?.map(|standing| standing.value) else { return Ok(()) };
    let rules = version::rules(&standing.version)?;
    let Ok(event) = Unverified::parse(json, &rules) else { return Ok(()) };
    let claims = event.claims();
    // Without the room's state, only the inviter is known to have the right to withdraw an invite.
    let entitled = standing.membership == Membership::Knock
        || (standing.membership == Membership::Invite && claims.sender == standing.sender);
    let ends = matches!(claims.membership(), Some((_, Membership::Leave | Membership::Ban)));
    if entitled
        && ends
        && claims.auth_events.contains(&standing.event_id)
        && let Ok(pdu) = verify_pdu(hs, event, &rules).await
    {
        hs.room_or_new(room, Some(standing.version), move |room| room.stand_outside(&pdu, &[])).await?;
    }
    Ok(())
}

pub fn is_resident(hs: &RoomLayer, room: &RoomId) -> Result<bool> {
    Ok(OwnView::open(hs, room)?.is_some_and(|view| view.is_resident()))
}

/// Whether a handshake of ours is under way for a room that we are not in. A resident server starts sending as soon as
/// it has our join, which may be before we have its answer.
pub fn is_joining(hs: &FederationLayer, room: &RoomId) -> Result<bool> {
    Ok(hs.joins.is_held(&room.to_owned()) && !is_resident(hs, room)?)
}

/// Waits until [`is_joining`] no longer holds.
pub async fn await_join(hs: &FederationLayer, room: &RoomId) -> Result<()> {
    if !is_resident(hs, room)? {
        drop(hs.joins.lock(room.to_owned()).await);
    }
    Ok(())
}

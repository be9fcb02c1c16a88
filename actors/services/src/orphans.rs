//! Ends the memberships that rooms hold for earlier owners of local names.

use std::sync::Arc;

use ruma::{RoomId, serde::JsonObject};
use weft_event::Membership;
use weft_federation::send_decided;
use weft_room::OwnView;
use weft_store::{Error, Result};

use crate::{ServiceLayer, membership};

pub(crate) async fn evict(hs: &Arc<ServiceLayer>, room: &RoomId) -> Result<()> {
    if OwnView::open(hs, room)?.is_none() {
        return Ok(());
    }
    for user in hs.room(room, |room| room.orphans()).await? {
        let leave = membership::draft(hs, &user, &user, Membership::Leave, JsonObject::new())?;
        let sent = send_decided(hs, room, None, move |room| {
            if room.is_orphan(&leave.sender)? {
                Ok(leave)
            } else {
                Err(Error::forbidden("The membership has changed."))
            }
        });
        match sent.await {
            Err(error) if !error.is_transient() => hs.metrics.note(&error),
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

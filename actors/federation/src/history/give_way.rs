//! Keeping a pushed event behind the waiting ones that it follows.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedEventId, RoomId};
use weft_event::Pdu;
use weft_room::OwnView;
use weft_store::{Error, Result};

use crate::FederationLayer;

const PATIENCE: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Gives the room a moment to take in the events whose wait is over, if `pushed` follows one that waits. It would be shown
/// ahead of them, with a state that lacks them. Says whether that was long enough.
pub(super) async fn let_due_events_pass(hs: &Arc<FederationLayer>, room: &RoomId, pushed: &[Pdu]) -> Result<bool> {
    let view = OwnView::required(hs, room)?;
    let mut parents = pushed.iter().flat_map(|pdu| &pdu.prev_events);
    let waits = |any, id: &OwnedEventId| Ok::<_, Error>(any || view.is_kept(id)? && !view.has_placed(id)?);
    if view.waiting_events()? == 0 || !parents.try_fold(false, waits)? {
        return Ok(true);
    }
    drop(view);
    let passed = async {
        loop {
            let busy = hs.chores.lock(room.to_owned()).await;
            if OwnView::required(hs, room)?.chore()?.is_none() {
                return Ok(true);
            }
            drop(busy);
            hs.rt.clock.sleep(LOOK_EVERY).await;
        }
    };
    hs.rt.clock.timeout(PATIENCE, passed).await.unwrap_or(Ok(false))
}

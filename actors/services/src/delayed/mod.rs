//! Delayed events (MSC4140), by which a call hangs up for a member whose client has vanished.
//!
//! The room's actor writes all of it. An event is sent in the batch that takes it off the schedule, so it is sent once
//! whatever crashes, and a cancellation that was acknowledged came in time.

mod schedule;

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use ruma::{CanonicalJsonValue, OwnedRoomId, RoomId, UserId, api::error::ErrorCode};
use serde::Deserialize;
use weft_event::{MEMBER, Membership};
use weft_federation::{FederationLayer, endorse};
use weft_room::{Draft, Room, Sending};
use weft_store::{
    Error, Result,
    db::{Global, Reader},
};

use self::schedule::{ASKED, Delayed, ROOMS};
pub use self::schedule::{Scheduled, cancel_overridden, forget_room};
use crate::{ServiceLayer, alarms::Alarm};
use weft_event::rules::AUTHORISER;

pub const MAX_SCHEDULED: usize = 100;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Cancel,
    Restart,
    Send,
}

fn unknown() -> Error {
    Error::not_found("No event is scheduled under that ID.")
}

/// An alarm is only ever brought forward, so setting one in a turn that then fails does no harm.
fn wake_by(hs: &ServiceLayer, room: &RoomId, due_ms: u64) {
    let wait = Duration::from_millis(due_ms.saturating_sub(hs.now_ms()));
    hs.alarms.set_by(Alarm::Delayed(room.to_owned()), hs.rt.clock.uptime() + wait);
}

/// Gives the delay ID, which is all that anyone needs in order to act on the event.
pub async fn schedule(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    mut draft: Draft,
    delay_ms: u64,
    sending: Option<Sending>,
) -> Result<String> {
    let longest = hs.config.calls.max_delay_ms();
    if delay_ms > longest {
        // matrix-js-sdk reads the limit from these two fields.
        return Err(Error::bad_request(ErrorCode::Unknown, format!("A delay may last {longest} ms."))
            .with("org.matrix.msc4140.errcode", "M_MAX_DELAY_EXCEEDED")
            .with("org.matrix.msc4140.max_delay", longest));
    }
    if draft.ts.is_some() {
        return Err(Error::invalid_param("A delayed event can't be dated."));
    }
    if draft.kind == MEMBER {
        draft.content.remove(AUTHORISER);
        if draft.content.get("membership").and_then(CanonicalJsonValue::as_str) == Some("invite") {
            return Err(Error::invalid_param("An invite can't be delayed."));
        }
    }
    let (this, id) = (hs.clone(), hs.rt.entropy.token(32));
    let turn = hs.room(room, move |room| {
        let key = sending.as_ref().map(|sending| ((&draft.sender, &sending.device), (&sending.scope, &sending.txn_id)));
        if let Some(key) = key
            && let Some(id) = ASKED.of(room.id).get(room.txn, key)?
        {
            return Ok(id);
        }
        if room.membership(&draft.sender)? != Some(Membership::Join) {
            return Err(Error::forbidden("You are not in this room."));
        }
        if schedule::of_user(room.txn, &draft.sender)?.len() >= MAX_SCHEDULED {
            return Err(Error::busy(format!("You may have {MAX_SCHEDULED} events scheduled.")));
        }
        // An event that could never be sent is refused now. Whether its sender has the power is judged when it is due.
        let content = room.build(draft.clone())?.content.get().to_owned();
        if let Some(key) = key {
            ASKED.of(room.id).put(room.txn, key, &id);
        }
        let Draft { sender, kind, state_key, sticky_ms, .. } = draft;
        let event = Delayed { id, sender, kind, state_key, content, delay_ms, since_ms: room.now_ms };
        event.insert(room, sticky_ms);
        wake_by(&this, room.id, event.due_ms());
        Ok(event.id)
    });
    turn.await
}

/// A user's scheduled events as clients get them, the soonest first.
pub fn list(reader: &Reader, user: &UserId) -> Result<Vec<Scheduled>> {
    let mut all = schedule::of_user(reader, user)?;
    all.sort_by_key(|(_, event)| event.due_ms());
    all.into_iter().map(|(room, event)| event.shown(room)).collect()
}

pub fn get(reader: &Reader, user: &UserId, id: &str) -> Result<Scheduled> {
    list(reader, user)?.into_iter().find(|event| event.delay_id == id).ok_or_else(unknown)
}

pub fn is_scheduled(reader: &Reader, id: &str) -> Result<bool> {
    Ok(ROOMS.of(&Global).get(reader, id)?.is_some())
}

/// Looks an event up by its delay ID. `None` means that there is nothing to do.
type Finder = fn(&Room<'_>, &str) -> Result<Option<Delayed>>;

fn if_scheduled(room: &Room<'_>, id: &str) -> Result<Option<Delayed>> {
    Delayed::get(room, id)?.ok_or_else(unknown).map(Some)
}

/// Finds the event only if it is still due. It may have been restarted, sent or cancelled since the alarm rang.
fn if_due(room: &Room<'_>, id: &str) -> Result<Option<Delayed>> {
    Ok(Delayed::get(room, id)?.filter(|event| event.due_ms() <= room.now_ms))
}

/// Takes one turn, unless the room has a policy server to ask in between.
async fn send(hs: &Arc<FederationLayer>, room: &RoomId, id: &str, find: Finder) -> Result<()> {
    let (this, id, again) = (hs.clone(), id.to_owned(), id.to_owned());
    let turn = hs.room(room, move |room| {
        let Some(event) = find(room, &id)? else { return Ok(None) };
        let draft = Draft::new(&event.sender, &event.kind, event.state_key.as_deref(), event.content()?)?;
        let draft = Draft { sticky_ms: event.sticky_ms(room)?, ..draft };
        if draft.kind == MEMBER && draft.content.get("membership").and_then(CanonicalJsonValue::as_str) != Some("leave")
        {
            crate::screening::require_unbanned(&this, &draft.sender, room.id)?;
        }
        if room.has_policy()?
            && let ControlFlow::Continue(pdu) = room.prepare(draft.clone(), None)?
            && let Some(policy) = room.policy_to_ask(&pdu)?
        {
            return Ok(Some((policy, pdu)));
        }
        event.remove(room);
        room.send(draft, None).map(|_| None)
    });
    let Some((policy, pdu)) = turn.await? else { return Ok(()) };
    let pdu = endorse(hs, &policy, &pdu).await?;
    let turn = hs.room_patiently(room, move |room| {
        let Some(event) = find(room, &again)? else { return Ok(()) };
        room.admit(&pdu, None).map(|_| event.remove(room))
    });
    turn.await
}

/// An event that the room refuses to send early stays scheduled.
pub async fn act(hs: &Arc<ServiceLayer>, id: String, action: Action) -> Result<()> {
    let (this, room) = (hs.clone(), ROOMS.of(&Global).get(&hs.reader(), &id)?.ok_or_else(unknown)?);
    if matches!(action, Action::Send) {
        return send(hs, &room, &id, if_scheduled).await;
    }
    let turn = hs.room(&room, move |room| {
        let event = Delayed::get(room, &id)?.ok_or_else(unknown)?;
        let sticky_ms = event.sticky_ms(room)?;
        event.remove(room);
        if matches!(action, Action::Restart) {
            let event = Delayed { since_ms: room.now_ms, ..event };
            event.insert(room, sticky_ms);
            wake_by(&this, room.id, event.due_ms());
        }
        Ok(())
    });
    turn.await
}

/// Sends a room's events that are due, in order, and drops those that the room refuses.
pub(crate) async fn send_due(hs: &ServiceLayer, room: &RoomId) -> Result<()> {
    while let Some((due_ms, id)) = hs.room(room, |room| schedule::first(room)).await? {
        if due_ms > hs.now_ms() {
            wake_by(hs, room, due_ms);
            break;
        }
        match send(hs, room, &id, if_due).await {
            Err(error) if !error.is_transient() => {
                hs.metrics.note(&error);
                tracing::info!(%room, %error, "a delayed event is dropped");
                hs.room(room, move |room| Ok(if_due(room, &id)?.map(|event| event.remove(room)))).await?;
            }
            outcome => outcome?,
        }
    }
    Ok(())
}

pub(crate) fn resume(hs: &ServiceLayer) -> Result<()> {
    let rooms: Vec<(String, OwnedRoomId)> = ROOMS.of(&Global).all(&hs.reader())?;
    rooms.iter().for_each(|(_, room)| wake_by(hs, room, 0));
    Ok(())
}

weft_store::catalog!(schedule::TABLES);

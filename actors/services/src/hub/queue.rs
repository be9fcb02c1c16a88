//! What local users have sent to a hub room, from their request until it is in the log.
//!
//! A draft waits in the queue. The first few are signed as a *flight*, which is stored before it is submitted. A flight
//! then either lands, as those very events, or is withdrawn, and only then may its drafts be signed again.

use std::{collections::BTreeMap, ops::ControlFlow};

use parking_lot::Mutex;
use ruma::{OwnedDeviceId, OwnedEventId, OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, UserId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::oneshot;
use weft_event::{MEMBER, Membership, Pdu};
use weft_room::{Draft, Room, Sending, Sent};
use weft_store::{
    Error, Result,
    db::{Direction, Job, Notice, Table, Txn},
};

use super::{
    HubRoom,
    attestation::Attestation,
    lead::{Lead, lead},
    wire::MAX_CHAIN,
};

const QUEUE: Table<RoomId, u64, Queued> = Table::new("hub_queue");
/// For how long the drafts that are sticky will be so.
const STICKY: Table<RoomId, u64, u64> = Table::new("hub_sticky");
const NEXT_TICKET: Table<RoomId, (), u64> = Table::new("hub_ticket");
const FLIGHT: Table<RoomId, (), Flight> = Table::new("hub_flight");
/// Past this many in one room, senders are told to retry.
const MAX_QUEUED: usize = 256;

#[derive(Serialize, Deserialize)]
struct Queued {
    sender: OwnedUserId,
    kind: String,
    state_key: Option<String>,
    content: String,
    redacts: Option<OwnedEventId>,
    ts: Option<u64>,
    sending: Option<Sending>,
    /// For a membership event, the target's membership at the time of the request.
    membership: Option<Membership>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Flight {
    pub hub: OwnedServerName,
    pub attestation: Option<Attestation>,
    pub after: Option<String>,
    /// Each event's ticket, ID and JSON.
    pub events: Vec<(u64, OwnedEventId, String)>,
}

/// How the drafts with these tickets ended. Their senders hear once that is durable.
pub(super) type Outcomes = Vec<(u64, Result<OwnedEventId>)>;
type Waiter = oneshot::Sender<Result<OwnedEventId>>;

#[derive(Default)]
pub(super) struct Waiters(Mutex<BTreeMap<(OwnedRoomId, u64), Vec<Waiter>>>);

impl Waiters {
    fn add(&self, room: &RoomId, ticket: u64) -> Sent {
        let (waiter, outcome) = oneshot::channel();
        let mut all = self.0.lock();
        let waiters = all.entry((room.to_owned(), ticket)).or_default();
        waiters.retain(|waiter| !waiter.is_closed());
        waiters.push(waiter);
        Sent::Queued(outcome)
    }

    pub fn tell(&self, room: &RoomId, outcomes: Outcomes) {
        for (ticket, outcome) in outcomes {
            let waiters = self.0.lock().remove(&(room.to_owned(), ticket));
            waiters.into_iter().flatten().for_each(|waiter| drop(waiter.send(outcome.clone())));
        }
    }
}

fn target(draft: &Draft) -> Option<&UserId> {
    draft.state_key.as_deref().filter(|_| draft.kind == MEMBER)?.try_into().ok()
}

impl Queued {
    fn draft(&self, room: &Room<'_>, ticket: u64) -> Result<Draft> {
        let draft = Draft {
            sender: self.sender.clone(),
            kind: self.kind.clone(),
            state_key: self.state_key.clone(),
            content: serde_json::from_str(&self.content).map_err(Error::invariant)?,
            redacts: self.redacts.clone(),
            ts: self.ts,
            sticky_ms: STICKY.of(room.id).get(room.txn, ticket)?,
        };
        // The target's membership may have changed while the draft waited. A new display name must not undo a kick that
        // was ordered first, nor may a kick undo a ban.
        if let Some(target) = target(&draft) {
            let wanted = serde_json::from_value(serde_json::json!(draft.content.get("membership"))).ok();
            let undoes = matches!(room.membership(target)?, now @ Some(Membership::Leave | Membership::Ban)
                if now != self.membership && now != wanted && wanted != Some(Membership::Ban));
            if undoes {
                return Err(Error::forbidden(format!("The membership of {target} has changed meanwhile.")));
            }
        }
        Ok(draft)
    }
}

/// Whether a local user's event has to wait, either for the hub or behind events that wait for it.
pub fn must_queue(room: &mut Room<'_>) -> Result<bool> {
    if QUEUE.of(room.id).first(room.txn, ..)?.is_some() {
        return Ok(true);
    }
    Ok(match lead(room)? {
        None => false,
        Some(lead) if lead.is_ours(room) => room.hub_memory().floors.is_taken(room.id),
        Some(lead) if lead.is_suspended(room) => {
            lead.complain(room);
            false
        }
        Some(_) => true,
    })
}

/// A repeat of a request that is still queued waits for the same event.
pub fn enqueue(room: &mut Room<'_>, draft: Draft, sending: Option<Sending>) -> Result<Sent> {
    let queue = QUEUE.of(room.id).all(room.txn)?;
    let same = |queued: &Queued| sending.is_some() && (&queued.sender, &queued.sending) == (&draft.sender, &sending);
    if let Some((ticket, _)) = queue.iter().find(|(_, queued)| same(queued)) {
        return Ok(room.hub_memory().waiters.add(room.id, *ticket));
    }
    if queue.len() >= MAX_QUEUED {
        return Err(Error::busy("Too many events wait for the room's hub."));
    }
    if let ControlFlow::Continue(pdu) = room.prepare(draft.clone(), None)? {
        room.check(&pdu)?;
    }
    let membership = target(&draft).map(|target| room.membership(target)).transpose()?.flatten();
    let content = serde_json::to_string(&draft.content).map_err(Error::bad_json)?;
    let Draft { sender, kind, state_key, redacts, ts, sticky_ms, .. } = draft;
    let ticket = NEXT_TICKET.of(room.id).get(room.txn, ())?.unwrap_or(0);
    NEXT_TICKET.of(room.id).put(room.txn, (), &(ticket + 1));
    STICKY.of(room.id).set(room.txn, ticket, sticky_ms.as_ref());
    QUEUE.of(room.id).put(
        room.txn,
        ticket,
        &Queued { sender, kind, state_key, content, redacts, ts, sending, membership },
    );
    room.txn.notify(Notice::Hub(room.id.to_owned(), Job::Submit));
    Ok(room.hub_memory().waiters.add(room.id, ticket))
}

/// The device and transaction ID of an event in flight, which another server can bring us before the hub's answer does.
pub fn sent_with(room: &Room<'_>, pdu: &Pdu) -> Result<Option<(OwnedDeviceId, String)>> {
    let mut events = FLIGHT.of(room.id).get(room.txn, ())?.into_iter().flat_map(|flight| flight.events);
    let Some((ticket, ..)) = events.find(|(_, id, _)| *id == pdu.id) else { return Ok(None) };
    Ok(QUEUE.of(room.id).require(room.txn, ticket)?.sending.map(|sending| (sending.device, sending.txn_id)))
}

/// Ends a draft. A refusal is its sender's to hear, and any other failure undoes the turn.
fn finish(room: &mut Room<'_>, outcomes: &mut Outcomes, ticket: u64, outcome: Result<OwnedEventId>) -> Result<()> {
    if let Err(error @ (Error::Store(_) | Error::Invariant(_))) = outcome {
        return Err(error);
    }
    QUEUE.of(room.id).delete(room.txn, ticket);
    STICKY.of(room.id).delete(room.txn, ticket);
    outcomes.push((ticket, outcome));
    Ok(())
}

/// Appends the first drafts with no submission.
pub(super) fn send_here(room: &mut Room<'_>, outcomes: &mut Outcomes) -> Result<()> {
    for (ticket, queued) in QUEUE.of(room.id).range(room.txn, .., Direction::Forward, MAX_CHAIN)? {
        let outcome = queued.draft(room, ticket).and_then(|draft| room.send_now(draft, queued.sending));
        finish(room, outcomes, ticket, outcome)?;
    }
    Ok(())
}

pub(super) enum Next {
    Idle,
    /// Some drafts ended here, and there may be more.
    Again,
    /// We are the hub, and need the floor.
    NeedFloor,
    Submit(Box<Flight>),
    /// The flight has been submitted before, and may have been accepted.
    Resubmit(Box<Flight>),
}

pub(super) fn next(room: &mut Room<'_>, outcomes: &mut Outcomes, after: Option<String>) -> Result<Next> {
    let lead = lead(room)?.filter(|lead| !lead.is_suspended(room));
    if let Some(flight) = FLIGHT.of(room.id).get(room.txn, ())? {
        if lead.is_some_and(|lead| lead.hub == flight.hub) {
            return Ok(Next::Resubmit(Box::new(flight)));
        }
        return land(room, outcomes).map(|()| Next::Again);
    }
    if QUEUE.of(room.id).first(room.txn, ..)?.is_none() {
        return Ok(Next::Idle);
    }
    match lead {
        None => send_here(room, outcomes).map(|()| Next::Again),
        Some(lead) if lead.is_ours(room) => Ok(Next::NeedFloor),
        Some(lead) => take_off(room, outcomes, lead, after),
    }
}

/// Whether `pdu` can affect the authorization of later events. It must then end its chain, since the hub judges a whole
/// chain by the state before it.
fn ends_chain(pdu: &Pdu) -> bool {
    let annotates = |relation: Value| relation["rel_type"] == "m.annotation";
    pdu.state_key.is_some() || pdu.field("m.relates_to").is_some_and(annotates)
}

fn take_off(room: &mut Room<'_>, outcomes: &mut Outcomes, lead: Lead, after: Option<String>) -> Result<Next> {
    let (mut events, mut last) = (Vec::new(), None::<Pdu>);
    for (ticket, queued) in QUEUE.of(room.id).range(room.txn, .., Direction::Forward, MAX_CHAIN)? {
        let signed = queued.draft(room, ticket).and_then(|draft| match room.prepare(draft, None)? {
            ControlFlow::Continue(pdu) => {
                room.check(&pdu).and_then(|()| room.sign_after(pdu, last.as_ref())).map(ControlFlow::Continue)
            }
            repeat => Ok(repeat),
        });
        match signed {
            Ok(ControlFlow::Continue(pdu)) => {
                events.push((ticket, pdu.id.clone(), pdu.json.get().to_owned()));
                if ends_chain(last.insert(pdu)) {
                    break;
                }
            }
            Ok(ControlFlow::Break(current)) => finish(room, outcomes, ticket, Ok(current))?,
            Err(error) => finish(room, outcomes, ticket, Err(error))?,
        }
    }
    if events.is_empty() {
        return Ok(Next::Again);
    }
    let flight = Flight { hub: lead.hub, attestation: lead.latest, after, events };
    FLIGHT.of(room.id).put(room.txn, (), &flight);
    Ok(Next::Submit(Box::new(flight)))
}

/// Appends and federates the flight's events as they are.
pub(super) fn land(room: &mut Room<'_>, outcomes: &mut Outcomes) -> Result<()> {
    let Some(flight) = FLIGHT.of(room.id).get(room.txn, ())? else { return Ok(()) };
    for (ticket, id, json) in flight.events {
        let sending = QUEUE.of(room.id).require(room.txn, ticket)?.sending;
        let outcome = room.publish(id, json, sending.as_ref());
        finish(room, outcomes, ticket, outcome)?;
    }
    FLIGHT.of(room.id).delete(room.txn, ());
    Ok(())
}

/// Forgets a flight that the hub has turned down, unless its events have turned up in the room all the same.
pub(super) fn withdraw(room: &mut Room<'_>, outcomes: &mut Outcomes) -> Result<()> {
    let first = FLIGHT.of(room.id).get(room.txn, ())?.and_then(|flight| flight.events.into_iter().next());
    if first.map(|(_, id, _)| room.has_event(&id)).transpose()? == Some(true) {
        return land(room, outcomes);
    }
    FLIGHT.of(room.id).delete(room.txn, ());
    Ok(())
}

/// Empties the queue after a restore from backup. What waited at the backup had not been acknowledged, and may have
/// been sent since.
pub fn forget_queue(txn: &mut Txn, room: &RoomId) -> Result<()> {
    FLIGHT.of(room).delete(txn, ());
    STICKY.of(room).clear(txn)?;
    QUEUE.of(room).clear(txn)
}

weft_store::catalog!(QUEUE, STICKY, NEXT_TICKET, FLIGHT);

//! The hub's side of a submission.

use std::sync::Arc;

use http::StatusCode;
use ruma::{OwnedEventId, RoomId, ServerName, api::error::ErrorCode};
use weft_event::{Pdu, Unverified};
use weft_federation::{FederationLayer, await_join, fetch_parent, verify_pdu};
use weft_room::{OwnView, Room, ServerView};
use weft_store::{Error, Result, plants::planted, version};

use super::{
    attestation::Epoch,
    floor::Floor,
    gossip,
    lead::lead,
    ledger,
    wire::{Answer, MAX_CHAIN, News, Outcome, Submission},
};
use crate::{ServiceLayer, invitee::require_invitable};

/// How many events before the head go with an answer. The participant fetches any more as it would for a gap.
const CATCH_UP: usize = 50;

pub async fn answer(
    hs: &Arc<ServiceLayer>,
    origin: &ServerName,
    room: &RoomId,
    submission: Submission,
) -> Result<Answer> {
    if !hs.config.hub.enabled {
        return Err(Error::refuse(StatusCode::NOT_FOUND, ErrorCode::Unrecognized, "Unrecognized request."));
    }
    await_join(hs, room).await?;
    gossip::require_member(hs, origin, room)?;
    let Submission { pdus, attestation, after, invitee } = submission;
    if let Some(invitee) = invitee {
        require_invitable(hs, &invitee, None).await?;
    }
    let chain = verified(hs, origin, room, &pdus).await?;
    let epoch = attestation.as_ref().map(|attestation| attestation.epoch.clone());
    gossip::hear(hs, origin, News::of(room, attestation.filter(|_| !planted!("hub_attestations_unshared")))).await?;

    let (mut floor, mut known) = (None, None);
    if let Some(first) = chain.first() {
        fetch_parent(hs, origin, first).await?;
        (floor, known) = (Some(Floor::take(hs, room, origin).await?), Some((first.prev_events.clone(), first.depth)));
    }
    let turn = hs.room_patiently(room, move |room| {
        let outcome = order(room, &chain, epoch.as_ref(), after.as_deref())?;
        // The token names the head that the answer's events lead to. A repeated submission is accepted without a token.
        let after = ledger::term(room)?.map(|term| term.token()).filter(|_| outcome != Outcome::Accepted);
        let attestation = lead(room)?.and_then(|lead| lead.latest);
        Ok((Answer { outcome, attestation, after, pdus: Vec::new() }, room.tips()))
    });
    let (mut answer, tips) = turn.await?;
    if let Some((known, depth)) = known.filter(|_| answer.outcome != Outcome::Accepted) {
        let view = ServerView::open(hs, origin, room)?;
        let tips: Vec<OwnedEventId> =
            tips.into_iter().rev().filter(|tip| !known.contains(tip)).take(CATCH_UP).collect();
        // An event that is shallower than the submission's parents may be from before the participant joined, so it is
        // left out.
        answer.pdus = view.missing_events(&known, &tips, depth.saturating_sub(1), CATCH_UP)?;
        for tip in &tips {
            answer.pdus.push(view.event(tip)?);
        }
    }
    if let Some(floor) = floor.filter(|_| answer.outcome == Outcome::Stale) {
        floor.keep(hs);
    }
    Ok(answer)
}

/// Checks that `pdus` are a chain of events by users of `origin`.
async fn verified(
    hs: &Arc<FederationLayer>,
    origin: &ServerName,
    room: &RoomId,
    pdus: &[Box<serde_json::value::RawValue>],
) -> Result<Vec<Pdu>> {
    if pdus.len() > MAX_CHAIN {
        return Err(Error::bad_json(format!("A submission may hold {MAX_CHAIN} events.")));
    }
    let (rules, mut chain) = (version::rules(OwnView::required(hs, room)?.version())?, Vec::<Pdu>::new());
    for json in pdus {
        let event = Unverified::parse(json, &rules)?;
        let claims = event.claims();
        if claims.room != room || claims.sender.server_name() != origin {
            return Err(Error::forbidden("A server submits only its own users' events, to their room."));
        }
        if chain.last().is_some_and(|last| claims.prev_events != [last.id.clone()]) {
            return Err(Error::bad_json("Each event must follow the one before it, and no other."));
        }
        chain.push(verify_pdu(hs, event, &rules).await?);
    }
    Ok(chain)
}

/// Orders a chain, or refuses it for good: no epoch, token or head is ever used again. So a delayed copy of the request
/// can't be accepted after the participant has signed its events anew.
fn order(room: &mut Room<'_>, chain: &[Pdu], epoch: Option<&Epoch>, after: Option<&str>) -> Result<Outcome> {
    let repeated = chain.first().map(|first| room.has_event(&first.id)).transpose()?.unwrap_or(false);
    if !repeated {
        let Some(term) = ledger::term(room)? else { return Ok(Outcome::NotHub) };
        let Some(first) = chain.first() else { return Ok(Outcome::Accepted) };
        let on_head = room.tips().iter().all(|tip| first.prev_events.contains(tip)) || after == Some(&term.token());
        if epoch != Some(&term.last.epoch) || !(on_head || planted!("hub_takes_stale_events")) {
            return Ok(Outcome::Stale);
        }
    }
    for pdu in chain {
        if !room.has_event(&pdu.id)? && room.policy_to_ask(pdu)?.is_some() {
            return Err(Error::forbidden("The room's policy server has not signed the event."));
        }
        room.admit(pdu, None)?;
    }
    if let Some(term) = ledger::term(room)? {
        term.note_ordered(room);
    }
    Ok(Outcome::Accepted)
}

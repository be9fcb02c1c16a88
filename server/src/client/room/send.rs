//! Making rooms and events.

use ruma::api::client::{
    message::send_message_event::v3 as message,
    redact::redact_event::v3 as redact,
    room::{create_room::v3 as create, upgrade_room::v3 as upgrade},
    state::send_state_event::v3 as state,
};
use ruma::{OwnedRoomId, OwnedUserId, api::error::ErrorCode};
use serde::{Deserialize, de::IgnoredAny};
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_event::REDACTION;
use weft_federation::send_event;
use weft_room::{Draft, Sending, Viewer};
use weft_services::{delayed, directory::alias, identity, membership, rates};
use weft_store::{Error, Result};

use crate::{
    client::untyped::{AsSent, Timed},
    http::{Custom, Json, Router},
};

pub fn routes(router: &mut Router) {
    router.add(create).add(upgrade);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(message).add(state);
    router.open_to(Callers::SUSPENDED).add(redact);
}

/// Only an application service may say when an event was sent.
fn dated(draft: Draft, viewer: &Viewer, ts: Option<ruma::MilliSecondsSinceUnixEpoch>) -> Draft {
    Draft { ts: ts.filter(|_| viewer.service.is_some()).map(|ts| ts.get().into()), ..draft }
}

async fn create(hs: Hs, viewer: Viewer, mut request: create::Request) -> Result<create::Response> {
    alias::check_new_room(&hs, &viewer, request.room_alias_name.as_deref())?;
    // Addresses are looked up first, so that an identity server that is down or not trusted leaves no room behind.
    let mut strangers = Vec::new();
    for address in std::mem::take(&mut request.invite_3pid) {
        let invitee = serde_json::to_value(address).and_then(serde_json::from_value).map_err(Error::bad_json)?;
        rates::for_address(&hs, &viewer)?;
        match identity::look_up(&hs, &invitee).await? {
            Some(user) => request.invite.push(user),
            None => strangers.push(invitee),
        }
    }
    // The charge stands if this fails, because the room and some of its invites may have been made by then.
    rates::for_room(&hs, &viewer, &request.invite)?;
    let room = weft_services::create::create_room(&hs, &viewer.user, request).await?;
    for invitee in strangers {
        identity::invite(&hs, &viewer.user, &room, &invitee).await?;
    }
    Ok(create::Response::new(room))
}

async fn message(hs: Hs, viewer: Viewer, Timed(sent, timing): Timed<AsSent<message::Request>>) -> Result<Json> {
    let AsSent { parsed: request, event_type, .. } = sent;
    let draft = dated(Draft::new(&viewer.user, &event_type, None, &request.body)?, &viewer, request.timestamp);
    let draft = Draft { sticky_ms: timing.sticky_ms, ..draft };
    let sending =
        Sending { device: viewer.device.clone(), scope: format!("send/{}", draft.kind), txn_id: request.txn_id.into() };
    match timing.delay {
        Some(ms) => Json::field("delay_id", delayed::schedule(&hs, &request.room_id, draft, ms, Some(sending)).await?),
        None => Json::from_ruma(message::Response::new(send_event(&hs, &request.room_id, draft, Some(sending)).await?)),
    }
}

async fn state(hs: Hs, viewer: Viewer, Timed(sent, timing): Timed<AsSent<state::Request>>) -> Result<Json> {
    let AsSent { parsed: request, event_type, .. } = sent;
    let draft = Draft::new(&viewer.user, &event_type, Some(&request.state_key), &request.body)?;
    let draft = dated(Draft { sticky_ms: timing.sticky_ms, ..draft }, &viewer, request.timestamp);
    alias::check_canonical(&hs, &request.room_id, &draft).await?;
    let (room, bill) = (&request.room_id, rates::for_state(&hs, &viewer, &request.room_id, &draft)?);
    match timing.delay {
        Some(ms) => Json::field("delay_id", bill.settle(delayed::schedule(&hs, room, draft, ms, None).await)?),
        None => Json::from_ruma(state::Response::new(bill.settle(membership::set_state(&hs, room, draft).await)?)),
    }
}

/// As in Synapse, the body becomes the redaction's content.
async fn redact(hs: Hs, viewer: Viewer, sent: AsSent<redact::Request>) -> Result<redact::Response> {
    let (content, request) = (sent.body()?, sent.parsed);
    if content.get("redacts").is_some_and(|target| target != request.event_id.as_str()) {
        return Err(Error::bad_json("The body's `redacts` is not the event that the path names."));
    }
    let sending = Sending {
        device: viewer.device.clone(),
        scope: format!("redact/{}", request.event_id),
        txn_id: request.txn_id.into(),
    };
    let draft = Draft { redacts: Some(request.event_id), ..Draft::new(&viewer.user, REDACTION, None, content)? };
    send_event(&hs, &request.room_id, draft, Some(sending)).await.map(redact::Response::new)
}

/// ruma would call a version with an odd name malformed, where clients expect to hear that it is not supported.
#[derive(Deserialize)]
struct Upgrade {
    new_version: String,
    #[serde(default)]
    additional_creators: Vec<OwnedUserId>,
}

async fn upgrade(hs: Hs, viewer: Viewer, request: Custom<upgrade::Request, IgnoredAny, Upgrade>) -> Result<Json> {
    let (room, Upgrade { new_version, additional_creators }) = (request.arg::<OwnedRoomId>(0)?, request.body);
    let version =
        new_version.try_into().map_err(|error| Error::bad_request(ErrorCode::UnsupportedRoomVersion, error))?;
    let bill = rates::for_room(&hs, &viewer, &[])?;
    let new = weft_services::upgrade::upgrade(&hs, &viewer.user, &room, version, additional_creators);
    Json::from_ruma(upgrade::Response::new(bill.settle(new.await)?))
}

//! The handshakes by which other servers' users join, knock, leave and invite.

use http::{Method, Response};
use ruma::{
    OwnedRoomId, OwnedServerName, OwnedUserId,
    api::federation::{
        membership::{
            RawStrippedState, create_invite, create_join_event::v2 as send_join, create_knock_event::v1 as send_knock,
            create_leave_event::v2 as send_leave, prepare_join_event::v1 as make_join,
            prepare_knock_event::v1 as make_knock, prepare_leave_event::v1 as make_leave,
        },
        thirdparty::exchange_invite::v1 as exchange,
    },
};
use serde::Deserialize;
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};
use weft_actors::Hs;
use weft_event::Membership;
use weft_federation::Fields;
use weft_services::membership;
use weft_store::{Error, Result, version};

use crate::http::{Anyone, Body, Call, Json, Router, Signed, respond};

/// Anyone may call `onbind`, and each of its invites can cost a request.
const MAX_BOUND_INVITES: usize = 100;

pub fn routes(router: &mut Router) {
    router.add(make_join).add(send_join).add(make_leave).add(send_leave);
    // The spec has PUT, but Synapse takes only POST, so that is what identity servers send.
    for method in [Method::PUT, Method::POST] {
        router.raw(method, "/_matrix/federation/v1/3pid/onbind", on_bind);
    }
    router.raw(Method::PUT, "/_matrix/federation/v2/invite/{room}/{event}", invite);
    router.add(make_knock).add(send_knock).add(exchange);
}

async fn make_join(hs: Hs, origin: OwnedServerName, request: make_join::Request) -> Result<make_join::Response> {
    let (version, event) =
        membership::make_template(&hs, &origin, &request.room_id, &request.user_id, Membership::Join, &request.ver)
            .await?;
    let mut response = make_join::Response::new(to_raw_value(&event).map_err(Error::invariant)?);
    response.room_version = Some(version);
    Ok(response)
}

async fn send_join(hs: Hs, origin: OwnedServerName, request: send_join::Request) -> Result<send_join::Response> {
    membership::accept_join(&hs, &origin, &request.room_id, &request.event_id, &request.pdu, request.omit_members)
        .await
        .map(send_join::Response::new)
}

async fn make_leave(hs: Hs, origin: OwnedServerName, request: make_leave::Request) -> Result<make_leave::Response> {
    let (room, user) = (&request.room_id, &request.user_id);
    let (version, event) =
        membership::make_template(&hs, &origin, room, user, Membership::Leave, &version::SUPPORTED).await?;
    Ok(make_leave::Response::new(Some(version), to_raw_value(&event).map_err(Error::invariant)?))
}

async fn send_leave(hs: Hs, origin: OwnedServerName, request: send_leave::Request) -> Result<send_leave::Response> {
    membership::accept_leave(&hs, &origin, &request.room_id, &request.event_id, &request.pdu).await?;
    Ok(send_leave::Response::new())
}

/// ruma's type would refuse the invite for one odd item in its preview.
async fn invite(call: Call, request: Signed) -> Result<Response<Body>> {
    let (hs, origin, room, id, body) = super::legacy::signed(call, request)?;
    let body: Fields = serde_json::from_str(body.get()).map_err(Error::bad_json)?;
    let parts = body.get("room_version").zip(body.get::<Box<RawValue>>("event"));
    let (version, event) = parts.ok_or_else(|| Error::bad_json("An invite needs a `room_version` and an `event`."))?;
    let preview = body.list("invite_room_state");
    let signed = membership::accept_invite(&hs, &origin, (&room, &id), Some(version), &event, &preview).await?;
    respond(create_invite::v2::Response::new(signed))
}

async fn make_knock(hs: Hs, origin: OwnedServerName, request: make_knock::Request) -> Result<make_knock::Response> {
    let (room, user) = (&request.room_id, &request.user_id);
    let (version, event) = membership::make_template(&hs, &origin, room, user, Membership::Knock, &request.ver).await?;
    Ok(make_knock::Response::new(version, to_raw_value(&event).map_err(Error::invariant)?))
}

async fn send_knock(hs: Hs, origin: OwnedServerName, request: send_knock::Request) -> Result<send_knock::Response> {
    let preview = membership::accept_knock(&hs, &origin, &request.room_id, &request.event_id, &request.pdu).await?;
    Ok(send_knock::Response::new(preview.into_iter().map(RawStrippedState::Pdu).collect()))
}

#[derive(Deserialize)]
struct Bound {
    #[serde(default)]
    invites: Vec<BoundInvite>,
}

#[derive(Deserialize)]
struct BoundInvite {
    room_id: OwnedRoomId,
    sender: OwnedUserId,
    mxid: OwnedUserId,
    signed: Value,
}

/// Every invite is tried, and the first failure is the answer.
async fn on_bind(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    let Bound { invites } = call.json().await?;
    if invites.len() > MAX_BOUND_INVITES {
        return Err(Error::too_large(format!("A request may hold {MAX_BOUND_INVITES} invites.")));
    }
    let mut outcome = Ok(());
    for BoundInvite { room_id, sender, mxid, signed } in invites {
        outcome = outcome.and(membership::claim_third_party_invite(&call.hs, &room_id, &sender, &mxid, signed).await);
    }
    outcome.and_then(|()| respond(Json::empty()))
}

async fn exchange(hs: Hs, origin: OwnedServerName, request: exchange::Request) -> Result<exchange::Response> {
    let content: Value = request.content.deserialize_as_unchecked().map_err(Error::bad_json)?;
    let (signed, room) = (content["third_party_invite"]["signed"].clone(), &request.room_id);
    membership::exchange_third_party_invite(&hs, &origin, room, &request.sender, &request.state_key, signed).await?;
    Ok(exchange::Response::new())
}

//! The first versions of the membership handshakes, which wrap their answer as `[200, answer]`.

use std::collections::BTreeMap;

use http::{Method, Response};
use ruma::{OwnedEventId, OwnedRoomId, OwnedServerName, serde::JsonObject};
use serde_json::value::RawValue;
use weft_actors::Hs;
use weft_federation::Fields;
use weft_services::membership;
use weft_store::{Error, Result};

use crate::http::{Body, Call, Router, Signed, json};

pub fn routes(router: &mut Router) {
    router
        .raw(Method::PUT, "/_matrix/federation/v1/send_join/{room}/{event}", send_join)
        .raw(Method::PUT, "/_matrix/federation/v1/send_leave/{room}/{event}", send_leave)
        .raw(Method::PUT, "/_matrix/federation/v1/invite/{room}/{event}", invite);
}

pub(super) fn signed(
    call: Call,
    Signed(origin, body): Signed,
) -> Result<(Hs, OwnedServerName, OwnedRoomId, OwnedEventId, Box<RawValue>)> {
    let Call { hs, args, .. } = call;
    let room = args[0].as_str().try_into().map_err(Error::invalid_param)?;
    let event = args[1].as_str().try_into().map_err(Error::invalid_param)?;
    Ok((hs, origin, room, event, serde_json::from_slice(&body).map_err(Error::bad_json)?))
}

async fn send_join(call: Call, request: Signed) -> Result<Response<Body>> {
    let (hs, origin, room, event, pdu) = signed(call, request)?;
    let answer = membership::accept_join(&hs, &origin, &room, &event, &pdu, false).await?;
    json((200, answer))
}

async fn send_leave(call: Call, request: Signed) -> Result<Response<Body>> {
    let (hs, origin, room, event, pdu) = signed(call, request)?;
    membership::accept_leave(&hs, &origin, &room, &event, &pdu).await?;
    json((200, JsonObject::new()))
}

/// This route implies room version 1 or 2. The body is the event, with its preview in `unsigned`.
async fn invite(call: Call, request: Signed) -> Result<Response<Body>> {
    let (hs, origin, room, event, pdu) = signed(call, request)?;
    let unsigned = serde_json::from_str::<Fields>(pdu.get()).map_err(Error::bad_json)?.get::<Fields>("unsigned");
    let preview = unsigned.map(|unsigned| unsigned.list("invite_room_state")).unwrap_or_default();
    let signed = membership::accept_invite(&hs, &origin, (&room, &event), None, &pdu, &preview).await?;
    json((200, BTreeMap::from([("event", signed)])))
}

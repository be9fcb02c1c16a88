//! The first versions of the membership handshakes, which wrap their answer as `[200, answer]`.

use http::{Method, Response};
use ruma::{OwnedEventId, OwnedRoomId, OwnedServerName, RoomVersionId, serde::JsonObject};
use serde_json::value::RawValue;
use weft_actors::Hs;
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

/// By the spec, this route implies room version 1 or 2, and Weft speaks neither.
async fn invite(call: Call, request: Signed) -> Result<Response<Body>> {
    signed(call, request)?;
    Err(membership::incompatible(&RoomVersionId::V1))
}

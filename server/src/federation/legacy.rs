//! The first versions of the membership handshakes, which wrap their answer as `[200, answer]`.

use http::{Method, Response};
use ruma::{
    OwnedEventId, OwnedRoomId, OwnedServerName, RoomVersionId, api::federation::authentication::ServerSignatures,
    serde::JsonObject,
};
use serde_json::value::RawValue;
use weft_actors::Hs;
use weft_services::membership;
use weft_store::{Error, Result};

use crate::http::{Admission, Body, Call, RateLimited, Router, Scheme, json};

pub fn routes(router: &mut Router) {
    router
        .raw(Method::PUT, "/_matrix/federation/v1/send_join/{room}/{event}", send_join)
        .raw(Method::PUT, "/_matrix/federation/v1/send_leave/{room}/{event}", send_leave)
        .raw(Method::PUT, "/_matrix/federation/v1/invite/{room}/{event}", invite);
}

pub(super) async fn signed(mut call: Call) -> Result<(Hs, OwnedServerName, OwnedRoomId, OwnedEventId, Box<RawValue>)> {
    let body = call.body(ServerSignatures::MAX_BODY_BYTES).await?;
    let Call { hs, request, args, .. } = call;
    let request = request.map(|_| &body[..]);
    let origin = ServerSignatures::identify(&hs, &request).await?;
    origin.charge_rate(Admission::of(&request)?)?;
    let room = args[0].as_str().try_into().map_err(Error::invalid_param)?;
    let event = args[1].as_str().try_into().map_err(Error::invalid_param)?;
    Ok((hs, origin, room, event, serde_json::from_slice(&body).map_err(Error::bad_json)?))
}

async fn send_join(call: Call) -> Result<Response<Body>> {
    let (hs, origin, room, event, pdu) = signed(call).await?;
    let answer = membership::accept_join(&hs, &origin, &room, &event, &pdu, false).await?;
    json((200, answer))
}

async fn send_leave(call: Call) -> Result<Response<Body>> {
    let (hs, origin, room, event, pdu) = signed(call).await?;
    membership::accept_leave(&hs, &origin, &room, &event, &pdu).await?;
    json((200, JsonObject::new()))
}

/// By the spec, this route implies room version 1 or 2, and Weft speaks neither.
async fn invite(call: Call) -> Result<Response<Body>> {
    signed(call).await?;
    Err(membership::incompatible(&RoomVersionId::V1))
}

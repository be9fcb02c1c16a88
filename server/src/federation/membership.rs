//! The handshakes by which other servers' users join, leave and invite.

use ruma::{
    OwnedServerName,
    api::federation::membership::{
        create_invite::v2 as invite, create_join_event::v2 as send_join, create_leave_event::v2 as send_leave,
        prepare_join_event::v1 as make_join, prepare_leave_event::v1 as make_leave,
    },
};
use serde_json::value::to_raw_value;
use weft_actors::{
    Error, Hs, Result, membership,
    room::{Membership, version},
};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.add(make_join).add(send_join).add(make_leave).add(send_leave).add(invite);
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
    membership::accept_join(&hs, &origin, &request.room_id, &request.event_id, &request.pdu)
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

async fn invite(hs: Hs, origin: OwnedServerName, request: invite::Request) -> Result<invite::Response> {
    let preview = request.invite_room_state.iter().filter_map(|event| to_raw_value(event).ok()).collect();
    let path = (&*request.room_id, &*request.event_id);
    membership::accept_invite(&hs, &origin, path, request.room_version, &request.event, preview)
        .await
        .map(invite::Response::new)
}

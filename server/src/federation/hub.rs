//! Submissions to a room's hub.

use ruma::{OwnedRoomId, OwnedServerName, api::federation::authentication::ServerSignatures, metadata};
use serde::de::IgnoredAny;
use weft_actors::Hs;
use weft_services::hub::{self, Submission};
use weft_store::Result;

use crate::http::{Custom, Json, Router};

struct Submit;

metadata! {
    @for Submit,
    method: POST,
    rate_limited: false,
    authentication: ServerSignatures,
    path: "/_matrix/federation/unstable/org.weft.hub/submit/{room_id}",
}

pub fn routes(router: &mut Router) {
    router.add(submit);
}

async fn submit(hs: Hs, origin: OwnedServerName, request: Custom<Submit, IgnoredAny, Submission>) -> Result<Json> {
    let room: OwnedRoomId = request.arg(0)?;
    Json::of(hub::answer(&hs, &origin, &room, request.body).await?)
}

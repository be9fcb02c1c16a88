//! Whom this server follows in a hub room.

use ruma::{OwnedRoomId, api::auth_scheme::AccessToken, metadata};
use serde::de::IgnoredAny;
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::hub;
use weft_store::Result;

use crate::http::{Custom, Json, Router};

struct Status;

metadata! {
    @for Status,
    method: GET,
    rate_limited: false,
    authentication: AccessToken,
    path: "/_matrix/client/unstable/org.weft.hub/rooms/{room_id}",
}

pub fn routes(router: &mut Router) {
    router.open_to(Callers::SUSPENDED).add(status);
}

async fn status(hs: Hs, viewer: Viewer, request: Custom<Status, IgnoredAny>) -> Result<Json> {
    Json::of(hub::status(&hs, &viewer, &request.arg::<OwnedRoomId>(0)?).await?)
}

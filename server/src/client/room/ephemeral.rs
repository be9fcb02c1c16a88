//! Receipts, read markers, typing and presence.

use std::time::Duration;

use ruma::{
    OwnedRoomId, OwnedUserId,
    api::client::{
        presence::{get_presence::v3 as get_presence, set_presence::v3 as set_presence},
        read_marker::set_read_marker::v3 as read_markers,
        receipt::create_receipt::v3 as receipt,
        typing::create_typing_event::v3 as set_typing,
    },
    events::receipt::ReceiptThread,
};
use serde::{Deserialize, de::IgnoredAny};
use weft_accounts::{account_data::FULLY_READ, user::Callers};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::ephemeral::{
    presence,
    receipts::{self, PRIVATE, PUBLIC},
    typing,
};
use weft_store::{Error, Result};

use crate::client::account::account_data::own;
use crate::http::{Custom, Json, Router};

pub fn routes(router: &mut Router) {
    router.add(set_typing);
    router.open_to(Callers::SUSPENDED).add(receipt).add(read_markers).add(get_presence).add(set_presence);
}

async fn receipt(hs: Hs, viewer: Viewer, request: receipt::Request) -> Result<receipt::Response> {
    let markers = vec![(request.receipt_type.to_string(), request.event_id)];
    receipts::mark(&hs, &viewer.user, &request.room_id, &request.thread, markers).await?;
    Ok(receipt::Response::new())
}

async fn read_markers(hs: Hs, viewer: Viewer, request: read_markers::Request) -> Result<read_markers::Response> {
    let markers =
        [(FULLY_READ, request.fully_read), (PUBLIC, request.read_receipt), (PRIVATE, request.private_read_receipt)];
    let markers = markers.into_iter().filter_map(|(kind, event)| Some((kind.to_owned(), event?))).collect();
    receipts::mark(&hs, &viewer.user, &request.room_id, &ReceiptThread::Unthreaded, markers).await?;
    Ok(read_markers::Response::new())
}

/// The time-out is optional, which it is not in ruma's type, and may be any number.
#[derive(Deserialize)]
struct Typing {
    typing: bool,
    timeout: Option<f64>,
}

async fn set_typing(hs: Hs, viewer: Viewer, request: Custom<set_typing::Request, IgnoredAny, Typing>) -> Result<Json> {
    let (room, user): (OwnedRoomId, OwnedUserId) = (request.arg(0)?, request.arg(1)?);
    own(&viewer, &user)?;
    let timeout = request.body.timeout.map(|ms| Duration::from_millis(ms as u64));
    typing::set(&hs, &room, user, request.body.typing, timeout).await?;
    Ok(Json::empty())
}

async fn get_presence(hs: Hs, viewer: Viewer, request: Custom<get_presence::Request, IgnoredAny>) -> Result<Json> {
    Json::of(presence::get(&hs, &viewer, &request.arg::<OwnedUserId>(0)?)?)
}

async fn set_presence(hs: Hs, viewer: Viewer, request: set_presence::Request) -> Result<set_presence::Response> {
    own(&viewer, &request.user_id)?;
    let status = serde_json::from_value(request.presence.as_str().into()).map_err(Error::invalid_param)?;
    presence::set(&hs, &viewer, status, request.status_msg).await?;
    Ok(set_presence::Response::new())
}

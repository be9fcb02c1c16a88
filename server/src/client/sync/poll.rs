//! `/sync` in its classic, sliding and deprecated forms, and filters.

use ruma::{
    OwnedEventId, OwnedRoomId,
    api::{
        auth_scheme::AccessToken,
        client::{
            filter::{create_filter::v3 as create_filter, get_filter::v3 as get_filter},
            peeking::{get_current_state::v3 as room_initial_sync, listen_to_new_events::v3 as events},
            sync::sync_events::{v3, v5},
        },
    },
    metadata,
};
use serde::de::IgnoredAny;
use weft_accounts::user::{self, Callers};
use weft_actors::Hs;
use weft_room::{RoomView, Viewer};
use weft_store::Result;
use weft_sync::{
    classic,
    legacy::{self, EventsRequest, InitialRequest},
    sliding,
};

use crate::{
    client::{
        account::account_data::own,
        untyped::{AnyAnswer, AsSent},
    },
    http::{Class, Custom, Json, Router},
};

pub fn routes(router: &mut Router) {
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(sync).add(create_filter).add(get_filter);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).classed(Class::Read, |router| router.add(sliding_sync));
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(events).add(one_event).add(room_initial_sync);
    router.open_to(Callers::SUSPENDED).add(initial_sync);
}

async fn sync(hs: Hs, viewer: Viewer, request: Custom<v3::Request, classic::Request>) -> Result<Json> {
    Json::of(classic::sync(&hs, &viewer, request.query).await?)
}

async fn sliding_sync(
    hs: Hs,
    viewer: Viewer,
    request: Custom<v5::Request, sliding::Query, sliding::Request>,
) -> Result<Json> {
    Json::of(sliding::sync(&hs, &viewer, request.query, request.body).await?)
}

async fn create_filter(
    hs: Hs,
    viewer: Viewer,
    sent: AsSent<create_filter::Request>,
) -> Result<create_filter::Response> {
    user::save_filter(&hs, own(&viewer, &sent.parsed.user_id)?, &sent.body()?).await.map(create_filter::Response::new)
}

async fn get_filter(hs: Hs, viewer: Viewer, AnyAnswer(request): AnyAnswer<get_filter::Request>) -> Result<Json> {
    Json::of(user::load_filter(&hs.reader(), own(&viewer, &request.user_id)?, &request.filter_id)?)
}

async fn events(hs: Hs, viewer: Viewer, request: Custom<events::Request, EventsRequest>) -> Result<Json> {
    Json::of(legacy::events(&hs, &viewer, request.query).await?)
}

struct OneEvent;
metadata! {
    @for OneEvent,
    method: GET,
    rate_limited: false,
    authentication: AccessToken,
    history: {
        1.0 => "/_matrix/client/r0/events/{event_id}",
        1.1 => "/_matrix/client/v3/events/{event_id}",
    }
}

async fn one_event(hs: Hs, viewer: Viewer, request: Custom<OneEvent, IgnoredAny>) -> Result<Json> {
    Json::of(RoomView::event_anywhere(&hs, &viewer, &request.arg::<OwnedEventId>(0)?)?)
}

struct InitialSync;
metadata! {
    @for InitialSync,
    method: GET,
    rate_limited: false,
    authentication: AccessToken,
    history: {
        1.0 => "/_matrix/client/r0/initialSync",
        1.1 => "/_matrix/client/v3/initialSync",
    }
}

async fn initial_sync(hs: Hs, viewer: Viewer, request: Custom<InitialSync, InitialRequest>) -> Result<Json> {
    for room in viewer.joined_rooms(&hs)? {
        weft_room::await_members(&hs, &room).await?;
    }
    hs.read(|| Json::of(legacy::initial_sync(&hs, &viewer, &request.query)?)).await
}

async fn room_initial_sync(
    hs: Hs,
    viewer: Viewer,
    request: Custom<room_initial_sync::Request, InitialRequest>,
) -> Result<Json> {
    let room = request.arg::<OwnedRoomId>(0)?;
    viewer.await_members(&hs, &room).await?;
    hs.read(|| Json::of(legacy::room_initial_sync(&hs, &viewer, &room, &request.query)?)).await
}

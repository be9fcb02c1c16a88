//! A stretch of a room with its state: around one event, or at the end.

use ruma::{
    api::client::{
        context::get_context::v3 as context,
        filter::RoomEventFilter,
        peeking::get_current_state::v3::{self as initial_sync, PaginationChunk},
        room::Visibility,
    },
    events::{AnyStateEvent, AnyTimelineEvent},
    serde::Raw,
};
use serde::Serialize;
use weft_actors::{
    Hs, Result,
    account_data::Item,
    db::Direction,
    directory::public,
    room::{Membership, RoomView, Viewer},
};

use super::untyped::{Json, Loose};
use crate::http::Router;

const RECENT_EVENTS: usize = 20;

pub fn routes(router: &mut Router) {
    router.add(context).add(initial_sync);
}

async fn context(hs: Hs, viewer: Viewer, Loose(request, _): Loose<context::Request>) -> Result<Json> {
    /// Unlike ruma's, it keeps its empty lists, which matrix-js-sdk reads unchecked.
    #[derive(Serialize)]
    struct Response {
        start: String,
        end: String,
        state: Vec<Raw<AnyStateEvent>>,
        event: Raw<AnyTimelineEvent>,
        events_before: Vec<Raw<AnyTimelineEvent>>,
        events_after: Vec<Raw<AnyTimelineEvent>>,
    }
    let limit = usize::try_from(request.limit).unwrap_or(usize::MAX);
    let view = RoomView::open(&hs, &viewer, &request.room_id)?;
    let context = view.context(&request.event_id, (limit / 2, limit - limit / 2), &request.filter)?;
    Json::of(Response {
        start: context.start.to_string(),
        end: context.end.to_string(),
        state: view.state_in(&context, &request.filter)?,
        event: context.event,
        events_before: context.before,
        events_after: context.after,
    })
}

async fn initial_sync(hs: Hs, viewer: Viewer, Loose(request, _): Loose<initial_sync::Request>) -> Result<Json> {
    #[derive(Serialize)]
    struct Response {
        room_id: ruma::OwnedRoomId,
        #[serde(skip_serializing_if = "Option::is_none")]
        membership: Option<Membership>,
        messages: PaginationChunk,
        state: Vec<Raw<AnyStateEvent>>,
        visibility: Visibility,
        account_data: Vec<Item>,
    }
    let view = RoomView::open(&hs, &viewer, &request.room_id)?;
    let mut page = view.page(None, None, Direction::Backward, RECENT_EVENTS, &RoomEventFilter::default())?;
    page.events.reverse();
    let mut messages = PaginationChunk::new(page.events, page.start.to_string());
    messages.start = page.end.map(|start| start.to_string());
    Json::of(Response {
        membership: view.own_membership()?,
        messages,
        state: view.state()?,
        visibility: if public::is_published(&hs, &request.room_id)? { Visibility::Public } else { Visibility::Private },
        account_data: view.account_data()?,
        room_id: request.room_id,
    })
}

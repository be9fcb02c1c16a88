//! The stretch of a room around one event, with its state.

use ruma::{
    api::client::context::get_context::v3 as context,
    events::{AnyStateEvent, AnyTimelineEvent},
    serde::Raw,
};
use serde::Serialize;
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::{RoomView, Viewer};
use weft_store::Result;

use crate::client::untyped::AnyAnswer;
use crate::http::{Json, Router};

pub fn routes(router: &mut Router) {
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(context);
}

async fn context(hs: Hs, viewer: Viewer, AnyAnswer(request): AnyAnswer<context::Request>) -> Result<Json> {
    viewer.await_members(&hs, &request.room_id).await?;
    hs.read(|| around(&RoomView::open(&hs, &viewer, &request.room_id)?, &request)).await
}

pub(crate) fn around(view: &RoomView<'_>, request: &context::Request) -> Result<Json> {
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

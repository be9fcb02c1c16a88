//! Reading a room.

use http::Response;
use ruma::{
    api::client::{
        membership::{
            forget_room::v3 as forget, get_member_events::v3 as members, joined_members::v3 as joined_members,
            joined_rooms::v3 as joined_rooms,
        },
        message::get_message_events::v3 as messages,
        room::get_room_event::v3 as event,
        state::{
            get_state_event_for_key::v3::{self as state_event, StateEventFormat},
            get_state_events::v3 as state,
        },
    },
    events::room::member::MembershipState,
    serde::Raw,
};
use serde_json::json;
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_event::Membership;
use weft_room::{RoomView, Viewer};
use weft_store::{Error, Result, limits::Allowance};

use crate::{
    client::untyped::{AnyAnswer, AsSent, Messages},
    http::{Admission, Body, Json, Router, streamed},
    paging::direction,
};

pub fn routes(router: &mut Router) {
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(event).add(messages).add(state_event);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add_admitted(state).add_admitted(members);
    router.open_to(Callers::SUSPENDED).add(joined_members).add(joined_rooms).add(forget);
}

async fn event(hs: Hs, viewer: Viewer, request: event::Request) -> Result<event::Response> {
    let event = hs.read(|| RoomView::open_for_event(&hs, &viewer, &request.room_id)?.event(&request.event_id));
    event.await.map(event::Response::new)
}

async fn messages(hs: Hs, viewer: Viewer, asked: Messages) -> Result<messages::Response> {
    let Messages(request, _) = &asked;
    let (direction, limit) = (direction(request.dir), usize::try_from(request.limit).unwrap_or(usize::MAX));
    weft_federation::fill_page(&hs, &viewer, &request.room_id, request.from.as_deref(), direction, limit).await?;
    hs.read(|| page(&RoomView::open(&hs, &viewer, &request.room_id)?, &asked)).await
}

pub(crate) fn page(view: &RoomView<'_>, Messages(request, relations): &Messages) -> Result<messages::Response> {
    let (from, to) = (request.from.as_deref(), request.to.as_deref());
    let limit = usize::try_from(request.limit).unwrap_or(usize::MAX);
    let page = view.page(from, to, direction(request.dir), limit, &request.filter, relations)?;
    let mut response = messages::Response::new();
    response.start = request.from.clone().unwrap_or_else(|| page.start.to_string());
    response.end = page.end.map(|end| end.to_string());
    response.chunk = page.events;
    response.state = page.state;
    Ok(response)
}

async fn state(hs: Hs, viewer: Viewer, request: state::Request, admission: Admission) -> Result<Response<Body>> {
    viewer.await_members(&hs, &request.room_id).await?;
    let viewer = viewer.within(Allowance::default());
    let answer = streamed(admission, |sink| async move {
        let view = RoomView::open(&hs, &viewer, &request.room_id)?;
        sink.send_list("", hs.read(|| view.state_events::<()>()).await?, "").await
    });
    answer.await
}

async fn state_event(hs: Hs, viewer: Viewer, sent: AsSent<state_event::Request>) -> Result<state_event::Response> {
    let AsSent { parsed: request, event_type: kind, .. } = sent;
    if kind == weft_event::MEMBER && request.state_key != viewer.user.as_str() {
        viewer.await_members(&hs, &request.room_id).await?;
    }
    let view = RoomView::open(&hs, &viewer, &request.room_id)?;
    let found = match request.format {
        StateEventFormat::Event => view.state_event::<()>(&kind, &request.state_key)?.map(Raw::into_json),
        _ => view.state_content(&kind, &request.state_key)?,
    };
    found.map(state_event::Response::new).ok_or_else(|| Error::not_found("The room has no such state."))
}

async fn members(hs: Hs, viewer: Viewer, request: members::Request, admission: Admission) -> Result<Response<Body>> {
    viewer.await_members(&hs, &request.room_id).await?;
    let viewer = viewer.within(Allowance::default());
    let answer = streamed(admission, |sink| async move {
        let is = |membership: Membership, asked: &MembershipState| json!(membership) == asked.as_str();
        let wanted = |membership: Membership| match (&request.membership, &request.not_membership) {
            (None, None) => true,
            (only, not) => {
                only.as_ref().is_some_and(|only| is(membership, only))
                    || not.as_ref().is_some_and(|not| !is(membership, not))
            }
        };
        let view = RoomView::open(&hs, &viewer, &request.room_id);
        if view.is_err()
            && request.at.is_some()
            && let Some(invited) = weft_room::view::InvitedView::open(&hs, &viewer, &request.room_id)?
        {
            return sink.send_list(r#"{"chunk":"#, hs.read(|| invited.members::<()>(wanted)).await?, "}").await;
        }
        let view = view?;
        sink.send_list(r#"{"chunk":"#, hs.read(|| view.members::<()>(request.at.as_deref(), wanted)).await?, "}").await
    });
    answer.await
}

/// ruma's response leaves out a missing name or avatar, which clients expect as null.
async fn joined_members(
    hs: Hs,
    viewer: Viewer,
    AnyAnswer(request): AnyAnswer<joined_members::Request>,
) -> Result<Json> {
    let viewer = weft_services::appservice::stand_in(&hs, viewer, &request.room_id)?;
    viewer.await_members(&hs, &request.room_id).await?;
    hs.read(|| Json::field("joined", RoomView::open(&hs, &viewer, &request.room_id)?.joined_members()?)).await
}

async fn joined_rooms(hs: Hs, viewer: Viewer, _: joined_rooms::Request) -> Result<joined_rooms::Response> {
    viewer.joined_rooms(&hs).map(joined_rooms::Response::new)
}

async fn forget(hs: Hs, viewer: Viewer, request: forget::Request) -> Result<forget::Response> {
    weft_room::forget(&hs, &viewer.user, &request.room_id).await?;
    Ok(forget::Response::new())
}

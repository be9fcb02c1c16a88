//! Reporting events, rooms and users.

use ruma::api::client::{
    reporting::report_user::v3 as user,
    room::{report_content::v3 as event, report_room::v3 as room},
};
use weft_accounts::user::Callers;
use weft_actors::{
    Hs,
    reports::{Subject, report},
};
use weft_room::Viewer;
use weft_store::Result;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.open_to(Callers::SUSPENDED).add(event).add(room).add(user);
}

async fn event(hs: Hs, viewer: Viewer, request: event::Request) -> Result<event::Response> {
    report(&hs, &viewer, Subject::Event(request.room_id, request.event_id), request.reason.unwrap_or_default()).await?;
    Ok(event::Response::new())
}

async fn room(hs: Hs, viewer: Viewer, request: room::Request) -> Result<room::Response> {
    report(&hs, &viewer, Subject::Room(request.room_id), request.reason).await?;
    Ok(room::Response::new())
}

async fn user(hs: Hs, viewer: Viewer, request: user::Request) -> Result<user::Response> {
    report(&hs, &viewer, Subject::User(request.user_id), request.reason).await?;
    Ok(user::Response::new())
}

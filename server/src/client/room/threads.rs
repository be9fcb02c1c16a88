//! Subscriptions to threads (MSC4306), and paging through their changes (MSC4308).

use http::{Method, Response};
use ruma::{EventId, OwnedEventId, RoomId};
use serde::Deserialize;
use weft_accounts::{
    account_data::threads::{self, Thread},
    user::Callers,
};
use weft_room::Viewer;
use weft_store::{Error, Result};

use crate::http::{Body, Call, Json, Router, json, respond};

const PATH: &str = "/_matrix/client/unstable/io.element.msc4306/rooms/{room_id}/thread/{event_id}/subscription";

pub fn routes(router: &mut Router) {
    let mut router = router.open_to(Callers::SUSPENDED);
    router.raw(Method::GET, PATH, get).raw(Method::PUT, PATH, subscribe).raw(Method::DELETE, PATH, unsubscribe);
    router.raw(Method::GET, "/_matrix/client/unstable/io.element.msc4308/thread_subscriptions", changes);
}

fn thread(call: &Call) -> Result<Thread> {
    let room = RoomId::parse(&call.args[0]).map_err(Error::invalid_param)?;
    Ok((room, EventId::parse(&call.args[1]).map_err(Error::invalid_param)?))
}

async fn get(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    respond(Json::field("automatic", threads::get(&call.hs, &viewer, &thread(&call)?)?)?)
}

async fn subscribe(mut call: Call, viewer: Viewer) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Asked {
        automatic: Option<OwnedEventId>,
    }
    let Asked { automatic } = call.json().await?;
    threads::subscribe(&call.hs, &viewer, thread(&call)?, automatic).await?;
    respond(Json::empty())
}

async fn unsubscribe(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    threads::unsubscribe(&call.hs, &viewer, thread(&call)?).await?;
    respond(Json::empty())
}

async fn changes(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let (hs, query) = (&call.hs, call.query()?);
    json(hs.read(|| weft_sync::threads::page(&hs.reader(), &viewer.user, &query)).await?)
}

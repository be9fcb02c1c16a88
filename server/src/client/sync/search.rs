//! Finding messages and people.

use std::collections::BTreeMap;

use ruma::{
    OwnedRoomId, UInt,
    api::client::{
        membership::get_mutual_rooms::v1 as mutual_rooms, search::search_events::v3 as events,
        user_directory::search_users::v3 as users,
    },
};
use serde_json::Value;
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::{Viewer, find_people};
use weft_store::{Error, Result};
use weft_sync::search::{Search, search};

use crate::{
    client::untyped::{AnyAnswer, AsSent},
    http::{Class, Json, Router},
};

const MUTUAL_ROOMS_PAGE: usize = 500;

pub fn routes(router: &mut Router) {
    router.open_to(Callers::SUSPENDED).add(mutual_rooms).classed(Class::Costly, |router| router.add(events).add(users));
}

async fn events(hs: Hs, viewer: Viewer, AnyAnswer(sent): AnyAnswer<AsSent<events::Request>>) -> Result<Json> {
    let (body, request) = (Value::from(sent.body()?), sent.parsed);
    let mut categories = BTreeMap::new();
    if let Some(criteria) = request.search_categories.room_events {
        // ruma reads a missing `event_context` as an empty one, which asks for five events on each side.
        let with_context = body["search_categories"]["room_events"]["event_context"].is_object();
        let found = search(&hs, viewer, Search { criteria, with_context, from: request.next_batch }).await?;
        categories.insert("room_events", found);
    }
    Json::field("search_categories", categories)
}

async fn users(hs: Hs, viewer: Viewer, request: users::Request) -> Result<users::Response> {
    let limit = usize::try_from(request.limit).unwrap_or(usize::MAX);
    let (people, limited) = find_people(&hs, viewer, &request.search_term, limit).await?;
    let users = people.into_iter().map(|(id, appearance)| {
        let mut user = users::User::new(id);
        (user.display_name, user.avatar_url) = (appearance.display_name, appearance.avatar_url.map(Into::into));
        user
    });
    Ok(users::Response::new(users.collect(), limited))
}

async fn mutual_rooms(hs: Hs, viewer: Viewer, request: mutual_rooms::Request) -> Result<mutual_rooms::Response> {
    if request.user_id == viewer.user || request.user_id.validate_historical().is_err() {
        return Err(Error::invalid_param("`user_id` must be another user's ID."));
    }
    let from =
        request.from.map(OwnedRoomId::try_from).transpose().map_err(|_| Error::invalid_param("Unknown token."))?;
    let mut rooms = hs.read(|| viewer.rooms_shared_with(&hs, &request.user_id)).await?;
    let count = UInt::try_from(rooms.len()).unwrap_or(UInt::MAX);
    rooms.retain(|room| from.as_ref().is_none_or(|from| room >= from));
    let next = rooms.get(MUTUAL_ROOMS_PAGE).map(ToString::to_string);
    rooms.truncate(MUTUAL_ROOMS_PAGE);
    let mut response = mutual_rooms::Response::new(count, rooms);
    response.next_batch = next;
    Ok(response)
}

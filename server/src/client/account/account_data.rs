//! Account data and tags.

use ruma::{
    UserId,
    api::client::{
        config::{
            get_global_account_data::v3 as get_global, get_room_account_data::v3 as get_in_room,
            set_global_account_data::v3 as set_global, set_room_account_data::v3 as set_in_room,
        },
        tag::{create_tag::v3 as create_tag, delete_tag::v3 as delete_tag, get_tags::v3 as get_tags},
    },
    serde::Raw,
};
use weft_accounts::{account_data, user::Callers};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    let mut router = router.open_to(Callers::SUSPENDED);
    router.add(get_global).add(set_global).add(get_in_room).add(set_in_room);
    router.add(get_tags).add(create_tag).add(delete_tag);
}

/// The user that a path names, who must be the one who asks.
pub(crate) fn own<'a>(viewer: &Viewer, user: &'a UserId) -> Result<&'a UserId> {
    if viewer.user == user { Ok(user) } else { Err(Error::forbidden("That belongs to another user.")) }
}

async fn get_global(hs: Hs, viewer: Viewer, request: get_global::Request) -> Result<get_global::Response> {
    let content = account_data::fetch(&hs, own(&viewer, &request.user_id)?, None, &request.event_type.to_string())?;
    Ok(get_global::Response::new(Raw::from_json(content)))
}

async fn set_global(hs: Hs, viewer: Viewer, request: set_global::Request) -> Result<set_global::Response> {
    let (user, kind) = (own(&viewer, &request.user_id)?, request.event_type.to_string());
    account_data::set(&hs, user, None, kind, request.data.json()).await?;
    Ok(set_global::Response::new())
}

async fn get_in_room(hs: Hs, viewer: Viewer, request: get_in_room::Request) -> Result<get_in_room::Response> {
    let (user, kind) = (own(&viewer, &request.user_id)?, request.event_type.to_string());
    Ok(get_in_room::Response::new(Raw::from_json(account_data::fetch(&hs, user, Some(&request.room_id), &kind)?)))
}

async fn set_in_room(hs: Hs, viewer: Viewer, request: set_in_room::Request) -> Result<set_in_room::Response> {
    let (user, kind) = (own(&viewer, &request.user_id)?, request.event_type.to_string());
    account_data::set(&hs, user, Some(request.room_id), kind, request.data.json()).await?;
    Ok(set_in_room::Response::new())
}

async fn get_tags(hs: Hs, viewer: Viewer, request: get_tags::Request) -> Result<get_tags::Response> {
    let tags = account_data::tags(&hs, own(&viewer, &request.user_id)?, &request.room_id)?.into_iter();
    let tags = tags.map(|(tag, info)| (tag.into(), serde_json::from_value(info).unwrap_or_default()));
    Ok(get_tags::Response::new(tags.collect()))
}

async fn create_tag(hs: Hs, viewer: Viewer, request: create_tag::Request) -> Result<create_tag::Response> {
    let info = serde_json::json!(request.tag_info);
    account_data::set_tag(&hs, own(&viewer, &request.user_id)?, request.room_id, request.tag, Some(info)).await?;
    Ok(create_tag::Response::new())
}

async fn delete_tag(hs: Hs, viewer: Viewer, request: delete_tag::Request) -> Result<delete_tag::Response> {
    account_data::set_tag(&hs, own(&viewer, &request.user_id)?, request.room_id, request.tag, None).await?;
    Ok(delete_tag::Response::new())
}

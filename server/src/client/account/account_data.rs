//! Account data and tags.

use http::{Method, Response};
use ruma::{
    RoomId, UserId,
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

use crate::{
    client::untyped::{AnyAnswer, AsSent},
    http::{Body, Call, Json, Router, respond},
};

pub fn routes(router: &mut Router) {
    let mut router = router.open_to(Callers::SUSPENDED);
    router.add(get_global).add(set_global).add(get_in_room).add(set_in_room);
    router.add(get_tags).add(create_tag).add(delete_tag);
    for scope in ["", "/rooms/{room_id}"] {
        let path = format!("/_matrix/client/unstable/org.matrix.msc3391/user/{{user_id}}{scope}/account_data/{{type}}");
        router.raw(Method::DELETE, &path, delete);
    }
}

/// The user that a path names, who must be the one who asks.
pub(crate) fn own<'a>(viewer: &Viewer, user: &'a UserId) -> Result<&'a UserId> {
    if viewer.user == user { Ok(user) } else { Err(Error::forbidden("That belongs to another user.")) }
}

async fn get_global(hs: Hs, viewer: Viewer, sent: AsSent<get_global::Request>) -> Result<get_global::Response> {
    let content = account_data::fetch(&hs.reader(), own(&viewer, &sent.parsed.user_id)?, None, &sent.event_type)?;
    Ok(get_global::Response::new(Raw::from_json(content)))
}

async fn set_global(hs: Hs, viewer: Viewer, sent: AsSent<set_global::Request>) -> Result<set_global::Response> {
    let AsSent { parsed: request, event_type, .. } = sent;
    account_data::set(&hs, own(&viewer, &request.user_id)?, None, event_type, request.data.json()).await?;
    Ok(set_global::Response::new())
}

async fn get_in_room(hs: Hs, viewer: Viewer, sent: AsSent<get_in_room::Request>) -> Result<get_in_room::Response> {
    let user = own(&viewer, &sent.parsed.user_id)?;
    let content = account_data::fetch(&hs.reader(), user, Some(&sent.parsed.room_id), &sent.event_type)?;
    Ok(get_in_room::Response::new(Raw::from_json(content)))
}

async fn set_in_room(hs: Hs, viewer: Viewer, sent: AsSent<set_in_room::Request>) -> Result<set_in_room::Response> {
    let AsSent { parsed: request, event_type, .. } = sent;
    let user = own(&viewer, &request.user_id)?;
    account_data::set(&hs, user, Some(request.room_id), event_type, request.data.json()).await?;
    Ok(set_in_room::Response::new())
}

async fn delete(mut call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let kind = call.args.pop().unwrap_or_default();
    let user = UserId::parse(&call.args[0]).map_err(Error::invalid_param)?;
    let room = call.args.get(1).map(RoomId::parse).transpose().map_err(Error::invalid_param)?;
    account_data::delete(&call.hs, own(&viewer, &user)?, room, kind).await?;
    respond(Json::empty())
}

/// ruma's response would keep only the `order` of each tag.
async fn get_tags(hs: Hs, viewer: Viewer, AnyAnswer(request): AnyAnswer<get_tags::Request>) -> Result<Json> {
    Json::field("tags", account_data::tags(&hs.reader(), own(&viewer, &request.user_id)?, &request.room_id)?)
}

async fn create_tag(hs: Hs, viewer: Viewer, sent: AsSent<create_tag::Request>) -> Result<create_tag::Response> {
    let (info, request) = (sent.body()?, sent.parsed);
    account_data::set_tag(&hs, own(&viewer, &request.user_id)?, request.room_id, request.tag, Some(info)).await?;
    Ok(create_tag::Response::new())
}

async fn delete_tag(hs: Hs, viewer: Viewer, request: delete_tag::Request) -> Result<delete_tag::Response> {
    account_data::set_tag(&hs, own(&viewer, &request.user_id)?, request.room_id, request.tag, None).await?;
    Ok(delete_tag::Response::new())
}

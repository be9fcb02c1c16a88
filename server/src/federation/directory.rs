//! What other servers look up here.

use ruma::{
    OwnedServerName,
    api::error::ErrorCode,
    api::federation::{
        directory::{get_public_rooms::v1 as public_rooms, get_public_rooms_filtered::v1 as search_rooms},
        openid::get_openid_userinfo::v1 as userinfo,
        query::{get_profile_information::v1 as profile, get_room_information::v1 as alias},
        space::get_hierarchy::v1 as hierarchy,
    },
};
use weft_accounts::openid;
use weft_actors::Hs;
use weft_services::directory;
use weft_store::{Error, Result, StoreLayer};

use crate::{
    client::{room::spaces::RoomsPage, untyped::AnyAnswer},
    http::{Class, Custom, Json, Router},
};

pub fn routes(router: &mut Router) {
    router.add(alias).add(profile).add(public_rooms).add(hierarchy).add(userinfo);
    router.classed(Class::Read, |router| router.add(search_rooms));
}

async fn alias(hs: Hs, _: OwnedServerName, request: alias::Request) -> Result<alias::Response> {
    let address = directory::alias::resolve_local(&hs, &request.room_alias).await?;
    Ok(alias::Response::new(address.room, address.servers))
}

async fn profile(hs: Hs, _: OwnedServerName, request: profile::Request) -> Result<profile::Response> {
    let field = request.field.as_ref().map(|field| field.as_str());
    Ok(weft_accounts::profile::local(&hs.reader(), &request.user_id, field)?.into_iter().collect())
}

fn require_open_directory(hs: &StoreLayer) -> Result<()> {
    let open = hs.config.rooms.directory_over_federation;
    if open { Ok(()) } else { Err(Error::forbidden("This server's room directory is closed to other servers.")) }
}

async fn public_rooms(hs: Hs, _: OwnedServerName, request: public_rooms::Request) -> Result<public_rooms::Response> {
    require_open_directory(&hs)?;
    let mut ask = search_rooms::Request::new();
    (ask.limit, ask.since, ask.room_network) = (request.limit, request.since, request.room_network);
    let (page, mut response) =
        (hs.read(|| directory::public::list_local(&hs, &ask)).await?, public_rooms::Response::new());
    (response.chunk, response.total_room_count_estimate) = (page.chunk, page.total_room_count_estimate);
    (response.prev_batch, response.next_batch) = (page.prev_batch, page.next_batch);
    Ok(response)
}

async fn search_rooms(
    hs: Hs,
    _: OwnedServerName,
    AnyAnswer(request): AnyAnswer<search_rooms::Request>,
) -> Result<Json> {
    require_open_directory(&hs)?;
    let page = hs.read(|| directory::public::list_local(&hs, &request)).await?;
    Json::of(RoomsPage::new(&page, |room| room))
}

async fn hierarchy(hs: Hs, origin: OwnedServerName, request: hierarchy::Request) -> Result<hierarchy::Response> {
    directory::summary::for_server(&hs, &origin, &request.room_id, request.suggested_only)
}

#[derive(serde::Deserialize)]
struct OpenIdToken {
    access_token: Option<String>,
}

async fn userinfo(hs: Hs, (): (), request: Custom<userinfo::Request, OpenIdToken>) -> Result<Json> {
    let token = request.query.access_token;
    let token = token.ok_or_else(|| Error::unauthorized(ErrorCode::MissingToken, "The request has no token."))?;
    Json::from_ruma(userinfo::Response::new(openid::holder(&hs, &token)?))
}

//! Finding rooms.

use ruma::api::client::{
    alias::{create_alias::v3 as create_alias, delete_alias::v3 as delete_alias, get_alias::v3 as get_alias},
    room::aliases::v3 as aliases,
};
use weft_accounts::user::Callers;
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::directory::alias;
use weft_store::Result;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.add(create_alias).add(get_alias).add(delete_alias);
    router.open_to(Callers::SUSPENDED).add(aliases);
}

async fn create_alias(hs: Hs, viewer: Viewer, request: create_alias::Request) -> Result<create_alias::Response> {
    alias::create(&hs, &viewer, &request.room_alias, &request.room_id).await?;
    Ok(create_alias::Response::new())
}

async fn get_alias(hs: Hs, (): (), request: get_alias::Request) -> Result<get_alias::Response> {
    let address = alias::resolve(&hs, &request.room_alias).await?;
    Ok(get_alias::Response::new(address.room, address.servers))
}

async fn delete_alias(hs: Hs, viewer: Viewer, request: delete_alias::Request) -> Result<delete_alias::Response> {
    alias::delete(&hs, &viewer, &request.room_alias).await?;
    Ok(delete_alias::Response::new())
}

async fn aliases(hs: Hs, viewer: Viewer, request: aliases::Request) -> Result<aliases::Response> {
    alias::list(&hs, &viewer, &request.room_id).map(aliases::Response::new)
}

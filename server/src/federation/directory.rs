//! What other servers look up here.

use ruma::{
    OwnedServerName,
    api::federation::query::{get_profile_information::v1 as profile, get_room_information::v1 as alias},
};
use weft_actors::{Hs, Result, directory};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.add(alias).add(profile);
}

async fn alias(hs: Hs, _: OwnedServerName, request: alias::Request) -> Result<alias::Response> {
    let address = directory::alias::resolve_local(&hs, &request.room_alias)?;
    Ok(alias::Response::new(address.room, address.servers))
}

async fn profile(hs: Hs, _: OwnedServerName, request: profile::Request) -> Result<profile::Response> {
    let field = request.field.as_ref().map(|field| field.as_str());
    Ok(weft_actors::profile::local(&hs, &request.user_id, field)?.into_iter().collect())
}

//! Who this server is.

use ruma::{
    api::federation::discovery::{get_server_keys::v2 as keys, get_server_version::v1 as version},
    serde::Raw,
};
use serde_json::value::to_raw_value;
use weft_actors::{Error, Hs, Result};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.add(keys).add(version);
}

async fn keys(hs: Hs, (): (), _: keys::Request) -> Result<keys::Response> {
    let published = to_raw_value(&hs.signer.published(hs.now_ms())?).map_err(Error::invariant)?;
    Ok(keys::Response::new(Raw::from_json(published)))
}

async fn version(_: Hs, (): (), _: version::Request) -> Result<version::Response> {
    let (mut response, mut server) = (version::Response::new(), version::Server::new());
    (server.name, server.version) = (Some("Weft".to_owned()), Some(env!("CARGO_PKG_VERSION").to_owned()));
    response.server = Some(server);
    Ok(response)
}

//! Who this server is, where it is, and whose keys it vouches for.

use std::sync::Arc;

use ruma::{
    MilliSecondsSinceUnixEpoch,
    api::federation::discovery::{
        ServerSigningKeys, discover_homeserver as well_known, get_remote_server_keys::v2 as query_one,
        get_remote_server_keys_batch::v2 as query, get_server_keys::v2 as keys, get_server_version::v1 as version,
    },
    serde::Raw,
};
use serde_json::value::to_raw_value;
use weft_actors::Hs;
use weft_federation::{FederationLayer, KeyQuery};
use weft_store::{Error, Result};

use crate::http::{Class, Router};

pub fn routes(router: &mut Router) {
    router.add(keys).add(query_one).add(version).add(well_known).classed(Class::Costly, |router| router.add(query));
}

async fn keys(hs: Hs, (): (), _: keys::Request) -> Result<keys::Response> {
    let published = to_raw_value(&hs.signer.published(hs.now_ms())?).map_err(Error::invariant)?;
    Ok(keys::Response::new(Raw::from_json(published)))
}

async fn vouch(hs: &Arc<FederationLayer>, queries: Vec<KeyQuery>) -> Result<Vec<Raw<ServerSigningKeys>>> {
    let documents = weft_federation::vouch(hs, queries).await?;
    documents.iter().map(|document| to_raw_value(document).map(Raw::from_json).map_err(Error::invariant)).collect()
}

async fn query(hs: Hs, (): (), request: query::Request) -> Result<query::Response> {
    let until = |ts: Option<MilliSecondsSinceUnixEpoch>| ts.map_or(hs.now_ms(), |ts| ts.get().into());
    let queries = request.server_keys.into_iter().map(|(server, keys)| {
        let any = keys.is_empty().then(|| (None, until(None)));
        let keys =
            keys.into_iter().map(|(id, criteria)| (Some(id.to_string()), until(criteria.minimum_valid_until_ts)));
        KeyQuery { server, keys: keys.chain(any).collect() }
    });
    vouch(&hs, queries.collect()).await.map(query::Response::new)
}

async fn query_one(hs: Hs, (): (), request: query_one::Request) -> Result<query_one::Response> {
    let keys = vec![(None, request.minimum_valid_until_ts.get().into())];
    vouch(&hs, vec![KeyQuery { server: request.server_name, keys }]).await.map(query_one::Response::new)
}

async fn version(_: Hs, (): (), _: version::Request) -> Result<version::Response> {
    let (mut response, mut server) = (version::Response::new(), version::Server::new());
    (server.name, server.version) = (Some("Weft".to_owned()), Some(env!("CARGO_PKG_VERSION").to_owned()));
    response.server = Some(server);
    Ok(response)
}

async fn well_known(hs: Hs, (): (), _: well_known::Request) -> Result<well_known::Response> {
    let server = hs.config.well_known.server.clone();
    server.map(well_known::Response::new).ok_or_else(|| Error::not_found("well_known.server is not set."))
}

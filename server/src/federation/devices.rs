//! Our users' devices and keys.

use ruma::{
    OwnedServerName,
    api::federation::{
        device::get_devices::v1 as devices,
        keys::{claim_keys::v1 as claim, get_keys::v1 as query},
    },
};
use weft_accounts::e2ee;
use weft_actors::Hs;
use weft_store::Result;

use crate::http::{Class, Router};

pub fn routes(router: &mut Router) {
    router.add(devices).add(claim).classed(Class::Read, |router| router.add(query));
}

async fn devices(hs: Hs, _: OwnedServerName, request: devices::Request) -> Result<devices::Response> {
    e2ee::local_devices(&hs, &request.user_id)
}

async fn query(hs: Hs, _: OwnedServerName, request: query::Request) -> Result<query::Response> {
    e2ee::local_keys(&hs, request.device_keys).await
}

async fn claim(hs: Hs, _: OwnedServerName, request: claim::Request) -> Result<claim::Response> {
    e2ee::claim_local_keys(&hs, request.one_time_keys).await.map(claim::Response::new)
}

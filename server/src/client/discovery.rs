//! What this server supports.

use ruma::api::client::discovery::{
    get_capabilities::v3::{self as capabilities, Capabilities, RoomVersionStability, RoomVersionsCapability},
    get_supported_versions,
};
use weft_actors::{
    Hs, Result,
    room::{Viewer, version},
};

use crate::http::Router;

const NEWEST_MINOR: u32 = 19;

pub fn routes(router: &mut Router) {
    router.add(versions).add(get_capabilities);
}

/// Clients match exact strings, so every version is listed.
async fn versions(
    _: Hs,
    _: Option<Viewer>,
    _: get_supported_versions::Request,
) -> Result<get_supported_versions::Response> {
    let stable = (1..=NEWEST_MINOR).map(|minor| format!("v1.{minor}"));
    Ok(get_supported_versions::Response::new(["r0.6.1".to_owned()].into_iter().chain(stable).collect()))
}

async fn get_capabilities(_: Hs, _: Viewer, _: capabilities::Request) -> Result<capabilities::Response> {
    let mut capabilities = Capabilities::new();
    let available = version::SUPPORTED.map(|version| (version, RoomVersionStability::Stable));
    capabilities.room_versions = RoomVersionsCapability::new(version::DEFAULT, available.into());
    capabilities.change_password.enabled = false;
    capabilities.thirdparty_id_changes.enabled = false;
    Ok(capabilities::Response::new(capabilities))
}

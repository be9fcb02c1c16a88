//! A user's devices.

use ruma::{
    OwnedDeviceId,
    api::client::device::{
        delete_device::v3 as delete_one, delete_devices::v3 as delete_many, get_device::v3 as get,
        get_devices::v3 as list, update_device::v3 as update,
    },
};
use serde::{Deserialize, Serialize, de::IgnoredAny};
use weft_accounts::user::{self, Auth, Callers};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result};

use crate::{
    client::untyped::{AnyAnswer, Confirmed},
    http::{Custom, Json, Router},
};

pub fn routes(router: &mut Router) {
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(list).add(get).add(update).add(delete_one);
    router.open_to(Callers::SUSPENDED).add(delete_many);
}

/// ruma would write null for what a device lacks, which the spec does not allow.
#[derive(Serialize)]
struct Device {
    device_id: OwnedDeviceId,
    #[serde(skip_serializing_if = "Option::is_none")]
    display_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_seen_ts: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    last_seen_ip: Option<String>,
}

fn render((device_id, stored): (OwnedDeviceId, user::Device)) -> Device {
    let (last_seen_ts, last_seen_ip) = stored.seen.map(|seen| (seen.at_ms, seen.ip)).unzip();
    Device { device_id, display_name: stored.name, last_seen_ts, last_seen_ip: last_seen_ip.flatten() }
}

/// matrix-nio refuses a list in which a device lacks a key. Clients take an empty value as unknown, and the spec allows it.
fn with_every_key(device: Device) -> Device {
    Device {
        display_name: Some(device.display_name.unwrap_or_default()),
        last_seen_ts: Some(device.last_seen_ts.unwrap_or_default()),
        last_seen_ip: Some(device.last_seen_ip.unwrap_or_default()),
        ..device
    }
}

async fn list(hs: Hs, viewer: Viewer, _: AnyAnswer<list::Request>) -> Result<Json> {
    let devices = user::list_devices(&hs.reader(), &viewer.user)?;
    Json::field("devices", Vec::from_iter(devices.into_iter().map(render).map(with_every_key)))
}

async fn get(hs: Hs, viewer: Viewer, AnyAnswer(request): AnyAnswer<get::Request>) -> Result<Json> {
    let found = user::list_devices(&hs.reader(), &viewer.user)?.into_iter().find(|(id, _)| *id == request.device_id);
    Json::of(found.map(render).ok_or_else(|| Error::not_found("There is no such device."))?)
}

#[derive(Deserialize)]
struct Naming {
    display_name: Option<String>,
}

async fn update(hs: Hs, viewer: Viewer, request: Custom<update::Request, IgnoredAny, Naming>) -> Result<Json> {
    let created = user::put_device(&hs, &viewer, request.arg(0)?, request.body.display_name).await?;
    Ok(Json::empty().with_status(if created { http::StatusCode::CREATED } else { http::StatusCode::OK }))
}

async fn delete_one(hs: Hs, viewer: Viewer, request: Confirmed<delete_one::Request>) -> Result<Json> {
    user::delete_device(&hs, &viewer, request.arg(0)?, request.body.auth).await.map(|()| Json::empty())
}

#[derive(Deserialize)]
struct Removal {
    devices: Vec<OwnedDeviceId>,
    auth: Option<Auth>,
}

async fn delete_many(
    hs: Hs,
    viewer: Viewer,
    request: Custom<delete_many::Request, IgnoredAny, Removal>,
) -> Result<Json> {
    user::delete_devices(&hs, &viewer, request.body.devices, request.body.auth).await.map(|()| Json::empty())
}

//! A user's devices.

use ruma::{
    MilliSecondsSinceUnixEpoch, OwnedDeviceId, UInt,
    api::client::device::{
        Device, delete_device::v3 as delete_one, delete_devices::v3 as delete_many, get_device::v3 as get,
        get_devices::v3 as list, update_device::v3 as update,
    },
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use weft_actors::{Error, Hs, Result, room::Viewer, user};

use crate::http::{Custom, Json, Router};

pub fn routes(router: &mut Router) {
    router.add(list).add(get).add(update).add(delete_one).add(delete_many);
}

fn render((id, stored): (OwnedDeviceId, user::Device)) -> Device {
    let mut device = Device::new(id);
    device.display_name = stored.name;
    if let Some(seen) = stored.seen {
        device.last_seen_ts = Some(MilliSecondsSinceUnixEpoch(UInt::new_saturating(seen.at_ms)));
        device.last_seen_ip = seen.ip;
    }
    device
}

async fn list(hs: Hs, viewer: Viewer, _: list::Request) -> Result<list::Response> {
    Ok(list::Response::new(user::list_devices(&hs, &viewer.user)?.into_iter().map(render).collect()))
}

async fn get(hs: Hs, viewer: Viewer, request: get::Request) -> Result<get::Response> {
    let found = user::list_devices(&hs, &viewer.user)?.into_iter().find(|(id, _)| *id == request.device_id);
    found.map(render).map(get::Response::new).ok_or_else(|| Error::not_found("There is no such device."))
}

#[derive(Deserialize)]
struct Naming {
    display_name: Option<String>,
}

async fn update(hs: Hs, viewer: Viewer, request: Custom<update::Request, IgnoredAny, Naming>) -> Result<Json> {
    let created = user::put_device(&hs, &viewer, request.arg(0)?, request.body.display_name).await?;
    Ok(Json::of(&json!({}))?.with_status(if created { http::StatusCode::CREATED } else { http::StatusCode::OK }))
}

async fn delete_one(hs: Hs, viewer: Viewer, request: delete_one::Request) -> Result<delete_one::Response> {
    user::delete_devices(&hs, &viewer, vec![request.device_id], request.auth).await?;
    Ok(delete_one::Response::new())
}

async fn delete_many(hs: Hs, viewer: Viewer, request: delete_many::Request) -> Result<delete_many::Response> {
    user::delete_devices(&hs, &viewer, request.devices, request.auth).await?;
    Ok(delete_many::Response::new())
}

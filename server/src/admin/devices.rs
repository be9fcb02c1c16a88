//! Users' devices.

use http::{Method, StatusCode};
use ruma::{
    OwnedDeviceId, OwnedUserId,
    api::client::admin::get_user_info::v3::{DeviceInfo, SessionInfo},
};
use serde::{Deserialize, Serialize};
use weft_accounts::user;
use weft_store::{Error, Result};

use super::{AdminRequest, Routes, page::whole};
use crate::{client::account::moderation::describe, http::Json};

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/whois/{user}", whois);
    routes.get("v2/users/{user}/devices", list);
    routes.add(Method::POST, "v2/users/{user}/devices", create);
    routes.get("v2/users/{user}/devices/{device}", details);
    routes.add(Method::PUT, "v2/users/{user}/devices/{device}", rename);
    routes.add(Method::DELETE, "v2/users/{user}/devices/{device}", delete_one);
    routes.add(Method::POST, "v2/users/{user}/delete_devices", delete_many);
}

fn whois(ask: &AdminRequest) -> Result<Json> {
    let mut found = describe(&ask.admin.hs.reader(), ask.user()?)?;
    // Synapse has every connection in one session under an empty ID, and Ketesa looks only there.
    let (mut all, mut session) = (DeviceInfo::new(), SessionInfo::new());
    let sessions = found.devices.values().flat_map(|device| &device.sessions);
    session.connections.extend(sessions.flat_map(|session| session.connections.clone()));
    all.sessions.push(session);
    found.devices.insert(String::new(), all);
    Json::from_ruma(found)
}

#[derive(Serialize)]
struct Row {
    user_id: OwnedUserId,
    device_id: OwnedDeviceId,
    display_name: Option<String>,
    last_seen_ts: Option<u64>,
    last_seen_ip: Option<String>,
    last_seen_user_agent: Option<String>,
}

fn rows(ask: &AdminRequest) -> Result<Vec<Row>> {
    let user = ask.owner()?;
    let rows = user::list_devices(&ask.admin.hs.reader(), &user)?.into_iter().map(|(id, device)| {
        let seen = device.seen.as_ref();
        Row {
            user_id: user.clone(),
            device_id: id,
            display_name: device.name,
            last_seen_ts: seen.map(|seen| seen.at_ms),
            last_seen_ip: seen.and_then(|seen| seen.ip.clone()),
            last_seen_user_agent: seen.and_then(|seen| seen.agent.clone()),
        }
    });
    Ok(rows.collect())
}

fn list(ask: &AdminRequest) -> Result<Json> {
    whole("devices", rows(ask)?)
}

fn details(ask: &AdminRequest) -> Result<Json> {
    let found = rows(ask)?.into_iter().find(|row| row.device_id.as_str() == ask.args[1]);
    Json::of(found.ok_or_else(|| Error::not_found("There is no such device."))?)
}

async fn create(ask: AdminRequest) -> Result<Json> {
    #[derive(Deserialize)]
    struct Request {
        device_id: OwnedDeviceId,
    }
    user::create_device(&ask.admin.hs, &ask.owner()?, ask.body::<Request>()?.device_id).await?;
    Ok(Json::empty().with_status(StatusCode::CREATED))
}

async fn rename(ask: AdminRequest) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        display_name: Option<String>,
    }
    let Request { display_name } = ask.body()?;
    user::rename_device(&ask.admin.hs, &ask.user()?, ask.args[1].as_str().into(), display_name).await
}

async fn delete_one(ask: AdminRequest) -> Result<()> {
    ask.admin.remove_devices(&ask.user()?, vec![ask.args[1].as_str().into()]).await
}

async fn delete_many(ask: AdminRequest) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        devices: Vec<OwnedDeviceId>,
    }
    ask.admin.remove_devices(&ask.user()?, ask.body::<Request>()?.devices).await
}

//! Users' devices.

use http::Method;
use ruma::OwnedDeviceId;
use serde::Deserialize;
use serde_json::{Value, json};
use weft_accounts::user;
use weft_store::{Error, Result};

use super::{Ask, Routes};
use crate::client::account::moderation::describe;

pub(super) fn routes(routes: &mut Routes<'_>) {
    routes.get("v1/whois/{user}", whois);
    routes.get("v2/users/{user}/devices", list);
    routes.get("v2/users/{user}/devices/{device}", details);
    routes.add(Method::PUT, "v2/users/{user}/devices/{device}", rename);
    routes.add(Method::DELETE, "v2/users/{user}/devices/{device}", delete_one);
    routes.add(Method::POST, "v2/users/{user}/delete_devices", delete_many);
}

fn whois(ask: &Ask) -> Result<Value> {
    let found = describe(&ask.admin.hs, ask.user()?)?;
    Ok(json!({"user_id": found.user_id, "devices": found.devices}))
}

fn rows(ask: &Ask) -> Result<Vec<Value>> {
    let user = ask.user()?;
    ask.admin.account(&user)?;
    let rows = user::list_devices(&ask.admin.hs, &user)?.into_iter().map(|(id, device)| {
        let seen = device.seen.as_ref();
        json!({
            "user_id": user,
            "device_id": id,
            "display_name": device.name,
            "last_seen_ts": seen.map(|seen| seen.at_ms),
            "last_seen_ip": seen.map(|seen| &seen.ip),
            "last_seen_user_agent": seen.map(|seen| &seen.agent),
        })
    });
    Ok(rows.collect())
}

fn list(ask: &Ask) -> Result<Value> {
    rows(ask).map(|devices| json!({"total": devices.len(), "devices": devices}))
}

fn details(ask: &Ask) -> Result<Value> {
    let found = rows(ask)?.into_iter().find(|row| row["device_id"] == ask.args[1]);
    found.ok_or_else(|| Error::not_found("There is no such device."))
}

async fn rename(ask: Ask) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        display_name: Option<String>,
    }
    let Request { display_name } = ask.body()?;
    user::rename_device(&ask.admin.hs, &ask.user()?, ask.args[1].as_str().into(), display_name).await
}

async fn delete_one(ask: Ask) -> Result<()> {
    ask.admin.remove_devices(&ask.user()?, vec![ask.args[1].as_str().into()]).await
}

async fn delete_many(ask: Ask) -> Result<()> {
    #[derive(Deserialize)]
    struct Request {
        devices: Vec<OwnedDeviceId>,
    }
    ask.admin.remove_devices(&ask.user()?, ask.body::<Request>()?.devices).await
}

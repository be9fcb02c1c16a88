//! Sending a server notice, by Synapse's admin route.

use http::{Method, Response};
use ruma::api::auth_scheme::AccessToken;
use serde_json::json;
use weft_actors::{Result, room::Sending, server_notices, user};

use crate::http::{Body, Call, Router, json};

pub fn routes(router: &mut Router) {
    router.raw(Method::POST, "/_synapse/admin/v1/send_server_notice", send);
    router.raw(Method::PUT, "/_synapse/admin/v1/send_server_notice/{txn}", send);
}

async fn send(mut call: Call) -> Result<Response<Body>> {
    let admin = call.identify::<AccessToken>().await?;
    user::require_admin(&call.hs, &admin.user)?;
    let sending = call.args.pop().map(|txn_id| Sending { device: admin.device, scope: admin.user.to_string(), txn_id });
    let notice = call.json().await?;
    Ok(json(&json!({"event_id": server_notices::send(&call.hs, notice, sending).await?})))
}

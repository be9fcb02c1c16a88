//! Sending a server notice.

use http::Method;
use weft_room::Sending;
use weft_services::server_notices;
use weft_store::Result;

use super::{AdminRequest, Routes};
use crate::http::Json;

pub fn routes(routes: &mut Routes<'_>) {
    routes.add(Method::POST, "v1/send_server_notice", send);
    routes.add(Method::PUT, "v1/send_server_notice/{txn}", send);
}

async fn send(mut ask: AdminRequest) -> Result<Json> {
    let (device, scope) = (ask.viewer.device.clone(), ask.admin.user().to_string());
    let sending = ask.args.pop().map(|txn_id| Sending { device, scope, txn_id });
    Json::field("event_id", server_notices::send(&ask.admin.hs, ask.body()?, sending).await?)
}

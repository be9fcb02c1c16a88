//! The first versions of `/invite`, `/send_join` and `/send_leave`, for a server that knows no later one.

use ruma::{ServerName, api::error::ErrorCode};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use weft_event::Pdu;
use weft_store::{Error, Result};

use super::client::put;
use crate::FederationLayer;

/// Whether `error` says that the second version of a route is unknown, and `pdu` is of a room that the first can serve.
pub fn needs_first_route(error: &Error, pdu: &Pdu) -> bool {
    let is_unknown = error.peer_refusal().is_some_and(|refusal| match (refusal.status.as_u16(), &refusal.code) {
        (400 | 404 | 405, ErrorCode::Unrecognized) => true,
        // It had no body that a homeserver would write.
        (404 | 405, ErrorCode::Unknown) => refusal.message.is_empty(),
        _ => false,
    });
    is_unknown && pdu.id.server_name().is_some()
}

/// Sends `body` to the first version of `route`, for `pdu`. Gives the answer out of its `[200, answer]`.
pub async fn by_first_route<T: DeserializeOwned>(
    hs: &FederationLayer,
    server: &ServerName,
    route: &str,
    pdu: &Pdu,
    body: &impl Serialize,
) -> Result<T> {
    let escaped = |id: &str| String::from_iter(url::form_urlencoded::byte_serialize(id.as_bytes())).replace('+', "%20");
    let path = format!("/_matrix/federation/v1/{route}/{}/{}", escaped(pdu.room.as_str()), escaped(pdu.id.as_str()));
    let (IgnoredAny, answer) = put(hs, server, &path, body).await?;
    Ok(answer)
}

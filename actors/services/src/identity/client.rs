//! Requests to an identity server that the operator trusts.

use std::time::Duration;

use http::{Request, header};
use ruma::{OwnedServerName, ServerName, api::error::ErrorCode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use weft_room::{RoomLayer, canonical_object};
use weft_store::{Error, PeerFault, Refusal, Result, StoreLayer, outbound::Limits};

const LIMITS: Limits = Limits { time: Duration::from_secs(30), bytes: 64 << 10 };
const PREFIX: &str = "/_matrix/identity/v2/";

pub(super) fn trusted(hs: &StoreLayer, name: &str) -> Result<OwnedServerName> {
    let server = ServerName::parse(name).ok().filter(|server| hs.config.identity.servers.get().has_server(server));
    server.ok_or_else(|| {
        Error::bad_request(ErrorCode::ServerNotTrusted, "This server does not use that identity server.")
    })
}

async fn send<T: DeserializeOwned>(
    hs: &StoreLayer,
    server: &ServerName,
    path: &str,
    proof: String,
    body: Value,
) -> Result<T> {
    let request = Request::builder()
        .method(if body.is_null() { "GET" } else { "POST" })
        .uri(format!("https://{server}{PREFIX}{path}"))
        .header(header::AUTHORIZATION, proof)
        .header(header::CONTENT_TYPE, "application/json")
        .body(if body.is_null() { String::new() } else { body.to_string() }.into());
    let answer = hs.outbound.fetch(request.map_err(Error::invalid_param)?, LIMITS).await;
    let answer = answer.map_err(|cause| PeerFault::Unreachable(cause).of(server))?;
    if answer.status().is_success() {
        return serde_json::from_slice(answer.body()).map_err(|error| Error::bad_answer(server, error));
    }
    let body: Value = serde_json::from_slice(answer.body()).unwrap_or_default();
    let text = |key: &str| String::from_iter(body[key].as_str().unwrap_or("M_UNKNOWN").chars().take(500));
    let (code, message) = (text("errcode").as_str().into(), text("error"));
    Err(PeerFault::Refused(Refusal { status: answer.status(), code, message, details: Default::default() }).of(server))
}

/// A request with a user's own token there. With a null `body` it is a `GET`.
pub(super) async fn as_user<T: DeserializeOwned>(
    hs: &StoreLayer,
    (server, token): (&ServerName, &str),
    path: &str,
    body: Value,
) -> Result<T> {
    send(hs, server, path, format!("Bearer {token}"), body).await
}

/// A request that this server signs. Identity servers expect their name under `destination_is`.
pub(super) async fn as_server(hs: &RoomLayer, server: &ServerName, path: &str, body: Value) -> Result<()> {
    let (origin, key, uri) = (hs.name(), hs.signer.key_id(), format!("{PREFIX}{path}"));
    let mut signed = canonical_object(
        json!({"method": "POST", "uri": uri, "origin": origin, "destination_is": server, "content": body}),
    )?;
    hs.signer.sign_json(&mut signed)?;
    let sig = &json!(signed)["signatures"][origin.as_str()][&key];
    let proof = format!(r#"X-Matrix origin="{origin}",key="{key}",sig={sig},destination="{server}""#);
    send::<serde::de::IgnoredAny>(hs, server, path, proof, body).await.map(drop)
}

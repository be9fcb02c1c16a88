//! Signing a federation request, and checking who sent one.

use http::{Request, header::AUTHORIZATION};
use ruma::{
    OwnedServerName, ServerName, SigningKeyAlgorithm,
    api::{error::ErrorCode, federation::authentication::XMatrix},
    serde::Base64,
    signatures::{KeyPair, verify_canonical_json_bytes},
};
use serde_json::json;

use super::{
    Signer,
    key_search::obtain,
    keyring::{Need, known},
    memo,
};
use crate::{Error, Hs, Result, json::Json, link::Links};

fn unauthorized(message: impl std::fmt::Display) -> Error {
    Error::unauthorized(ErrorCode::Unauthorized, message)
}

/// What is signed of `request`, whose body is `content`.
fn signed_bytes<T>(request: &Request<T>, origin: &ServerName, destination: &ServerName, content: &[u8]) -> Vec<u8> {
    let uri = request.uri().path_and_query().map_or("", |uri| uri.as_str());
    let rest = json!({"destination": destination, "method": request.method().as_str(), "origin": origin, "uri": uri});
    let rest = rest.to_string().into_bytes();
    if content.is_empty() { rest } else { [b"{\"content\":", content, b",", &rest[1..]].concat() }
}

/// `body` as it is signed. Unlike ruma's canonical type this takes floats, which events of old rooms may hold.
fn respelled(body: &[u8]) -> Option<Vec<u8>> {
    if body.is_empty() {
        return Some(Vec::new());
    }
    serde_json::to_vec(&Json::from_slice(body)?).ok()
}

pub(super) fn sign(signer: &Signer, destination: &ServerName, request: &mut Request<Vec<u8>>) -> Result<()> {
    let content = respelled(request.body()).ok_or_else(|| Error::bad_json("The request can't be signed."))?;
    let signature = signer.pair().sign(&signed_bytes(request, signer.name(), destination, &content));
    let key = signer.key_id().try_into().map_err(Error::invariant)?;
    let header = XMatrix::new(signer.name().into(), destination.into(), key, Base64::new(signature.as_bytes().into()));
    request.headers_mut().insert(AUTHORIZATION, (&header).into());
    Ok(())
}

/// The server that signed the request.
pub async fn authenticate(hs: &Hs, request: &Request<&[u8]>) -> Result<OwnedServerName> {
    let body = *request.body();
    let header = request.headers().get_all(AUTHORIZATION).iter().find_map(|value| XMatrix::try_from(value).ok());
    let header = header.ok_or_else(|| unauthorized("The request has no X-Matrix authorization."))?;
    if header.destination.as_ref().is_some_and(|destination| destination != hs.name()) {
        return Err(unauthorized("The request is meant for another server."));
    }
    let need = Need { ids: vec![header.key.to_string()], at_ms: hs.now_ms(), for_event: false };
    let fetched = obtain(hs, &header.origin, &need).await;
    fetched.map_err(|error| unauthorized(format!("Your key can't be fetched: {error}")))?;
    let key = known(hs, &header.origin, &need)?.remove(header.key.as_str());
    let key = key.ok_or_else(|| unauthorized(format!("{} does not publish the key {}.", header.origin, header.key)))?;

    let signed = |content: &[u8]| {
        let object = signed_bytes(request, &header.origin, hs.name(), content);
        verify_canonical_json_bytes(&SigningKeyAlgorithm::Ed25519, key.as_bytes(), header.sig.as_bytes(), &object)
            .is_ok()
    };
    // Most senders put canonical JSON on the wire.
    let sorted = || respelled(body).is_some_and(|body| signed(&body));
    if !memo::holds(memo::of_request(key.as_bytes(), request), || signed(body) || sorted()) {
        return Err(unauthorized("The request's signature is not valid."));
    }
    Links::heard_from(hs, &header.origin);
    Ok(header.origin)
}

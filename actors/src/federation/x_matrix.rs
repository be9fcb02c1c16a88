//! Checking who sent a federation request.

use http::{Request, header::AUTHORIZATION};
use ruma::{
    OwnedServerName, SigningKeyAlgorithm,
    api::{error::ErrorCode, federation::authentication::XMatrix},
    signatures::verify_canonical_json_bytes,
};
use serde_json::{Value, json};

use super::{
    keyring::{Need, known, obtain},
    memo,
};
use crate::{Error, Hs, Result, link::Links};

fn unauthorized(message: impl std::fmt::Display) -> Error {
    Error::unauthorized(ErrorCode::Unauthorized, message)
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
    let fetched = obtain(hs, &header.origin, vec![need.clone()]).await;
    fetched.map_err(|error| unauthorized(format!("Your key can't be fetched: {error}")))?;
    let key = known(hs, &header.origin, &need)?.remove(header.key.as_str());
    let key = key.ok_or_else(|| unauthorized(format!("{} does not publish the key {}.", header.origin, header.key)))?;

    let uri = request.uri().path_and_query().map_or("", |uri| uri.as_str());
    let rest =
        json!({"destination": hs.name(), "method": request.method().as_str(), "origin": header.origin, "uri": uri});
    let rest = rest.to_string().into_bytes();
    let signed = |content: &[u8]| {
        let object =
            if content.is_empty() { rest.clone() } else { [b"{\"content\":", content, b",", &rest[1..]].concat() };
        verify_canonical_json_bytes(&SigningKeyAlgorithm::Ed25519, key.as_bytes(), header.sig.as_bytes(), &object)
            .is_ok()
    };
    // Most senders put canonical JSON on the wire. `Value` sorts the keys of the rest, and unlike ruma's canonical
    // type it takes floats, so that one bad event does not fail its whole transaction.
    let sorted = || serde_json::from_slice::<Value>(body).is_ok_and(|body| signed(body.to_string().as_bytes()));
    if !memo::holds(memo::of_request(key.as_bytes(), request), || signed(body) || sorted()) {
        return Err(unauthorized("The request's signature is not valid."));
    }
    Links::heard_from(hs, &header.origin);
    Ok(header.origin)
}

//! Checking who sent a federation request.

use std::sync::Arc;

use http::{HeaderMap, Request, header::AUTHORIZATION};
use ruma::{
    OwnedServerName, SigningKeyAlgorithm,
    api::{error::ErrorCode, federation::authentication::XMatrix},
    serde::Base64,
    signatures::verify_canonical_json_bytes,
};
use weft_event::memo;
use weft_store::{Error, Result};

use super::{
    keyring::{Need, known},
    search::obtain,
};
use crate::{
    FederationLayer,
    request::x_matrix::{respelled, signed_bytes},
};

fn unauthorized(message: impl std::fmt::Display) -> Error {
    Error::unauthorized(ErrorCode::Unauthorized, message)
}

/// A request's authorization, and the key that it names. This needs no body, and proves nothing about the sender.
pub async fn claimed_key(hs: &Arc<FederationLayer>, headers: &HeaderMap) -> Result<(XMatrix, Base64)> {
    let header = headers.get_all(AUTHORIZATION).iter().find_map(|value| XMatrix::try_from(value).ok());
    let header = header.ok_or_else(|| {
        if headers.get_all(AUTHORIZATION).iter().any(|value| value.as_bytes().starts_with(b"X-Matrix ")) {
            Error::bad_request(ErrorCode::Unauthorized, "The X-Matrix authorization, or a name in it, is malformed.")
        } else {
            unauthorized("The request has no X-Matrix authorization.")
        }
    })?;
    if header.destination.as_ref().is_some_and(|destination| destination != hs.name()) {
        return Err(unauthorized("The request is meant for another server."));
    }
    if !hs.config.admits(&header.origin) {
        return Err(Error::forbidden("This server does not federate with yours."));
    }
    let need = Need { ids: vec![header.key.to_string()], at_ms: hs.now_ms(), for_event: false };
    let fetched = obtain(hs, &header.origin, &need).await;
    fetched.map_err(|error| unauthorized(format!("Your key can't be fetched: {error}")))?;
    let key = known(hs, &header.origin, &need)?.remove(header.key.as_str());
    let key = key.ok_or_else(|| unauthorized(format!("{} does not publish the key {}.", header.origin, header.key)))?;
    Ok((header, key))
}

/// The server that signed the request.
pub async fn authenticate(hs: &Arc<FederationLayer>, request: &Request<&[u8]>) -> Result<OwnedServerName> {
    let (body, (header, key)) = (*request.body(), claimed_key(hs, request.headers()).await?);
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
    crate::contact::note_request(hs, &header.origin);
    Ok(header.origin)
}

//! Signing a federation request.

use http::{Request, header::AUTHORIZATION};
use ruma::{ServerName, api::federation::authentication::XMatrix, serde::Base64, signatures::KeyPair};
use serde_json::json;
use weft_event::Signer;
use weft_store::{Error, Result, json::Json};

/// What is signed of `request`, whose body is `content`.
pub(crate) fn signed_bytes<T>(
    request: &Request<T>,
    origin: &ServerName,
    destination: &ServerName,
    content: &[u8],
) -> Vec<u8> {
    let uri = request.uri().path_and_query().map_or("", |uri| uri.as_str());
    let rest = json!({"destination": destination, "method": request.method().as_str(), "origin": origin, "uri": uri});
    let rest = rest.to_string().into_bytes();
    if content.is_empty() { rest } else { [b"{\"content\":", content, b",", &rest[1..]].concat() }
}

/// `body` as it is signed. Unlike ruma's canonical type this takes floats, which events of old rooms may hold.
pub(crate) fn respelled(body: &[u8]) -> Option<Vec<u8>> {
    if body.is_empty() {
        return Some(Vec::new());
    }
    serde_json::to_vec(&Json::from_slice(body)?).ok()
}

pub(crate) fn sign(signer: &Signer, destination: &ServerName, request: &mut Request<Vec<u8>>) -> Result<()> {
    let content = respelled(request.body()).ok_or_else(|| Error::bad_json("The request can't be signed."))?;
    let signature = signer.pair().sign(&signed_bytes(request, signer.name(), destination, &content));
    let key = signer.key_id().try_into().map_err(Error::invariant)?;
    let header = XMatrix::new(signer.name().into(), destination.into(), key, Base64::new(signature.as_bytes().into()));
    request.headers_mut().insert(AUTHORIZATION, (&header).into());
    Ok(())
}

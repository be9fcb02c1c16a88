//! Whoever runs the server: an admin, or a command on its machine that can read its signing key and so needs no account.

use std::sync::Arc;

use http::Method;
use ruma::{
    SigningKeyAlgorithm,
    api::error::ErrorCode,
    serde::{Base64, base64::Standard},
    signatures::{KeyPair, verify_canonical_json_bytes},
};
use sha2::{Digest, Sha256};
use weft_event::Signer;
use weft_store::{AdminOn, Error, Result};

use crate::FederationLayer;

/// The start of an `Authorization` header that [`authorization`] made.
pub const SCHEME: &str = "Weft-Key ";
const VALID_MS: u64 = 60_000;

/// Proof that a request comes from an admin or from the key's holder.
pub struct Operator(Arc<FederationLayer>);

/// The bytes that are signed. All else that the key signs is a JSON object, so no other signature can be replayed as
/// one of these.
fn signed(method: &Method, target: &str, at_ms: u64) -> Vec<u8> {
    format!("{SCHEME}{at_ms} {method} {target}").into_bytes()
}

/// The header that lets one request through for a minute. `target` is its path and query.
pub fn authorization(signer: &Signer, method: &Method, target: &str, now_ms: u64) -> String {
    format!("{SCHEME}{now_ms} {}", signer.pair().sign(&signed(method, target, now_ms)).base64())
}

/// The query parameter by which a signature covers a body.
pub fn body_parameter(body: &[u8]) -> String {
    format!("body_sha256={}", hex::encode(Sha256::digest(body)))
}

pub fn check_body(query: &str, body: &[u8]) -> Result<()> {
    let named = query.split('&').find(|pair| pair.starts_with("body_sha256="));
    if named.map_or(body.is_empty(), |named| named == body_parameter(body)) {
        return Ok(());
    }
    Err(Error::unauthorized(ErrorCode::Unauthorized, "The signature does not cover this body."))
}

impl Operator {
    pub fn of(admin: AdminOn<FederationLayer>) -> Self {
        Self(admin.hs)
    }

    pub fn check(hs: &Arc<FederationLayer>, method: &Method, target: &str, header: &str) -> Result<Self> {
        let refuse = |why| Error::unauthorized(ErrorCode::Unauthorized, why);
        let parts = header.strip_prefix(SCHEME).and_then(|rest| rest.split_once(' '));
        let parts = parts.and_then(|(at, text)| at.parse::<u64>().ok().zip(Base64::<Standard>::parse(text).ok()));
        let (at_ms, signature) = parts.ok_or_else(|| refuse("The authorization is malformed."))?;
        let (key, bytes) = (hs.signer.public_key(), signed(method, target, at_ms));
        verify_canonical_json_bytes(&SigningKeyAlgorithm::Ed25519, key.as_bytes(), signature.as_bytes(), &bytes)
            .map_err(|_| refuse("The request is not signed with this server's current key."))?;
        if hs.now_ms().abs_diff(at_ms) > VALID_MS {
            return Err(refuse("The request was not signed within a minute of this server's time."));
        }
        Ok(Self(hs.clone()))
    }

    pub fn hs(&self) -> &Arc<FederationLayer> {
        &self.0
    }
}

//! Credentials for the operator's TURN server.

use std::time::Duration;

use ring::hmac;
use ruma::{
    UserId,
    api::client::voip::get_turn_server_info::v3::Response,
    serde::{Base64, base64::Standard},
};
use weft_store::{Error, Result, StoreLayer};

pub fn credentials(hs: &StoreLayer, user: &UserId) -> Result<Response> {
    let config = hs.config.turn.as_ref().filter(|config| !config.uris.is_empty());
    let config = config.ok_or_else(|| Error::not_found("This server has no TURN server."))?;
    let lifetime = u64::from(config.lifetime_seconds);
    let username = format!("{}:{user}", hs.now_ms() / 1000 + lifetime);
    let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, config.shared_secret.as_bytes());
    // TURN servers expect padded base64, which Matrix does not use. A digest of 20 bytes needs exactly one `=`.
    let password = format!("{}=", Base64::<Standard, _>::new(hmac::sign(&key, username.as_bytes())).encode());
    Ok(Response::new(username, password, config.uris.clone(), Duration::from_secs(lifetime)))
}

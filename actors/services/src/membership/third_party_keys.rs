//! Asking an identity server whether it still stands by the key that signed for a third-party invite.

use std::time::Duration;

use http::Request;
use ruma::{CanonicalJsonObject, serde::Base64, signatures::verify_json};
use serde::Deserialize;
use serde_json::Value;
use url::Url;
use weft_event::Pdu;
use weft_store::{Error, Result, StoreLayer, json::loosely, outbound::Limits};

const LIMITS: Limits = Limits { time: Duration::from_secs(15), bytes: 4096 };
/// Identity servers name two.
const MAX_KEYS: usize = 8;

#[derive(Deserialize)]
struct Key {
    public_key: String,
    key_validity_url: Option<String>,
}

impl Key {
    fn has_signed(&self, signed: &Value) -> Option<()> {
        let key = Base64::parse(self.public_key.replace('-', "+").replace('_', "/")).ok()?;
        let keys_of =
            |ids: &Value| ids.as_object().into_iter().flatten().map(|(id, _)| (id.clone(), key.clone())).collect();
        let keys =
            signed["signatures"].as_object()?.iter().map(|(server, ids)| (server.clone(), keys_of(ids))).collect();
        verify_json(&keys, &CanonicalJsonObject::deserialize(signed).ok()?).ok()
    }

    async fn is_valid_at(&self, hs: &StoreLayer, url: &str) -> Option<bool> {
        let url = Url::parse_with_params(url, [("public_key", &self.public_key)]).ok()?;
        let answer = hs.outbound.fetch(Request::get(url.as_str()).body(Default::default()).ok()?, LIMITS).await.ok()?;
        serde_json::from_slice::<Value>(answer.body()).ok()?["valid"].as_bool()
    }
}

/// The authorization rules check the signature too, but can't ask anyone.
pub(super) async fn require_valid(hs: &StoreLayer, offer: &Pdu, signed: &Value) -> Result<()> {
    let content: Value = loosely(offer.content.get());
    let entries = [&content].into_iter().chain(content["public_keys"].as_array().into_iter().flatten()).take(MAX_KEYS);
    let key = entries.filter_map(|entry| Key::deserialize(entry).ok()).find(|key| key.has_signed(signed).is_some());
    let key = key.ok_or_else(|| Error::forbidden("No key of the third-party invite made its signature."))?;
    let Some(url) = &key.key_validity_url else { return Ok(()) };
    match key.is_valid_at(hs, url).await {
        Some(true) => Ok(()),
        Some(false) => Err(Error::forbidden("The identity server has revoked the key of that invite.")),
        None => Err(Error::forbidden(
            "The identity server does not say whether the key of that invite is valid. Try again later.",
        )),
    }
}

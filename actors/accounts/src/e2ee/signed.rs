//! Keys as the JSON objects that clients sign.

use ruma::{
    CanonicalJsonObject, CanonicalJsonValue, SigningKeyAlgorithm, UserId,
    api::error::ErrorCode,
    serde::{Base64, Raw, base64::Standard},
    signatures::{to_canonical_json_string_for_signing, verify_canonical_json_bytes},
};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use weft_store::{Error, Result};

pub(super) const MAX_KEY_BYTES: usize = 16_384;

/// A device's keys or a cross-signing key, without its `unsigned` part.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(super) struct Signed(CanonicalJsonObject);

impl From<Signed> for String {
    fn from(signed: Signed) -> Self {
        CanonicalJsonValue::Object(signed.0).to_string()
    }
}

impl TryFrom<String> for Signed {
    type Error = serde_json::Error;

    fn try_from(json: String) -> serde_json::Result<Self> {
        serde_json::from_str(&json).map(Self)
    }
}

pub(super) fn invalid_signature(message: &str) -> Error {
    Error::bad_request(ErrorCode::from("M_INVALID_SIGNATURE"), message)
}

/// The object under `name`, which replaces anything else that was there.
fn child<'a>(parent: &'a mut CanonicalJsonObject, name: &str) -> &'a mut CanonicalJsonObject {
    let value = parent.entry(name.to_owned()).or_insert(CanonicalJsonValue::Null);
    if !value.is_object() {
        *value = CanonicalJsonObject::new().into();
    }
    value.as_object_mut().expect("it was just made an object")
}

impl Signed {
    pub fn parse(json: &RawValue) -> Result<Self> {
        if json.get().len() > MAX_KEY_BYTES {
            return Err(Error::too_large(format!("A key may have {MAX_KEY_BYTES} bytes.")));
        }
        let mut object: CanonicalJsonObject = serde_json::from_str(json.get()).map_err(Error::bad_json)?;
        object.remove("unsigned");
        Ok(Self(object))
    }

    pub fn raw<T>(&self) -> Result<Raw<T>> {
        to_raw_value(&self.0).map(Raw::from_json).map_err(Error::invariant)
    }

    pub fn named(mut self, device_name: Option<String>) -> Self {
        if let Some(name) = device_name {
            child(&mut self.0, "unsigned").insert("device_display_name".to_owned(), name.into());
        }
        self
    }

    /// Whether the two differ only in their signatures.
    pub fn is_same_key(&self, other: &Self) -> bool {
        let [own, other] = [self, other].map(|key| key.0.iter().filter(|(name, _)| *name != "signatures"));
        own.eq(other)
    }

    /// The ID and the public half of its Ed25519 key.
    pub fn ed25519(&self) -> Option<(&str, &str)> {
        let (id, public) = self.0.get("keys")?.as_object()?.iter().find(|(id, _)| id.starts_with("ed25519:"))?;
        Some((id, public.as_str()?))
    }

    /// Each key ID of `user` that has signed this, with its signature.
    pub fn signatures(&self, user: &UserId) -> impl Iterator<Item = (&str, &str)> {
        let by_user = self.0.get("signatures").and_then(|all| all.as_object()?.get(user.as_str())?.as_object());
        by_user.into_iter().flatten().filter_map(|(id, signature)| Some((id.as_str(), signature.as_str()?)))
    }

    pub fn add_signature(&mut self, user: &UserId, key_id: &str, signature: &str) {
        child(child(&mut self.0, "signatures"), user.as_str()).insert(key_id.to_owned(), signature.into());
    }

    /// Copies the signatures of the stored key, so that uploading the same key again does not lose them.
    pub fn keeping_signatures(mut self, user: &UserId, old: Option<&Self>) -> Self {
        let Some(old) = old.filter(|old| old.is_same_key(&self)) else { return self };
        for (key_id, signature) in old.signatures(user) {
            if self.signatures(user).all(|(own, _)| own != key_id) {
                self.add_signature(user, key_id, signature);
            }
        }
        self
    }

    /// The key ID and signature with which `signer`, a key of `user`, has rightly signed this.
    pub fn signature_by(&self, user: &UserId, signer: &Self) -> Option<(&str, &str)> {
        let (key_id, public) = signer.ed25519()?;
        let found = self.signatures(user).find(|(id, _)| *id == key_id)?;
        let (public, signature) = (Base64::<Standard>::parse(public).ok()?, Base64::<Standard>::parse(found.1).ok()?);
        let (algorithm, text) = (SigningKeyAlgorithm::Ed25519, to_canonical_json_string_for_signing(&self.0).ok()?);
        verify_canonical_json_bytes(&algorithm, public.as_bytes(), signature.as_bytes(), text.as_bytes()).ok()?;
        Some(found)
    }
}

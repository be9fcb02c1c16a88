//! The rules for an invite that rests on what an identity server signed.

use weft_store::json::{Json, Object};

use super::{Ruling, State, THIRD_PARTY_INVITE, require};
use crate::pdu::{Pdu, seal};

const MALFORMED: &str = "the third-party invite is malformed";

pub(super) fn token(invite: &Json) -> Ruling<&str> {
    Ok(invite.get("signed").and_then(|signed| signed.get("token")?.as_str()).ok_or(MALFORMED)?)
}

/// Each key that `offer` lists, or `None` in the place of an entry that names none.
fn keys(offer: &Pdu) -> Ruling<Vec<Option<Json>>> {
    let listed = match offer.said("public_keys") {
        Some(Json::Array(entries)) => entries.iter().map(|entry| entry.get("public_key").cloned()).collect(),
        None | Some(Json::String(_) | Json::Object(_)) => Vec::new(),
        Some(_) => return Err(MALFORMED.to_owned()),
    };
    Ok(offer.said("public_key").map(Some).into_iter().chain(listed).collect())
}

/// Synapse tries only the first Ed25519 signature.
fn first_signature(signed: &Object) -> Option<&str> {
    for by_key in signed.get("signatures")?.as_object()?.values() {
        if let Some((_, signature)) = by_key.as_object()?.iter().find(|(id, _)| id.starts_with("ed25519:")) {
            return signature.as_str();
        }
    }
    None
}

pub(super) fn check(invite: &Json, sender: &str, target: &str, state: &State<'_>) -> Ruling {
    let offer = state.get(THIRD_PARTY_INVITE, token(invite)?).ok_or("no third-party invite has that token")?;
    require(offer.signed_sender() == sender, "the third-party invite is another user's")?;
    let signed = invite.get("signed").and_then(Json::as_object).ok_or(MALFORMED)?;
    require(signed.get("mxid").and_then(Json::as_str) == Some(target), "the third-party invite is for another user")?;
    let signature = first_signature(signed).ok_or(MALFORMED)?;
    let message = seal::bytes_without(signed, &["signatures", "unsigned"]).map_err(|error| error.to_string())?;
    for key in keys(offer)? {
        let key = key.and_then(|key| seal::unbase64(key.as_str()?)).filter(|key| key.len() == 32).ok_or(MALFORMED)?;
        if seal::is_signature(&key, signature, &message) {
            return Ok(());
        }
    }
    Err("no key of the third-party invite made its signature".to_owned())
}

//! What vouches for an event: its redacted form, its hashes and its signatures.

use std::collections::BTreeMap;

use ruma::{
    OwnedEventId, ServerName, SigningKeyAlgorithm,
    room_version_rules::{EventIdFormatVersion, RedactionRules, RoomVersionRules},
    serde::{
        Base64,
        base64::{Standard, UrlSafe},
    },
    signatures::verify_canonical_json_bytes,
};
use sha2::{Digest, Sha256};
use weft_store::{
    Error, Result,
    json::{Json, Object},
};

use super::{format::MAX_KEY_BYTES, malformed};
use crate::{CREATE, HISTORY_VISIBILITY, JOIN_RULES, MEMBER, POWER_LEVELS, REDACTION};

fn keeps_field(name: &str, rules: &RedactionRules) -> bool {
    match name {
        "auth_events" | "depth" | "event_id" | "hashes" | "origin_server_ts" | "prev_events" | "room_id" | "sender"
        | "signatures" | "state_key" | "type" => true,
        "membership" | "origin" | "prev_state" => rules.keep_origin_membership_prev_state,
        _ => false,
    }
}

fn keeps_content(kind: &str, name: &str, rules: &RedactionRules) -> bool {
    match (kind, name) {
        (CREATE, "creator")
        | (HISTORY_VISIBILITY, "history_visibility")
        | (JOIN_RULES, "join_rule")
        | (MEMBER, "membership")
        | (POWER_LEVELS, "ban" | "events" | "events_default" | "kick" | "redact" | "state_default")
        | (POWER_LEVELS, "users" | "users_default") => true,
        (CREATE, _) => rules.keep_room_create_content,
        (JOIN_RULES, "allow") => rules.keep_room_join_rules_allow,
        (MEMBER, "join_authorised_via_users_server") => rules.keep_room_member_join_authorised_via_users_server,
        (POWER_LEVELS, "invite") => rules.keep_room_power_levels_invite,
        (REDACTION, "redacts") => rules.keep_room_redaction_redacts,
        ("m.room.aliases", "aliases") => rules.keep_room_aliases_aliases,
        _ => false,
    }
}

fn only(object: &Object, keeps: impl Fn(&str) -> bool) -> Object {
    object.iter().filter(|(name, _)| keeps(name)).map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// What redaction leaves of `event`.
pub(crate) fn redact(event: &Object, rules: &RedactionRules) -> Object {
    let kind = event.get("type").and_then(Json::as_str).unwrap_or_default();
    let mut kept = only(event, |name| keeps_field(name, rules));
    if let Some(Json::Object(content)) = event.get("content") {
        let mut left = only(content, |name| keeps_content(kind, name, rules));
        if kind == MEMBER
            && rules.keep_room_member_third_party_invite_signed
            && let Some(Json::Object(invite)) = content.get("third_party_invite")
        {
            left.insert("third_party_invite".to_owned(), Json::Object(only(invite, |name| name == "signed")));
        }
        kept.insert("content".to_owned(), Json::Object(left));
    }
    kept
}

pub fn bytes_without(object: &Object, names: &[&str]) -> Result<Vec<u8>> {
    let rest: BTreeMap<_, _> = object.iter().filter(|(name, _)| !names.contains(&name.as_str())).collect();
    serde_json::to_vec(&rest).map_err(Error::invariant)
}

/// What servers sign of `event`, and from room version 3 its ID is the hash of.
pub fn signed_bytes(event: &Object, rules: &RoomVersionRules) -> Result<Vec<u8>> {
    bytes_without(&redact(event, &rules.redaction), &["signatures"])
}

/// The ID of `event`, whose [`signed_bytes`] are `signed`.
pub fn id_of(event: &Object, signed: &[u8], rules: &RoomVersionRules) -> Result<OwnedEventId> {
    if rules.event_format.require_event_id {
        let id = event.get("event_id").and_then(Json::as_str).filter(|id| id.len() <= MAX_KEY_BYTES);
        let id = id.and_then(|id| OwnedEventId::try_from(id).ok()).filter(|id| id.server_name().is_some());
        return id.ok_or_else(|| malformed("it has no ID of the form `$name:server`, within 255 bytes"));
    }
    let hash = Sha256::digest(signed);
    let hash = match rules.event_id_format {
        EventIdFormatVersion::V2 => Base64::<Standard, _>::new(hash).encode(),
        _ => Base64::<UrlSafe, _>::new(hash).encode(),
    };
    format!("${hash}").try_into().map_err(malformed)
}

/// The ID that `server` gives its `draft` in room versions 1 and 2. It is a hash, so that no two of our events share one,
/// even after a restore from a backup.
pub(crate) fn new_id(draft: &Object, server: &ServerName) -> Result<String> {
    let hash = Sha256::digest(bytes_without(draft, &["hashes", "signatures", "unsigned"])?);
    Ok(format!("${}:{server}", Base64::<UrlSafe, _>::new(&hash[..24]).encode()))
}

/// Whether `event` is all that its hash stands for. It is an error to have no hash.
pub fn matches_hash(event: &Object) -> Result<bool> {
    let claimed = event.get("hashes").and_then(|hashes| unbase64(hashes.get("sha256")?.as_str()?));
    let claimed = claimed.ok_or_else(|| malformed("it has no SHA-256 hash"))?;
    Ok(claimed == Sha256::digest(bytes_without(event, &["hashes", "signatures", "unsigned"])?).as_slice())
}

pub fn is_signature(key: &[u8], signature: &str, signed: &[u8]) -> bool {
    unbase64(signature).is_some_and(|signature| {
        verify_canonical_json_bytes(&SigningKeyAlgorithm::Ed25519, key, &signature, signed).is_ok()
    })
}

/// Reads base64 as Synapse does: in either alphabet, passing over other ASCII, and up to the end of any padding.
pub fn unbase64(text: &str) -> Option<Vec<u8>> {
    let padding = std::iter::repeat_n(b'=', text.len().next_multiple_of(4) - text.len());
    let (mut digits, mut pads) = (Vec::new(), 0);
    for byte in text.is_ascii().then_some(text)?.bytes().chain(padding) {
        match byte {
            b'=' if digits.len() % 4 >= 2 => pads += 1,
            b'-' | b'_' | b'+' | b'/' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => {
                digits.push(match byte {
                    b'-' => b'+',
                    b'_' => b'/',
                    _ => byte,
                });
                pads = 0;
            }
            _ => {}
        }
        if pads > 0 && (digits.len() + pads) % 4 == 0 {
            break;
        }
    }
    ((digits.len() + pads) % 4 == 0).then(|| Base64::<Standard>::parse(digits).ok().map(Base64::into_inner))?
}

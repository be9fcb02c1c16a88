//! The hashes, signatures and IDs of events, which unlike ruma's may hold floats.

use anyhow::Context;
use ruma::{
    CanonicalJsonObject, RoomVersionId,
    canonical_json::redact,
    room_version_rules::{EventIdFormatVersion, RoomVersionRules},
    serde::{
        Base64,
        base64::{Standard, UrlSafe},
    },
    signatures::KeyPair,
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use weft_event::Signer;

/// Begins a string that stands for a float.
const MASK: &str = "\u{1}float ";

pub fn rules(version: u32) -> anyhow::Result<RoomVersionRules> {
    RoomVersionId::try_from(version.to_string())?.rules().context("no such room version")
}

fn map_leaves(value: &Value, change: &impl Fn(&Value) -> Option<Value>) -> Value {
    match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| (key, map_leaves(field, change))).collect(),
        Value::Array(items) => items.iter().map(|item| map_leaves(item, change)).collect(),
        leaf => change(leaf).unwrap_or_else(|| leaf.clone()),
    }
}

/// The event with each float cut to the integer that Synapse reads it as.
pub fn without_floats(pdu: &Value) -> anyhow::Result<CanonicalJsonObject> {
    let cut = |leaf: &Value| leaf.as_f64().filter(|_| leaf.is_f64()).map(|float| json!(float as i64));
    Ok(serde_json::from_value(map_leaves(pdu, &cut))?)
}

/// What is signed, and from room version 3 hashed for the ID.
fn essence(pdu: &Value, rules: &RoomVersionRules) -> anyhow::Result<String> {
    let masked = map_leaves(pdu, &|leaf| leaf.is_f64().then(|| json!(format!("{MASK}{leaf}"))));
    let mut kept = redact(serde_json::from_value(masked)?, &rules.redaction, None)?;
    kept.retain(|field, _| field != "signatures" && field != "unsigned");
    Ok(map_leaves(&json!(kept), &|leaf| leaf.as_str()?.strip_prefix(MASK)?.parse().ok()).to_string())
}

pub fn event_id(pdu: &Value, rules: &RoomVersionRules) -> anyhow::Result<String> {
    if rules.event_format.require_event_id {
        return Ok(pdu["event_id"].as_str().context("an event names no ID")?.to_owned());
    }
    let hash = Sha256::digest(essence(pdu, rules)?);
    Ok(match rules.event_id_format {
        EventIdFormatVersion::V2 => format!("${}", Base64::<Standard, _>::new(hash)),
        _ => format!("${}", Base64::<UrlSafe, _>::new(hash)),
    })
}

/// In room versions 1 and 2, it first turns what `pdu` cites into pairs, and gives it an ID unless it has one.
pub fn sign(mut pdu: Value, signer: &Signer, rules: &RoomVersionRules) -> anyhow::Result<Value> {
    let fields = pdu.as_object_mut().context("an event is no object")?;
    fields.retain(|field, _| !["hashes", "signatures", "unsigned"].contains(&field.as_str()));
    if rules.event_format.require_event_id {
        for field in ["prev_events", "auth_events"] {
            let cited = pdu[field].as_array_mut().into_iter().flatten();
            cited.filter(|one| one.is_string()).for_each(|id| *id = json!([id, {}]));
        }
        if pdu.get("event_id").is_none() {
            let name = Base64::<UrlSafe, _>::new(Sha256::digest(pdu.to_string())).encode();
            pdu["event_id"] = json!(format!("${}:{}", &name[..16], signer.name()));
        }
    }
    pdu["hashes"] = json!({"sha256": Base64::<Standard, _>::new(Sha256::digest(pdu.to_string())).encode()});
    pdu["signatures"] = signatures(&pdu, signer, rules)?;
    Ok(pdu)
}

/// A `signatures` field with that of `signer` alone.
pub fn signatures(pdu: &Value, signer: &Signer, rules: &RoomVersionRules) -> anyhow::Result<Value> {
    let signature = signer.pair().sign(essence(pdu, rules)?.as_bytes()).base64();
    Ok(json!({signer.name().as_str(): {signer.key_id(): signature}}))
}

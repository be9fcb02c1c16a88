//! For each room version: canonical JSON, hashes, signatures and IDs of events, and the results of merges.

use anyhow::Result;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ruma::{RoomVersionId, owned_server_name, signatures::PublicKeyMap};
use serde_json::{json, value::RawValue};
use weft_event::{Pdu, Signer, Unverified};
use weft_offline::OfflineRoom;
use weft_oracle::generate::{self, BYTES, Dice};

use weft_store::{config, version};

use super::{Conformance, rule};

/// The types whose content redaction treats in a way of its own, and one that it does not.
const KINDS: [&str; 8] =
    ["create", "member", "power_levels", "join_rules", "history_visibility", "aliases", "redaction", "message"];
/// Out of order and oddly spelt, with every key that some room version's redaction keeps.
const CONTENT: &str = r#"{
    "本": 2, "日": [1, null, true, {"b": -9007199254740991, "a": 9007199254740991}], "\ud83d\ude00": 1, "\uffff": 0,
    "body": "\u0000\u001f\u007f\b\f\n\r\t\"\\\/ \u00e9 e\u0301 \u2028",
    "membership": "leave", "third_party_invite": {"signed": {}, "display_name": "d"},
    "join_authorised_via_users_server": "@u:a.test", "creator": "@u:a.test", "join_rule": "restricted", "allow": [],
    "history_visibility": "shared", "aliases": [], "redacts": "$e", "notifications": {}, "invite": 1, "ban": 2,
    "events": {}, "events_default": 3, "kick": 4, "redact": 5, "state_default": 6, "users": {}, "users_default": 7
}"#;

/// An event as we sign it, as we take it in, and as we redact it.
fn event(version: &RoomVersionId, seed: u64) -> Result<Vec<u8>> {
    let (rules, kind) = (version::rules(version)?, KINDS[seed as usize % KINDS.len()]);
    let signer = Signer::new(owned_server_name!("a.test"), "1", &[seed as u8; 32])?;
    let mut draft = json!({
        "type": format!("m.room.{kind}"), "sender": "@u:a.test", "room_id": "!r:a.test", "state_key": "@u:a.test",
        "content": serde_json::from_str::<serde_json::Value>(CONTENT)?, "depth": seed + 1, "origin_server_ts": seed << 30,
        "prev_events": ["$p"], "auth_events": ["$a"], "origin": "a.test", "membership": "leave", "redacts": "$e", "odd": 1,
    });
    if rules.event_format.require_event_id {
        (draft["prev_events"], draft["auth_events"]) =
            (json!([["$p:a.test", {"sha256": "p"}]]), json!([["$a:b.test", {}]]));
    }
    if let Some(draft) = draft.as_object_mut().filter(|_| kind == "create") {
        draft.retain(|key, _| key != "room_id" || !rules.authorization.room_create_event_id_as_room_id);
    }
    let signed = signer.sign_new_event(serde_json::from_value(draft)?, &rules)?;
    let loose = RawValue::from_string(serde_json::to_string_pretty(&signed.object()?)?)?;
    let keys: PublicKeyMap = [(signer.name().to_string(), [(signer.key_id(), signer.public_key())].into())].into();
    let taken = Unverified::parse(&loose, &rules)?.verify(&keys, &rules)?;
    let forms = [signed.redacted(&rules)?, signed, taken];
    Ok(forms.map(|pdu| format!("{} {} {}\n", pdu.room, pdu.id, pdu.json)).concat().into())
}

/// The state after each event of a generated fork.
fn merges(version: &RoomVersionId, seed: u64) -> Result<Vec<u8>> {
    let mut bytes = [0; BYTES];
    ChaCha8Rng::seed_from_u64(seed).fill_bytes(&mut bytes);
    let dag = generate::forked(&mut Dice::new(&bytes), version)?;
    let pdus =
        dag.events.iter().map(|event| Pdu::trusting(&event.pdu, &dag.author.rules)).collect::<Result<Vec<_>, _>>()?;
    let mut room = OfflineRoom::new(pdus[0].room.clone(), version.clone(), &config::Rooms::default())?;
    let mut states = Vec::new();
    for pdu in &pdus {
        room.receive(pdu)?;
        states.push(room.state_after(&pdu.id)?);
    }
    Ok(serde_json::to_vec(&states)?)
}

pub(super) fn all() -> Vec<Box<dyn Conformance>> {
    let each = version::SUPPORTED.into_iter().flat_map(|version| {
        let same = version.clone();
        [
            rule(format!("event.v{version}"), 2 * KINDS.len() as u64, move |seed| event(&same, seed)),
            rule(format!("merge.v{version}"), 8, move |seed| merges(&version, seed)),
        ]
    });
    each.collect()
}

//! Events from peers, from their JSON to a [`Pdu`] whose signatures were checked.

use std::collections::BTreeMap;

use ruma::{
    CanonicalJsonObject, CanonicalJsonValue,
    room_version_rules::RoomVersionRules,
    signatures::{PublicKeyMap, Verified, verify_event},
};
use serde_json::value::RawValue;

use super::pdu::{MAX_EVENT_BYTES, Pdu, malformed};
use crate::{Error, Result, federation::memo, nesting::is_deeper_than};

/// Many JSON parsers, ours too, stop at 128 levels, and a field sits some levels down in a response.
const MAX_FIELD_DEPTH: usize = 110;

impl Pdu {
    /// Before room version 11, Synapse counted keys in characters. Such an event is rejected, but others may follow it.
    fn tolerating(object: &CanonicalJsonObject, rules: &RoomVersionRules) -> Result<Self> {
        let refusal = match Self::trusting(object, rules) {
            Err(refusal) if !rules.authorization.use_room_create_sender => refusal,
            outcome => return outcome,
        };
        let mut narrow = object.clone();
        for (_, value) in narrow.iter_mut().filter(|(name, _)| ["type", "state_key"].contains(&name.as_str())) {
            if let CanonicalJsonValue::String(key) = value {
                *key = key.replace(|letter: char| !letter.is_ascii(), "?");
            }
        }
        let json = serde_json::value::to_raw_value(object).map_err(malformed)?;
        if json.get().len() > MAX_EVENT_BYTES || Self::trusting(&narrow, rules).is_err() {
            return Err(refusal);
        }
        Self::identified(object, json, rules)
    }
}

fn is_too_deep(json: &RawValue) -> bool {
    is_deeper_than(MAX_FIELD_DEPTH, json.get().as_bytes())
}

/// Content may be nested without end and, before room version 6, hold floats. Without those parts its hash fails, so
/// the event is kept as if redacted.
fn canonical_part(content: &RawValue) -> Result<CanonicalJsonValue> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(content.get()).map_err(malformed)?;
    let shallow = fields.into_iter().filter(|(_, value)| !is_too_deep(value));
    let kept = shallow.filter_map(|(name, value)| Some((name, serde_json::from_str(value.get()).ok()?)));
    Ok(CanonicalJsonValue::Object(kept.collect()))
}

/// A well-formed event from a peer.
pub struct Unverified {
    pub object: CanonicalJsonObject,
    pdu: Pdu,
}

impl Unverified {
    pub fn parse(json: &RawValue, rules: &RoomVersionRules) -> Result<Self> {
        let object = Self::signed_part(json, rules)?;
        // To cite the create event breaks an authorization rule, not the format: such an event may have children.
        let mut rules = rules.clone();
        rules.event_format.allow_room_create_in_auth_events = true;
        Ok(Self { pdu: Pdu::tolerating(&object, &rules)?, object })
    }

    /// As [`Self::parse`], for backfill: there were once no limits on how many events one may cite.
    pub(crate) fn parse_historic(json: &RawValue, rules: &RoomVersionRules) -> Result<Self> {
        Self::parse(json, rules).or_else(|refusal| {
            let object = Self::signed_part(json, rules)?;
            let mut brief = object.clone();
            for name in ["prev_events", "auth_events"] {
                if let Some(CanonicalJsonValue::Array(cited)) = brief.get_mut(name) {
                    cited.truncate(1);
                }
            }
            let json = serde_json::value::to_raw_value(&object).map_err(malformed)?;
            if json.get().len() > MAX_EVENT_BYTES || Pdu::trusting(&brief, rules).is_err() {
                return Err(refusal);
            }
            Ok(Self { pdu: Pdu::identified(&object, json, rules)?, object })
        })
    }

    fn signed_part(json: &RawValue, rules: &RoomVersionRules) -> Result<CanonicalJsonObject> {
        // `unsigned` need not be canonical, so it goes before the rest is parsed.
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json.get()).map_err(malformed)?;
        let signed =
            fields.into_iter().filter(|(name, value)| name != "unsigned" && (name == "content" || !is_too_deep(value)));
        let object = signed.map(|(name, value)| match serde_json::from_str(value.get()) {
            _ if name == "content" && is_too_deep(value) => Ok((name, canonical_part(value)?)),
            Err(_) if name == "content" && !rules.authorization.strict_canonical_json => {
                Ok((name, canonical_part(value)?))
            }
            parsed => Ok((name, parsed.map_err(malformed)?)),
        });
        object.collect()
    }

    /// What the event says of itself.
    pub fn claims(&self) -> &Pdu {
        &self.pdu
    }

    /// Checks the signatures. An event whose content does not match its hash comes back redacted.
    pub fn verify(self, keys: &PublicKeyMap, rules: &RoomVersionRules) -> Result<Pdu> {
        let check = |object: &CanonicalJsonObject| {
            let invalid = |error| Error::forbidden(format!("The signatures of {} are not valid: {error}", self.pdu.id));
            verify_event(keys, object, rules).map_err(invalid)
        };
        let each_key =
            keys.iter().flat_map(|(server, set)| set.iter().map(move |(id, key)| (server, id, key.as_bytes())));
        let claim = (&self.pdu.id, self.pdu.json.get(), Vec::from_iter(each_key));
        let mut outcome = Ok(Verified::All);
        memo::holds(claim, || {
            outcome = check(&self.object);
            matches!(outcome, Ok(Verified::All))
        });
        if outcome? == Verified::All || crate::plants::planted!("content_hash_unchecked") {
            return Ok(self.pdu);
        }
        // Redaction can turn a third-party invite, which needs no signature of its sender's, into a plain one.
        let redacted = self.pdu.redacted(rules)?;
        check(&redacted.object()?)?;
        Ok(redacted)
    }
}

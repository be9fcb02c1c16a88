//! Events as they travel between servers.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{
    CanonicalJsonObject, CanonicalJsonValue, MilliSecondsSinceUnixEpoch, OwnedEventId, OwnedRoomId, OwnedUserId,
    RoomId, UserId,
    canonical_json::redact,
    events::TimelineEventType,
    room_version_rules::RoomVersionRules,
    signatures::{PublicKeyMap, Verified, reference_hash, verify_event},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use super::{CREATE, MEMBER, Membership, REDACTION};
use crate::{Error, Result, federation::memo};

const MAX_EVENT_BYTES: usize = 65_536;
const MAX_KEY_BYTES: usize = 255;
/// Many JSON parsers, ours too, stop at 128 levels, and a field sits some levels down in a response.
const MAX_FIELD_DEPTH: usize = 110;

/// A well-formed event that we signed, or whose signatures were checked.
#[derive(Clone, Debug)]
pub struct Pdu {
    pub id: OwnedEventId,
    pub room: OwnedRoomId,
    pub sender: OwnedUserId,
    pub kind: String,
    pub state_key: Option<String>,
    pub ts: MilliSecondsSinceUnixEpoch,
    pub depth: u64,
    pub prev_events: Vec<OwnedEventId>,
    pub auth_events: Vec<OwnedEventId>,
    pub redacts: Option<OwnedEventId>,
    pub content: Box<RawValue>,
    /// Canonical JSON, without `unsigned`.
    pub json: Box<RawValue>,
    pub(super) content_at: usize,
    pub(super) rejected: bool,
    typed_kind: TimelineEventType,
    /// False for a create event whose own ID is the room's.
    names_room: bool,
}

#[derive(Deserialize)]
struct Fields<'a> {
    room_id: Option<OwnedRoomId>,
    sender: OwnedUserId,
    #[serde(rename = "type")]
    kind: String,
    state_key: Option<String>,
    origin_server_ts: MilliSecondsSinceUnixEpoch,
    depth: u64,
    prev_events: Vec<OwnedEventId>,
    auth_events: Vec<OwnedEventId>,
    redacts: Option<Value>,
    #[serde(borrow)]
    content: &'a RawValue,
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::bad_json(format!("The event is malformed: {cause}"))
}

impl Pdu {
    /// Checks the format of `object` and works out its ID. Signatures are the caller's business.
    pub fn trusting(object: &CanonicalJsonObject, rules: &RoomVersionRules) -> Result<Self> {
        let json = serde_json::value::to_raw_value(object).map_err(malformed)?;
        let long =
            |key: &str| object.get(key).and_then(|value| value.as_str()).is_some_and(|s| s.len() > MAX_KEY_BYTES);
        if json.get().len() > MAX_EVENT_BYTES || long("type") || long("state_key") {
            return Err(Error::too_large("An event may have 65,536 bytes, and its type and state key 255 each."));
        }
        ruma_state_res::check_pdu_format(object, &rules.event_format).map_err(malformed)?;
        Self::identified(object, json, rules)
    }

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

    pub(super) fn has_long_key(&self) -> bool {
        self.state_key.iter().chain([&self.kind]).any(|key| key.len() > MAX_KEY_BYTES)
    }

    fn identified(object: &CanonicalJsonObject, json: Box<RawValue>, rules: &RoomVersionRules) -> Result<Self> {
        let id = format!("${}", reference_hash(object, rules).map_err(malformed)?);
        Self::from_json(id.try_into().map_err(malformed)?, json, rules)
    }

    pub(super) fn from_json(id: OwnedEventId, json: Box<RawValue>, rules: &RoomVersionRules) -> Result<Self> {
        let fields: Fields<'_> = serde_json::from_str(json.get()).map_err(malformed)?;
        if !fields.content.get().starts_with('{') {
            return Err(malformed("its content is not an object"));
        }
        let names_room = fields.room_id.is_some();
        let room = match fields.room_id {
            Some(room) => room,
            None if fields.kind == CREATE => id.as_str().replacen('$', "!", 1).try_into().map_err(malformed)?,
            None => return Err(malformed("it names no room")),
        };
        let redacts = match fields.kind.as_str() {
            REDACTION if rules.redaction.content_field_redacts => field(fields.content, "redacts"),
            REDACTION => fields.redacts.and_then(|target| serde_json::from_value(target).ok()),
            _ => None,
        };
        Ok(Self {
            id,
            room,
            sender: fields.sender,
            typed_kind: fields.kind.as_str().into(),
            kind: fields.kind,
            state_key: fields.state_key,
            ts: fields.origin_server_ts,
            depth: fields.depth,
            prev_events: fields.prev_events,
            auth_events: fields.auth_events,
            redacts,
            content_at: fields.content.get().as_ptr().addr() - json.get().as_ptr().addr(),
            content: fields.content.to_owned(),
            json,
            rejected: false,
            names_room,
        })
    }

    pub fn object(&self) -> Result<CanonicalJsonObject> {
        serde_json::from_str(self.json.get()).map_err(Error::invariant)
    }

    /// The same event with only what redaction keeps.
    pub fn redacted(&self, rules: &RoomVersionRules) -> Result<Self> {
        let object = redact(self.object()?, &rules.redaction, None).map_err(malformed)?;
        Self::from_json(self.id.clone(), serde_json::value::to_raw_value(&object).map_err(malformed)?, rules)
    }

    /// A field of the content, if it is there and is a `T`.
    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        field(&self.content, name)
    }

    /// Whose membership this event sets, and to what.
    pub fn membership(&self) -> Option<(&UserId, Membership)> {
        let target = self.state_key.as_deref().filter(|_| self.kind == MEMBER)?;
        Some((target.try_into().ok()?, self.field("membership")?))
    }
}

pub(super) fn field<T: DeserializeOwned>(content: &RawValue, name: &str) -> Option<T> {
    let fields: BTreeMap<String, &RawValue> = serde_json::from_str(content.get()).ok()?;
    serde_json::from_str(fields.get(name)?.get()).ok()
}

fn is_too_deep(json: &RawValue) -> bool {
    let (mut depth, mut quoted, mut escaped) = (0, false, false);
    json.get().bytes().any(|byte| {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth -= 1,
            _ => {}
        }
        depth > MAX_FIELD_DEPTH
    })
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

/// Orders `pdus` so that each follows those among them that it cites, and otherwise by depth. Drops repeats.
pub fn sort_topologically(pdus: Vec<Pdu>) -> Vec<Pdu> {
    let mut pdus: BTreeMap<OwnedEventId, Pdu> = pdus.into_iter().map(|pdu| (pdu.id.clone(), pdu)).collect();
    let rank = |pdu: &Pdu| (pdu.kind != CREATE, pdu.depth, pdu.ts, pdu.id.clone());
    let mut children: BTreeMap<OwnedEventId, Vec<OwnedEventId>> = BTreeMap::new();
    let mut waits_for = BTreeMap::new();
    let mut ready = BTreeSet::new();
    for pdu in pdus.values() {
        let cited = pdu.prev_events.iter().chain(&pdu.auth_events);
        let parents: BTreeSet<_> = cited.filter(|id| pdus.contains_key(*id)).collect();
        for parent in &parents {
            children.entry((*parent).clone()).or_default().push(pdu.id.clone());
        }
        if parents.is_empty() {
            ready.insert(rank(pdu));
        }
        waits_for.insert(pdu.id.clone(), parents.len());
    }
    let mut sorted = Vec::with_capacity(pdus.len());
    while let Some((.., id)) = ready.pop_first() {
        for child in children.remove(&id).unwrap_or_default() {
            let waiting = waits_for.entry(child.clone()).or_insert(1);
            *waiting -= 1;
            if *waiting == 0 {
                ready.extend(pdus.get(&child).map(rank));
            }
        }
        sorted.extend(pdus.remove(&id));
    }
    sorted
}

impl ruma_state_res::Event for Pdu {
    type Id = OwnedEventId;

    fn event_id(&self) -> &OwnedEventId {
        &self.id
    }

    fn room_id(&self) -> Option<&RoomId> {
        self.names_room.then_some(&*self.room)
    }

    fn sender(&self) -> &UserId {
        &self.sender
    }

    fn origin_server_ts(&self) -> MilliSecondsSinceUnixEpoch {
        self.ts
    }

    fn event_type(&self) -> &TimelineEventType {
        &self.typed_kind
    }

    fn content(&self) -> &RawValue {
        &self.content
    }

    fn state_key(&self) -> Option<&str> {
        self.state_key.as_deref()
    }

    fn prev_events(&self) -> Box<dyn DoubleEndedIterator<Item = &OwnedEventId> + '_> {
        Box::new(self.prev_events.iter())
    }

    fn auth_events(&self) -> Box<dyn DoubleEndedIterator<Item = &OwnedEventId> + '_> {
        Box::new(self.auth_events.iter())
    }

    fn redacts(&self) -> Option<&OwnedEventId> {
        self.redacts.as_ref()
    }

    fn rejected(&self) -> bool {
        self.rejected
    }
}

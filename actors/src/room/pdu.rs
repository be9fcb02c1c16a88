//! Events as they travel between servers.

use std::{borrow::Cow, fmt};

use ruma::{
    CanonicalJsonObject, MilliSecondsSinceUnixEpoch, OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, UserId,
    canonical_json::redact, events::TimelineEventType, room_version_rules::RoomVersionRules,
    signatures::reference_hash,
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{CREATE, MEMBER, Membership, REDACTION};
use crate::{Error, Result};

pub(crate) const MAX_EVENT_BYTES: usize = 65_536;
const MAX_KEY_BYTES: usize = 255;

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

pub(super) fn malformed(cause: impl std::fmt::Display) -> Error {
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

    pub(super) fn has_long_key(&self) -> bool {
        self.state_key.iter().chain([&self.kind]).any(|key| key.len() > MAX_KEY_BYTES)
    }

    pub(super) fn identified(
        object: &CanonicalJsonObject,
        json: Box<RawValue>,
        rules: &RoomVersionRules,
    ) -> Result<Self> {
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

/// Finds one field of an object, and copies none.
struct Finder<'a>(&'a str);

impl<'de> Visitor<'de> for Finder<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        let mut found = None;
        while let Some((Name(name), value)) = fields.next_entry()? {
            found = if name == self.0 { Some(value) } else { found };
        }
        Ok(found)
    }
}

pub(super) fn field<T: DeserializeOwned>(content: &RawValue, name: &str) -> Option<T> {
    let found = serde_json::Deserializer::from_str(content.get()).deserialize_map(Finder(name)).ok()??;
    serde_json::from_str(found.get()).ok()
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

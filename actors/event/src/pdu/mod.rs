//! Events as they travel between servers.

pub mod citation;
pub(crate) mod format;
pub mod seal;

use std::{
    borrow::Cow,
    fmt,
    sync::{Arc, OnceLock},
};

use ruma::{
    CanonicalJsonObject, MilliSecondsSinceUnixEpoch, OwnedEventId, OwnedRoomId, OwnedUserId, ServerName, UInt, UserId,
    room_version_rules::RoomVersionRules,
};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, MapAccess, Visitor},
};
use serde_json::value::{RawValue, to_raw_value};
use sha2::{Digest, Sha256};
use weft_store::{
    Error, Result,
    json::{Json, Object, from_canonical},
};

use self::format::{MAX_KEY_BYTES, Source};
use crate::{CREATE, MEMBER, Membership, REDACTION};

pub const MAX_EVENT_BYTES: usize = 65_536;

/// A well-formed event that we signed, or whose signatures were checked.
#[derive(Clone, Debug)]
pub struct Pdu {
    pub id: OwnedEventId,
    pub room: OwnedRoomId,
    /// A stand-in on the same server, if the event names a sender that is no user ID.
    pub sender: OwnedUserId,
    pub kind: String,
    pub state_key: Option<String>,
    /// The nearest time that clients can read.
    pub ts: MilliSecondsSinceUnixEpoch,
    pub depth: u64,
    pub prev_events: Vec<OwnedEventId>,
    pub auth_events: Vec<OwnedEventId>,
    pub redacts: Option<OwnedEventId>,
    pub content: Box<RawValue>,
    /// Canonical JSON, without `unsigned`.
    pub json: Box<RawValue>,
    pub content_at: usize,
    pub rejected: bool,
    /// The timestamp as it was signed, which is what state resolution orders by.
    pub signed_ts: i64,
    /// What `sender` stands in for.
    odd_sender: Option<Box<str>>,
    parsed_content: OnceLock<Arc<Object>>,
}

#[derive(Deserialize)]
struct Fields<'a> {
    room_id: Option<OwnedRoomId>,
    sender: String,
    #[serde(rename = "type")]
    kind: String,
    state_key: Option<String>,
    origin_server_ts: i64,
    depth: u64,
    #[serde(deserialize_with = "citation::ids")]
    prev_events: Vec<OwnedEventId>,
    #[serde(deserialize_with = "citation::ids")]
    auth_events: Vec<OwnedEventId>,
    #[serde(borrow)]
    redacts: Option<&'a RawValue>,
    #[serde(borrow)]
    content: &'a RawValue,
}

pub(crate) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::bad_json(format!("The event is malformed: {cause}"))
}

/// All that follows the first colon of an ID.
pub(crate) fn domain(id: &str) -> Option<&str> {
    id.split_once(':').map(|(_, domain)| domain)
}

/// A user ID for a sender of whom Synapse asks only that the server after the colon signs.
fn stand_in(sender: &str) -> Result<OwnedUserId> {
    let server = domain(sender).and_then(|server| <&ServerName>::try_from(server).ok());
    let server = server.ok_or_else(|| malformed("its sender names no server"))?;
    format!("@?{}:{server}", hex::encode(&Sha256::digest(sender)[..8])).try_into().map_err(malformed)
}

impl Pdu {
    /// Checks the format of `object` and works out its ID. Signatures are the caller's business.
    pub fn trusting(object: &CanonicalJsonObject, rules: &RoomVersionRules) -> Result<Self> {
        Ok(Self::checked(&from_canonical(object), rules, Source::Own)?.0)
    }

    /// The event, and the bytes of it that servers sign.
    pub fn checked(event: &Object, rules: &RoomVersionRules, source: Source) -> Result<(Self, Vec<u8>)> {
        let json = to_raw_value(event).map_err(malformed)?;
        format::check(event, json.get().len(), rules, source)?;
        let signed = seal::signed_bytes(event, rules)?;
        Ok((Self::from_json(seal::id_of(event, &signed, rules)?, json, rules)?, signed))
    }

    pub(crate) fn has_long_key(&self) -> bool {
        let mut keys = self.state_key.as_deref().into_iter().chain([&*self.kind, self.signed_sender()]);
        keys.any(|key| key.len() > MAX_KEY_BYTES)
    }

    pub fn from_json(id: OwnedEventId, json: Box<RawValue>, rules: &RoomVersionRules) -> Result<Self> {
        let fields: Fields<'_> = serde_json::from_str(json.get()).map_err(malformed)?;
        if !fields.content.get().starts_with('{') {
            return Err(malformed("its content is not an object"));
        }
        let (sender, odd_sender) = match UserId::parse(&fields.sender) {
            Ok(sender) => (sender, None),
            Err(_) => (stand_in(&fields.sender)?, Some(fields.sender.into())),
        };
        let room = match fields.room_id {
            Some(room) => room,
            None if fields.kind == CREATE => id.as_str().replacen('$', "!", 1).try_into().map_err(malformed)?,
            None => return Err(malformed("it names no room")),
        };
        let redacts = match fields.kind.as_str() {
            REDACTION if rules.redaction.content_field_redacts => field(fields.content, "redacts"),
            REDACTION => fields.redacts.and_then(|target| serde_json::from_str(target.get()).ok()),
            _ => None,
        };
        Ok(Self {
            id,
            room,
            sender,
            kind: fields.kind,
            state_key: fields.state_key,
            ts: MilliSecondsSinceUnixEpoch(UInt::new_saturating(fields.origin_server_ts.try_into().unwrap_or(0))),
            signed_ts: fields.origin_server_ts,
            depth: fields.depth,
            prev_events: fields.prev_events,
            auth_events: fields.auth_events,
            redacts,
            content_at: fields.content.get().as_ptr().addr() - json.get().as_ptr().addr(),
            content: fields.content.to_owned(),
            json,
            rejected: false,
            odd_sender,
            parsed_content: OnceLock::new(),
        })
    }

    /// The event as ruma's type, which holds all of ours but not all of a peer's. [`Self::fields`] holds any.
    pub fn object(&self) -> Result<CanonicalJsonObject> {
        serde_json::from_str(self.json.get()).map_err(Error::invariant)
    }

    pub fn fields(&self) -> Result<Object> {
        Json::parse(&self.json).and_then(Json::into_object).ok_or_else(|| Error::invariant("an event is no object"))
    }

    /// The same event with only what redaction keeps.
    pub fn redacted(&self, rules: &RoomVersionRules) -> Result<Self> {
        let kept = seal::redact(&self.fields()?, &rules.redaction);
        Self::from_json(self.id.clone(), to_raw_value(&kept).map_err(malformed)?, rules)
    }

    /// What servers sign of the event.
    pub fn signed_bytes(&self, rules: &RoomVersionRules) -> Result<Vec<u8>> {
        seal::signed_bytes(&self.fields()?, rules)
    }

    /// Whether the two are one event, though either may be redacted or have more signatures. From room version 3 on,
    /// equal IDs say so.
    pub fn is_form_of(&self, other: &Self, rules: &RoomVersionRules) -> Result<bool> {
        let is_settled = !rules.event_format.require_event_id || self.json.get() == other.json.get();
        Ok(self.id == other.id && (is_settled || self.signed_bytes(rules)? == other.signed_bytes(rules)?))
    }

    /// The same event with one more signature.
    pub fn with_signature(
        &self,
        server: &ServerName,
        key_id: &str,
        signature: String,
        rules: &RoomVersionRules,
    ) -> Result<Self> {
        let mut event = self.fields()?;
        let mut all = event.remove("signatures").and_then(Json::into_object).unwrap_or_default();
        let mut own = all.remove(server.as_str()).and_then(Json::into_object).unwrap_or_default();
        own.insert(key_id.to_owned(), Json::String(signature));
        all.insert(server.to_string(), Json::Object(own));
        event.insert("signatures".to_owned(), Json::Object(all));
        Ok(Self::checked(&event, rules, Source::Own)?.0)
    }

    /// The sender as the event names it, which is what the rules read.
    pub fn signed_sender(&self) -> &str {
        self.odd_sender.as_deref().unwrap_or(self.sender.as_str())
    }

    /// A field of the content, whatever it holds.
    pub fn said(&self, name: &str) -> Option<Json> {
        said(&self.content, name)
    }

    /// The whole content, parsed once. It is for power levels, which are large and which every check reads.
    pub fn parsed_content(&self) -> &Object {
        let parse = || Json::parse(&self.content).and_then(Json::into_object).unwrap_or_default();
        self.parsed_content.get_or_init(|| Arc::new(parse()))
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

fn find<'a>(content: &'a RawValue, name: &str) -> Option<&'a RawValue> {
    serde_json::Deserializer::from_str(content.get()).deserialize_map(Finder(name)).ok()?
}

pub fn field<T: DeserializeOwned>(content: &RawValue, name: &str) -> Option<T> {
    serde_json::from_str(find(content, name)?.get()).ok()
}

pub(crate) fn said(content: &RawValue, name: &str) -> Option<Json> {
    Json::parse(find(content, name)?)
}

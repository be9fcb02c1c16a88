//! An event, as `ruma-state-res` wants it.

use ruma::{
    CanonicalJsonObject, MilliSecondsSinceUnixEpoch, OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, UserId,
    events::TimelineEventType, room_version_rules::RoomVersionRules, signatures::reference_hash,
};
use serde::{Deserialize, Deserializer, de::Error as _};
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use crate::Error;

#[derive(Clone, Debug, Deserialize)]
pub struct Event {
    pub event_id: OwnedEventId,
    room_id: Option<OwnedRoomId>,
    pub sender: OwnedUserId,
    pub origin_server_ts: MilliSecondsSinceUnixEpoch,
    #[serde(rename = "type")]
    pub kind: TimelineEventType,
    pub content: Box<RawValue>,
    pub state_key: Option<String>,
    pub depth: u64,
    #[serde(deserialize_with = "cited")]
    pub prev_events: Vec<OwnedEventId>,
    #[serde(deserialize_with = "cited")]
    pub auth_events: Vec<OwnedEventId>,
    pub redacts: Option<OwnedEventId>,
    #[serde(skip)]
    pub rejected: bool,
}

/// The IDs in a list of `prev_events` or `auth_events`. In room versions 1 and 2, each comes in a pair with its hashes.
pub fn cited_ids(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(|one| one.as_str().or(one[0].as_str()))
}

/// `ids` as a list of `prev_events` or `auth_events`. No server reads the hashes in a pair, so there are none.
pub fn citations(ids: impl IntoIterator<Item = impl AsRef<str>>, in_pairs: bool) -> Value {
    ids.into_iter().map(|id| if in_pairs { json!([id.as_ref(), {}]) } else { json!(id.as_ref()) }).collect()
}

fn cited<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<OwnedEventId>, D::Error> {
    cited_ids(&Value::deserialize(from)?).map(|id| id.try_into().map_err(D::Error::custom)).collect()
}

impl Event {
    pub fn parse(pdu: &CanonicalJsonObject, rules: &RoomVersionRules) -> Result<Self, Error> {
        if rules.event_format.require_event_id {
            let id = pdu.get("event_id").and_then(|id| id.as_str());
            return Self::named(id.ok_or_else(|| Error::from("an event names no ID"))?, pdu);
        }
        Self::named(&format!("${}", reference_hash(pdu, rules).map_err(Error::from)?), pdu)
    }

    pub fn named(id: &str, pdu: &CanonicalJsonObject) -> Result<Self, Error> {
        let mut object = pdu.clone();
        object.insert("event_id".into(), id.into());
        serde_json::from_str(&serde_json::to_string(&object).map_err(Error::from)?).map_err(Error::from)
    }

    pub fn slot(&self) -> Option<(String, String)> {
        Some((self.kind.to_string(), self.state_key.clone()?))
    }

    pub fn said(&self) -> Value {
        serde_json::from_str(self.content.get()).unwrap_or_default()
    }

    /// The same event with other content.
    pub fn saying(&self, content: &Value) -> Self {
        Self { content: to_raw_value(content).unwrap_or_default(), ..self.clone() }
    }
}

impl ruma_state_res::Event for Event {
    type Id = OwnedEventId;

    fn event_id(&self) -> &OwnedEventId {
        &self.event_id
    }

    fn room_id(&self) -> Option<&RoomId> {
        self.room_id.as_deref()
    }

    fn sender(&self) -> &UserId {
        &self.sender
    }

    fn origin_server_ts(&self) -> MilliSecondsSinceUnixEpoch {
        self.origin_server_ts
    }

    fn event_type(&self) -> &TimelineEventType {
        &self.kind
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

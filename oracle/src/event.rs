//! An event, as `ruma-state-res` wants it.

use ruma::{
    CanonicalJsonObject, MilliSecondsSinceUnixEpoch, OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, UserId,
    events::TimelineEventType, room_version_rules::RoomVersionRules, signatures::reference_hash,
};
use serde::Deserialize;
use serde_json::{
    Value,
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
    pub prev_events: Vec<OwnedEventId>,
    pub auth_events: Vec<OwnedEventId>,
    redacts: Option<OwnedEventId>,
    #[serde(skip)]
    pub rejected: bool,
}

impl Event {
    pub fn parse(pdu: &CanonicalJsonObject, rules: &RoomVersionRules) -> Result<Self, Error> {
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

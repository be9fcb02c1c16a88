//! Events as a room stores them, and places in its log.

use std::{fmt, ops::Range, str::FromStr};

use ruma::{OwnedDeviceId, OwnedEventId, OwnedUserId, room_version_rules::RoomVersionRules, serde::Raw};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weft_event::Pdu;
use weft_store::{Error, Result, key_as};

use super::state::StateId;

/// An event's number in its room. An event is numbered after all of its auth events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventNo(pub u32);
key_as!(EventNo, u32, |number| number.0, EventNo);

/// A place in the log. As a pagination token it is the boundary just before that place.
///
/// Each gap in history opens a segment. Live events count up from zero in it, and backfilled ones count down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogPos {
    pub segment: u32,
    pub offset: i64,
}
key_as!(LogPos, (u32, i64), |pos| (pos.segment, pos.offset), |(segment, offset)| LogPos { segment, offset });

impl LogPos {
    pub const START: Self = Self { segment: 0, offset: i64::MIN };

    pub fn next(self) -> Self {
        Self { offset: self.offset.saturating_add(1), ..self }
    }

    pub fn previous(self) -> Self {
        Self { offset: self.offset.saturating_sub(1), ..self }
    }
}

impl fmt::Display for LogPos {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "t{}_{}", self.segment, self.offset)
    }
}

impl FromStr for LogPos {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        let parts = token.strip_prefix('t').and_then(|rest| rest.split_once('_'));
        let pos = parts.and_then(|(segment, offset)| segment.parse().ok().zip(offset.parse().ok()));
        pos.map(|(segment, offset)| Self { segment, offset }).ok_or_else(|| Error::invalid_param("Unknown token."))
    }
}

/// A room at one moment: where its log ended, and its current state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub end: LogPos,
    pub state: StateId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Logged(LogPos),
    SoftFailed,
    Rejected,
    /// Known only as part of a state or an auth chain.
    Outlier,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct States {
    pub before: StateId,
    pub after: StateId,
    /// Whether `before` is a claimed state, and so need not follow from the event's parents.
    pub claimed: bool,
}

/// An event with what reading it needs pulled out, so that serving it parses no JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredEvent {
    pub id: OwnedEventId,
    pub sender: OwnedUserId,
    pub kind: String,
    pub state_key: Option<String>,
    pub ts: u64,
    pub json: String,
    content: Range<usize>,
    pub redacts: Option<OwnedEventId>,
    pub auth: Vec<EventNo>,
    pub fate: Fate,
    pub states: Option<States>,
    /// What the event's state slot held before it.
    pub replaces: Option<EventNo>,
    pub redacted_by: Option<EventNo>,
    /// A redaction that is not known to be valid, which clients must not see.
    pub withheld: bool,
    /// Whether some event may have to be bundled with this one.
    pub has_children: bool,
    /// The local device that sent it, and its transaction ID.
    pub txn: Option<(OwnedDeviceId, String)>,
}

impl StoredEvent {
    pub fn new(pdu: &Pdu, auth: Vec<EventNo>, fate: Fate) -> Self {
        Self {
            id: pdu.id.clone(),
            sender: pdu.sender.clone(),
            kind: pdu.kind.clone(),
            state_key: pdu.state_key.clone(),
            ts: pdu.ts.get().into(),
            json: pdu.json.get().to_owned(),
            content: pdu.content_at..pdu.content_at + pdu.content.get().len(),
            redacts: pdu.redacts.clone(),
            auth,
            fate,
            states: None,
            replaces: None,
            redacted_by: None,
            withheld: false,
            has_children: false,
            txn: None,
        }
    }

    /// Replaces the JSON with that of `pdu`, which is another form of the same event.
    pub fn rewrite(&mut self, pdu: &Pdu) {
        let Self { json, content, redacts, .. } = Self::new(pdu, Vec::new(), self.fate);
        (self.json, self.content, self.redacts) = (json, content, redacts);
    }

    pub fn content(&self) -> Result<&RawValue> {
        serde_json::from_str(self.content_text()).map_err(Error::invariant)
    }

    /// The content's JSON, unparsed.
    pub fn content_text(&self) -> &str {
        self.json.get(self.content.clone()).unwrap_or_default()
    }

    /// The JSON after the content. It is canonical, so this has the keys that sort after `content`.
    pub(crate) fn tail(&self) -> &str {
        self.json.get(self.content.end..).unwrap_or_default()
    }

    pub fn depth(&self) -> Result<u64> {
        #[derive(Deserialize)]
        struct Placed {
            depth: u64,
        }
        serde_json::from_str(&self.json).map(|Placed { depth }| depth).map_err(Error::invariant)
    }

    pub fn raw(&self) -> Result<Box<RawValue>> {
        RawValue::from_string(self.json.clone()).map_err(Error::invariant)
    }

    pub fn pdu(&self, rules: &RoomVersionRules) -> Result<Pdu> {
        let mut pdu = Pdu::from_json(self.id.clone(), self.raw()?, rules).map_err(Error::invariant)?;
        pdu.rejected = self.fate == Fate::Rejected;
        Ok(pdu)
    }
}

/// An event as it goes into a response.
pub type Shown = Raw<()>;

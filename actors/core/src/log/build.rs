//! Making this server's own events.

use std::cmp::Reverse;

use ruma::{
    CanonicalJsonObject, CanonicalJsonValue, Int, OwnedEventId, OwnedRoomId, OwnedUserId, UserId,
    canonical_json::to_canonical_value,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::to_raw_value};
use weft_event::{Citation, Pdu, pdu::citation, rules};
use weft_store::{Error, Result};

use super::{
    record::{roster::Roster, tables::Extremity},
    sticky::{self, Sticky},
    turn::Room,
};

const MAX_PREV_EVENTS: usize = 20;
/// How far a timestamp may run ahead of the clock in order to follow that of the state it replaces.
const LONGEST_LEAD_MS: u64 = 100;
/// What Synapse closes forks with, and clients know not to show.
const DUMMY: &str = "org.matrix.dummy_event";
/// How many members are tried for the right to send one.
const CLOSERS: usize = 20;
/// Many JSON parsers stop at 128 levels, and content sits some levels down in a response.
const MAX_CONTENT_DEPTH: usize = 100;

/// The fields that place an event in a room.
#[derive(Serialize, Deserialize)]
pub struct DagPosition {
    /// A create event has none from version 12 on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub room_id: Option<OwnedRoomId>,
    pub prev_events: Vec<Citation>,
    pub auth_events: Vec<Citation>,
    pub depth: Int,
}

/// An event before it has a place in a room.
#[derive(Clone, Debug)]
pub struct Draft {
    pub sender: OwnedUserId,
    pub kind: String,
    pub state_key: Option<String>,
    pub content: CanonicalJsonObject,
    pub redacts: Option<OwnedEventId>,
    /// Stands in for the clock.
    pub ts: Option<u64>,
    /// For how long it is to be [sticky](super::sticky).
    pub sticky_ms: Option<u64>,
}

fn depth(value: &CanonicalJsonValue) -> usize {
    match value {
        CanonicalJsonValue::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        CanonicalJsonValue::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

pub fn canonical_object(value: impl Serialize) -> Result<CanonicalJsonObject> {
    let value: Value = serde_json::to_value(value).map_err(Error::bad_json)?;
    match to_canonical_value(value).map_err(|error| Error::bad_json(format!("The JSON is not canonical: {error}")))? {
        CanonicalJsonValue::Object(object) => Ok(object),
        _ => Err(Error::bad_json("An event's content must be an object.")),
    }
}

impl Draft {
    pub fn new(sender: &UserId, kind: &str, state_key: Option<&str>, content: impl Serialize) -> Result<Self> {
        let content = canonical_object(content)?;
        if content.values().any(|value| depth(value) >= MAX_CONTENT_DEPTH) {
            return Err(Error::bad_json(format!("Content may be nested {MAX_CONTENT_DEPTH} levels deep.")));
        }
        let state_key = state_key.map(str::to_owned);
        Ok(Self {
            sender: sender.to_owned(),
            kind: kind.to_owned(),
            state_key,
            content,
            redacts: None,
            ts: None,
            sticky_ms: None,
        })
    }

    /// The unsigned event at `position`.
    pub fn into_object(mut self, position: DagPosition, now_ms: u64) -> Result<CanonicalJsonObject> {
        let mut object = canonical_object(position)?;
        let ts = Int::try_from(self.ts.unwrap_or(now_ms)).map_err(Error::invalid_param)?;
        object.insert("origin_server_ts".into(), ts.into());
        object.insert("sender".into(), self.sender.as_str().into());
        object.insert("type".into(), self.kind.into());
        object.extend(self.state_key.take().map(|key| ("state_key".into(), key.into())));
        object.extend(self.redacts.map(|target| ("redacts".into(), target.as_str().into())));
        if let Some(sticky) = self.sticky_ms.map(Sticky::new) {
            object.insert(sticky::KEY.into(), canonical_object(sticky)?.into());
        }
        object.insert("content".into(), self.content.into());
        Ok(object)
    }
}

impl Room<'_> {
    /// Places `draft` after the room's extremities, which closes any fork.
    pub fn template(&mut self, mut draft: Draft) -> Result<CanonicalJsonObject> {
        let mut parents = self.head.extremities.clone();
        let mut before = self.head.mark.state;
        if parents.len() > MAX_PREV_EVENTS {
            parents.sort_by_key(|parent| Reverse(parent.event));
            parents.truncate(MAX_PREV_EVENTS);
            before = self.merge_or_defer(&parents[0].id, parents.iter().map(|parent| parent.tip()).collect())?;
        }
        if self.rules.redaction.content_field_redacts {
            draft.content.extend(draft.redacts.take().map(|target| ("redacts".into(), target.as_str().into())));
        }
        let content = to_raw_value(&draft.content).map_err(Error::bad_json)?;
        let slot = (draft.kind.as_str(), draft.state_key.as_deref());
        let slots = rules::slots(slot, draft.sender.as_str(), &content, &self.rules.authorization);
        let mut auth_events = Vec::new();
        for (kind, key) in slots.map_err(Error::bad_json)? {
            let cited = self.state_pdu(before, &kind, &key)?;
            auth_events.extend(cited.map(|pdu| Citation::of(&pdu, &self.rules)).transpose()?);
        }
        // Of two writes with one timestamp, a merge may keep the earlier.
        if let (None, Some(key), true) = (draft.ts, &draft.state_key, self.is_local(&draft.sender)) {
            let replaced = self.state_pdu(before, &draft.kind, key)?.map(|pdu| u64::from(pdu.ts.get()));
            let latest = self.now_ms + LONGEST_LEAD_MS;
            draft.ts = replaced.filter(|ts| (self.now_ms..=latest).contains(ts)).map(|ts| latest.min(ts + 1));
        }
        let deepest = parents.iter().map(|parent| parent.depth).max().unwrap_or(0);
        let position = DagPosition {
            room_id: Some(self.id.to_owned()),
            prev_events: parents.into_iter().map(|parent| self.cite(parent)).collect::<Result<_>>()?,
            auth_events,
            depth: Int::try_from(deepest + 1).unwrap_or(Int::MAX),
        };
        draft.into_object(position, self.now_ms)
    }

    fn cite(&self, parent: Extremity) -> Result<Citation> {
        if !citation::is_by_pairs(&self.rules) {
            return Ok(Citation::Id(parent.id));
        }
        Citation::of(&self.data().shared(parent.event)?.pdu(&self.rules)?, &self.rules)
    }

    /// Has local members send empty events until the next event can name every extremity. Otherwise a peer could add
    /// extremities without end to a room in which nobody here speaks, and each append merges them all.
    pub fn close_forks(&mut self) -> Result<()> {
        if self.head.extremities.len() <= MAX_PREV_EVENTS {
            return Ok(());
        }
        for member in Roster(self.txn).members_on(self.id, self.env.signer.name())?.iter().take(CLOSERS) {
            loop {
                let tips = self.head.extremities.len();
                if tips <= MAX_PREV_EVENTS {
                    return Ok(());
                }
                match self.send_now(Draft::new(member, DUMMY, None, Map::new())?, None) {
                    Ok(_) if self.head.extremities.len() < tips => {}
                    Err(error) if error.is_transient() || matches!(error, Error::Invariant(_)) => return Err(error),
                    _ => break,
                }
            }
        }
        Ok(())
    }

    /// A signed event that is not yet in the room.
    pub fn build(&mut self, draft: Draft) -> Result<Pdu> {
        self.features().check_draft(self, &draft)?;
        self.check_strictly(&draft)?;
        let object = self.template(draft)?;
        self.env.signer.sign_new_event(object, &self.rules)
    }
}

//! A search's answer. Unlike ruma's types, these keep their empty lists, which clients read unchecked.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{OwnedEventId, OwnedRoomId, OwnedUserId, events::AnyTimelineEvent, serde::Raw};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Found {
    pub(super) count: usize,
    pub(super) results: Vec<Match>,
    pub(super) highlights: BTreeSet<String>,
    pub(super) state: BTreeMap<OwnedRoomId, Vec<Raw<()>>>,
    pub(super) groups: BTreeMap<&'static str, BTreeMap<String, Group>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) next_batch: Option<String>,
}

#[derive(Serialize)]
pub(super) struct Match {
    pub rank: f64,
    pub result: Raw<()>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<EventContext>,
}

#[derive(Serialize)]
pub(super) struct EventContext {
    pub start: String,
    pub end: String,
    pub events_before: Vec<Raw<AnyTimelineEvent>>,
    pub events_after: Vec<Raw<AnyTimelineEvent>>,
    pub profile_info: BTreeMap<OwnedUserId, BTreeMap<&'static str, String>>,
}

#[derive(Serialize)]
pub(super) struct Group {
    pub order: usize,
    pub results: Vec<OwnedEventId>,
}

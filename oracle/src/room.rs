//! A room's DAG, with the whole state before and after each event.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{
    CanonicalJsonObject, EventId, OwnedEventId, RoomVersionId,
    events::{StateEventType, TimelineEventType},
    room_version_rules::{RoomVersionRules, StateResolutionVersion},
};
use ruma_state_res::{StateMap, check_state_dependent_auth_rules, check_state_independent_auth_rules};

use crate::{Error, event::Event};

/// Event IDs by type and state key.
pub type State = BTreeMap<(String, String), OwnedEventId>;

struct Node {
    event: Event,
    before: State,
    after: State,
}

pub struct Room {
    rules: RoomVersionRules,
    nodes: BTreeMap<OwnedEventId, Node>,
    create: Option<OwnedEventId>,
}

fn slot(event: &Event) -> Option<(String, String)> {
    Some((event.kind.to_string(), event.state_key.clone()?))
}

impl Room {
    pub fn new(version: &RoomVersionId) -> Result<Self, Error> {
        Ok(Self { rules: crate::rules(version)?, nodes: BTreeMap::new(), create: None })
    }

    /// Adds an event, all of whose parents and auth events have been added.
    pub fn add(&mut self, pdu: &CanonicalJsonObject) -> Result<OwnedEventId, Error> {
        let event = Event::parse(pdu, &self.rules)?;
        let parents = event.prev_events.iter().map(|parent| self.state_after(parent)).collect::<Result<Vec<_>, _>>()?;
        let before = self.resolve(&parents)?;
        self.insert(event, before)
    }

    /// Adds an event whose parents are known to resolve to `before`, or to a state that has it as the part that the
    /// event's auth check reads. The second spares a large room a copy of its state for each event.
    pub fn add_on(&mut self, pdu: &CanonicalJsonObject, before: State) -> Result<OwnedEventId, Error> {
        self.insert(Event::parse(pdu, &self.rules)?, before)
    }

    fn insert(&mut self, mut event: Event, before: State) -> Result<OwnedEventId, Error> {
        let id = event.event_id.clone();
        event.rejected = !self.allows(&event, &before)?;
        let mut after = before.clone();
        after.extend(slot(&event).filter(|_| !event.rejected).map(|slot| (slot, id.clone())));
        if event.kind == TimelineEventType::RoomCreate && !event.rejected {
            self.create.get_or_insert(id.clone());
        }
        self.nodes.insert(id.clone(), Node { event, before, after });
        Ok(id)
    }

    fn node(&self, id: &EventId) -> Result<&Node, Error> {
        self.nodes.get(id).ok_or_else(|| Error(format!("{id} is cited before it appears")))
    }

    fn event(&self, id: &EventId) -> Option<&Event> {
        self.nodes.get(id).map(|node| &node.event)
    }

    pub fn state_before(&self, id: &EventId) -> Result<&State, Error> {
        Ok(&self.node(id)?.before)
    }

    pub fn state_after(&self, id: &EventId) -> Result<&State, Error> {
        Ok(&self.node(id)?.after)
    }

    pub fn is_rejected(&self, id: &EventId) -> Result<bool, Error> {
        Ok(self.node(id)?.event.rejected)
    }

    /// Whether an event would be allowed if `state` came before it. One that the current state forbids is soft-failed.
    pub fn is_allowed_by(&self, id: &EventId, state: &State) -> Result<bool, Error> {
        self.allows(&self.node(id)?.event, state)
    }

    fn allows(&self, event: &Event, before: &State) -> Result<bool, Error> {
        let rules = &self.rules.authorization;
        let mut cited = State::new();
        for id in event.auth_events.iter().chain(self.create.iter().filter(|_| rules.room_create_event_id_as_room_id)) {
            cited.extend(slot(&self.node(id)?.event).map(|slot| (slot, id.clone())));
        }
        let allowed_by = |state: &State| {
            let fetch = |kind: &StateEventType, key: &str| self.event(state.get(&(kind.to_string(), key.to_owned()))?);
            check_state_dependent_auth_rules(rules, event, fetch).is_ok()
        };
        Ok(check_state_independent_auth_rules(rules, event, |id| self.event(id)).is_ok()
            && allowed_by(&cited)
            && allowed_by(before))
    }

    /// `ids`, and everything that they cite for authorization, directly or not.
    fn auth_closure<'a>(&'a self, ids: impl IntoIterator<Item = &'a OwnedEventId>) -> BTreeSet<&'a OwnedEventId> {
        let (mut stack, mut seen) = (Vec::from_iter(ids), BTreeSet::new());
        while let Some(id) = stack.pop() {
            if seen.insert(id) {
                stack.extend(self.event(id).into_iter().flat_map(|event| &event.auth_events));
            }
        }
        seen
    }

    /// Full state resolution. As in Synapse, a state's auth chain includes the state's own events.
    pub fn resolve(&self, states: &[&State]) -> Result<State, Error> {
        if states.len() < 2 {
            return Ok(states.first().copied().cloned().unwrap_or_default());
        }
        let StateResolutionVersion::V2(rules) = &self.rules.state_res else {
            return Err(Error("the first version of state resolution is not supported".to_owned()));
        };
        let as_map = |state: &&State| -> StateMap<OwnedEventId> {
            state.iter().map(|((kind, key), id)| ((kind.as_str().into(), key.clone()), id.clone())).collect()
        };
        let maps: Vec<_> = states.iter().map(as_map).collect();
        let chains = states.iter().map(|state| self.auth_closure(state.values()).into_iter().cloned().collect());
        // The events that lie on an auth path from one conflicted event to another.
        let subgraph = |conflicted: &StateMap<Vec<OwnedEventId>>| {
            let conflicted: BTreeSet<&OwnedEventId> = conflicted.values().flatten().collect();
            let below = self.auth_closure(conflicted.iter().copied()).into_iter();
            Some(below.filter(|id| !self.auth_closure([*id]).is_disjoint(&conflicted)).cloned().collect())
        };
        let resolved = ruma_state_res::resolve(
            &self.rules.authorization,
            rules,
            &maps,
            chains.collect(),
            |id| self.event(id),
            subgraph,
        );
        Ok(resolved.map_err(Error::from)?.into_iter().map(|((kind, key), id)| ((kind.to_string(), key), id)).collect())
    }
}

//! A room's DAG, with the whole state before and after each event.

use std::collections::BTreeMap;

use ruma::{
    CanonicalJsonObject, EventId, OwnedEventId, RoomVersionId, events::TimelineEventType,
    room_version_rules::RoomVersionRules,
};
use ruma_state_res::{auth_types_for_event, check_state_independent_auth_rules};

use crate::{
    Error,
    event::Event,
    rules::{self, Against},
};

/// Event IDs by type and state key.
pub type State = BTreeMap<(String, String), OwnedEventId>;

pub(crate) struct Node {
    pub event: Event,
    before: State,
    after: State,
}

pub struct Room {
    pub(crate) rules: RoomVersionRules,
    nodes: BTreeMap<OwnedEventId, Node>,
    create: Option<OwnedEventId>,
}

impl Room {
    pub fn new(version: &RoomVersionId) -> Result<Self, Error> {
        Ok(Self { rules: crate::rules(version)?, nodes: BTreeMap::new(), create: None })
    }

    /// Adds an event, all of whose parents and auth events have been added.
    pub fn add(&mut self, pdu: &CanonicalJsonObject) -> Result<OwnedEventId, Error> {
        self.add_event(Event::parse(pdu, &self.rules)?)
    }

    /// As [`Self::add`], for a `pdu` that only stands for the event `id`. Unless it `counts`, it is taken as rejected.
    pub fn add_as(&mut self, id: &str, pdu: &CanonicalJsonObject, counts: bool) -> Result<OwnedEventId, Error> {
        let mut event = Event::named(id, pdu)?;
        event.rejected = !counts;
        self.add_event(event)
    }

    fn add_event(&mut self, event: Event) -> Result<OwnedEventId, Error> {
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
        event.rejected |= !self.allows(&event, &before)?;
        let mut after = before.clone();
        after.extend(event.slot().filter(|_| !event.rejected).map(|slot| (slot, id.clone())));
        if event.kind == TimelineEventType::RoomCreate && !event.rejected {
            self.create.get_or_insert(id.clone());
        }
        self.nodes.insert(id.clone(), Node { event, before, after });
        Ok(id)
    }

    pub(crate) fn node(&self, id: &EventId) -> Result<&Node, Error> {
        self.nodes.get(id).ok_or_else(|| Error(format!("{id} is cited before it appears")))
    }

    pub(crate) fn event(&self, id: &EventId) -> Option<&Event> {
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

    /// The auth events of `event`, with the create event where it goes without saying.
    pub(crate) fn cited(&self, event: &Event) -> Result<Against<'_>, Error> {
        let implied = self.create.iter().filter(|_| self.rules.authorization.room_create_event_id_as_room_id);
        let mut cited = Against::new();
        for id in event.auth_events.iter().chain(implied) {
            let event = &self.node(id)?.event;
            cited.extend(event.slot().map(|slot| (slot, event)));
        }
        Ok(cited)
    }

    /// What `state` holds in the slots that the rules read for `event`.
    pub(crate) fn read(&self, event: &Event, state: &State) -> Against<'_> {
        let rules = &self.rules.authorization;
        let slots = auth_types_for_event(&event.kind, &event.sender, event.state_key.as_deref(), &event.content, rules);
        let slots = slots.unwrap_or_default().into_iter().map(|(kind, key)| (kind.to_string(), key));
        let slots = slots.chain([("m.room.create".to_owned(), String::new())]);
        slots.filter_map(|slot| state.get(&slot).and_then(|id| self.event(id)).map(|held| (slot, held))).collect()
    }

    fn allows(&self, event: &Event, before: &State) -> Result<bool, Error> {
        let (rules, cited) = (&self.rules.authorization, self.cited(event)?);
        Ok(check_state_independent_auth_rules(rules, event, |id| self.event(id)).is_ok()
            && rules::allows(event, &cited, rules)
            && rules::allows(event, &self.read(event, before), rules))
    }
}

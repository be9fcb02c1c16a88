//! The events that one merge reads, loaded once each and counted against its budget.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    sync::Arc,
};

use ruma::{EventId, OwnedEventId, room_version_rules::RoomVersionRules};
use weft_event::{
    Pdu, Slot,
    rules::{self, Ruling},
};
use weft_store::{Error, Result};

use crate::log::{
    record::{
        data::RoomData,
        event::{EventNo, StoredEvent},
        state::{Entry, StateId},
        tables::{CITED_BY, CREATE_EVENT},
    },
    turn::Room,
};

pub struct Vertex {
    pub pdu: Arc<Pdu>,
    pub auth: Vec<EventNo>,
    pub replaces: Option<EventNo>,
}

impl Vertex {
    pub fn slot(&self) -> Slot {
        (self.pdu.kind.clone(), self.pdu.state_key.clone().unwrap_or_default())
    }
}

pub type Vertices = BTreeMap<EventNo, Arc<Vertex>>;

pub(super) struct Graph<'a> {
    pub data: RoomData<'a>,
    pub rules: &'a RoomVersionRules,
    /// How many more rows may be read. `None` once a read was refused.
    budget: Cell<Option<usize>>,
    vertices: RefCell<Vertices>,
    /// What earlier merges loaded. It counts against the budget all the same, so that no path depends on a cache.
    remembered: Option<&'a Vertices>,
    numbers: RefCell<BTreeMap<OwnedEventId, EventNo>>,
}

impl<'a> Graph<'a> {
    pub fn new(data: RoomData<'a>, rules: &'a RoomVersionRules, budget: usize) -> Self {
        let (vertices, numbers) = Default::default();
        Self { data, rules, budget: Cell::new(Some(budget)), vertices, remembered: None, numbers }
    }

    pub fn remembering(self, vertices: &'a Vertices) -> Self {
        Self { remembered: Some(vertices), ..self }
    }

    pub fn into_vertices(self) -> Vertices {
        self.vertices.into_inner()
    }

    /// Whether a read was refused, so that whatever was worked out from this graph is void.
    pub fn is_exhausted(&self) -> bool {
        self.budget.get().is_none()
    }

    pub fn spend(&self, reads: usize) -> Result<()> {
        self.budget.set(self.budget.get().and_then(|left| left.checked_sub(reads)));
        if self.is_exhausted() { Err(Error::busy("The merge is too large for the room's own thread.")) } else { Ok(()) }
    }

    pub fn vertex(&self, event: EventNo) -> Result<Arc<Vertex>> {
        if let Some(vertex) = self.vertices.borrow().get(&event) {
            return Ok(vertex.clone());
        }
        self.spend(1)?;
        let vertex = match self.remembered.and_then(|vertices| vertices.get(&event)) {
            Some(vertex) => vertex.clone(),
            None => {
                let stored = self.data.event(event)?;
                Arc::new(Vertex {
                    pdu: Arc::new(stored.pdu(self.rules)?),
                    auth: stored.auth,
                    replaces: stored.replaces,
                })
            }
        };
        self.numbers.borrow_mut().insert(vertex.pdu.id.clone(), event);
        self.vertices.borrow_mut().insert(event, vertex.clone());
        Ok(vertex)
    }

    pub fn number(&self, id: &EventId) -> Result<Option<EventNo>> {
        self.numbers.borrow().get(id).map_or_else(|| self.data.number(id), |event| Ok(Some(*event)))
    }

    /// The slots that `states` disagree on, with what each state holds there.
    pub fn differing_slots(&self, states: &[StateId]) -> Result<BTreeMap<Slot, Vec<Option<Entry>>>> {
        let mut slots = BTreeMap::new();
        for (index, state) in states.iter().enumerate().skip(1) {
            let changes = self.data.diff(states[0], *state)?;
            self.spend(changes.len())?;
            for change in changes {
                slots.entry(change.slot).or_insert_with(|| vec![change.old; states.len()])[index] = change.new;
            }
        }
        Ok(slots)
    }

    /// The newest state event before `before` that cites `event` for authorization.
    pub fn citer(&self, event: EventNo, before: EventNo) -> Result<Option<EventNo>> {
        self.spend(1)?;
        Ok(CITED_BY.of(self.data.id).within(event).last(self.data.read, ..before)?.map(|(citer, ())| citer))
    }

    /// The slots that the authorization rules read for `pdu`. `None` if it is malformed, which they refuse.
    pub fn slots_read_by(&self, pdu: &Pdu) -> Option<Vec<Slot>> {
        rules::slots_of(pdu, &self.rules.authorization).ok()
    }

    /// The auth events of `vertex`, with the create event whether or not it is cited.
    pub fn cited_by(&self, vertex: &Vertex) -> Result<BTreeMap<Slot, EventNo>> {
        vertex.auth.iter().chain([&CREATE_EVENT]).map(|event| Ok((self.vertex(*event)?.slot(), *event))).collect()
    }

    pub fn check(&self, pdu: &Pdu, against: &BTreeMap<Slot, EventNo>) -> Result<Ruling> {
        if pdu.rejected {
            return Ok(Err("it was rejected when it came".to_owned()));
        }
        let read = against.values().map(|event| self.vertex(*event)).collect::<Result<Vec<_>>>()?;
        let read = Vec::from_iter(read.iter().map(|vertex| &*vertex.pdu).filter(|pdu| !pdu.rejected));
        Ok(rules::check(pdu, &read, &self.rules.authorization))
    }
}

impl Room<'_> {
    /// Records whom an event cites. Only a state event can be part of a state's auth chain.
    pub(crate) fn index_citations(&mut self, event: EventNo, stored: &StoredEvent) {
        for cited in stored.auth.iter().filter(|_| stored.state_key.is_some()) {
            CITED_BY.of(self.id).put(self.txn, (*cited, event), &());
        }
    }
}

//! Synapse's state groups as states of the trie. Each costs what it changes, apart from reading the group itself.

use weft_event::{Pdu, Slot};
use weft_store::Result;

use crate::log::{
    record::{
        event::EventNo,
        state::{Entry, Part, StateId},
    },
    turn::Room,
};

impl Room<'_> {
    /// `None` for an event that no state may name.
    fn slot_and_entry(&self, event: EventNo) -> Result<Option<(Slot, Entry)>> {
        let pdu = self.data().shared(event)?.pdu(&self.rules)?;
        let key = pdu.state_key.clone().filter(|_| !pdu.rejected);
        Ok(key.map(|key| ((pdu.kind.clone(), key), Entry::of(event, &pdu))))
    }

    /// `base`, with each of `events` in its slot.
    pub fn state_with(&mut self, base: StateId, events: &[EventNo]) -> Result<StateId> {
        let mut writes = Vec::new();
        for event in events {
            writes.extend(self.slot_and_entry(*event)?.map(|(slot, entry)| (slot, Some(entry))));
        }
        self.update(base, writes)
    }

    /// The state of exactly `events`. It is made by changing `near`, which should differ from it little.
    pub fn state_of(&mut self, mut events: Vec<EventNo>, near: StateId) -> Result<StateId> {
        let (mut held, mut writes) = (self.data().holders(near, Part::All)?, std::collections::BTreeMap::new());
        held.sort_unstable();
        events.sort_unstable();
        for gone in held.iter().filter(|event| events.binary_search(event).is_err()) {
            writes.extend(self.slot_and_entry(*gone)?.map(|(slot, _)| (slot, None)));
        }
        for new in events.iter().filter(|event| held.binary_search(event).is_err()) {
            writes.extend(self.slot_and_entry(*new)?.map(|(slot, entry)| (slot, Some(entry))));
        }
        self.update(near, writes)
    }

    /// The state after the first parent of `pdu` that has one.
    pub fn state_after_a_parent(&self, pdu: &Pdu) -> Result<Option<StateId>> {
        for parent in &pdu.prev_events {
            if let Some(states) = self.data().find(parent)?.and_then(|(_, parent)| parent.states) {
                return Ok(Some(states.after));
            }
        }
        Ok(None)
    }

    /// The state before `pdu`, of which Synapse keeps only the state `after` it and the event that it `replaces`.
    pub fn state_before(&mut self, pdu: &Pdu, after: StateId, replaces: Option<EventNo>) -> Result<StateId> {
        let Some(key) = &pdu.state_key else { return Ok(after) };
        let slot = (pdu.kind.clone(), key.clone());
        let named = replaces.map(|event| self.slot_and_entry(event)).transpose()?.flatten();
        let old = match (named.filter(|(other, _)| *other == slot), self.state_after_a_parent(pdu)?) {
            (Some((_, entry)), _) => Some(entry),
            (None, Some(parents)) => self.data().lookup(parents, &pdu.kind, key)?,
            (None, None) => None,
        };
        self.update(after, [(slot, old)])
    }
}

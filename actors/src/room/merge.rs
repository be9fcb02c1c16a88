//! The resolution of several states into one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use ruma::{OwnedEventId, room_version_rules::StateResolutionVersion};
use ruma_state_res::{StateMap, utils::event_id_set::EventIdSet};

use super::{
    EventNo, Pdu, Room,
    state::{Entry, Part, Slot, StateId},
    tables::CREATE_EVENT,
};
use crate::{Error, Result};

const CACHED_MERGES: usize = 64;

/// The path that a merge took.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MergeCase {
    Identical,
    Disjoint,
    Conflict,
    Overflow,
}

impl MergeCase {
    pub const ALL: [Self; 4] = [Self::Identical, Self::Disjoint, Self::Conflict, Self::Overflow];

    pub fn label(self) -> &'static str {
        match self {
            Self::Identical => "1",
            Self::Disjoint => "2",
            Self::Conflict => "3",
            Self::Overflow => "overflow",
        }
    }
}

impl Room<'_> {
    pub(super) fn merge(&mut self, mut states: Vec<StateId>) -> Result<StateId> {
        let forked = states.len() > 1;
        states.sort();
        states.dedup();
        if states.len() <= 1 {
            self.env.metrics.merges(MergeCase::Identical).inc_by(forked.into());
            return Ok(states.pop().unwrap_or_default());
        }
        if let Some(merged) = self.cache.merges.get(&states) {
            return Ok(*merged);
        }
        let merged = self.resolve(&states)?;
        self.env.metrics.merges(MergeCase::Conflict).inc();
        if self.cache.merges.len() >= CACHED_MERGES {
            self.cache.merges.clear();
        }
        self.cache.merges.insert(states, merged);
        Ok(merged)
    }

    fn resolve(&mut self, states: &[StateId]) -> Result<StateId> {
        let StateResolutionVersion::V2(rules) = self.rules.state_res else {
            return Err(Error::invariant("a room has the first version of state resolution"));
        };
        let data = self.data();
        let entries = states.iter().map(|state| data.entries(*state, Part::All)).collect::<Result<Vec<_>>>()?;
        // As in Synapse, a state's auth chain includes the state's own events.
        let chains = entries.iter().map(|state| data.auth_closure(state.iter().map(|(_, entry)| entry.event)));
        let chains = chains.collect::<Result<Vec<_>>>()?;

        let mut events: BTreeMap<EventNo, (Arc<Pdu>, Vec<EventNo>)> = BTreeMap::new();
        for event in chains.iter().flatten().chain([&CREATE_EVENT]).collect::<BTreeSet<_>>() {
            let stored = data.event(*event)?;
            events.insert(*event, (Arc::new(stored.pdu(&self.rules)?), stored.auth));
        }
        let numbers: BTreeMap<OwnedEventId, EventNo> =
            events.iter().map(|(no, (pdu, _))| (pdu.id.clone(), *no)).collect();
        let id = |event: &EventNo| events[event].0.id.clone();
        let as_map = |state: &Vec<(Slot, Entry)>| -> StateMap<OwnedEventId> {
            state.iter().map(|((kind, key), entry)| ((kind.as_str().into(), key.clone()), id(&entry.event))).collect()
        };
        let maps: Vec<_> = entries.iter().map(as_map).collect();
        let subgraph = |conflicted: &StateMap<Vec<OwnedEventId>>| -> Option<EventIdSet<OwnedEventId>> {
            let conflicted: BTreeSet<EventNo> = conflicted.values().flatten().map(|id| numbers[id]).collect();
            let (mut above, mut below) = (conflicted.clone(), conflicted);
            for (event, (_, auth)) in &events {
                if auth.iter().any(|cited| above.contains(cited)) {
                    above.insert(*event);
                }
            }
            for (event, (_, auth)) in events.iter().rev() {
                if below.contains(event) {
                    below.extend(auth);
                }
            }
            Some(above.intersection(&below).map(id).collect())
        };
        let resolved = ruma_state_res::resolve(
            &self.rules.authorization,
            &rules,
            &maps,
            chains.iter().map(|chain| chain.iter().map(id).collect()).collect(),
            |id| numbers.get(id).map(|event| events[event].0.clone()),
            subgraph,
        )
        .map_err(|error| Error::invariant(format!("state resolution failed: {error}")))?;

        let mut writes: BTreeMap<Slot, Option<Entry>> =
            entries[0].iter().map(|(slot, _)| (slot.clone(), None)).collect();
        for id in resolved.values() {
            let pdu = &events[&numbers[id]].0;
            let slot = (pdu.kind.clone(), pdu.state_key.clone().unwrap_or_default());
            writes.insert(slot, Some(Entry::of(numbers[id], pdu)));
        }
        for (slot, entry) in &entries[0] {
            if writes.get(slot) == Some(&Some(*entry)) {
                writes.remove(slot);
            }
        }
        self.update(states[0], writes)
    }
}

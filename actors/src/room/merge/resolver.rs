//! The two ways to `ruma-state-res`: with inputs cut down to the conflict, and with whole states.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
};

use ruma::{
    EventId, OwnedEventId,
    room_version_rules::{StateResolutionV2Rules, StateResolutionVersion},
};
use ruma_state_res::{StateMap, utils::event_id_set::EventIdSet};

use super::{Writes, conflict::Conflict, graph::Graph};
use crate::{
    Error, Result,
    room::{
        EventNo,
        state::{Entry, Part, Slot, StateId},
    },
};

type State = BTreeMap<Slot, EventNo>;

impl Conflict<'_> {
    /// Case 3. The resolver looks at the agreed state only in the slots that the replayed events read or write, so
    /// the rest is left out.
    pub fn resolve(&self) -> Result<Writes> {
        let mut touched = BTreeSet::new();
        for event in &self.events {
            let vertex = self.graph.vertex(*event)?;
            touched.extend(self.graph.slots_read_by(&vertex.pdu).into_iter().flatten().chain([vertex.slot()]));
        }
        let mut agreed = State::new();
        for slot in touched {
            agreed.extend(self.agreed(&slot)?.map(|event| (slot, event)));
        }
        let mut states = vec![agreed; self.states.len()];
        for (slot, values) in &self.slots {
            for (state, value) in states.iter_mut().zip(values) {
                state.extend(value.map(|entry| (slot.clone(), entry.event)));
            }
        }
        // The resolver uses chains only to add their difference to the conflicted set, which is known in full already.
        self.graph.resolve(&states, &[self.events.clone(), BTreeSet::new()], |_| Ok(BTreeSet::new()))
    }
}

impl Graph<'_> {
    pub fn resolution_rules(&self) -> Result<&StateResolutionV2Rules> {
        match &self.rules.state_res {
            StateResolutionVersion::V2(rules) => Ok(rules),
            _ => Err(Error::invariant("a room has the first version of state resolution")),
        }
    }

    /// Full resolution, which costs what the states and their auth chains hold.
    pub fn resolve_in_full(&self, states: &[StateId]) -> Result<Writes> {
        let (mut whole, mut chains) = (Vec::new(), Vec::new());
        for state in states {
            let entries = self.data.entries(*state, Part::All)?.into_iter();
            let state: State = entries.map(|(slot, entry)| (slot, entry.event)).collect();
            chains.push(self.data.auth_closure(state.values().copied())?);
            whole.push(state);
        }
        self.resolve(&whole, &chains, |conflicted| self.subgraph(conflicted))
    }

    fn ids(&self, events: &BTreeSet<EventNo>) -> Result<EventIdSet<OwnedEventId>> {
        events.iter().map(|event| self.id(*event)).collect()
    }

    fn resolve(
        &self,
        states: &[State],
        chains: &[BTreeSet<EventNo>],
        subgraph: impl Fn(&BTreeSet<EventNo>) -> Result<BTreeSet<EventNo>>,
    ) -> Result<Writes> {
        let as_map = |state: &State| -> Result<StateMap<OwnedEventId>> {
            state
                .iter()
                .map(|((kind, key), event)| Ok(((kind.as_str().into(), key.clone()), self.id(*event)?)))
                .collect()
        };
        let maps = states.iter().map(as_map).collect::<Result<Vec<_>>>()?;
        // The resolver passes over an event that it can't fetch, which would be a wrong answer.
        let failure = OnceCell::new();
        let note = |error| drop(failure.set(error));
        let fetch = |id: &EventId| Ok(self.vertex(self.require(id)?)?.pdu.clone());
        let subgraph = |conflicted: &StateMap<Vec<OwnedEventId>>| {
            self.ids(&subgraph(&conflicted.values().flatten().map(|id| self.require(id)).collect::<Result<_>>()?)?)
        };
        self.data.env.metrics.resolutions.inc();
        let resolved = ruma_state_res::resolve(
            &self.rules.authorization,
            self.resolution_rules()?,
            &maps,
            chains.iter().map(|chain| self.ids(chain)).collect::<Result<_>>()?,
            |id| fetch(id).map_err(note).ok(),
            |conflicted| subgraph(conflicted).map_err(note).ok(),
        );
        if let Some(error) = failure.into_inner() {
            return Err(error);
        }
        let resolved = resolved.map_err(|error| Error::invariant(format!("state resolution failed: {error}")))?;

        let (mut stale, mut writes) = (states[0].clone(), Writes::new());
        for id in resolved.values() {
            let event = self.require(id)?;
            let vertex = self.vertex(event)?;
            if stale.remove(&vertex.slot()) != Some(event) {
                writes.push((vertex.slot(), Some(Entry::of(event, &vertex.pdu))));
            }
        }
        writes.extend(stale.into_keys().map(|slot| (slot, None)));
        writes.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(writes)
    }
}

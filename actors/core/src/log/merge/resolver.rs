//! The two ways to the replay: with the conflict that walks have found, and with that of whole states.

use std::collections::BTreeSet;

use ruma::room_version_rules::{RoomVersionRules, StateResolutionV2Rules, StateResolutionVersion};
use weft_event::Slot;
use weft_store::{Error, Result};

use super::{Writes, by_depth::ByDepth, conflict::Conflict, graph::Graph, replay::Replay, step::Step};
use crate::log::record::{
    data::RoomData,
    state::{Entry, Part, StateId},
};

/// The events that resolving `states` tries in `slot`, in order. The last that is not refused wins.
pub fn replay(data: RoomData<'_>, rules: &RoomVersionRules, states: &[StateId], slot: &Slot) -> Result<Vec<Step>> {
    let graph = Graph::new(data, rules, usize::MAX);
    if graph.resolves_by_depth() {
        return Ok(ByDepth::run(&graph, states)?.steps.remove(slot).unwrap_or_default());
    }
    let steps = Replay::run(&Conflict::new(&graph, states)?)?.steps;
    Ok(steps.into_iter().filter(|(of, _)| of == slot).map(|(_, step)| step).collect())
}

impl Conflict<'_> {
    /// Case 3. The replay looks at the agreed state only in the slots that the replayed events read or write.
    pub fn resolve(&self) -> Result<Writes> {
        self.graph.data.env.metrics.resolutions.inc();
        let written = Replay::run(self)?.written;
        let mut writes = Writes::new();
        for slot in BTreeSet::from_iter(self.slots.keys().chain(written.keys())) {
            let (first, winner) = (self.slots.get(slot).and_then(|values| values[0]), written.get(slot).copied());
            // The agreed state goes on top of whatever the replay wrote.
            if first.map(|entry| entry.event) != winner && self.agreed(slot)?.is_none() {
                let entry = winner.map(|event| self.graph.vertex(event).map(|vertex| Entry::of(event, &vertex.pdu)));
                writes.push((slot.clone(), entry.transpose()?));
            }
        }
        Ok(writes)
    }
}

impl Graph<'_> {
    pub fn resolves_by_depth(&self) -> bool {
        self.rules.state_res == StateResolutionVersion::V1
    }

    pub fn resolution_rules(&self) -> Result<&StateResolutionV2Rules> {
        match &self.rules.state_res {
            StateResolutionVersion::V2(rules) => Ok(rules),
            _ => Err(Error::invariant("a room has the first version of state resolution")),
        }
    }

    /// Full resolution, which costs what the states and their auth chains hold.
    pub fn resolve_in_full(&self, states: &[StateId]) -> Result<Writes> {
        if self.resolves_by_depth() {
            return Ok(ByDepth::run(self, states)?.into_answer().1);
        }
        let (mut in_any, mut in_all) = (BTreeSet::new(), None::<BTreeSet<_>>);
        for state in states {
            let entries = self.data.entries(*state, Part::All)?;
            let chain = self.data.auth_closure(entries.into_iter().map(|(_, entry)| entry.event))?;
            in_any.extend(chain.iter().copied());
            in_all = Some(in_all.map(|common| &common & &chain).unwrap_or(chain));
        }
        let mut conflict = Conflict::without_auth_difference(self, states)?;
        conflict.events.extend(&in_any - &in_all.unwrap_or_default());
        conflict.resolve()
    }
}

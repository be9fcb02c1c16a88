//! What state resolution would have to decide, found without listing any state or any whole auth chain.

use std::collections::{BTreeMap, BTreeSet};

use weft_event::Slot;
use weft_store::Result;

use super::{graph::Graph, walk::Frontier};
use crate::log::record::{
    event::EventNo,
    state::{Entry, StateId},
};

pub(super) struct Conflict<'a> {
    pub graph: &'a Graph<'a>,
    pub states: &'a [StateId],
    /// The slots that the states disagree on, with what each state holds there.
    pub slots: BTreeMap<Slot, Vec<Option<Entry>>>,
    /// The spec's full conflicted set: the events in those slots, the auth difference and, from version 12, the
    /// conflicted state subgraph.
    pub events: BTreeSet<EventNo>,
}

impl<'a> Conflict<'a> {
    pub fn new(graph: &'a Graph<'a>, states: &'a [StateId]) -> Result<Self> {
        let mut conflict = Self::without_auth_difference(graph, states)?;
        conflict.events.extend(conflict.auth_difference()?);
        Ok(conflict)
    }

    pub fn without_auth_difference(graph: &'a Graph<'a>, states: &'a [StateId]) -> Result<Self> {
        let slots = graph.differing_slots(states)?;
        let mut events = slots.values().flatten().flatten().map(|entry| entry.event).collect();
        if graph.resolution_rules()?.consider_conflicted_state_subgraph {
            events = graph.subgraph(&events)?;
        }
        Ok(Self { graph, states, slots, events })
    }

    /// What every state holds in `slot`, if they agree.
    pub fn agreed(&self, slot: &Slot) -> Result<Option<EventNo>> {
        if self.slots.contains_key(slot) {
            return Ok(None);
        }
        Ok(self.graph.data.lookup(self.states[0], &slot.0, &slot.1)?.map(|entry| entry.event))
    }

    /// The events in the auth chains of some states but not of all. As in Synapse, a state's auth chain includes the
    /// state's own events.
    ///
    /// Each chain is that of the agreed state together with that of the state's own side of the conflict. So the
    /// difference is what only some sides lead to, less what the agreed state leads to.
    fn auth_difference(&self) -> Result<Vec<EventNo>> {
        let mut frontier = Frontier::default();
        for values in self.slots.values() {
            for entry in values.iter().flatten() {
                frontier.add(entry.event, &Vec::from_iter(values.iter().map(|value| *value == Some(*entry))));
            }
        }
        let (mut difference, mut known) = (Vec::new(), BTreeMap::new());
        while let Some((event, mut reach, common)) = frontier.visit() {
            if common || self.agreed_state_leads_to(event, &mut known)? {
                reach.fill(true);
            } else {
                difference.push(event);
            }
            self.graph.vertex(event)?.auth.iter().for_each(|cited| frontier.add(*cited, &reach));
        }
        Ok(difference)
    }

    /// Whether `event` is in the agreed state's auth chain. `known` keeps the answers that a search finds on its way.
    ///
    /// The search goes up from `event` through those that cite it, and ends at the first one in the agreed state. An
    /// event that many cite is the likeliest to have one at hand, so the size of the room does not come into it.
    fn agreed_state_leads_to(&self, event: EventNo, known: &mut BTreeMap<EventNo, bool>) -> Result<bool> {
        // Each event of the path is cited by the next, and has the last of its citers that was tried.
        let mut path: Vec<(EventNo, EventNo)> = Vec::new();
        let mut next = Some(event);
        loop {
            if let Some(event) = next.filter(|event| known.get(event) != Some(&false)) {
                path.push((event, EventNo(u32::MAX)));
                if known.contains_key(&event) || self.agreed(&self.graph.vertex(event)?.slot())? == Some(event) {
                    known.extend(path.into_iter().map(|(event, _)| (event, true)));
                    return Ok(true);
                }
            }
            let Some((event, tried)) = path.last_mut() else { return Ok(false) };
            next = self.graph.citer(*event, *tried)?;
            match next {
                Some(citer) => *tried = citer,
                None => known.extend(path.pop().map(|(event, _)| (event, false))),
            }
        }
    }
}

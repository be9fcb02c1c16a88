//! State resolution in room version 1, step by step as the spec words it, and as Synapse reads those words.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::{Error, Room, State, event::Event, rules};

impl Room {
    fn passes(&self, event: &Event, state: &State) -> bool {
        rules::allows(event, &self.read(event, state), &self.rules.authorization)
    }

    /// For what the rules read: from the shallowest up, for as long as each is allowed on top of the last.
    fn last_of_run<'a>(&self, deepest_first: &[&'a Event], state: &State) -> Option<&'a Event> {
        let (mut state, mut last) = (state.clone(), None);
        for event in deepest_first.iter().rev() {
            if last.is_some() && !self.passes(event, &state) {
                break;
            }
            state.insert(event.slot()?, event.event_id.clone());
            last = Some(*event);
        }
        last
    }

    pub(crate) fn resolve_v1(&self, states: &[&State]) -> Result<State, Error> {
        let mut held = BTreeMap::<_, BTreeSet<_>>::new();
        for (slot, id) in states.iter().copied().flatten() {
            held.entry(slot).or_default().insert(id);
        }
        let (mut resolved, mut conflicts) = (State::new(), Vec::new());
        for (slot, ids) in held {
            let mut events = ids.into_iter().map(|id| Ok(&self.node(id)?.event)).collect::<Result<Vec<_>, Error>>()?;
            let hash = |event: &Event| digest(&SHA1_FOR_LEGACY_USE_ONLY, event.event_id.as_bytes()).as_ref().to_vec();
            events.sort_by_key(|event| (Reverse(event.depth), hash(event)));
            match events[..] {
                [only] => drop(resolved.insert(slot.clone(), only.event_id.clone())),
                _ => conflicts.push((slot, events)),
            }
        }
        for kind in ["m.room.power_levels", "m.room.join_rules", "m.room.member"] {
            let before = resolved.clone();
            let is_due = |(of, key): &(String, String)| of == kind && (key.is_empty() || kind != "m.room.power_levels");
            for (slot, events) in conflicts.extract_if(.., |(slot, _)| is_due(slot)) {
                resolved.extend(self.last_of_run(&events, &before).map(|event| (slot.clone(), event.event_id.clone())));
            }
        }
        let before = resolved.clone();
        for (slot, events) in conflicts {
            let winner = events.iter().find(|event| self.passes(event, &before)).or(events.last());
            resolved.extend(winner.map(|event| (slot.clone(), event.event_id.clone())));
        }
        Ok(resolved)
    }
}

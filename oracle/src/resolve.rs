//! State resolution from room version 2 on, step by step as the spec words it.

use std::{cmp::Reverse, collections::BTreeSet};

use ruma::{OwnedEventId, room_version_rules::StateResolutionVersion};

use crate::{Error, Room, State, event::Event, rules};

type Ids<'a> = BTreeSet<&'a OwnedEventId>;

fn is_power_event(event: &Event) -> bool {
    match event.slot().as_ref().map(|(kind, key)| (kind.as_str(), key.as_str())) {
        Some(("m.room.create" | "m.room.join_rules" | "m.room.power_levels", "")) => true,
        Some(("m.room.member", target)) => {
            event.sender != target && matches!(event.said()["membership"].as_str(), Some("ban" | "leave"))
        }
        _ => false,
    }
}

fn levels_slot() -> (String, String) {
    ("m.room.power_levels".to_owned(), String::new())
}

impl Room {
    /// `ids`, and everything that they cite for authorization, directly or through others that are `within`.
    fn reach<'a>(&'a self, ids: impl IntoIterator<Item = &'a OwnedEventId>, within: Option<&Ids<'a>>) -> Ids<'a> {
        let (mut stack, mut seen) = (Vec::from_iter(ids), BTreeSet::new());
        while let Some(id) = stack.pop() {
            if within.is_none_or(|within| within.contains(id)) && seen.insert(id) {
                stack.extend(self.event(id).into_iter().flat_map(|event| &event.auth_events));
            }
        }
        seen
    }

    fn events<'a>(&'a self, ids: impl IntoIterator<Item = &'a OwnedEventId>) -> Result<Vec<&'a Event>, Error> {
        ids.into_iter().map(|id| Ok(&self.node(id)?.event)).collect()
    }

    /// Each event after those that it cites, and otherwise the mightiest sender's first.
    fn power_order<'a>(&'a self, ids: &Ids<'a>) -> Result<Vec<&'a Event>, Error> {
        let (mut left, mut order) = (Vec::new(), Vec::<&Event>::new());
        for event in self.events(ids.iter().copied())? {
            let power = rules::sender_power(event, &self.cited(event)?, &self.rules.authorization);
            left.push(((Reverse(power), event.origin_server_ts, &event.event_id), event));
        }
        left.sort_by_key(|(key, _)| *key);
        let mut waiting = ids.clone();
        while let Some(next) =
            left.iter().position(|(_, event)| event.auth_events.iter().all(|id| !waiting.contains(id)))
        {
            let (_, event) = left.remove(next);
            waiting.remove(&event.event_id);
            order.push(event);
        }
        Ok(order)
    }

    /// `event`, the power levels that it cites, the ones that those cite, and so on.
    fn line<'a>(&'a self, mut event: Option<&'a Event>) -> Result<Vec<&'a OwnedEventId>, Error> {
        let mut line = Vec::new();
        while let Some(next) = event {
            line.push(&next.event_id);
            event = self.cited(next)?.remove(&levels_slot());
        }
        Ok(line)
    }

    fn mainline_order<'a>(&'a self, ids: Ids<'a>, state: &State) -> Result<Vec<&'a Event>, Error> {
        let mainline = self.line(state.get(&levels_slot()).and_then(|id| self.event(id)))?;
        let mut keyed = Vec::new();
        for event in self.events(ids)? {
            let place = self.line(Some(event))?.iter().find_map(|id| mainline.iter().rev().position(|on| on == id));
            keyed.push(((place, event.origin_server_ts, &event.event_id), event));
        }
        keyed.sort_by_key(|(key, _)| *key);
        Ok(keyed.into_iter().map(|(_, event)| event).collect())
    }

    fn replay(&self, events: Vec<&Event>, state: &mut State) -> Result<(), Error> {
        let rules = &self.rules.authorization;
        for event in events {
            let mut against = self.cited(event)?;
            against.extend(self.read(event, state));
            if rules::allows(event, &against, rules) {
                state.extend(event.slot().map(|slot| (slot, event.event_id.clone())));
            }
        }
        Ok(())
    }

    /// Full state resolution. As in Synapse, a state's auth chain includes the state's own events.
    pub fn resolve(&self, states: &[&State]) -> Result<State, Error> {
        let [first, _, ..] = states else { return Ok(states.first().copied().cloned().unwrap_or_default()) };
        let StateResolutionVersion::V2(rules) = &self.rules.state_res else {
            return self.resolve_v1(states);
        };
        let mut agreed = (*first).clone();
        agreed.retain(|slot, id| states.iter().all(|state| state.get(slot) == Some(id)));
        let held = states.iter().flat_map(|state| state.iter());
        let conflicted: Ids<'_> = held.filter(|(slot, _)| !agreed.contains_key(slot)).map(|(_, id)| id).collect();

        let mut full = conflicted.clone();
        let chains = Vec::from_iter(states.iter().map(|state| self.reach(state.values(), None)));
        full.extend(chains.iter().flatten().filter(|id| !chains.iter().all(|chain| chain.contains(*id))));
        if rules.consider_conflicted_state_subgraph {
            let below = self.reach(conflicted.iter().copied(), None).into_iter();
            full.extend(below.filter(|id| !self.reach([*id], None).is_disjoint(&conflicted)));
        }

        let mut state =
            if rules.begin_iterative_auth_checks_with_empty_state_map { State::new() } else { agreed.clone() };
        let mighty = full.iter().copied().filter(|id| self.event(id).is_some_and(is_power_event));
        let mighty = self.reach(mighty, Some(&full));
        self.replay(self.power_order(&mighty)?, &mut state)?;
        self.replay(self.mainline_order(&full - &mighty, &state)?, &mut state)?;
        state.extend(agreed);
        Ok(state)
    }
}

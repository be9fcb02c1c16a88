//! Which waiting events a merge would have dropped, had they been here. Another server must not be told that they are state.
//!
//! Resolution replays power events first. So an event that only some branches hold is dropped if the power events of the
//! merged state forbid it. Other ways to lose a merge are not foreseen.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{EventId, OwnedEventId, room_version_rules::RoomVersionRules};
use weft_core::log::{
    merge::is_power_event,
    record::{data::RoomData, event::States, state::StateId, tables::CREATE_EVENT},
};
use weft_event::{Pdu, Unverified, rules};
use weft_store::{Result, version};

use super::ServerView;

/// Only the deepest waiting events are looked at, since the old ones are on every branch.
const MAX_EVENTS: usize = 200;
const LONGEST_WALK: usize = 1000;

/// An event behind the state that is asked for.
struct Ancestor {
    id: OwnedEventId,
    /// Their places in the list, which are before its own.
    parents: Vec<usize>,
    states: Option<States>,
    /// The waiting events that the state before it was claimed to hold.
    named: BTreeSet<OwnedEventId>,
}

/// `id` and its ancestors above `floor` that no claimed state hides, each after its parents. Empty if there are too many.
fn ancestors(data: &RoomData<'_>, id: &EventId, floor: u64) -> Result<Vec<Ancestor>> {
    let (mut list, mut places) = (Vec::new(), BTreeMap::<OwnedEventId, Option<usize>>::new());
    let mut stack = vec![(id.to_owned(), None::<(Ancestor, Vec<OwnedEventId>)>)];
    while let Some((id, read)) = stack.pop() {
        if let Some((mut ancestor, parents)) = read {
            ancestor.parents.extend(parents.iter().filter_map(|parent| *places.get(parent)?));
            places.insert(id, Some(list.len()));
            list.push(ancestor);
        } else if !places.contains_key(&id) {
            if places.len() == LONGEST_WALK {
                return Ok(Vec::new());
            }
            places.insert(id.clone(), None);
            let stored = data.find(&id)?.map(|(_, stored)| stored).filter(|stored| stored.states.is_some());
            let (states, mut named) = (stored.as_ref().and_then(|it| it.states), BTreeSet::new());
            let parents = match stored {
                Some(_) if states.is_some_and(|states| states.claimed) => {
                    named = data.awaited_behind(&id)?.unwrap_or_default();
                    Vec::new()
                }
                Some(stored) if stored.depth()? > floor => stored.parents()?,
                Some(_) => Vec::new(),
                None => data.passable(&id)?.unwrap_or_default(),
            };
            let ancestor = Ancestor { id: id.clone(), parents: Vec::new(), states, named };
            stack.push((id, Some((ancestor, parents.clone()))));
            stack.extend(parents.into_iter().map(|parent| (parent, None)));
        }
    }
    Ok(list)
}

impl ServerView<'_> {
    fn waiting_copy(&self, id: &EventId, rules: &RoomVersionRules) -> Result<Option<Pdu>> {
        let copy = self.awaited_json(id)?.and_then(|json| Unverified::parse_historic(&json, rules).ok());
        Ok(copy.map(|copy| copy.claims().clone()))
    }

    /// Whether resolving `branches` into `merged` puts a power event in place that forbids `pdu`.
    fn is_forbidden(&self, pdu: &Pdu, branches: &[StateId], merged: StateId, rules: &RoomVersionRules) -> Result<bool> {
        let (data, slots) = (self.data(), rules::slots_of(pdu, &rules.authorization).ok());
        let Some((resolution, slots)) = rules.state_res.v2_rules().zip(slots) else { return Ok(false) };
        let mut read = BTreeMap::new();
        for id in pdu.auth_events.iter().chain([&data.shared(CREATE_EVENT)?.id]) {
            let stored = data.find(id)?.map(|(_, stored)| stored.pdu(rules)).transpose()?;
            let Some(cited) = stored.or(self.waiting_copy(id, rules)?) else { return Ok(false) };
            read.insert((cited.kind.clone(), cited.state_key.clone().unwrap_or_default()), cited);
        }
        for slot in slots {
            let Some(holder) = data.lookup(merged, &slot.0, &slot.1)? else { continue };
            let mut is_replayed = !resolution.begin_iterative_auth_checks_with_empty_state_map;
            for branch in branches {
                is_replayed |= data.lookup(*branch, &slot.0, &slot.1)? != Some(holder);
            }
            let holder = data.shared(holder.event)?.pdu(rules)?;
            if is_replayed && is_power_event(&holder) {
                read.insert(slot, holder);
            }
        }
        Ok(rules::check(pdu, &Vec::from_iter(read.values()), &rules.authorization).is_err())
    }

    /// Those of the `waiting` events, given with their depths, that a merge behind `id` would have dropped.
    pub(super) fn dropped_behind(
        &self,
        id: &EventId,
        mut waiting: Vec<(u64, OwnedEventId)>,
    ) -> Result<BTreeSet<OwnedEventId>> {
        waiting.sort();
        waiting.drain(..waiting.len().saturating_sub(MAX_EVENTS));
        let (data, rules, mut dropped) = (self.data(), version::rules(self.version())?, BTreeSet::new());
        let Some((floor, _)) = waiting.first() else { return Ok(dropped) };
        let list = ancestors(&data, id, *floor)?;
        for (_, id) in waiting.into_iter().filter(|_| list.iter().any(|it| it.parents.len() > 1)) {
            let Some(copy) = self.waiting_copy(&id, &rules)?.filter(|copy| !is_power_event(copy)) else { continue };
            let (mut holds, mut has_lost) = (Vec::<bool>::new(), false);
            for Ancestor { id: own, parents, states, named } in &list {
                let holders = parents.iter().filter(|parent| holds[**parent]).count();
                let mut is_held = holders > 0 || *own == id || named.contains(&id);
                if let Some(states) = states.filter(|_| (1..parents.len()).contains(&holders)) {
                    let branches = Vec::from_iter(parents.iter().filter_map(|it| Some(list[*it].states?.after)));
                    is_held = !self.is_forbidden(&copy, &branches, states.before, &rules)?;
                    has_lost |= !is_held;
                }
                holds.push(is_held);
            }
            dropped.extend((has_lost && holds.last() == Some(&false)).then_some(id));
        }
        Ok(dropped)
    }
}

//! Which waiting events a merge would have dropped, had they been here. Another server must not be told that they are state.
//!
//! Resolution replays power events first. So an event that only some branches hold is dropped if the power events of the
//! merged state forbid it. Other ways to lose a merge are not foreseen.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{EventId, OwnedEventId, room_version_rules::RoomVersionRules};
use weft_core::log::{
    merge::is_power_event,
    record::{data::RoomData, state::StateId, tables::CREATE_EVENT},
};
use weft_event::{Pdu, Slot, Unverified, rules};
use weft_store::{Result, version};

use super::ServerView;

/// Only the deepest waiting events are looked at, and only this far back. The old ones are on every branch.
const MAX_EVENTS: usize = 200;
const MAX_AGE: u64 = 300;
const LONGEST_WALK: usize = 1000;
/// How often one request may have the rules run.
const MAX_CHECKS: usize = 2000;

/// An event behind the state that is asked for.
struct Ancestor {
    id: OwnedEventId,
    /// Their places in the list, which are before its own.
    parents: Vec<usize>,
    /// `None` if it waits.
    before: Option<StateId>,
    /// The state after it, or if it waits, those after the placed events that it follows.
    after: BTreeSet<StateId>,
    /// The waiting events that the state before it was claimed to hold.
    named: BTreeSet<OwnedEventId>,
}

/// `id` and its ancestors down to `floor` that no claimed state hides, each after its parents. Empty if there are too many.
fn ancestors(data: &RoomData<'_>, id: &EventId, floor: u64, waiting: &BTreeSet<OwnedEventId>) -> Result<Vec<Ancestor>> {
    let (mut list, mut places) = (Vec::<Ancestor>::new(), BTreeMap::<OwnedEventId, Option<usize>>::new());
    let mut stack = vec![(id.to_owned(), None::<(Ancestor, Vec<OwnedEventId>)>)];
    while let Some((id, read)) = stack.pop() {
        if let Some((mut ancestor, parents)) = read {
            ancestor.parents.extend(parents.iter().filter_map(|parent| *places.get(parent)?));
            if ancestor.before.is_none() {
                ancestor.after.extend(ancestor.parents.iter().flat_map(|parent| &list[*parent].after));
            }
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
                    named = waiting & &data.awaited_behind(&id)?.unwrap_or_default();
                    Vec::new()
                }
                Some(stored) if stored.depth()? > floor => stored.parents()?,
                Some(_) => Vec::new(),
                None => data.passable(&id)?.unwrap_or_default(),
            };
            let (before, after) = (states.map(|it| it.before), states.iter().map(|it| it.after).collect());
            let ancestor = Ancestor { id: id.clone(), parents: Vec::new(), before, after, named };
            stack.push((id, Some((ancestor, parents.clone()))));
            stack.extend(parents.into_iter().map(|parent| (parent, None)));
        }
    }
    Ok(list)
}

/// A waiting event, and what it cites, each with whether that waits too and would be kept.
struct Candidate {
    pdu: Pdu,
    cited: BTreeMap<Slot, (Pdu, bool)>,
}

impl Candidate {
    /// Whether resolving `branches` into `merged` puts a power event in place that forbids it.
    fn is_forbidden(
        &self,
        data: &RoomData<'_>,
        rules: &RoomVersionRules,
        (branches, merged): (&BTreeSet<StateId>, StateId),
    ) -> Result<bool> {
        let slots = rules::slots_of(&self.pdu, &rules.authorization).ok();
        let Some((resolution, slots)) = rules.state_res.v2_rules().zip(slots) else { return Ok(false) };
        let mut winners = BTreeMap::new();
        for slot in slots {
            let Some(holder) = data.lookup(merged, &slot.0, &slot.1)? else { continue };
            let mut is_replayed = !resolution.begin_iterative_auth_checks_with_empty_state_map;
            for branch in branches {
                is_replayed |= data.lookup(*branch, &slot.0, &slot.1)? != Some(holder);
            }
            let holder = data.shared(holder.event)?.pdu(rules)?;
            // It may hold the slot only because the event that replaces it waits.
            let is_stale = self.cited.get(&slot).is_some_and(|(cited, waits)| *waits && cited.depth > holder.depth);
            if is_replayed && !is_stale && is_power_event(&holder) {
                winners.insert(slot, holder);
            }
        }
        let cited = self.cited.iter().filter(|(slot, _)| !winners.contains_key(*slot)).map(|(_, (cited, _))| cited);
        Ok(rules::check(&self.pdu, &Vec::from_iter(cited.chain(winners.values())), &rules.authorization).is_err())
    }
}

impl ServerView<'_> {
    /// The room's copy of `id`, and whether that waits.
    fn copy_of(&self, id: &EventId, rules: &RoomVersionRules) -> Result<Option<(Pdu, bool)>> {
        if let Some((_, stored)) = self.data().find(id)? {
            return Ok(Some((stored.pdu(rules)?, self.data().waiting(id)?.is_some())));
        }
        let copy = self.awaited_json(id)?.and_then(|json| Unverified::parse_historic(&json, rules).ok());
        Ok(copy.map(|copy| (copy.claims().clone(), true)))
    }

    /// `None` if its fate in a merge can't be foreseen.
    fn candidate(
        &self,
        id: &EventId,
        dropped: &BTreeSet<OwnedEventId>,
        rules: &RoomVersionRules,
    ) -> Result<Option<Candidate>> {
        let Some((pdu, _)) = self.copy_of(id, rules)?.filter(|(pdu, _)| !is_power_event(pdu)) else { return Ok(None) };
        let mut cited = BTreeMap::new();
        for id in pdu.auth_events.iter().chain([&self.data().shared(CREATE_EVENT)?.id]) {
            let Some((event, waits)) = self.copy_of(id, rules)? else { return Ok(None) };
            cited.insert(
                (event.kind.clone(), event.state_key.clone().unwrap_or_default()),
                (event, waits && !dropped.contains(id)),
            );
        }
        Ok(Some(Candidate { pdu, cited }))
    }

    /// Those of the `waiting` events that a merge behind `id` would have dropped. Each event is given with its depth.
    pub(super) fn dropped_behind(
        &self,
        (depth, id): (u64, &EventId),
        mut waiting: Vec<(u64, OwnedEventId)>,
    ) -> Result<BTreeSet<OwnedEventId>> {
        waiting.retain(|(its_depth, _)| its_depth.saturating_add(MAX_AGE) >= depth);
        waiting.sort();
        waiting.drain(..waiting.len().saturating_sub(MAX_EVENTS));
        let (data, rules, mut dropped) = (self.data(), version::rules(self.version())?, BTreeSet::new());
        let Some(&(floor, _)) = waiting.first() else { return Ok(dropped) };
        let ids = BTreeSet::from_iter(waiting.iter().map(|(_, id)| id.clone()));
        let (list, mut checks) = (ancestors(&data, id, floor, &ids)?, 0..MAX_CHECKS);
        if list.iter().all(|ancestor| ancestor.parents.len() < 2) {
            return Ok(dropped);
        }
        for (_, id) in waiting {
            let Some(candidate) = self.candidate(&id, &dropped, &rules)? else { continue };
            let (mut holds, mut has_lost) = (Vec::<bool>::new(), false);
            for Ancestor { id: own, parents, before, named, .. } in &list {
                let holders = parents.iter().filter(|parent| holds[**parent]).count();
                let mut is_held = holders > 0 || *own == id || named.contains(&id);
                if let Some(merged) =
                    before.filter(|_| (1..parents.len()).contains(&holders) && checks.next().is_some())
                {
                    let branches = parents.iter().flat_map(|parent| &list[*parent].after).copied().collect();
                    is_held = !candidate.is_forbidden(&data, &rules, (&branches, merged))?;
                    has_lost |= !is_held;
                }
                holds.push(is_held);
            }
            dropped.extend((has_lost && holds.last() == Some(&false)).then_some(id));
        }
        Ok(dropped)
    }
}

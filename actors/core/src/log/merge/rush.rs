//! Case 2 for a fork that keeps getting wider, as when a crowd joins through many servers at once.
//!
//! The guard of case 2 looks at every write of a fork at each merge. A rush remembers a family of states that differ
//! only by *independent* writes, so that one more branch costs what it adds. A write is independent if:
//!
//! 1. Neither it nor the event that it replaces is a power event.
//! 2. It cites the event that it replaces, if there is one, and is later by timestamp and then ID. No other state event
//!    cites either of them.
//! 3. In each other slot that its auth check reads, all the states hold what it cites, and that allows it.
//!
//! By 2 and 3, the full conflicted set of any such states is their writes and what those replace. So the four conditions
//! of that guard hold, and the resolution has each write that any of the states has.

use std::collections::{BTreeMap, BTreeSet};

use weft_event::Slot;
use weft_store::{Result, plants::planted};

use super::{Tip, Writes, graph::Graph, replay::is_power_event};
use crate::log::record::{
    event::EventNo,
    state::{Change, Entry, StateId},
};

const KEPT_STATES: usize = 256;
const MAX_WRITES: usize = 20_000;

struct Write {
    slot: Slot,
    old: Option<Entry>,
    new: Entry,
}

/// A set of a rush's writes, by their index.
#[derive(Clone, Default)]
pub(super) struct Taken(Vec<u64>);

impl Taken {
    fn word(&self, index: usize) -> u64 {
        self.0.get(index).copied().unwrap_or(0)
    }

    fn set(&mut self, write: usize, is_taken: bool) {
        self.0.resize(self.0.len().max(write / 64 + 1), 0);
        self.0[write / 64] = self.0[write / 64] & !(1 << (write % 64)) | u64::from(is_taken) << (write % 64);
    }

    fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    fn union(&self, other: &Self) -> Self {
        Self((0..self.0.len().max(other.0.len())).map(|index| self.word(index) | other.word(index)).collect())
    }

    fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = usize> + 'a {
        let words = self.0.iter().enumerate().map(|(index, word)| (index, word & !other.word(index)));
        let words = words.filter(|(_, word)| *word != 0);
        words.flat_map(|(index, word)| (0..64).filter(move |bit| word >> bit & 1 == 1).map(move |bit| 64 * index + bit))
    }
}

#[derive(Default)]
pub(super) struct Rush {
    writes: Vec<Write>,
    by_slot: BTreeMap<Slot, usize>,
    /// The slots that the writes' auth checks read, beside their own.
    read: BTreeSet<Slot>,
    states: BTreeMap<StateId, Taken>,
    /// The last answer.
    merged: Option<StateId>,
}

/// The resolution of some states, as what to change in `base`.
pub(super) struct Union {
    pub base: StateId,
    pub writes: Writes,
    pub taken: Taken,
}

impl Rush {
    /// `None` if the states after `tips` are not of this family, which is then void.
    pub fn resolve(&mut self, graph: &Graph<'_>, tips: &[Tip]) -> Result<Option<Union>> {
        if self.states.len() > KEPT_STATES {
            let kept = BTreeSet::from_iter(tips.iter().map(|tip| tip.state).chain(self.merged).chain(self.lightest()));
            self.states.retain(|state, _| kept.contains(state));
        }
        for tip in tips {
            if !self.states.contains_key(&tip.state) && !self.learn(graph, *tip)? {
                return Ok(None);
            }
        }
        let taken = tips.iter().fold(Taken::default(), |taken, tip| taken.union(&self.states[&tip.state]));
        let merged = self.merged.filter(|merged| self.states[merged].without(&taken).next().is_none());
        let bases = tips.iter().map(|tip| tip.state).chain(merged);
        let Some(base) = bases.max_by_key(|state| self.states[state].count()) else { return Ok(None) };
        let writes = taken.without(&self.states[&base]).map(|index| &self.writes[index]);
        let writes = writes.map(|write| (write.slot.clone(), Some(write.new))).collect();
        Ok(Some(Union { base, writes, taken }))
    }

    pub fn note_answer(&mut self, merged: StateId, taken: Taken) {
        self.states.insert(merged, taken);
        self.merged = Some(merged);
    }

    fn lightest(&self) -> Option<StateId> {
        self.states.iter().min_by_key(|(_, taken)| taken.count()).map(|(state, _)| *state)
    }

    /// A known state that is likely to differ little from the one after `tip`.
    fn nearest(&self, graph: &Graph<'_>, tip: Tip) -> Result<Option<StateId>> {
        let before = match (graph.data.shared(tip.event)?.states, &graph.vertex(tip.event)?.pdu.prev_events[..]) {
            (Some(states), _) => Some(states.before),
            (None, [parent]) => graph.data.find(parent)?.and_then(|(_, parent)| Some(parent.states?.after)),
            (None, _) => self.merged,
        };
        Ok(before.filter(|before| self.states.contains_key(before)).or_else(|| self.lightest()))
    }

    /// Adds the state after `tip` to the family, if it belongs there.
    fn learn(&mut self, graph: &Graph<'_>, tip: Tip) -> Result<bool> {
        let known = self.nearest(graph, tip)?.unwrap_or(tip.state);
        let changes = graph.data.diff(known, tip.state)?;
        graph.spend(changes.len())?;
        let mut taken = self.states.get(&known).cloned().unwrap_or_default();
        for change in changes {
            let held = change.new;
            let index = match self.by_slot.get(&change.slot).copied() {
                Some(index) => index,
                None => match self.admit(graph, known, change)? {
                    true => self.writes.len() - 1,
                    false => return Ok(false),
                },
            };
            let write = &self.writes[index];
            if held != Some(write.new) && held != write.old {
                return Ok(false);
            }
            taken.set(index, held == Some(write.new));
        }
        self.states.insert(tip.state, taken);
        Ok(true)
    }

    /// Adds the write that explains a `change` from the state `known`, if it is independent.
    fn admit(&mut self, graph: &Graph<'_>, known: StateId, change: Change) -> Result<bool> {
        let mut values = [change.old, change.new];
        values.sort_by_key(|entry| entry.map(|entry| entry.event));
        let [old, Some(new)] = values else { return Ok(false) };
        let write = Write { slot: change.slot, old, new };
        let is_free = self.writes.len() < MAX_WRITES && !self.read.contains(&write.slot);
        let is_independent = is_free && stands_alone(graph, &write)? && self.note_reads(graph, known, &write)?;
        if !(is_independent || planted!("rush_takes_any_write")) {
            return Ok(false);
        }
        self.states.values_mut().for_each(|taken| taken.set(self.writes.len(), change.old == Some(new)));
        self.by_slot.insert(write.slot.clone(), self.writes.len());
        self.writes.push(write);
        Ok(true)
    }

    /// Condition 3, and that `write` cites in its own slot what it replaces.
    fn note_reads(&mut self, graph: &Graph<'_>, known: StateId, write: &Write) -> Result<bool> {
        let vertex = graph.vertex(write.new.event)?;
        let (Some(reads), cited) = (graph.slots_read_by(&vertex.pdu), graph.cited_by(&vertex)?) else {
            return Ok(false);
        };
        for slot in reads.iter().chain(cited.keys()).filter(|slot| **slot != write.slot) {
            let held = graph.data.lookup(known, &slot.0, &slot.1)?.map(|entry| entry.event);
            if self.by_slot.contains_key(slot) || held != cited.get(slot).copied() {
                return Ok(false);
            }
            self.read.insert(slot.clone());
        }
        Ok(cited.get(&write.slot).copied() == write.old.map(|old| old.event)
            && graph.check(&vertex.pdu, &cited)?.is_ok())
    }
}

/// Conditions 1 and 2.
fn stands_alone(graph: &Graph<'_>, Write { old, new, .. }: &Write) -> Result<bool> {
    const END: EventNo = EventNo(u32::MAX);
    let later = &graph.vertex(new.event)?.pdu;
    if is_power_event(later) || graph.citer(new.event, END)?.is_some() {
        return Ok(false);
    }
    let Some(old) = old else { return Ok(true) };
    let earlier = &graph.vertex(old.event)?.pdu;
    Ok(!is_power_event(earlier)
        && (earlier.signed_ts, &earlier.id) < (later.signed_ts, &later.id)
        && graph.citer(old.event, END)? == Some(new.event)
        && graph.citer(old.event, new.event)?.is_none())
}

//! State resolution in room version 1, which settles each slot by the depth of its events.
//!
//! It reads no auth chain, so its cost is that of the slots that differ. The guard of case 2 and the rush argue from the
//! later algorithm, and are never asked here. A slot that only some of the states fill is no conflict in this one.

use std::{cmp::Reverse, collections::BTreeMap};

use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use weft_event::{JOIN_RULES, MEMBER, POWER_LEVELS, Slot, rules::Ruling};
use weft_store::{Result, metrics::MergeCase, plants::planted};

use super::{
    Writes,
    graph::Graph,
    step::{Rank, Step},
};
use crate::log::record::{
    event::EventNo,
    state::{Entry, StateId},
};

/// Conflicts are settled in this order. A check sees the winners of the earlier rounds, and none of its own round.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    Levels,
    JoinRules,
    Members,
    Rest,
}

impl Round {
    fn of((kind, key): &Slot) -> Self {
        match kind.as_str() {
            POWER_LEVELS if key.is_empty() => Self::Levels,
            JOIN_RULES => Self::JoinRules,
            MEMBER => Self::Members,
            _ => Self::Rest,
        }
    }
}

pub(super) struct ByDepth<'a> {
    graph: &'a Graph<'a>,
    first: StateId,
    /// The slots that differ: what the first state holds in each, and what has been decided for it so far.
    slots: BTreeMap<Slot, (Option<Entry>, Option<Entry>)>,
    /// The events of each conflict, shallowest first, and what became of them.
    pub steps: BTreeMap<Slot, Vec<Step>>,
}

impl<'a> ByDepth<'a> {
    pub fn run(graph: &'a Graph<'a>, states: &[StateId]) -> Result<Self> {
        let mut this = Self { graph, first: states[0], slots: BTreeMap::new(), steps: BTreeMap::new() };
        let mut rounds = BTreeMap::<Round, Vec<_>>::new();
        for (slot, values) in graph.differing_slots(states)? {
            let rivals = BTreeMap::from_iter(values.iter().flatten().map(|entry| (entry.event, *entry)));
            let alone = rivals.values().next().copied().filter(|_| rivals.len() == 1);
            this.slots.insert(slot.clone(), (values[0], alone));
            if rivals.len() > 1 {
                rounds.entry(Round::of(&slot)).or_default().push((slot, rivals));
            }
        }
        for (round, conflicts) in rounds {
            let mut winners = Vec::new();
            for (slot, rivals) in conflicts {
                let mut steps = this.in_order(rivals.keys().copied())?;
                match round {
                    _ if planted!("v1_deepest_wins_unchecked") => {}
                    Round::Rest => this.try_downwards(&mut steps)?,
                    _ => this.try_upwards(&slot, &mut steps)?,
                }
                let winner = steps.iter().rfind(|step| step.refusal.is_none()).map(|step| rivals[&step.event]);
                winners.push((slot.clone(), winner));
                this.steps.insert(slot, steps);
            }
            for (slot, winner) in winners {
                this.slots.entry(slot).or_default().1 = winner;
            }
        }
        Ok(this)
    }

    /// The answer, and the path that it counts as.
    pub fn into_answer(self) -> (MergeCase, Writes) {
        let case = if self.steps.is_empty() { MergeCase::Disjoint } else { MergeCase::Conflict };
        if case == MergeCase::Conflict {
            self.graph.data.env.metrics.resolutions.inc();
        }
        let changed = self.slots.into_iter().filter(|(_, (first, winner))| first != winner);
        (case, changed.map(|(slot, (_, winner))| (slot, winner)).collect())
    }

    /// By depth, and then by the SHA-1 hash of the ID, highest first. An event that has been rejected since takes no part.
    fn in_order(&self, events: impl Iterator<Item = EventNo>) -> Result<Vec<Step>> {
        let mut keyed = Vec::new();
        for event in events {
            let pdu = &self.graph.vertex(event)?.pdu;
            let hash = digest(&SHA1_FOR_LEGACY_USE_ONLY, pdu.id.as_bytes()).as_ref().to_vec();
            keyed.extend((!pdu.rejected).then_some((pdu.depth, Reverse(hash), event)));
        }
        keyed.sort();
        let step = |(depth, _, event)| Step { event, rank: Rank::Depth(depth), refusal: None, unforeseen: Vec::new() };
        Ok(keyed.into_iter().map(step).collect())
    }

    /// The shallowest event is taken unchecked. Each of the others then takes the place of the last, until one may not.
    fn try_upwards(&self, slot: &Slot, steps: &mut [Step]) -> Result<()> {
        for index in 1..steps.len() {
            if steps[index - 1].refusal.is_some() {
                (steps[index].rank, steps[index].refusal) = (Rank::Untried, steps[index - 1].refusal.clone());
            } else {
                steps[index].refusal = self.check(steps[index].event, Some((slot, steps[index - 1].event)))?.err();
            }
        }
        Ok(())
    }

    /// The deepest event that is allowed wins. If none is, Synapse takes the shallowest, where the spec names no winner.
    fn try_downwards(&self, steps: &mut [Step]) -> Result<()> {
        for step in steps.iter_mut().skip(1).rev() {
            step.refusal = self.check(step.event, None)?.err();
            if step.refusal.is_none() {
                break;
            }
        }
        Ok(())
    }

    /// Holds `event` against what is decided so far, with `interim` on top. Its own auth events count for nothing,
    /// except for the members that a join has left out.
    fn check(&self, event: EventNo, interim: Option<(&Slot, EventNo)>) -> Result<Ruling> {
        let (pdu, mut against) = (&self.graph.vertex(event)?.pdu, BTreeMap::new());
        for slot in self.graph.slots_read_by(pdu).unwrap_or_default() {
            let holder = match self.slots.get(&slot) {
                Some((_, decided)) => *decided,
                None => self.graph.data.lookup(self.first, &slot.0, &slot.1)?,
            };
            let is_left_out = holder.is_none() && slot.0 == MEMBER && !self.slots.contains_key(&slot);
            if is_left_out && self.graph.data.awaits_members()? {
                against.extend(self.graph.cited_by(&*self.graph.vertex(event)?)?.remove_entry(&slot));
            }
            against.extend(holder.map(|entry| (slot, entry.event)));
        }
        against.extend(interim.map(|(slot, event)| (slot.clone(), event)));
        self.graph.check(pdu, &against)
    }
}

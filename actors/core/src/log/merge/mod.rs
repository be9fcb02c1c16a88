//! The resolution of several states into one.
//!
//! There are four paths, and each gives what full state resolution gives. `docs/evidence/correctness.md` has the argument.

mod by_depth;
mod conflict;
mod disjoint;
mod graph;
mod overflow;
mod replay;
mod resolver;
mod rush;
mod step;
mod walk;

use std::collections::BTreeMap;

use weft_event::Slot;
use weft_store::{Result, metrics::MergeCase};

use self::{by_depth::ByDepth, conflict::Conflict, graph::Graph, rush::Rush};
pub use self::{
    graph::Vertices,
    overflow::{Attempt, Patience},
    replay::is_power_event,
    resolver::replay,
    step::{Rank, Step},
};
use super::{
    record::{
        event::EventNo,
        state::{Entry, StateId},
        tables::Extremity,
    },
    turn::Room,
};

const CACHED_MERGES: usize = 64;
const CACHED_VERTICES: usize = 256;
/// A merge on the room's thread may read this many rows for each event of the window, and overflows past that.
const READS_PER_EVENT: usize = 32;
/// What even the shallowest fork reads of the room's founding events.
const BASE_READS: usize = 32;
/// A fork with this many different states is tried as a rush.
const WIDE: usize = 3;

/// What a room's actor remembers of its merges.
#[derive(Default)]
pub(crate) struct Merges {
    /// By their sorted inputs.
    answers: BTreeMap<Vec<StateId>, StateId>,
    rush: Option<Rush>,
}

impl Merges {
    /// For when an event that they may have read has changed.
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    fn remember(&mut self, states: Vec<StateId>, merged: StateId) {
        if self.answers.len() >= CACHED_MERGES {
            self.answers.clear();
        }
        self.answers.insert(states, merged);
    }
}

/// The last event of a branch, and the state after it.
#[derive(Clone, Copy)]
pub struct Tip {
    pub event: EventNo,
    pub state: StateId,
}

impl Extremity {
    pub(crate) fn tip(&self) -> Tip {
        Tip { event: self.event, state: self.state }
    }
}

/// A merge's answer, as what to change in the first of its states.
type Writes = Vec<(Slot, Option<Entry>)>;

/// The different states among `tips`, in order.
fn states_of(tips: impl IntoIterator<Item = Tip>) -> Vec<StateId> {
    let mut states: Vec<StateId> = tips.into_iter().map(|tip| tip.state).collect();
    states.sort();
    states.dedup();
    states
}

impl Room<'_> {
    /// The resolution of the states after `tips`, worked out in this turn whatever it costs.
    pub fn merge(&mut self, tips: Vec<Tip>) -> Result<StateId> {
        match self.merge_within_window(&tips)? {
            Some(merged) => Ok(merged),
            None => self.overflow_in_turn(states_of(tips)),
        }
    }

    /// `None` means that the fork overflows the window.
    fn merge_within_window(&mut self, tips: &[Tip]) -> Result<Option<StateId>> {
        let states = states_of(tips.iter().copied());
        if states.len() <= 1 {
            if tips.len() > 1 {
                self.env.metrics.merges(MergeCase::Identical).inc();
            }
            return Ok(Some(states.first().copied().unwrap_or_default()));
        }
        if let Some(merged) = self.cache.merges.answers.get(&states) {
            return Ok(Some(*merged));
        }
        let may_be_rush = states.len() >= WIDE && self.rules.state_res.v2_rules().is_some();
        for rush in [self.cache.merges.rush.take(), may_be_rush.then(Rush::default)].into_iter().flatten() {
            if let Some(merged) = self.merge_as_rush(rush, tips)? {
                self.cache.merges.remember(states, merged);
                return Ok(Some(merged));
            }
        }
        let (window, graph) = (self.env.config.max_fork_window, self.graph());
        let answer = shortcut(&graph, tips, &states, window);
        let answer = if graph.is_exhausted() { None } else { answer? };
        // The next merge of a fork that is still open reads much the same events.
        self.cache.vertices =
            Some(graph.into_vertices()).filter(|read| read.len() <= CACHED_VERTICES).unwrap_or_default();
        let Some((case, writes)) = answer else { return Ok(None) };
        self.env.metrics.merges(case).inc();
        tracing::debug!(room = %self.id, case = case.label(), branches = states.len(), "merged");
        self.adopt(states, writes).map(Some)
    }

    /// A graph that reads no more than a merge on the room's thread may.
    fn graph(&self) -> Graph<'_> {
        let budget = self.env.config.max_fork_window.saturating_mul(READS_PER_EVENT).saturating_add(BASE_READS);
        Graph::new(self.data(), &self.rules, budget).remembering(&self.cache.vertices)
    }

    /// Keeps `rush` if the states after `tips` belong to it.
    fn merge_as_rush(&mut self, mut rush: Rush, tips: &[Tip]) -> Result<Option<StateId>> {
        let graph = self.graph();
        let union = rush.resolve(&graph, tips);
        let Some(union) = (if graph.is_exhausted() { None } else { union? }) else { return Ok(None) };
        let merged = self.update(union.base, union.writes)?;
        rush.note_answer(merged, union.taken);
        self.cache.merges.rush = Some(rush);
        self.env.metrics.merges(MergeCase::Disjoint).inc();
        tracing::debug!(room = %self.id, case = MergeCase::Disjoint.label(), branches = tips.len(), "merged");
        Ok(Some(merged))
    }

    /// Stores the answer for `states`, and remembers it.
    fn adopt(&mut self, states: Vec<StateId>, writes: Writes) -> Result<StateId> {
        let merged = self.update(states[0], writes)?;
        self.cache.merges.remember(states, merged);
        Ok(merged)
    }
}

/// Case 2 or case 3, unless the fork is deeper than `window`.
fn shortcut(graph: &Graph<'_>, tips: &[Tip], states: &[StateId], window: usize) -> Result<Option<(MergeCase, Writes)>> {
    if graph.is_deeper(tips, window)? {
        return Ok(None);
    }
    if graph.resolves_by_depth() {
        return Ok(Some(ByDepth::run(graph, states)?.into_answer()));
    }
    let conflict = Conflict::new(graph, states)?;
    if let Some(writes) = conflict.disjoint_writes()?
        && (weft_store::plants::planted!("case2_unguarded") || conflict.resolution_keeps(&writes)?)
    {
        let writes = writes.into_iter().map(|(slot, entry)| (slot, Some(entry)));
        return Ok(Some((MergeCase::Disjoint, writes.collect())));
    }
    Ok(Some((MergeCase::Conflict, conflict.resolve()?)))
}

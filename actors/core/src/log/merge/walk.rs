//! Walks back from several branches at once, which end where the branches meet.

use std::collections::{BTreeMap, BTreeSet};

use weft_store::Result;

use super::{Tip, graph::Graph};
use crate::log::record::event::EventNo;

/// For each branch, whether it leads to some event.
pub(super) type Reach = Vec<bool>;

fn is_common(reach: &[bool]) -> bool {
    reach.iter().all(|reached| *reached)
}

/// The events that a walk has yet to visit. The newest comes first, so each is visited after all that lead to it.
#[derive(Default)]
pub(super) struct Frontier {
    waiting: BTreeMap<EventNo, Reach>,
    /// How many of them are not yet known to be common to all branches.
    open: usize,
}

impl Frontier {
    pub fn add(&mut self, event: EventNo, reach: &[bool]) {
        let known = self.waiting.entry(event).or_insert_with(|| {
            self.open += 1;
            vec![false; reach.len()]
        });
        if !is_common(known) {
            known.iter_mut().zip(reach).for_each(|(known, reached)| *known |= reached);
            self.open -= usize::from(is_common(known));
        }
    }

    /// The next event, who leads to it, and whether that is everyone. `None` once all that remains is common.
    pub fn visit(&mut self) -> Option<(EventNo, Reach, bool)> {
        let (event, reach) = self.waiting.pop_last().filter(|_| self.open > 0)?;
        let common = is_common(&reach);
        self.open -= usize::from(!common);
        Some((event, reach, common))
    }
}

impl Graph<'_> {
    /// Whether one must go back through more than `window` events from `tips` before all their branches have met.
    ///
    /// This chooses a path and never an answer, so it does no harm that a gap in history makes it inexact.
    pub fn is_deeper(&self, tips: &[Tip], window: usize) -> Result<bool> {
        // All tips but one are sure to be visited.
        if tips.len() - 1 > window {
            return Ok(true);
        }
        let mut frontier = Frontier::default();
        for tip in tips {
            frontier.add(tip.event, &Vec::from_iter(tips.iter().map(|other| other.event == tip.event)));
        }
        for _ in 0..window {
            let Some((event, reach, _)) = frontier.visit() else { return Ok(false) };
            for id in &self.vertex(event)?.pdu.prev_events {
                self.number(id)?.into_iter().for_each(|parent| frontier.add(parent, &reach));
            }
        }
        Ok(frontier.visit().is_some())
    }

    /// The conflicted state subgraph: `conflicted`, and the events on an auth path from one of them to another.
    pub fn subgraph(&self, conflicted: &BTreeSet<EventNo>) -> Result<BTreeSet<EventNo>> {
        let Some(oldest) = conflicted.first() else { return Ok(BTreeSet::new()) };
        let (mut ancestors, mut stack) = (BTreeSet::new(), Vec::from_iter(conflicted.iter().copied()));
        while let Some(event) = stack.pop() {
            // An event is numbered after its auth events, so nothing older leads to a conflicted one.
            if event >= *oldest && ancestors.insert(event) {
                stack.extend(&self.vertex(event)?.auth);
            }
        }
        let mut subgraph = conflicted.clone();
        for event in ancestors {
            if self.vertex(event)?.auth.iter().any(|cited| subgraph.contains(cited)) {
                subgraph.insert(event);
            }
        }
        Ok(subgraph)
    }
}

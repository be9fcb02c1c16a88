//! The states that a server's current state passes through as it takes in a branch. No event need ever have them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::History;
use crate::plan::Person;

pub struct Passing {
    /// The places of the events that were merged.
    pub tips: BTreeSet<usize>,
    pub state: weft_oracle::State,
}

/// The merge of each two concurrent events, and of the extremities at each point of a home's timeline.
pub fn states(history: &History, timelines: &[(Person, Vec<Value>)]) -> Vec<Passing> {
    let mut merges = Merges::new(history);
    pairs(history).filter(|[early, late]| !history.is_ancestor(*early, *late)).for_each(|pair| merges.add(&pair));
    for (_, timeline) in timelines {
        let mut tips = Vec::new();
        for place in timeline.iter().filter_map(|event| history.place(event["event_id"].as_str()?)) {
            tips.retain(|tip| !history.is_ancestor(*tip, place));
            tips.extend((!tips.iter().any(|tip| history.is_ancestor(place, *tip))).then_some(place));
            merges.add(&tips);
        }
    }
    merges.resolve(history)
}

/// The merge of each event after which `holds` is false with each far ancestor after which it is true. A server that
/// lacks the events between the two can't tell that one follows the other, and has both as extremities.
pub fn across_gaps(history: &History, holds: impl Fn(usize) -> bool) -> Vec<Passing> {
    let mut merges = Merges::new(history);
    let is_far = |early, late| history.is_ancestor(early, late) && !history.events[late].parents.contains(&early);
    pairs(history)
        .filter(|&[early, late]| holds(early) && !holds(late) && is_far(early, late))
        .for_each(|pair| merges.add(&pair));
    merges.resolve(history)
}

fn pairs(history: &History) -> impl Iterator<Item = [usize; 2]> {
    (0..history.events.len()).flat_map(|late| (0..late).map(move |early| [early, late]))
}

/// Sets of tips, gathered so that those with the same states are resolved once.
struct Merges {
    /// Most events share their state with an earlier one, which stands for them.
    source: Vec<usize>,
    tips: BTreeMap<BTreeSet<usize>, BTreeSet<usize>>,
}

impl Merges {
    fn new(history: &History) -> Self {
        let mut source: Vec<usize> = Vec::new();
        for (place, event) in history.events.iter().enumerate() {
            source.push(match event.parents[..] {
                [parent] if event.pdu["state_key"].is_null() => source[parent],
                _ => place,
            });
        }
        Self { source, tips: BTreeMap::new() }
    }

    fn add(&mut self, tips: &[usize]) {
        self.tips.entry(tips.iter().map(|tip| self.source[*tip]).collect()).or_default().extend(tips);
    }

    fn resolve(self, history: &History) -> Vec<Passing> {
        let passing = |(sources, tips)| Some(Passing { tips, state: history.resolve(&sources)? });
        self.tips.into_iter().filter_map(passing).collect()
    }
}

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
    // Most events share their state with an earlier one, which stands for them.
    let mut source: Vec<usize> = Vec::new();
    for (place, event) in history.events.iter().enumerate() {
        source.push(match event.parents[..] {
            [parent] if event.pdu["state_key"].is_null() => source[parent],
            _ => place,
        });
    }
    let mut merges: BTreeMap<BTreeSet<usize>, BTreeSet<usize>> = BTreeMap::new();
    let mut add =
        |tips: &[usize]| merges.entry(tips.iter().map(|tip| source[*tip]).collect()).or_default().extend(tips);
    for late in 0..source.len() {
        (0..late).filter(|early| !history.is_ancestor(*early, late)).for_each(|early| add(&[early, late]));
    }
    for (_, timeline) in timelines {
        let mut tips = Vec::new();
        for place in timeline.iter().filter_map(|event| history.place(event["event_id"].as_str()?)) {
            tips.retain(|tip| !history.is_ancestor(*tip, place));
            tips.extend((!tips.iter().any(|tip| history.is_ancestor(place, *tip))).then_some(place));
            add(&tips);
        }
    }
    merges.into_iter().filter_map(|(sources, tips)| Some(Passing { tips, state: history.resolve(&sources)? })).collect()
}

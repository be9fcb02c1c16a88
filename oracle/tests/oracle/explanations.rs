//! What `weft room explain` says of generated forks, held against the oracle.

use std::collections::BTreeSet;

use weft_core::inspect::{Defeat, Place};

use crate::{
    properties::{for_seeds, on_a_fork},
    replay::Replay,
};

#[test]
fn every_loser_of_every_merge_is_explained_by_a_rule_that_is_true_of_it() {
    let mut rules = BTreeSet::new();
    for_seeds(0..360, |bytes| {
        on_a_fork(bytes, |dag, _, _| {
            let replay = Replay::of(dag, 512);
            let room = replay.room.inspect().unwrap();
            for merge in dag.events.iter().filter(|event| event.parents.len() > 1) {
                let branches =
                    merge.parents.iter().map(|parent| dag.oracle.state_after(&dag.events[*parent].id).unwrap());
                let (branches, merged) = (Vec::from_iter(branches), dag.oracle.state_before(&merge.id).unwrap());
                for slot in BTreeSet::from_iter(branches.iter().flat_map(|state| state.keys())) {
                    let winner = merged.get(slot);
                    let losers = branches.iter().filter_map(|state| state.get(slot)).filter(|id| Some(*id) != winner);
                    let losers = BTreeSet::from_iter(losers);
                    if losers.is_empty() || dag.oracle.state_after(&merge.id).unwrap().get(slot) != winner {
                        continue;
                    }
                    let explanation = room.explain(&slot.0, &slot.1, Some(&merge.id)).unwrap();
                    let (decisive, holder) = (&explanation.merges[0], explanation.holder.as_ref());
                    assert_eq!(holder.map(|holder| &holder.id), winner);
                    assert!(matches!(&decisive.place, Place::Before(id) if *id == merge.id), "{explanation}");
                    assert_eq!(BTreeSet::from_iter(decisive.losers.iter().map(|(loser, _)| &loser.id)), losers);
                    for (loser, defeat) in &decisive.losers {
                        let lead = holder.map(|holder| i64::from(holder.ts.get()) - i64::from(loser.ts.get()));
                        let (rule, is_true) = match defeat {
                            Defeat::Refused(..) => ("refused", true),
                            Defeat::FirstPass => ("first pass", loser.kind == "m.room.member"),
                            Defeat::Cited => ("cited", dag.index(&loser.id) < dag.index(winner.unwrap())),
                            Defeat::Power(lost, won) => ("power", lost > won),
                            Defeat::Mainline => ("mainline", loser.auth_events != holder.unwrap().auth_events),
                            Defeat::Timestamp(by) => ("timestamp", lead == Some(*by as i64)),
                            Defeat::EventId => ("ID", lead == Some(0) && Some(&loser.id) < winner),
                            Defeat::HeldBack => ("held back", true),
                            Defeat::Depth(lost, won) => {
                                ("depth", lost < won && (*lost, *won) == (loser.depth, holder.unwrap().depth))
                            }
                            Defeat::HashOfId => ("hash", loser.depth == holder.unwrap().depth),
                            Defeat::Untried(_) => ("untried", loser.depth >= holder.unwrap().depth),
                            Defeat::Unexplained => ("unexplained", false),
                        };
                        assert!(is_true, "{explanation}");
                        rules.insert(rule);
                    }
                }
            }
        });
    });
    let usual =
        BTreeSet::from(["refused", "first pass", "cited", "power", "mainline", "timestamp", "ID", "depth", "hash"]);
    assert!(rules.is_superset(&usual), "only {rules:?} came up");
}

//! Forks in room version 1 with written answers, where it departs from the later versions.

use ruma::RoomVersionId;
use weft_oracle::{Act, Dag};
use weft_store::metrics::MergeCase;

use crate::paths::{ALICE, BOB, CAROL, assert_path, extend, join, room, topic};

/// Checks that the oracle and the room core both give the slot of `winner` to it.
#[track_caller]
fn assert_wins(dag: &Dag, tips: [usize; 2], winner: usize) {
    let winner = &dag.events[winner];
    assert_eq!(dag.resolve(&tips).unwrap().get(&winner.act.slot().unwrap()), Some(&winner.id), "{dag}");
    assert_path(dag, tips, 512, MergeCase::Conflict);
}

#[test]
fn the_deeper_write_wins_whatever_the_clocks_say() {
    let (mut dag, root) = room(&RoomVersionId::V1);
    let pause = extend(&mut dag, root, [Act::message(BOB)]);
    let (deep, late) = (dag.push(topic(BOB), &[pause], 1).unwrap(), dag.push(topic(ALICE), &[root], 9000).unwrap());
    assert_wins(&dag, [deep, late], deep);
}

#[test]
fn a_ban_voids_a_topic_only_if_another_topic_stands_against_it() {
    let (mut dag, root) = room(&RoomVersionId::V1);
    let tips = [topic(BOB), Act::member(ALICE, BOB, "ban")].map(|act| extend(&mut dag, root, [act]));
    assert_wins(&dag, tips, tips[0]);

    let old = extend(&mut dag, root, [topic(ALICE)]);
    let tips = [topic(BOB), Act::member(ALICE, BOB, "ban")].map(|act| extend(&mut dag, old, [act]));
    assert_wins(&dag, tips, old);
}

#[test]
fn of_two_writes_that_are_both_refused_the_shallower_wins() {
    let (mut dag, root) = room(&RoomVersionId::V1);
    let old = extend(&mut dag, root, [topic(BOB)]);
    let tips = [topic(BOB), Act::member(ALICE, BOB, "ban")].map(|act| extend(&mut dag, old, [act]));
    assert_wins(&dag, tips, old);
}

#[test]
fn a_ban_is_undone_if_its_senders_own_membership_is_in_conflict() {
    let (mut dag, tip) = room(&RoomVersionId::V1);
    let joined = extend(&mut dag, tip, [join(CAROL)]);
    let tips = [join(BOB), Act::member(BOB, CAROL, "ban")].map(|act| extend(&mut dag, joined, [act]));
    assert_wins(&dag, tips, joined);
}

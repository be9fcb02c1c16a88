//! Particular forks take particular paths. The properties can't see a right answer that was reached the slow way.

use ruma::RoomVersionId;
use serde_json::json;
use weft_event::Pdu;
use weft_offline::Receipt;
use weft_oracle::{Act, Author, Dag};
use weft_store::{metrics::MergeCase, version::SUPPORTED};

use crate::replay::{Replay, ids};

pub const ALICE: &str = Author::CREATOR;
pub const BOB: &str = "@bob:b.test";
pub const CAROL: &str = "@carol:c.test";
const DAVE: &str = "@dave:d.test";

static ALL: [RoomVersionId; SUPPORTED.len()] = SUPPORTED;
/// The versions with the first algorithm of resolution, and those with the second.
const FIRST: &[RoomVersionId] = &[RoomVersionId::V1];
static SECOND: &[RoomVersionId] = ALL.split_at(1).1;

pub fn topic(sender: &str) -> Act {
    Act::state(sender, "m.room.topic", json!({}))
}

fn name(sender: &str) -> Act {
    Act::state(sender, "m.room.name", json!({}))
}

pub fn join(user: &str) -> Act {
    Act::member(user, user, "join")
}

fn join_rule(rule: &str) -> Act {
    Act::state(ALICE, "m.room.join_rules", json!({"join_rule": rule}))
}

/// Adds `acts` in a line after `tip`, on a sane clock.
pub fn extend(dag: &mut Dag, tip: usize, acts: impl IntoIterator<Item = Act>) -> usize {
    acts.into_iter().fold(tip, |tip, act| dag.push(act, &[tip], 100 + dag.events.len() as u64).unwrap())
}

/// A public room in which Bob is a moderator, and its last event.
pub fn room(version: &RoomVersionId) -> (Dag, usize) {
    let mut dag = Dag::new(version).unwrap();
    let levels = dag.author.power_levels(json!({BOB: 50}), 50);
    let tip = extend(&mut dag, 0, [join(ALICE), levels, join_rule("public"), join(BOB)]);
    (dag, tip)
}

/// Checks that closing the fork of `tips` takes `path`, and gives the oracle's state.
#[track_caller]
pub fn assert_path(dag: &Dag, tips: [usize; 2], window: usize, path: MergeCase) {
    assert!(dag.events.iter().all(|event| !event.rejected), "{dag}");
    let mut replay = Replay::of(dag, window);
    let before = replay.merges();
    let mut merged = dag.oracle.state_after(&dag.events[tips[0]].id).unwrap().clone();
    for (slot, id) in replay.room.merge(&tips.map(|tip| dag.events[tip].id.clone())).unwrap() {
        merged.remove(&slot);
        merged.extend(id.map(|id| (slot, id)));
    }
    assert_eq!(merged, dag.resolve(&tips).unwrap(), "{dag}");
    let taken = MergeCase::ALL.into_iter().enumerate().filter(|(index, _)| replay.merges()[*index] > before[*index]);
    assert_eq!(Vec::from_iter(taken.map(|(_, case)| case)), [path], "{dag}");
}

#[track_caller]
fn assert_fork(history: &[Act], branches: [&[Act]; 2], window: usize, path: MergeCase) {
    assert_fork_in(&SUPPORTED, history, branches, window, path);
}

#[track_caller]
fn assert_fork_in(versions: &[RoomVersionId], history: &[Act], branches: [&[Act]; 2], window: usize, path: MergeCase) {
    for version in versions {
        let (mut dag, tip) = room(version);
        let root = extend(&mut dag, tip, history.to_vec());
        let tips = branches.map(|acts| extend(&mut dag, root, acts.to_vec()));
        assert_path(&dag, tips, window, path);
    }
}

#[test]
fn a_fork_of_messages_takes_case_1_however_deep_it_is() {
    assert_fork(&[], [&vec![Act::message(ALICE); 5], &[Act::message(BOB)]], 2, MergeCase::Identical);
}

/// A fork whose branches replace state, each in slots of its own. In version 1 those are conflicts, which checks decide.
#[track_caller]
fn assert_disjoint_replacements(history: &[Act], branches: [&[Act]; 2]) {
    assert_fork_in(SECOND, history, branches, 512, MergeCase::Disjoint);
    assert_fork_in(FIRST, history, branches, 512, MergeCase::Conflict);
}

#[test]
fn two_joins_at_once_take_case_2() {
    assert_fork(&[], [&[join(CAROL)], &[join(DAVE)]], 512, MergeCase::Disjoint);
    let invites = [join_rule("invite"), Act::member(ALICE, CAROL, "invite"), Act::member(BOB, DAVE, "invite")];
    assert_disjoint_replacements(&invites, [&[join(CAROL)], &[join(DAVE)]]);
    let left = [join(CAROL), Act::member(CAROL, CAROL, "leave")];
    assert_disjoint_replacements(&left, [&[join(CAROL)], &[join(DAVE), Act::message(DAVE)]]);
}

#[test]
fn a_topic_against_a_name_takes_case_2_whether_or_not_they_were_set_before() {
    assert_fork(&[], [&[topic(ALICE)], &[name(BOB)]], 512, MergeCase::Disjoint);
    assert_disjoint_replacements(&[topic(BOB), name(ALICE)], [&[topic(ALICE), topic(ALICE)], &[name(BOB)]]);
}

#[test]
fn changes_of_power_and_profile_before_the_fork_leave_it_in_case_2() {
    for version in SECOND {
        let (mut dag, tip) = room(version);
        let levels = dag.author.power_levels(json!({BOB: 60}), 50);
        let root = extend(&mut dag, tip, [topic(BOB), name(BOB), levels.clone(), join(BOB), levels, join(BOB)]);
        let tips = [topic(ALICE), name(ALICE)].map(|act| extend(&mut dag, root, [act]));
        assert_path(&dag, tips, 512, MergeCase::Disjoint);
    }
}

#[test]
fn a_write_whose_author_is_banned_or_leaves_on_the_other_branch_takes_case_3() {
    assert_fork(&[], [&[topic(BOB)], &[Act::member(ALICE, BOB, "ban")]], 512, MergeCase::Conflict);
    assert_fork(&[], [&[Act::member(BOB, BOB, "leave")], &[topic(BOB)]], 512, MergeCase::Conflict);
}

#[test]
fn one_slot_written_on_both_branches_takes_case_3() {
    assert_fork(&[], [&[topic(ALICE)], &[topic(BOB)]], 512, MergeCase::Conflict);
}

#[test]
fn a_write_from_a_slow_clock_takes_case_3_and_loses_to_what_it_replaced() {
    for version in SECOND {
        let (mut dag, tip) = room(version);
        let old = extend(&mut dag, tip, [topic(ALICE)]);
        let tips = [dag.push(topic(BOB), &[old], 1).unwrap(), extend(&mut dag, old, [Act::message(ALICE)])];
        assert!(ids(&dag.resolve(&tips).unwrap()).contains(&dag.events[old].id));
        assert_path(&dag, tips, 512, MergeCase::Conflict);
    }
}

#[test]
fn a_write_that_a_redaction_has_left_unauthorized_is_dropped_as_full_resolution_drops_it() {
    // In version 8, redaction strips a restricted join of the user who vouched for it.
    let (mut dag, tip) = room(&RoomVersionId::V8);
    let root = extend(&mut dag, tip, [join_rule("restricted")]);
    let mut vouched = join(CAROL);
    vouched.content["join_authorised_via_users_server"] = ALICE.into();
    let joined = extend(&mut dag, root, [vouched]);
    let other = extend(&mut dag, root, [topic(BOB)]);
    let redaction = extend(&mut dag, joined, [Act { kind: "m.room.redaction", ..Act::message(ALICE) }]);
    let target = dag.events[joined].id.clone();
    dag.events[redaction].pdu.insert("redacts".into(), target.as_str().into());

    // With no window every merge is a full resolution.
    let [cheap, full] = [512, 0].map(|window| {
        let mut replay = Replay::new(&dag, window);
        replay.deliver_all(0..=other);
        assert_eq!(replay.room.receive(&replay.pdus[redaction]).unwrap(), Receipt::Accepted);
        replay.room.current_state().unwrap()
    });
    assert!(!full.contains(&target));
    assert_eq!(cheap, full);
}

#[test]
fn a_fork_overflows_once_it_has_more_events_than_the_window() {
    let long = [topic(ALICE), Act::message(ALICE), Act::message(ALICE)];
    assert_fork(&[], [&long, &[name(BOB)]], 4, MergeCase::Disjoint);
    assert_fork(&[], [&long, &[name(BOB)]], 3, MergeCase::Overflow);
}

#[test]
fn a_shallow_fork_overflows_if_its_auth_history_is_too_long_for_the_window() {
    let (mut dag, tip) = room(&RoomVersionId::V11);
    let levels = dag.author.power_levels(json!({BOB: 50}), 50);
    let root = extend(&mut dag, tip, vec![levels; 110]);
    let tips = [topic(ALICE), topic(BOB)].map(|act| extend(&mut dag, root, [act]));
    assert_path(&dag, tips, 2, MergeCase::Overflow);
    assert_path(&dag, tips, 8, MergeCase::Conflict);
}

/// Delivers a deep fork's far tip while `local` events keep coming, one for each time that it waits. Returns how many
/// came, and how many full resolutions there were.
fn overflow_among(local: &Act) -> (usize, u64) {
    let (mut dag, root) = room(&RoomVersionId::V12);
    let near = extend(&mut dag, root, [topic(ALICE), name(ALICE), topic(ALICE)]);
    let last = extend(&mut dag, near, vec![local.clone(); 20]);
    let far = extend(&mut dag, root, [topic(BOB)]);
    let mut replay = Replay::new(&dag, 2);
    replay.deliver_all(0..=near);

    let mut coming = near + 1..last;
    let pdus: &[Pdu] = &replay.pdus;
    let receipt = replay.room.receive_while(&pdus[far], |room| {
        assert!(!room.log()?.contains(&pdus[far].id));
        assert_eq!(room.receive(&pdus[coming.next().expect("the event is starved")])?, Receipt::Accepted);
        Ok(())
    });
    assert_eq!(receipt.unwrap(), Receipt::Accepted);
    assert_eq!(replay.room.log().unwrap().last(), Some(&pdus[far].id));
    assert_eq!(replay.room.current_state().unwrap(), ids(&dag.resolve(&[coming.start - 1, far]).unwrap()));
    (coming.start - near - 1, replay.merges()[3])
}

#[test]
fn the_room_takes_other_events_while_an_overflow_is_resolved() {
    assert_eq!(overflow_among(&Act::message(ALICE)), (1, 1));
}

#[test]
fn state_that_keeps_changing_does_not_starve_an_overflow() {
    assert_eq!(overflow_among(&name(ALICE)), (6, 7));
}

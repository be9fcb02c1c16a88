//! Each reason for a difference, and what a repair will not take.

use serde_json::{Value, json};

use super::{about, audit, join, reasons, state, text};
use crate::support::{Daemon, LinearRoom, Peer, User, bodies};

fn joined() -> (Daemon, User, Peer, LinearRoom) {
    let (daemon, host) = (Daemon::start(), Peer::start());
    let (bob, room) = (daemon.register("bob"), LinearRoom::create(&host));
    join(&bob, &room, &host);
    (daemon, bob, host, room)
}

fn rename(bob: &User, room: &LinearRoom, host: &Peer, name: &str) {
    let path = format!("/rooms/{}/state/m.room.member/{}", room.id, bob.id);
    bob.put(&path, json!({"membership": "join", "displayname": name})).ok();
    host.await_received("pdus", |pdu| pdu["content"]["displayname"] == name);
}

#[test]
fn two_daemons_agree_until_one_can_not_be_asked() {
    let (ours, mut theirs) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (ours.register("alice"), theirs.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat", "room_alias_name": "lobby"}));
    let alias = format!("#lobby:{}", ours.name);
    assert!(ours.outcome(&format!("room audit {alias}")).starts_with("No other server"));
    bob.join(&room, &alice);
    state(&bob, &room);
    assert_eq!(ours.outcome(&format!("room audit {alias}")), format!("{} agrees.\n", theirs.name));
    assert_eq!(audit(&theirs, &alias, " --repair").0, 0);
    theirs.kill();
    assert_eq!(audit(&ours, &room, "").0, 2);
    assert!(text(&ours, &room).starts_with(&format!("{} could not be asked: ", theirs.name)));
}

#[test]
fn what_never_came_is_named_by_an_audit_and_fetched_only_by_a_repair() {
    let (daemon, bob, host, room) = joined();
    let odd = room.set(&host, "alice", "a.\u{1b}[2Jtype", "\u{1b}[31m\n", json!({}));
    room.say(&host, "alice", "missed");
    let (code, report) = audit(&daemon, &room.id, "");
    let expected = json!([["a.\u{1b}[2Jtype", "\u{1b}[31m\n", "lacking"], [null, null, "lacking"]]);
    assert_eq!((code, reasons(&report, &host)), (1, expected));
    let printed = text(&daemon, &room.id);
    assert!(printed.contains(&odd.id) && !printed.contains('\u{1b}'), "{printed}");
    assert!(!state(&bob, &room.id).contains(&odd.id));

    let (code, report) = audit(&daemon, &room.id, " --repair");
    assert_eq!((code, &report["repair"]), (0, &json!({"fetched": 2, "accepted": 0, "changed": 1})));
    assert_eq!((state(&bob, &room.id), bodies(&bob.history(&room.id))), (room.state(), vec!["missed".to_owned()]));
}

#[test]
fn a_long_list_of_differences_is_cut_short_and_counted() {
    let (daemon, _, host, room) = joined();
    (0..120).for_each(|key| drop(room.set(&host, "alice", "a.type", &key.to_string(), json!({}))));
    let (_, report) = audit(&daemon, &room.id, "");
    let found = about(&report, &host);
    assert_eq!((found["differences"].as_array().unwrap().len(), &found["unlisted"]), (100, &json!(20)));
}

#[test]
fn a_repair_takes_no_event_that_is_forbidden_or_forged() {
    let (mut daemon, bob, host, room) = joined();
    let ours = state(&bob, &room.id);
    let forbidden = room.set(&host, "stranger", "m.room.topic", "", json!({"topic": "not a member"}));
    host.push(&daemon, &[&forbidden], &[]).ok();
    let mut forged = room.draft(&host, "alice", "m.room.name", Some(""), json!({"name": "forged"}));
    forged.json["signatures"] = forbidden.json["signatures"].clone();
    room.add(forged);
    let (code, report) = audit(&daemon, &room.id, " --repair");
    assert_eq!(
        (code, reasons(&report, &host)),
        (1, json!([["m.room.name", "", "lacking"], ["m.room.topic", "", "rejected"]]))
    );
    let rejection = &about(&report, &host)["differences"][1];
    assert!(
        rejection["cause"] == forbidden.id && rejection["rule"].as_str().unwrap().contains("sender"),
        "{rejection}"
    );
    assert_eq!(state(&bob, &room.id), ours);
    daemon.stop();
    daemon.outcome("check");
}

#[test]
fn a_soft_failed_event_is_explained() {
    let (daemon, _bob, host, room) = joined();
    let joined = room.join(&host, "eve");
    let eve = host.user("eve");
    let late = room.draft(&host, "eve", "m.room.member", Some(&eve), json!({"membership": "join", "displayname": "E"}));
    let ban = room.set(&host, "alice", "m.room.member", &eve, json!({"membership": "ban"}));
    host.push(&daemon, &[&joined, &ban, &room.add(late.clone())], &[]).ok();
    let (_, report) = audit(&daemon, &room.id, "");
    let found = &about(&report, &host)["differences"][0];
    assert_eq!(
        [&found["reason"], &found["ours"], &found["theirs"]],
        [&json!("soft_failed"), &json!(ban.id), &json!(late.id)]
    );
    assert!(found["rule"].as_str().unwrap().contains("ban"), "{found}");
}

#[test]
fn a_server_that_lacks_our_event_is_behind_until_it_goes_past_it() {
    let (daemon, bob, host, room) = joined();
    room.dag().is_deaf = true;
    rename(&bob, &room, &host, "Bob");
    assert_eq!(reasons(&audit(&daemon, &room.id, "").1, &host), json!([["m.room.member", bob.id, "behind"]]));

    let mut past = room.draft(&host, "alice", "m.room.message", None, json!({})).json;
    let ours = bob.history(&room.id).as_array().unwrap().last().unwrap()["event_id"].clone();
    past["prev_events"].as_array_mut().unwrap().push(ours);
    host.push(&daemon, &[&room.add(host.sign_unchecked("10", past))], &[]).ok();
    assert_eq!(reasons(&audit(&daemon, &room.id, "").1, &host), json!([["m.room.member", bob.id, "they_lack"]]));
}

#[test]
fn branches_that_are_not_merged_are_told_from_states_that_diverge() {
    let (daemon, _bob, host, room) = joined();
    let topic = |topic: &str| room.draft(&host, "alice", "m.room.topic", Some(""), json!({"topic": topic}));
    let (loser, mut winner) = (topic("loser"), topic("winner").json);
    winner["origin_server_ts"] = json!(loser.json["origin_server_ts"].as_u64().unwrap() + 1);
    let winner = host.sign_unchecked("10", winner);
    let given = json!({"origin": host.name, "origin_server_ts": 0, "pdus": [winner.json]});
    host.answer(&format!("/_matrix/federation/v1/event/{}", winner.id), move |_| (200, given.clone()));
    host.push(&daemon, &[&room.add(loser), &winner], &[]).ok();
    assert_eq!(reasons(&audit(&daemon, &room.id, "").1, &host), json!([["m.room.topic", "", "fork"]]));

    let mut merge = room.draft(&host, "alice", "m.room.message", None, json!({})).json;
    merge["prev_events"].as_array_mut().unwrap().push(json!(winner.id));
    host.push(&daemon, &[&room.add(host.sign_unchecked("10", merge))], &[]).ok();
    let (_, report) = audit(&daemon, &room.id, " --repair");
    assert_eq!(
        (reasons(&report, &host), &report["repair"]["changed"]),
        (json!([["m.room.topic", "", "diverged"]]), &json!(0))
    );
}

#[test]
fn a_slot_is_filled_only_on_the_word_of_most_and_a_full_one_never() {
    let (daemon, host, other) = (Daemon::start(), Peer::start(), Peer::start());
    let (bob, room) = (daemon.register("bob"), LinearRoom::create(&host));
    room.join(&other, "olga");
    let added = room.draft(&host, "alice", "m.room.topic", Some(""), json!({"topic": "only one server says so"}));
    let rival = room.draft(&host, "alice", "m.room.join_rules", Some(""), json!({"join_rule": "invite"}));
    join(&bob, &room, &host);
    let (ours, mut events) = (state(&bob, &room.id), room.events());
    let last: Option<Value> = events.pop();
    LinearRoom::serve(&other, &room.id, &[events, vec![added.json, rival.json], Vec::from_iter(last)].concat());
    // What is at stake is its word for the state before the join, not events that it could push.
    let template = json!({"room_version": "10", "event": room.draft(&host, "alice", "a.type", None, json!({})).json});
    other.answer("/_matrix/federation/v1/make_leave", move |_| (200, template.clone()));

    let (code, report) = audit(&daemon, &room.id, " --repair");
    assert_eq!((code, reasons(&report, &host), state(&bob, &room.id)), (1, json!([]), ours.clone()));
    audit(&daemon, &room.id, &format!(" --repair --server {}", other.name));
    assert_eq!(state(&bob, &room.id), ours.into_iter().chain([added.id]).collect());
}

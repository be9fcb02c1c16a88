//! What a peer's answers and events can and can't make a daemon do.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::{Daemon, Event, Peer, bodies, encoded, eventually};

const V1: &str = "/_matrix/federation/v1";

#[test]
fn state_at_a_gap_holds_only_events_that_the_rules_allow() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat", "name": "Real"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let join = remote.join.clone();
    let topic = json!({"type": "m.room.topic", "state_key": "", "content": {"topic": "Bob's"}});
    let powerless = remote.event(&[&join], topic);
    let forged =
        remote.event(&[&join], json!({"type": "test.forged", "state_key": "", "sender": alice.id, "content": {}}));
    let anchor = remote.message(&[&join], "anchor");
    let missing = remote.message(&[&anchor.id], "missing");
    let pushed = remote.message(&[&missing.id], "pushed");
    let mut state: Vec<String> = remote.state(&[&join]).values().map(ToString::to_string).collect();
    state.extend([powerless.id.clone(), forged.id.clone()]);
    peer.answer(&format!("{V1}/get_missing_events"), move |_| (200, json!({"events": [missing.json]})));
    peer.answer(&format!("{V1}/state_ids"), move |_| (200, json!({"pdu_ids": state, "auth_chain_ids": []})));
    for Event { id, json } in [powerless, forged, anchor] {
        let answer = json!({"origin": peer.name, "origin_server_ts": 0, "pdus": [json]});
        peer.answer(&format!("{V1}/event/{id}"), move |_| (200, answer.clone()));
    }
    remote.push(&[&pushed]);

    assert_eq!(bodies(&alice.history(&room)), ["missing", "pushed"]);
    for kind in ["m.room.topic", "test.forged"] {
        alice.get(&format!("/rooms/{room}/state/{kind}")).refused(404, "M_NOT_FOUND");
    }
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.name")).ok()["name"], "Real");
}

#[test]
fn a_gap_that_a_peer_keeps_extending_is_walked_only_so_far() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let mut chain = vec![remote.message(&[&remote.join.clone()], "oldest")];
    for _ in 0..240 {
        chain.push(remote.message(&[&chain.last().unwrap().id], "link"));
    }
    let (pushed, round) = (chain.pop().unwrap(), AtomicUsize::new(0));
    peer.answer(&format!("{V1}/get_missing_events"), move |_| {
        let events = chain.iter().rev().skip(20 * round.fetch_add(1, Ordering::Relaxed)).take(20);
        (200, json!({"events": events.map(|event| &event.json).collect::<Vec<_>>()}))
    });
    remote.push(&[&pushed]);
    assert_eq!(bodies(&alice.history(&room)), [""; 0]);
    let asked = |route: &str| peer.heard(&format!("{V1}/{route}")).len();
    assert_eq!((asked("get_missing_events"), asked("state_ids")), (10, 20));
}

#[test]
fn an_event_whose_parents_cannot_be_fetched_yet_is_kept_across_a_restart() {
    let (mut daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let skipped = remote.message(&[&remote.join.clone()], "skipped");
    let pushed = remote.message(&[&skipped.id], "pushed");
    peer.answer(&format!("{V1}/get_missing_events"), |_| (503, json!({})));
    remote.push(&[&pushed]);
    daemon.kill();
    peer.answer(&format!("{V1}/get_missing_events"), move |_| (200, json!({"events": [skipped.json]})));
    daemon.restart();
    eventually("both arrive", || bodies(&alice.history(&room)), |seen| seen == &["skipped", "pushed"]);
}

#[test]
fn an_event_nested_too_deep_for_clients_is_kept_redacted_and_blocks_nothing() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let mut parent = remote.join.clone();
    for (depth, body) in [(100, "[{\\\"".repeat(99)), (120, "deep".to_owned())] {
        let nested = (0..depth).fold(Value::Null, |inner, _| json!([inner]));
        let event = remote.event(&[&parent], json!({"type": "m.room.message", "content": {"body": body, "n": nested}}));
        let child = remote.message(&[&event.id], "child");
        remote.push(&[&event, &child]);
        parent = child.id;
    }
    let seen = bodies(&alice.history(&room));
    assert_eq!((seen[0].len(), &seen[1..]), (4 * 99, &["child"; 2].map(str::to_owned)[..]));
}

#[test]
fn a_server_outside_a_room_reads_none_of_it_even_if_it_is_world_readable() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    let (id, at) = (encoded(&room), encoded(&alice.say(&room, "while private")));
    let open = json!({"history_visibility": "world_readable"});
    alice.put(&format!("/rooms/{room}/state/m.room.history_visibility"), open).ok();
    for path in [
        format!("/v1/event/{at}"),
        format!("/v1/state/{id}?event_id={at}"),
        format!("/v1/backfill/{id}?v={at}&limit=1"),
        format!("/v1/timestamp_to_event/{id}?ts=0&dir=f"),
    ] {
        peer.get(&daemon, &path).refused(403, "M_FORBIDDEN");
    }
}

#[test]
fn an_event_that_cites_the_create_event_in_version_12_is_rejected_but_has_children() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat", "room_version": "12"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let mut citing = remote.message(&[&remote.join.clone()], "citing").json;
    citing["auth_events"].as_array_mut().unwrap().push(room.replacen('!', "$", 1).into());
    let citing = peer.sign_unchecked("12", citing);
    let mut child = remote.message(&[&remote.join.clone()], "child").json;
    child["prev_events"] = json!([citing.id]);
    remote.push(&[&citing, &peer.sign("12", child)]);
    assert_eq!(bodies(&alice.history(&room)), ["child"]);
}

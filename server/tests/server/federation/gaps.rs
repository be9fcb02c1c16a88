//! A gap in history never costs a room its state, its later events or its earlier ones.

use std::{
    sync::{Mutex, mpsc},
    thread,
};

use serde_json::{Value, json};

use crate::support::{Daemon, Event, Peer, PeerRoom, User, bodies, encoded, eventually, now_ms};

const V1: &str = "/_matrix/federation/v1";

fn set(user: &User, room: &str, kind: &str, content: Value) -> String {
    user.put(&format!("/rooms/{room}/state/m.room.{kind}"), content).ok()["event_id"].as_str().unwrap().to_owned()
}

fn state_ids(remote: &mut PeerRoom<'_>, after: &str) -> Vec<String> {
    remote.state(&[after]).values().map(ToString::to_string).collect()
}

/// Has `peer` give `missing` as all that a pushed event lacks, `state` as any state, and each of `single` by its ID.
fn serve_gap(peer: &Peer, missing: &[&Event], state: Vec<String>, single: &[&Event]) {
    let events = json!({"events": Vec::from_iter(missing.iter().map(|event| &event.json))});
    peer.answer(&format!("{V1}/get_missing_events"), move |_| (200, events.clone()));
    peer.answer(&format!("{V1}/state_ids"), move |_| (200, json!({"pdu_ids": state, "auth_chain_ids": []})));
    peer.answer(&format!("{V1}/event_auth"), |_| (200, json!({"auth_chain": []})));
    for Event { id, json } in single {
        let answer = json!({"origin": peer.name, "origin_server_ts": 0, "pdus": [json]});
        peer.answer(&format!("{V1}/event/{id}"), move |_| (200, answer.clone()));
    }
}

/// Invites `user` from outside the room's DAG, in the name of a user of `peer`.
fn invite_from(peer: &Peer, daemon: &Daemon, room: &str, user: &User) {
    let event = json!({
        "room_id": room, "sender": peer.user("bob"), "type": "m.room.member", "state_key": user.id, "depth": 1,
        "content": {"membership": "invite"}, "origin_server_ts": now_ms(), "prev_events": [], "auth_events": [],
    });
    let Event { id, json } = peer.sign_unchecked("11", event);
    let body = json!({"event": json, "room_version": "11", "invite_room_state": []});
    peer.call(daemon, "PUT", &format!("/v2/invite/{}/{}", encoded(room), encoded(&id)), body).ok();
}

#[test]
fn an_old_state_that_is_claimed_for_a_rejected_event_does_not_replace_the_current_one() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let (join, tip) = (remote.join.clone(), set(&alice, &room, "topic", json!({"topic": "kept"})));
    let rejected = remote.event(&[&tip], json!({"type": "m.room.name", "state_key": "", "content": {"name": "Bob's"}}));
    let missing = remote.message(&[&rejected.id], "missing");
    let pushed = remote.message(&[&missing.id], "pushed");
    serve_gap(&peer, &[&missing], state_ids(&mut remote, &join), &[&rejected]);
    remote.push(&[&pushed]);
    assert_eq!(bodies(&alice.history(&room)), ["missing", "pushed"]);
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.topic")).ok()["topic"], "kept");
}

#[test]
fn someone_who_joined_inside_a_gap_is_heard_unless_they_are_banned_here() {
    for (banned, shown) in [(false, &["missing", "pushed"][..]), (true, &[])] {
        let (daemon, peer) = (Daemon::start(), Peer::start());
        let alice = daemon.register("alice");
        let room = alice.create_room(json!({"preset": "public_chat"}));
        let mut remote = peer.join(&daemon, &room, "bob");
        let (join, dave) = (remote.join.clone(), peer.user("dave"));
        if banned {
            alice.post(&format!("/rooms/{room}/ban"), json!({"user_id": dave})).ok();
        }
        let fields =
            json!({"type": "m.room.member", "sender": dave, "state_key": dave, "content": {"membership": "join"}});
        let entry = remote.event(&[&join], fields);
        let says =
            |body| json!({"type": "m.room.message", "sender": dave, "content": {"msgtype": "m.text", "body": body}});
        let missing = remote.event(&[&entry.id], says("missing"));
        let pushed = remote.event(&[&missing.id], says("pushed"));
        serve_gap(&peer, &[&missing], state_ids(&mut remote, &join), &[&entry]);
        remote.push(&[&pushed]);
        assert_eq!(bodies(&alice.history(&room)), shown);
    }
}

#[test]
fn an_old_state_that_comes_with_a_join_does_not_replace_that_of_a_room_we_are_in() {
    for unknown_parents in [json!([]), json!([format!("${}", "A".repeat(43))])] {
        let (daemon, peer) = (Daemon::start(), Peer::start());
        let (alice, carol) = (daemon.register("alice"), daemon.register("carol"));
        let room = alice.create_room(json!({"preset": "public_chat", "room_version": "11"}));
        let mut remote = peer.join(&daemon, &room, "bob");
        let join = remote.join.clone();
        let old = Vec::from_iter(state_ids(&mut remote, &join).iter().map(|id| remote.learn(id)));
        set(&alice, &room, "join_rules", json!({"join_rule": "invite"}));
        let tip = set(&alice, &room, "topic", json!({"topic": "kept"}));

        let fields = json!({"type": "m.room.member", "sender": carol.id, "state_key": carol.id, "content": {"membership": "join"}});
        let mut template = remote.event(&[&join], fields).json;
        template["prev_events"] = [&[json!(tip)], &unknown_parents.as_array().unwrap()[..]].concat().into();
        peer.answer(&format!("{V1}/make_join"), move |_| (200, json!({"room_version": "11", "event": template})));
        peer.answer("/_matrix/federation/v2/send_join", move |_| (200, json!({"state": old, "auth_chain": old})));
        invite_from(&peer, &daemon, &room, &carol);
        carol.post(&format!("/join/{}", encoded(&room)), json!({}));

        assert_eq!(peer.heard("/_matrix/federation/v2/send_join").len(), 1);
        assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.topic")).ok()["topic"], "kept");
        assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.join_rules")).ok()["join_rule"], "invite");
        assert_eq!(carol.get("/joined_rooms").ok()["joined_rooms"], json!([]));
    }
}

#[test]
fn a_join_that_a_slow_server_holds_up_does_not_hold_up_the_events_of_a_room_we_are_in() {
    let (daemon, peer, slow) = (Daemon::start(), Peer::start(), Peer::start());
    let (alice, carol) = (daemon.register("alice"), daemon.register("carol"));
    let room = alice.create_room(json!({"preset": "public_chat", "room_version": "11"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let tip = set(&alice, &room, "join_rules", json!({"join_rule": "invite"}));
    let (release, released) = mpsc::channel::<()>();
    let released = Mutex::new(released);
    slow.answer(&format!("{V1}/make_join"), move |_| (404, json!({"held": released.lock().unwrap().recv().is_ok()})));
    invite_from(&slow, &daemon, &room, &carol);
    thread::scope(|scope| {
        let joining = scope.spawn(|| carol.post(&format!("/join/{}", encoded(&room)), json!({})));
        eventually("the join waits", || slow.heard(&format!("{V1}/make_join")).len(), |asked| *asked == 1);
        let message = remote.message(&[&tip], "meanwhile");
        remote.push(&[&message]);
        assert!(!joining.is_finished() && bodies(&alice.history(&room)) == ["meanwhile"]);
        drop(release);
    });
}

#[test]
fn events_behind_one_whose_keys_are_out_of_reach_go_on_without_it() {
    let (daemon, peer, gone) = (Daemon::start(), Peer::start(), Peer::start());
    gone.answer("/_matrix/key/v2/server", |_| (503, json!({})));
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let (join, dave) = (remote.join.clone(), gone.user("dave"));
    let fields = json!({"type": "m.room.member", "sender": dave, "state_key": dave, "content": {"membership": "join"}});
    let unverifiable = gone.sign(&remote.version.clone(), remote.event(&[&join], fields).json);
    let first = remote.message(&[&unverifiable.id], "first");
    let second = remote.message(&[&first.id], "second");
    let pushed = remote.message(&[&second.id], "pushed");
    serve_gap(&peer, &[&unverifiable, &first, &second], state_ids(&mut remote, &join), &[&unverifiable, &first]);
    remote.push(&[&pushed]);
    assert_eq!(bodies(&alice.history(&room)), ["first", "second", "pushed"]);
}

#[test]
fn a_state_is_taken_without_an_event_that_the_peer_lacks_but_not_without_one_that_it_withholds() {
    for (status, shown) in [(404, &["missing", "pushed"][..]), (403, &[])] {
        let (daemon, peer) = (Daemon::start(), Peer::start());
        let alice = daemon.register("alice");
        let room = alice.create_room(json!({"preset": "public_chat"}));
        let mut remote = peer.join(&daemon, &room, "bob");
        let (join, dave) = (remote.join.clone(), peer.user("dave"));
        let fields =
            json!({"type": "m.room.member", "sender": dave, "state_key": dave, "content": {"membership": "join"}});
        let absent = remote.event(&[&join], fields);
        let anchor = remote.message(&[&absent.id], "anchor");
        let missing = remote.message(&[&anchor.id], "missing");
        let pushed = remote.message(&[&missing.id], "pushed");
        serve_gap(&peer, &[&missing], state_ids(&mut remote, &absent.id), &[&anchor]);
        peer.answer(&format!("{V1}/event/{}", absent.id), move |_| (status, json!({"errcode": "M_UNKNOWN"})));
        remote.push(&[&pushed]);
        assert_eq!(bodies(&alice.history(&room)), shown, "{status}");
    }
}

#[test]
fn a_whole_event_replaces_a_blank_copy_that_came_first_unless_it_has_been_redacted() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let content = json!({"msgtype": "m.text", "body": "kept", "m.mentions": {"user_ids": [alice.id]}});
    let kept = remote.event(&[&remote.join.clone()], json!({"type": "m.room.message", "content": content}));
    let struck = remote.message(&[&kept.id], "struck");
    let blank = [&kept, &struck].map(|whole| {
        let mut json = whole.json.clone();
        json["content"] = json!({});
        Event { id: whole.id.clone(), json }
    });
    remote.push(&[&blank[0], &blank[1]]);
    assert!(bodies(&alice.history(&room)).is_empty());
    let highlights =
        || alice.get("/sync").ok()["rooms"]["join"][&room]["unread_notifications"]["highlight_count"].take();
    let fields = json!({"type": "m.room.redaction", "content": {"redacts": struck.id}});
    let redaction = remote.event(&[&struck.id], fields);
    remote.push(&[&redaction]);
    assert_eq!(highlights(), 0);
    for events in [[&kept, &struck], [&blank[0], &blank[1]]] {
        remote.push(&events);
        assert_eq!(bodies(&alice.history(&room)), ["kept"]);
    }
    assert_eq!(highlights(), 1);
    let found = alice.post("/search", json!({"search_categories": {"room_events": {"search_term": "kept"}}})).ok();
    assert_eq!(found["search_categories"]["room_events"]["results"][0]["result"]["event_id"], kept.id);
}

#[test]
fn a_redaction_that_is_stored_whole_is_carried_out_when_backfill_brings_it_blank() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat", "room_version": "10"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let struck = remote.message(&[&remote.join.clone()], "struck");
    let redaction =
        remote.event(&[&struck.id], json!({"type": "m.room.redaction", "redacts": struck.id, "content": {}}));
    let missing = remote.message(&[&redaction.id], "missing");
    let pushed = remote.message(&[&missing.id], "pushed");
    let mut blank = redaction.json.clone();
    blank.as_object_mut().unwrap().remove("redacts");
    let page = json!({"origin": peer.name, "origin_server_ts": 0, "pdus": [blank]});
    peer.answer(&format!("{V1}/backfill"), move |_| (200, page.clone()));
    serve_gap(&peer, &[&missing], state_ids(&mut remote, &struck.id), &[&redaction]);
    remote.push(&[&struck, &pushed]);
    assert_eq!(bodies(&alice.history(&room)), ["missing", "pushed"]);
}

#[test]
fn a_joiner_scrolls_back_past_a_rejected_event() {
    let (one, two, peer) = (Daemon::start(), Daemon::start(), Peer::start());
    let (alice, carol) = (one.register("alice"), two.register("carol"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&one, &room, "bob");
    let old = alice.say(&room, "old");
    let rejected = remote.event(&[&old], json!({"type": "m.room.name", "state_key": "", "content": {"name": "Bob's"}}));
    let child = remote.message(&[&rejected.id], "child");
    remote.push(&[&rejected, &child]);
    carol.join(&room, &alice);
    let history = carol.history(&room);
    assert_eq!(bodies(&history), ["old", "child"]);
    assert!(!history.to_string().contains("Bob's"));
}

#[test]
fn old_state_that_history_visibility_hides_is_redacted_in_an_old_state_too() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    set(&alice, &room, "history_visibility", json!({"history_visibility": "joined"}));
    set(&alice, &room, "topic", json!({"topic": "secret"}));
    set(&alice, &room, "name", json!({"name": "current"}));
    let at = set(&alice, &room, "topic", json!({"topic": "public"}));
    peer.join(&daemon, &room, "bob");
    let state = peer.get(&daemon, &format!("/v1/state/{}?event_id={}", encoded(&room), encoded(&at))).ok().to_string();
    assert!(state.contains("m.room.topic") && state.contains("current") && !state.contains("secret"), "{state}");
}

#[test]
fn forks_are_closed_once_one_event_could_not_name_them_all() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let join = remote.join.clone();
    let forks = Vec::from_iter((0..50).map(|number| remote.message(&[&join], &number.to_string())));
    remote.push(&Vec::from_iter(&forks));
    let last = alice.say(&room, "last");
    assert_eq!(remote.learn(&last)["prev_events"].as_array().unwrap().len(), 50 - 2 * 19);
    peer.await_received("pdus", |pdu| pdu["type"] == "org.matrix.dummy_event");
}

#[test]
fn a_state_event_at_a_gap_holds_although_the_levels_claimed_for_it_are_rejected() {
    let (mut daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, bob) = (daemon.register("alice"), peer.user("bob"));
    let levels = json!({"users": {&alice.id: 100, &bob: 100}});
    let room = alice
        .create_room(json!({"preset": "public_chat", "room_version": "10", "power_level_content_override": levels}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let join = remote.join.clone();
    let topic = remote.event(&[&join], json!({"type": "m.room.topic", "state_key": "", "content": {"topic": "kept"}}));
    let coup = json!({"type": "m.room.power_levels", "state_key": "", "content": {"users": {&bob: 100}}});
    let coup = remote.event(&[&join], coup);
    let missing = remote.message(&[&join, &topic.id], "missing");
    let pushed = remote.message(&[&missing.id], "pushed");
    let mut claimed = state_ids(&mut remote, &join);
    claimed.retain(|id| remote.learn(id)["type"] != "m.room.power_levels");
    claimed.push(coup.id.clone());
    serve_gap(&peer, &[&missing], claimed, &[&topic, &coup]);
    remote.push(&[&pushed]);
    assert_eq!(bodies(&alice.history(&room)), ["missing", "pushed"]);
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.topic")).ok()["topic"], "kept");
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.power_levels")).ok()["users"], levels["users"]);
    daemon.stop();
    daemon.outcome("check");
}

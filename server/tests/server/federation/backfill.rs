//! History that a server was not there for: before its join, while it was away, and during an outage.

use serde_json::{Value, json};

use crate::support::{Daemon, Event, Peer, User, bodies, encoded, eventually};

fn say_many(user: &User, room: &str, word: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{word} {number}")).inspect(|body| drop(user.say(room, body))).collect()
}

fn ids(events: &Value) -> Vec<&str> {
    events.as_array().unwrap().iter().map(|event| event["event_id"].as_str().unwrap()).collect()
}

#[test]
fn a_joiner_scrolls_back_to_the_create_event_in_old_and_new_room_versions() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    for (version, count) in [("3", 3), ("4", 3), ("5", 3), ("10", 3), ("12", 130)] {
        let room = alice.create_room(json!({"preset": "public_chat", "room_version": version}));
        let regretted = alice.say(&room, "regretted");
        alice.put(&format!("/rooms/{room}/state/m.room.topic"), json!({"topic": "first"})).ok();
        let said = say_many(&alice, &room, "early", count);
        alice.put(&format!("/rooms/{room}/state/m.room.topic"), json!({"topic": "second"})).ok();
        alice.put(&format!("/rooms/{room}/redact/{}/1", encoded(&regretted)), json!({})).ok();
        bob.join(&room, &alice);
        let synced = bob.sync(&Value::Null);

        let history = bob.history(&room);
        assert_eq!(ids(&history), ids(&alice.history(&room)), "version {version}");
        assert_eq!(bodies(&history), said);
        assert_eq!(bob.get(&format!("/rooms/{room}/state/m.room.topic")).ok()["topic"], "second");
        assert_eq!(bodies(&bob.sync(&synced)["rooms"]["join"][&room]["timeline"]["events"]), [""; 0]);
        bob.say(&room, "read it all");
        alice.await_message(&room, "read it all");
    }
}

#[test]
fn what_was_said_between_a_leave_and_a_rejoin_appears_between_them_at_any_page_size() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    for limit in [1, 2, 7] {
        let room = alice.create_room(json!({"preset": "public_chat"}));
        let mut said = say_many(&alice, &room, "before", 3);
        bob.join(&room, &alice);
        bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
        let membership = || alice.get(&format!("/rooms/{room}/state/m.room.member/{}", bob.id)).ok();
        eventually("bob has left", membership, |content| content["membership"] == "leave");
        said.extend(say_many(&alice, &room, "away", 5));
        bob.join(&room, &alice);

        let (mut seen, mut from) = (Vec::new(), String::new());
        loop {
            let page = bob.get(&format!("/rooms/{room}/messages?dir=b&limit={limit}{from}")).ok();
            seen.extend(page["chunk"].as_array().unwrap().clone());
            let Some(end) = page["end"].as_str() else { break };
            from = format!("&from={end}");
        }
        let seen: Value = seen.into_iter().rev().collect();
        assert_eq!((bodies(&seen), ids(&seen)), (said, ids(&alice.history(&room))));
    }
}

#[test]
fn backfill_keeps_to_history_visibility() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    alice.say(&room, "shared");
    alice.put(&format!("/rooms/{room}/state/m.room.history_visibility"), json!({"history_visibility": "joined"})).ok();
    let secret = alice.say(&room, "secret");
    bob.join(&room, &alice);
    assert_eq!(bodies(&bob.history(&room)), ["shared"]);

    let peer = Peer::start();
    let path = format!("/v1/backfill/{}?v={}&limit=3", encoded(&room), encoded(&secret));
    peer.get(&one, &path).refused(403, "M_FORBIDDEN");
    peer.join(&one, &room, "carol");
    let pdus = peer.get(&one, &path).ok()["pdus"].take();
    assert_eq!((pdus.as_array().unwrap().len(), bodies(&pdus)), (3, vec!["shared".to_owned()]));
}

#[test]
fn a_hole_left_by_an_outage_fills_in_place_and_past_a_forged_event() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let start = alice.say(&room, "start");
    let state: Vec<String> = remote.state(&[&start]).values().map(ToString::to_string).collect();
    let mut chain: Vec<Event> = Vec::new();
    for number in 0..6 {
        let parent = chain.last().map_or(start.clone(), |last| last.id.clone());
        chain.push(remote.message(&[&parent], &number.to_string()));
    }
    chain[1].json["signatures"] = json!({});
    let [missing, anchor] = [4, 3].map(|index| chain[index].json.clone());
    let past: Vec<Value> = chain[..4].iter().rev().map(|event| event.json.clone()).collect();
    let pdus = |pdus: Value| (200, json!({"origin": "peer.test", "origin_server_ts": 0, "pdus": pdus}));
    peer.answer("/_matrix/federation/v1/get_missing_events", move |_| (200, json!({"events": [missing]})));
    peer.answer("/_matrix/federation/v1/state_ids", move |_| (200, json!({"pdu_ids": state, "auth_chain_ids": []})));
    peer.answer("/_matrix/federation/v1/event/", move |_| pdus(json!([anchor])));
    peer.answer("/_matrix/federation/v1/backfill", move |_| pdus(json!(past)));

    let synced = alice.sync(&Value::Null);
    remote.push(&[&chain[5]]);
    let timeline = alice.sync(&synced)["rooms"]["join"][&room]["timeline"].take();
    assert_eq!(
        (bodies(&timeline["events"]), &timeline["limited"]),
        (vec!["4".to_owned(), "5".to_owned()], &json!(true))
    );
    assert_eq!(bodies(&alice.history(&room)), ["start", "0", "2", "3", "4", "5"]);
    assert_eq!(peer.heard("/_matrix/federation/v1/backfill").len(), 1);
}

#[test]
fn paging_ends_while_nobody_can_fill_the_hole() {
    let (mut one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    alice.say(&room, "early");
    bob.join(&room, &alice);
    one.kill();
    bob.say(&room, "late");
    assert_eq!(bodies(&bob.history(&room)), ["late"]);
}

#[test]
fn a_date_from_before_the_join_leads_to_an_event_that_can_be_read() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    for dir in ["f", "b"] {
        let room = alice.create_room(json!({"preset": "public_chat"}));
        std::thread::sleep(std::time::Duration::from_millis(3));
        let id = alice.say(&room, "then");
        let ts = alice.get(&format!("/rooms/{room}/event/{id}")).ok()["origin_server_ts"].take();
        std::thread::sleep(std::time::Duration::from_millis(3));
        let path = |ts: &Value| format!("/_matrix/client/v1/rooms/{room}/timestamp_to_event?dir={dir}&ts={ts}");
        bob.get(&path(&ts)).refused(403, "M_FORBIDDEN");
        bob.join(&room, &alice);
        for user in [&alice, &bob] {
            assert_eq!(user.get(&path(&ts)).ok(), json!({"event_id": id, "origin_server_ts": ts}));
            assert_eq!(user.get(&format!("/rooms/{room}/event/{id}")).ok()["content"]["body"], "then");
            user.get(&path(&json!(if dir == "f" { 1_u64 << 50 } else { 1 }))).refused(404, "M_NOT_FOUND");
        }
    }
}

#[test]
fn an_old_event_with_more_parents_than_is_allowed_today_is_backfilled() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let parents: Vec<String> = (0..21).map(|_| alice.say(&room, "parent")).collect();
    let state: Vec<String> = remote.state(&[&parents[20]]).values().map(ToString::to_string).collect();
    let mut after = |parent: &str, body: &str| {
        let mut event = remote.message(&[&parents[20]], body).json;
        event["prev_events"] = json!([parent]);
        peer.sign("12", event)
    };
    let mut wide = after("$any", "wide").json;
    wide["prev_events"] = json!(parents);
    let wide = peer.sign_unchecked("12", wide);
    let anchor = after(&wide.id, "anchor");
    let missing = after(&anchor.id, "missing");
    let pushed = after(&missing.id, "pushed");
    let pdus = |pdus: Value| (200, json!({"origin": "peer.test", "origin_server_ts": 0, "pdus": pdus}));
    let past = json!([anchor.json, wide.json]);
    peer.answer("/_matrix/federation/v1/get_missing_events", move |_| (200, json!({"events": [missing.json]})));
    peer.answer("/_matrix/federation/v1/state_ids", move |_| (200, json!({"pdu_ids": state, "auth_chain_ids": []})));
    peer.answer("/_matrix/federation/v1/event/", move |_| pdus(json!([anchor.json])));
    peer.answer("/_matrix/federation/v1/backfill", move |_| pdus(past.clone()));
    remote.push(&[&pushed]);
    assert_eq!(bodies(&alice.history(&room))[21..], ["wide", "anchor", "missing", "pushed"]);
}

#[test]
fn a_branch_that_forked_before_the_join_arrives_without_the_history_behind_it() {
    let (one, two, peer) = (Daemon::start(), Daemon::start(), Peer::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    for said_since in [0, 3] {
        let room = alice.create_room(json!({"preset": "public_chat"}));
        let mut remote = peer.join(&one, &room, "carol");
        let fork = alice.say(&room, "early");
        let since = say_many(&alice, &room, "since", said_since);
        bob.join(&room, &alice);
        let synced = bob.sync(&Value::Null);
        let content = json!({"membership": "join", "displayname": "Late"});
        let late =
            remote.event(&[&fork], json!({"type": "m.room.member", "state_key": remote.user, "content": content}));
        remote.push(&[&late]);
        alice.say(&room, "merge");

        let merged = |sync: &Value| bodies(&sync["rooms"]["join"][&room]["timeline"]["events"]);
        let news = eventually("the merge arrives", || merged(&bob.sync(&synced)), |news| !news.is_empty());
        assert_eq!(news, ["merge"]);
        let member = bob.get(&format!("/rooms/{room}/state/m.room.member/{}", remote.user)).ok();
        assert_eq!(member["displayname"], "Late");
        let mut read = bodies(&bob.history(&room));
        read.sort();
        assert_eq!(read, [vec!["early".to_owned(), "merge".to_owned()], since].concat());
    }
}

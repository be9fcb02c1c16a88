//! `/events` and `/initialSync`.

use serde_json::{Value, json};

use super::{content, items, pair, set_state, set_typing, woken_by};
use crate::support::{Daemon, User, bodies, encoded};

fn events(user: &User, after: &Value, query: &str) -> Value {
    user.get(&format!("/events?from={}&{query}", after["end"].as_str().unwrap())).ok()
}

#[test]
fn the_event_stream_goes_on_from_an_initial_sync_with_no_hole() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let id = alice.say(&room, "before");
    let mut last = bob.get("/initialSync?limit=1").ok();
    assert_eq!(bodies(&last["rooms"][0]["messages"]["chunk"]), ["before"]);
    assert!(content(&last["rooms"][0]["state"], "m.room.create").is_object());
    assert_eq!(bob.get(&format!("/events/{}", encoded(&id))).ok()["content"]["body"], "before");
    daemon.register("carol").get(&format!("/events/{}", encoded(&id))).refused(404, "M_NOT_FOUND");

    let (sent, mut seen): (Vec<_>, _) = ((0..30).map(|number| number.to_string()).collect(), Vec::new());
    sent.iter().for_each(|body| drop(alice.say(&room, body)));
    for _ in 0..3 {
        last = events(&bob, &last, "");
        seen.extend(bodies(&last["chunk"]));
    }
    assert_eq!(seen, sent);
    let other = alice.create_room(json!({"invite": [bob.id]}));
    let invited = events(&bob, &last, "");
    assert_eq!(alice.get(&format!("/presence/{}/status", bob.id)).ok()["presence"], "online");
    assert_eq!(Vec::from_iter(items(&invited["chunk"]).map(|event| &event["room_id"])), [&json!(other)]);
}

#[test]
fn an_outsider_peeks_only_into_a_world_readable_room() {
    let daemon = Daemon::start();
    let ((alice, _, room), carol) = (pair(&daemon, &daemon), daemon.register("carol"));
    let (path, query) = (format!("/rooms/{room}/initialSync"), format!("room_id={}&timeout=60000", encoded(&room)));
    alice.say(&room, "private");
    carol.get(&path).refused(403, "M_FORBIDDEN");
    carol.get(&format!("/events?{query}")).refused(403, "M_FORBIDDEN");
    set_state(&alice, &room, "m.room.history_visibility", json!({"history_visibility": "world_readable"}));
    alice.say(&room, "public");
    let first = carol.get(&path).ok();
    assert_eq!(bodies(&first["messages"]["chunk"]), ["public"]);
    let next = woken_by(|| events(&carol, &first["messages"], &query), || drop(alice.say(&room, "live")));
    assert_eq!(bodies(&next["chunk"]), ["live"]);
}

/// The events that are not of a timeline, by their types.
fn beside(events: &Value) -> Value {
    let others = items(events).filter(|event| event["event_id"].is_null());
    Value::from_iter(others.map(|event| (event["type"].as_str().unwrap(), event.clone())))
}

#[test]
fn typing_receipts_and_presence_reach_members_and_previews_but_not_those_who_left() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let (carol, path) = (daemon.register("carol"), format!("/rooms/{room}/initialSync"));
    let (peek, at_once) = (format!("timeout=0&room_id={}", encoded(&room)), "timeout=0");
    let act = |status: &str| {
        let id = alice.say(&room, status);
        alice.post(&format!("/rooms/{room}/receipt/m.read/{}", encoded(&id)), json!({})).ok();
        alice.put(&format!("/presence/{}/status", alice.id), json!({"presence": status})).ok();
        set_typing(&alice, &room, json!({"typing": true}));
        id
    };
    let visibility = |to| set_state(&alice, &room, "m.room.history_visibility", json!({"history_visibility": to}));
    visibility("world_readable");
    bob.sync(&Value::Null);
    let (start, id) = (bob.get("/initialSync").ok(), act("online"));
    for (user, query) in [(&bob, at_once), (&carol, &peek)] {
        let news = beside(&events(user, &start, query)["chunk"]);
        assert_eq!(news["m.typing"], json!({"type": "m.typing", "room_id": room, "content": {"user_ids": [alice.id]}}));
        assert_eq!(news["m.receipt"]["room_id"], room);
        assert_eq!(news["m.presence"]["content"]["user_id"], alice.id);
        let first = user.get(&path).ok();
        assert!(first["receipts"][0]["content"][&id]["m.read"][&alice.id].is_object(), "{first}");
        assert_eq!(first["presence"][0]["content"]["presence"], "online");
        assert_eq!(first["visibility"], "private");
    }
    assert_eq!(bob.get("/initialSync").ok()["receipts"][0]["room_id"], room);

    visibility("shared");
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    let start = bob.get("/initialSync").ok();
    act("unavailable");
    for query in [at_once, &peek] {
        assert_eq!(events(&bob, &start, query)["chunk"], json!([]));
    }
    let last = bob.get(&path).ok();
    assert_eq!([&last["presence"], &last["receipts"]], [&json!([]); 2]);
}

#[test]
fn the_event_stream_has_tags_and_account_data() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    let start = alice.get("/events?timeout=0").ok();
    alice.put(&format!("/user/{}/rooms/{room}/tags/m.favourite", alice.id), json!({})).ok();
    alice.put(&format!("/user/{}/account_data/org.example", alice.id), json!({"a": 1})).ok();
    let next = events(&alice, &start, "");
    let tag = json!({"type": "m.tag", "room_id": room, "content": {"tags": {"m.favourite": {}}}});
    assert_eq!(next["chunk"], json!([tag, {"type": "org.example", "content": {"a": 1}}]));
    assert_eq!(events(&alice, &next, "timeout=0")["chunk"], json!([]));
}

#[test]
fn the_first_sync_has_an_invite_to_a_room_that_this_server_is_not_in() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"invite": [bob.id]}));
    let listed = bob.get("/initialSync").ok()["rooms"][0].take();
    assert_eq!([&listed["room_id"], &listed["membership"]], [&room, "invite"]);
}

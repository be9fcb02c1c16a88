//! Filters, lazy-loaded members, heroes, and left rooms.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{content, ephemeral, filter, items, members, pair, set_state, set_typing, sync_with};
use crate::support::{Daemon, bodies};

#[test]
fn a_filter_reads_back_and_a_malformed_one_is_refused() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    let (path, definition) = (format!("/user/{}/filter", alice.id), json!({"room": {"timeline": {"limit": 1}}}));
    let id = alice.post(&path, definition.clone()).ok()["filter_id"].as_str().unwrap().to_owned();
    assert_eq!(alice.get(&format!("{path}/{id}")).ok(), definition);
    let sync = sync_with(&alice, &Value::Null, &format!("filter={id}"));
    assert_eq!(items(&sync["rooms"]["join"][&room]["timeline"]["events"]).count(), 1);
    for bad in
        [json!({"presence": "all"}), json!({"event_format": "xml"}), json!({"room": {"timeline": {"senders": ["x"]}}})]
    {
        alice.post(&path, bad.clone()).refused(400, "M_BAD_JSON");
        alice.get(&format!("/sync?{}", filter(bad))).refused(400, "M_BAD_JSON");
    }
    alice.post(&path, json!({"event_fields": vec!["content"; 10_000]})).refused(413, "M_TOO_LARGE");
    alice.get("/sync?filter=unknown").refused(400, "M_INVALID_PARAM");
    alice.get("/sync?since=nonsense").refused(400, "M_INVALID_PARAM");
}

#[test]
fn each_section_obeys_its_own_filter() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    bob.sync(&Value::Null);
    alice.say(&room, "from alice");
    let event = bob.say(&room, "from bob");
    bob.post(&format!("/rooms/{room}/read_markers"), json!({"m.read": event})).ok();
    set_typing(&bob, &room, json!({"typing": true}));
    for kind in ["org.kept", "org.dropped"] {
        alice.put(&format!("/user/{}/account_data/{kind}", alice.id), json!({"n": 1})).ok();
        alice.put(&format!("/user/{}/rooms/{room}/account_data/{kind}", alice.id), json!({"n": 1})).ok();
    }
    let query = filter(json!({
        "presence": {"not_senders": [alice.id]},
        "account_data": {"types": ["org.*"], "not_types": ["*.dropped"]},
        "room": {
            "timeline": {"types": ["m.room.message"], "senders": [bob.id]},
            "state": {"types": ["m.room.create"]},
            "ephemeral": {"not_types": ["m.receipt"]},
            "account_data": {"types": ["org.kept"]},
        },
    }));
    let sync = sync_with(&alice, &Value::Null, &query);
    let joined = &sync["rooms"]["join"][&room];
    let all =
        |section: &Value, field: &str| Vec::from_iter(items(&section["events"]).map(|event| event[field].clone()));
    assert_eq!(all(&sync["presence"], "sender"), [bob.id.as_str()]);
    assert_eq!(all(&sync["account_data"], "type"), ["org.kept"]);
    assert_eq!(all(&joined["account_data"], "type"), ["org.kept"]);
    assert_eq!(all(&joined["state"], "type"), ["m.room.create"]);
    assert_eq!(all(&joined["ephemeral"], "type"), ["m.typing"]);
    assert_eq!(bodies(&joined["timeline"]["events"]), ["from bob"]);

    let sync = sync_with(&alice, &Value::Null, &filter(json!({"room": {"timeline": {"not_rooms": [room]}}})));
    assert_eq!(sync["rooms"]["join"][&room]["timeline"]["events"], json!([]));
    assert!(ephemeral(&sync, &room, "m.receipt").is_object());
    assert_eq!(sync_with(&alice, &Value::Null, &filter(json!({"room": {"not_rooms": [room]}})))["rooms"], json!({}));
}

#[test]
fn events_come_with_the_fields_and_in_the_format_asked_for() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    let id = alice.send(&room, "org.example", json!({"a.b": {"c": 1, "d": 2}, "e": 3})).ok()["event_id"].take();
    let last = |mut definition: Value| {
        definition["room"] = json!({"timeline": {"limit": 1}});
        sync_with(&alice, &Value::Null, &filter(definition))["rooms"]["join"][&room]["timeline"]["events"][0].take()
    };
    let trimmed =
        last(json!({"event_fields": ["type", "sender", "event_id", "origin_server_ts", r"content.a\.b.c", "type.x"]}));
    assert_eq!((&trimmed["content"], &trimmed["unsigned"]), (&json!({"a.b": {"c": 1}}), &Value::Null));
    let signed = last(json!({"event_format": "federation"}));
    assert!(
        signed["signatures"].is_object() && signed["prev_events"].is_array() && signed["event_id"] == id,
        "{signed}"
    );
}

#[test]
fn lazy_loading_gives_senders_oneself_and_whoever_changed_in_a_gap() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let [carol, dave] = ["carol", "dave"].map(|name| daemon.register(name));
    set_state(&alice, &room, "m.room.name", json!({"name": "Named"}));
    carol.join(&room, &alice);
    bob.say(&room, "one");
    let query = filter(json!({"room": {"timeline": {"limit": 1}, "state": {"lazy_load_members": true}}}));
    let first = sync_with(&alice, &Value::Null, &query);
    let state = &first["rooms"]["join"][&room]["state"]["events"];
    assert_eq!(members(state), BTreeSet::from([&*alice.id, &*bob.id]));
    assert_eq!(content(state, "m.room.name")["name"], "Named");

    dave.join(&room, &alice);
    carol.say(&room, "two");
    let next = sync_with(&alice, &first, &query);
    assert_eq!(members(&next["rooms"]["join"][&room]["state"]["events"]), BTreeSet::from([&*carol.id, &*dave.id]));
    let page =
        alice.get(&format!("/rooms/{room}/messages?dir=b&limit=1&{}", filter(json!({"lazy_load_members": true}))));
    assert_eq!(members(&page.ok()["state"]), BTreeSet::from([&*carol.id]));
}

#[test]
fn a_room_with_no_name_has_heroes_who_are_present_or_else_who_were() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let carol = daemon.register("carol");
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": carol.id})).ok();
    let summary = || alice.sync(&Value::Null)["rooms"]["join"][&room]["summary"].take();
    assert_eq!(
        summary(),
        json!({"m.heroes": [bob.id, carol.id], "m.joined_member_count": 2, "m.invited_member_count": 1})
    );
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    assert_eq!(summary()["m.heroes"], json!([carol.id]));
    carol.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    assert_eq!(summary()["m.heroes"], json!([bob.id, carol.id]));
    set_state(&alice, &room, "m.room.name", json!({"name": "Named"}));
    assert_eq!(summary()["m.heroes"], Value::Null);
}

#[test]
fn a_left_room_ends_at_the_leave_and_is_archived_until_forgotten() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let first = bob.sync(&Value::Null);
    alice.say(&room, "before");
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    alice.say(&room, "after");
    let (left, archive) = (bob.sync(&first), filter(json!({"room": {"include_leave": true}})));
    for sync in [&left, &sync_with(&bob, &Value::Null, &archive), &sync_with(&bob, &first, "full_state=true")] {
        assert_eq!(bodies(&sync["rooms"]["leave"][&room]["timeline"]["events"]), ["before"]);
    }
    assert_eq!(bob.sync(&Value::Null)["rooms"], json!({}));
    assert_eq!(sync_with(&bob, &left, &archive)["rooms"], json!({}));

    alice.post(&format!("/rooms/{room}/ban"), json!({"user_id": bob.id})).ok();
    let timeline = bob.sync(&left)["rooms"]["leave"][&room]["timeline"]["events"].take();
    assert_eq!((items(&timeline).count(), content(&timeline, "m.room.member")), (1, json!({"membership": "ban"})));
    bob.post(&format!("/rooms/{room}/forget"), json!({})).ok();
    assert_eq!(sync_with(&bob, &Value::Null, &archive)["rooms"], json!({}));
}

#[test]
fn the_last_local_members_leave_is_in_state_after_under_either_name() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (_, bob, room) = pair(&one, &two);
    let first = bob.sync(&Value::Null);
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    for prefix in ["", "org.matrix.msc4222."] {
        let left = sync_with(&bob, &first, &format!("{prefix}use_state_after=true"))["rooms"]["leave"][&room].take();
        assert_eq!(content(&left[format!("{prefix}state_after")]["events"], "m.room.member")["membership"], "leave");
        assert_eq!(left["state"], Value::Null);
    }
}

#[test]
fn every_device_learns_of_an_invite_rejected_while_its_server_is_down() {
    let (mut one, two) = (Daemon::start(), Daemon::start());
    let (alice, phone, desk) = (one.register("alice"), two.register("bob"), two.log_in("bob"));
    let room = alice.create_room(json!({"invite": [phone.id]}));
    let first = desk.sync(&Value::Null);
    assert!(first["rooms"]["invite"][&room].is_object());
    one.kill();
    phone.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    let left = sync_with(&desk, &first, "use_state_after=true")["rooms"]["leave"][&room].take();
    for section in ["timeline", "state_after"] {
        assert_eq!(content(&left[section]["events"], "m.room.member")["membership"], "leave");
    }
}

#[test]
fn members_at_the_start_of_a_room_are_its_creator() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    let at = alice.sync(&Value::Null)["rooms"]["join"][&room]["timeline"]["prev_batch"].take();
    let found = alice.get(&format!("/rooms/{room}/members?at={}", at.as_str().unwrap())).ok();
    assert_eq!(members(&found["chunk"]), BTreeSet::from([&*alice.id]));
}

#[test]
fn a_first_sync_tells_of_a_kick_or_a_ban_but_not_of_the_users_own_leave() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    for (by, action, told) in [(&alice, "kick", true), (&alice, "ban", true), (&bob, "leave", false)] {
        let room = alice.create_room(json!({"preset": "public_chat"}));
        bob.join(&room, &alice);
        by.post(&format!("/rooms/{room}/{action}"), json!({"user_id": bob.id})).ok();
        assert_eq!(bob.sync(&Value::Null)["rooms"]["leave"][&room].is_object(), told, "{action}");
    }
}

#[test]
fn a_full_timeline_is_limited_only_if_the_filter_would_pass_more() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    let messages = filter(json!({"room": {"timeline": {"limit": 1, "types": ["m.room.message"]}}}));
    let mut last = Value::Null;
    for (said, limited) in [(&["one"][..], false), (&["two"], false), (&["three", "four"], true)] {
        for body in said {
            alice.send(&room, "org.example.filler", json!({})).ok();
            alice.say(&room, body);
        }
        last = sync_with(&alice, &last, &messages);
        let timeline = &last["rooms"]["join"][&room]["timeline"];
        assert_eq!(crate::support::bodies(&timeline["events"]), said[said.len() - 1..]);
        assert_eq!(timeline["limited"], limited);
    }
}

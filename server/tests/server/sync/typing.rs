//! Typing.

use serde_json::{Value, json};

use super::{ephemeral, filter, pair, set_state, set_typing, sync_with};
use crate::support::{Daemon, Peer, User, eventually};

/// A long poll that nobody's presence ends.
fn next(user: &User, since: &Value) -> Value {
    sync_with(user, since, &format!("timeout=60000&{}", filter(json!({"presence": {"types": []}}))))
}

#[test]
fn a_poll_wakes_with_an_empty_list_when_typing_stops_or_times_out_or_the_typist_leaves() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let mut sync = alice.sync(&Value::Null);
    let ends: [&dyn Fn(); 3] = [
        &|| set_typing(&bob, &room, json!({"typing": false})),
        &|| set_typing(&bob, &room, json!({"typing": true, "timeout": 1000})),
        &|| drop(bob.post(&format!("/rooms/{room}/leave"), json!({})).ok()),
    ];
    for end in ends {
        set_typing(&bob, &room, json!({"typing": true, "timeout": 120_000}));
        sync = next(&alice, &sync);
        assert_eq!(ephemeral(&sync, &room, "m.typing"), json!({"user_ids": [bob.id]}));
        end();
        sync = next(&alice, &sync);
        assert_eq!(ephemeral(&sync, &room, "m.typing"), json!({"user_ids": []}));
    }
    bob.put(&format!("/rooms/{room}/typing/{}", bob.id), json!({"typing": true})).refused(403, "M_FORBIDDEN");
    bob.put(&format!("/rooms/{room}/typing/{}", alice.id), json!({"typing": true})).refused(403, "M_FORBIDDEN");
}

#[test]
fn a_restart_stops_typing_for_clients_and_for_other_servers() {
    let (mut one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob, room) = pair(&one, &two);
    set_typing(&alice, &room, json!({"typing": true, "timeout": 120_000}));
    let typing = |sync: &Value| ephemeral(sync, &room, "m.typing")["user_ids"] == json!([alice.id]);
    let before = [&alice, &bob].map(|user| (user, eventually("alice types", || user.sync(&Value::Null), typing)));
    one.restart();
    for (user, sync) in before {
        assert_eq!(ephemeral(&next(user, &sync), &room, "m.typing"), json!({"user_ids": []}));
    }
}

#[test]
fn a_peer_types_only_for_its_own_members() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, bob, id) = pair(&daemon, &daemon);
    let room = peer.join(&daemon, &id, "carol");
    let edus = [&bob.id, &peer.user("outsider"), &room.user]
        .map(|user| json!({"edu_type": "m.typing", "content": {"room_id": id, "user_id": user, "typing": true}}));
    peer.push(&daemon, &[], &edus).ok();
    assert_eq!(ephemeral(&alice.sync(&Value::Null), &id, "m.typing"), json!({"user_ids": [room.user]}));
}

#[test]
fn typing_and_receipts_from_a_server_that_the_acl_denies_are_dropped() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let [open, closed] = [(); 2].map(|()| alice.create_room(json!({"preset": "public_chat"})));
    let joins = [&open, &closed].map(|id| peer.join(&daemon, id, "carol"));
    set_state(&alice, &closed, "m.room.server_acl", json!({"allow": ["*"], "deny": [peer.name.split(':').next()]}));
    for room in &joins {
        let receipt = json!({&room.id: {"m.read": {&room.user: {"event_ids": [room.join], "data": {"ts": 1}}}}});
        let typing = json!({"room_id": room.id, "user_id": room.user, "typing": true});
        let edus =
            [json!({"edu_type": "m.receipt", "content": receipt}), json!({"edu_type": "m.typing", "content": typing})];
        peer.push(&daemon, &[], &edus).ok();
    }
    let sync = alice.sync(&Value::Null);
    for kind in ["m.typing", "m.receipt"] {
        assert_eq!([&open, &closed].map(|id| ephemeral(&sync, id, kind).is_object()), [true, false], "{kind}");
    }
}

#[test]
fn someone_who_rejoins_hears_that_the_typing_they_saw_has_stopped() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    set_typing(&alice, &room, json!({"typing": true}));
    let first = bob.sync(&Value::Null);
    assert_eq!(ephemeral(&first, &room, "m.typing"), json!({"user_ids": [alice.id]}));
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    set_typing(&alice, &room, json!({"typing": false}));
    let away = bob.sync(&first);
    bob.join(&room, &alice);
    assert_eq!(ephemeral(&bob.sync(&away), &room, "m.typing"), json!({"user_ids": []}));
}

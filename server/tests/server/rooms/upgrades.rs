//! Upgrading and creating rooms.

use serde_json::{Value, json};

use crate::support::{Daemon, User, encoded, eventually};

fn upgrade(user: &User, room: &str, body: Value) -> String {
    user.post(&format!("/rooms/{room}/upgrade"), body).ok()["replacement_room"].as_str().unwrap().to_owned()
}

fn state(user: &User, room: &str, slot: &str) -> Value {
    user.get(&format!("/rooms/{room}/state/m.room.{slot}")).ok()
}

#[test]
fn an_upgrade_carries_over_settings_bans_aliases_and_each_users_own_data() {
    let one = Daemon::start();
    let (alice, bob, eve) = (one.register("alice"), one.register("bob"), one.register("eve"));
    let old = alice.create_room(json!({
        "room_version": "9",
        "visibility": "public",
        "room_alias_name": "plans",
        "name": "Plans",
        "creation_content": {"type": "org.example"},
        "power_level_content_override": {"users": {&alice.id: 100, &bob.id: "10", "@carol:a.test": 50}},
    }));
    bob.join(&old, &alice);
    alice.post(&format!("/rooms/{old}/ban"), json!({"user_id": eve.id})).ok();
    let own = format!("/user/{}", bob.id);
    bob.put(&format!("{own}/rooms/{old}/tags/m.favourite"), json!({})).ok();
    bob.put(&format!("{own}/account_data/m.direct"), json!({&alice.id: [old]})).ok();
    bob.post(&format!("/rooms/{old}/upgrade"), json!({"new_version": "12"})).refused(403, "M_FORBIDDEN");
    alice
        .post(&format!("/rooms/{old}/upgrade"), json!({"new_version": "x"}))
        .refused(400, "M_UNSUPPORTED_ROOM_VERSION");

    let new = upgrade(&alice, &old, json!({"new_version": "12", "additional_creators": ["@carol:a.test"]}));
    let create = json!({"room_version": "12", "type": "org.example", "predecessor": {"room_id": old}, "additional_creators": ["@carol:a.test"]});
    assert_eq!(state(&alice, &new, "create"), create);
    assert_eq!(state(&alice, &new, "power_levels")["users"], json!({&bob.id: 10}));
    assert_eq!(state(&alice, &new, &format!("member/{}", eve.id))["membership"], "ban");
    assert_eq!(
        (&state(&bob, &old, "tombstone")["replacement_room"], state(&bob, &old, "canonical_alias")),
        (&json!(new), json!({}))
    );
    bob.send(&old, "m.room.message", json!({})).refused(403, "M_FORBIDDEN");
    let listed = alice.get("/publicRooms").ok()["chunk"].clone();
    assert_eq!((&listed[0]["room_id"], &listed[0]["name"], &listed[1]), (&json!(new), &json!("Plans"), &Value::Null));

    let alias = encoded(listed[0]["canonical_alias"].as_str().unwrap());
    assert_eq!(bob.post(&format!("/join/{alias}"), json!({})).ok()["room_id"], new);
    assert_eq!(bob.get(&format!("{own}/rooms/{new}/tags")).ok()["tags"], json!({"m.favourite": {}}));
    assert_eq!(bob.get(&format!("{own}/account_data/m.direct")).ok(), json!({&alice.id: [old, new]}));
}

#[test]
fn a_moderator_who_may_upgrade_ends_with_the_power_that_they_had() {
    let one = Daemon::start();
    let (alice, bob) = (one.register("alice"), one.register("bob"));
    let levels = json!({"users": {&bob.id: 20}, "events": {"m.room.tombstone": 20}});
    let old =
        alice.create_room(json!({"preset": "public_chat", "name": "Plans", "power_level_content_override": levels}));
    bob.join(&old, &alice);
    let new = upgrade(&bob, &old, json!({"new_version": "10"}));
    assert_eq!(state(&bob, &new, "power_levels")["users"], json!({&alice.id: 100, &bob.id: 20}));
    assert_eq!(state(&bob, &new, "name")["name"], "Plans");
    assert!(state(&bob, &new, "create")["predecessor"]["event_id"].is_string());
}

#[test]
fn a_room_that_can_not_be_made_as_asked_is_not_made() {
    let one = Daemon::start();
    let alice = one.register("alice");
    for (options, code) in [
        (json!({"power_level_content_override": {"users": {&alice.id: 100}}}), "M_BAD_JSON"),
        (json!({"room_version": "11", "power_level_content_override": {"users": {}}}), "M_INVALID_ROOM_STATE"),
        (json!({"creation_content": {"additional_creators": ["nobody"]}}), "M_BAD_JSON"),
        (json!({"invite": [alice.id]}), "M_INVALID_PARAM"),
    ] {
        alice.post("/createRoom", options).refused(400, code);
    }
    assert_eq!(alice.get("/joined_rooms").ok()["joined_rooms"], json!([]));
}

#[test]
fn aliases_and_the_listing_follow_another_servers_upgrade_once_both_rooms_name_each_other() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let levels = json!({"users": {&bob.id: 50}});
    let first = alice.create_room(json!({"preset": "public_chat", "power_level_content_override": levels}));
    bob.join(&first, &alice);
    let alias = format!("/directory/room/{}", encoded(&format!("#plans:{}", two.name)));
    bob.put(&alias, json!({"room_id": first})).ok();
    bob.put(&format!("/directory/list/room/{first}"), json!({"visibility": "public"})).ok();
    let leads_to = |room: &str| {
        let found = || {
            let listed = bob.get("/publicRooms").ok()["chunk"].take();
            json!([bob.get(&alias).ok()["room_id"], listed[0]["room_id"], listed[1]])
        };
        eventually("the alias and the listing have moved", found, |found| *found == json!([room, room, null]));
    };
    let claiming = |old: &str| {
        let room =
            alice.create_room(json!({"preset": "public_chat", "creation_content": {"predecessor": {"room_id": old}}}));
        bob.join(&room, &alice);
        room
    };

    // A room that only claims to be the successor gets nothing, or the real one would find nothing left to take.
    claiming(&first);
    let second = upgrade(&alice, &first, json!({"new_version": "12"}));
    eventually("the tombstone", || bob.get(&format!("/rooms/{first}/state/m.room.tombstone")).status, |it| *it == 200);
    leads_to(&first);
    bob.join(&second, &alice);
    leads_to(&second);

    let third = claiming(&second);
    leads_to(&second);
    alice.put(&format!("/rooms/{second}/state/m.room.tombstone"), json!({"body": "", "replacement_room": third})).ok();
    leads_to(&third);
}

#[test]
fn a_successor_says_whether_guests_may_join() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    for (preset, access) in [("public_chat", "forbidden"), ("private_chat", "can_join")] {
        let new = upgrade(&alice, &alice.create_room(json!({"preset": preset})), json!({"new_version": "12"}));
        assert_eq!(state(&alice, &new, "guest_access")["guest_access"], access);
    }
}

#[test]
fn a_successor_needs_a_known_room_a_known_version_and_an_id_of_its_own() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    alice
        .post(&format!("/rooms/{room}/upgrade"), json!({"new_version": "a_b"}))
        .refused(400, "M_UNSUPPORTED_ROOM_VERSION");
    let circle = json!({"body": "again", "replacement_room": room});
    alice.put(&format!("/rooms/{room}/state/m.room.tombstone"), circle).refused(400, "M_BAD_JSON");
    alice.post("/rooms/!unknown:a.test/upgrade", json!({"new_version": "12"})).refused(404, "M_NOT_FOUND");
}

//! Room aliases.

use serde_json::{Value, json};

use crate::support::{Daemon, encoded};

fn path(alias: &str) -> String {
    format!("/directory/room/{}", encoded(alias))
}

#[test]
fn a_room_is_found_and_joined_by_its_alias_from_another_server() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let options = json!({"preset": "public_chat", "room_alias_name": "老虎"});
    let (room, alias) = (alice.create_room(options.clone()), format!("#老虎:{}", one.name));
    alice.post("/createRoom", options).refused(400, "M_ROOM_IN_USE");
    assert_eq!(alice.get("/joined_rooms").ok(), json!({"joined_rooms": [room]}));
    assert_eq!(two.anonymous().get(&path(&alias)).ok(), json!({"room_id": room, "servers": [one.name]}));
    bob.get(&path(&format!("#none:{}", one.name))).refused(404, "M_NOT_FOUND");
    assert_eq!(bob.post(&format!("/join/{}", encoded(&alias)), json!({})).ok()["room_id"], room);
    assert_eq!(bob.get(&format!("/rooms/{room}/state/m.room.canonical_alias")).ok()["alias"], alias);
}

#[test]
fn a_refused_room_leaves_its_alias_free() {
    let one = Daemon::start();
    let alice = one.register("alice");
    for name in ["a b", "a:b", ""] {
        alice.post("/createRoom", json!({"room_alias_name": format!("{name} ")})).refused(400, "M_INVALID_PARAM");
    }
    let refused = alice.post("/createRoom", json!({"room_alias_name": "a", "name": "x".repeat(70_000)}));
    refused.refused(413, "M_TOO_LARGE");
    alice.create_room(json!({"room_alias_name": "a"}));
}

#[test]
fn members_add_aliases_and_only_their_creators_and_moderators_delete_them() {
    let one = Daemon::start();
    let (alice, bob, eve) = (one.register("alice"), one.register("bob"), one.register("eve"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let [main, other] = ["main", "other"].map(|name| format!("#{name}:{}", one.name));
    eve.put(&path(&main), json!({"room_id": room})).refused(403, "M_FORBIDDEN");
    bob.put(&path("#a:elsewhere.test"), json!({"room_id": room})).refused(400, "M_INVALID_PARAM");
    alice.put(&path(&main), json!({"room_id": room})).ok();
    bob.put(&path(&main), json!({"room_id": room})).refused(409, "M_UNKNOWN");

    let canonical = format!("/rooms/{room}/state/m.room.canonical_alias");
    let both = json!({"alias": main, "alt_aliases": [other]});
    alice.put(&canonical, both.clone()).refused(400, "M_BAD_ALIAS");
    alice.put(&canonical, json!({"alias": 5})).refused(400, "M_INVALID_PARAM");
    bob.put(&path(&other), json!({"room_id": room})).ok();
    alice.put(&canonical, both).ok();
    assert_eq!(bob.get(&format!("/rooms/{room}/aliases")).ok()["aliases"], json!([main, other]));
    eve.get(&format!("/rooms/{room}/aliases")).refused(403, "M_FORBIDDEN");

    bob.call("DELETE", &path(&main), Value::Null).refused(403, "M_FORBIDDEN");
    alice.call("DELETE", &path(&other), Value::Null).ok();
    assert_eq!(alice.get(&canonical).ok(), json!({"alias": main, "alt_aliases": []}));
    alice.get(&path(&other)).refused(404, "M_NOT_FOUND");
}

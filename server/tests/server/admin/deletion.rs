//! Deleting a room.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};
use weft_actors::migrations::FORMAT;
use weft_runtime::{
    Direction, Entropy, Store,
    production::{OsEntropy, RocksStore},
};

use super::{column, start};
use crate::support::{Daemon, bodies, encoded, eventually};

/// Every row of a daemon that is stopped.
fn rows(daemon: &Daemon) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let (store, mut rows) = (RocksStore::open(&daemon.path("data"), FORMAT, 1 << 20).unwrap(), BTreeMap::new());
    let mut keep = |key: &[u8], value: &[u8]| rows.insert(key.to_vec(), value.to_vec()).is_none();
    store.snapshot().scan(b"", b"\xff", Direction::Forward, &mut keep).unwrap();
    rows
}

fn bytes_on_disk(daemon: &Daemon) -> u64 {
    let files = fs::read_dir(daemon.path("data/store")).unwrap();
    files.filter_map(|file| file.ok()?.metadata().ok()).map(|file| file.len()).sum()
}

fn mentions(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

#[test]
fn deleting_a_room_frees_its_space_and_touches_no_other() {
    let ((mut daemon, admin), other) = (start(), Daemon::start());
    let (alice, invited, remote) = (daemon.register("alice"), daemon.register("invited"), other.register("remote"));
    let listed = |alias| json!({"visibility": "public", "room_alias_name": alias, "invite": [invited.id]});
    let (kept, doomed) = (alice.create_room(listed("kept")), alice.create_room(listed("doomed")));
    alice.say(&kept, "keep me");
    let noise: &dyn Entropy = &OsEntropy;
    let mut events = Vec::from_iter((0..100).map(|_| alice.say(&doomed, &noise.token(50_000))));
    let later = format!("/rooms/{doomed}/send/m.room.message/later?org.matrix.msc4140.delay=3600000");
    let delayed = alice.put(&later, json!({"msgtype": "m.text", "body": "later"})).ok()["delay_id"].take();
    events.push(delayed.as_str().unwrap().to_owned());
    remote.join(&doomed, &alice);
    remote.put(&format!("/rooms/{doomed}/typing/{}", remote.id), json!({"typing": true, "timeout": 60_000})).ok();
    daemon.stop();
    let before = rows(&daemon);
    daemon.restart();
    let (since, size) = ([&alice, &invited].map(|user| user.sync(&Value::Null)), bytes_on_disk(&daemon));

    let outcome = admin.admin("DELETE", &format!("v1/rooms/{doomed}"), json!({"block": true})).ok();
    let alias = format!("#doomed:{}", daemon.name);
    assert_eq!((&outcome["kicked_users"], &outcome["local_aliases"]), (&json!([alice.id]), &json!([alias])));
    assert!(size > 3_500_000, "{size}");
    eventually("the space is free", || bytes_on_disk(&daemon), |size| *size < 1_000_000);
    for (user, since) in [&alice, &invited].into_iter().zip(&since) {
        let left = user.sync(since)["rooms"]["leave"][&doomed]["timeline"]["events"].take();
        assert_eq!(column(&left, "content"), json!([{"membership": "leave"}]));
    }
    alice.get(&format!("/rooms/{doomed}/messages")).refused(403, "M_FORBIDDEN");
    alice.post(&format!("/rooms/{doomed}/forget"), json!({})).ok();
    alice.get(&format!("/directory/room/{}", encoded(&alias))).refused(404, "M_NOT_FOUND");
    assert_eq!(column(&alice.get("/publicRooms").ok()["chunk"], "room_id"), json!([kept]));
    assert_eq!(column(&admin.look("v1/rooms")["rooms"], "room_id"), json!([kept]));

    daemon.stop();
    let checked = daemon.command("check").output().unwrap();
    assert!(checked.status.success(), "{checked:?}");
    let after = rows(&daemon);
    let of_kept = |rows: &BTreeMap<Vec<u8>, Vec<u8>>| {
        Vec::from_iter(rows.clone().into_iter().filter(|(key, value)| mentions(key, &kept) || mentions(value, &kept)))
    };
    assert!(of_kept(&before).len() > 20 && of_kept(&before) == of_kept(&after));
    let traces = after.iter().filter(|(key, _)| mentions(key, &doomed) || events.iter().any(|id| mentions(key, id)));
    let tables = traces.map(|(key, _)| String::from_utf8_lossy(key).split('\0').nth(1).unwrap().to_owned());
    assert_eq!(Vec::from_iter(tables), ["blocked", "deletions", "standing", "standing"]);
    daemon.restart();
    alice.post(&format!("/join/{doomed}?via={}", other.name), json!({})).refused(403, "M_FORBIDDEN");
    assert_eq!(bodies(&alice.history(&kept)), ["keep me"]);
}

#[test]
fn a_server_that_was_down_hears_the_leaves_and_the_room_can_be_joined_afresh() {
    let ((daemon, admin), mut other) = (start(), Daemon::start());
    let (alice, bob) = (daemon.register("alice"), other.register("bob"));
    let room = bob.create_room(json!({"preset": "public_chat"}));
    alice.join(&room, &bob);
    bob.say(&room, "hello");
    alice.await_message(&room, "hello");
    let since = alice.sync(&Value::Null);
    other.stop();
    alice.say(&room, "last words");
    admin.admin("DELETE", &format!("v1/rooms/{room}"), json!({})).ok();
    admin.admin("GET", &format!("v1/rooms/{room}"), Value::Null).refused(404, "M_NOT_FOUND");

    other.restart();
    let members = || bob.get(&format!("/rooms/{room}/joined_members")).ok()["joined"].take();
    eventually("the leave arrives", members, |members| members[&alice.id].is_null());
    alice.join(&room, &bob);
    assert!(alice.sync(&since)["rooms"]["join"][&room].is_object());
    alice.say(&room, "back");
    bob.await_message(&room, "back");
    assert_eq!(bodies(&alice.history(&room)), ["hello", "last words", "back"]);
}

#[test]
fn a_deletion_that_was_acknowledged_is_finished_after_a_kill() {
    let (mut daemon, admin) = start();
    let users = Vec::from_iter((0..20).map(|number| daemon.register(&format!("user{number}"))));
    let room = users[0].create_room(json!({"preset": "public_chat", "room_alias_name": "old"}));
    users.iter().for_each(|user| user.join(&room, &users[0]));
    let request = json!({"new_room_user_id": admin.id, "message": "It is closed."});
    let id = admin.admin("DELETE", &format!("v2/rooms/{room}"), request).ok()["delete_id"].take();
    daemon.restart();

    let path = format!("v2/rooms/delete_status/{}", id.as_str().unwrap());
    let status = eventually("the deletion ends", || admin.look(&path), |status| status["status"] != "active");
    let refuge = status["shutdown_room"]["new_room_id"].as_str().unwrap();
    assert_eq!(status["status"], "complete");
    users.iter().for_each(|user| assert_eq!(user.get("/joined_rooms").ok()["joined_rooms"], json!([refuge])));
    assert_eq!(bodies(&users[1].history(refuge)), ["It is closed."]);
    users[1].send(refuge, "m.room.message", json!({"msgtype": "m.text", "body": "why?"})).refused(403, "M_FORBIDDEN");
    assert_eq!(admin.get(&format!("/directory/room/%23old:{}", daemon.name)).ok()["room_id"], refuge);
    admin.admin("DELETE", &format!("v2/rooms/{room}"), json!({})).refused(404, "M_NOT_FOUND");
}

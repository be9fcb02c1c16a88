//! Key backup.

use serde_json::{Value, json};

use crate::support::{Daemon, User};

fn create(user: &User) -> String {
    let made = user
        .post(
            "/room_keys/version",
            json!({"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": {"a": 1}}),
        )
        .ok();
    made["version"].as_str().unwrap().to_owned()
}

fn key(verified: bool, index: u32, forwarded: u32) -> Value {
    json!({"is_verified": verified, "first_message_index": index, "forwarded_count": forwarded, "session_data": {}})
}

#[test]
fn keys_are_stored_read_and_deleted_by_session_by_room_and_all_at_once() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let version = create(&alice);
    let path = |scope: &str| format!("/room_keys/keys{scope}?version={version}");
    let room = json!({"sessions": {"1": key(true, 0, 0), "2": key(true, 1, 0)}});
    alice.put(&path(""), json!({"rooms": {"!a:x": room}})).ok();
    assert_eq!(alice.put(&path("/!b:x"), room.clone()).ok()["count"], 4);
    assert_eq!(alice.get(&path("")).ok(), json!({"rooms": {"!a:x": room, "!b:x": room}}));
    assert_eq!(alice.get(&path("/!b:x")).ok(), room);
    assert_eq!(alice.put(&path("/!b:x/1"), key(false, 0, 0)).ok()["count"], 4);
    assert_eq!(alice.get(&path("/!b:x/1")).ok(), key(true, 0, 0));
    bob.get(&path("")).refused(404, "M_NOT_FOUND");
    for (scope, count) in [("/!a:x/1", 3), ("/!b:x", 1), ("", 0)] {
        assert_eq!(alice.call("DELETE", &path(scope), Value::Null).ok()["count"], count);
    }
    assert_eq!(alice.get(&path("/!a:x")).ok(), json!({"sessions": {}}));
    alice.get(&path("/!a:x/2")).refused(404, "M_NOT_FOUND");
}

#[test]
fn only_the_latest_version_takes_keys_and_no_number_is_used_twice() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    alice.get("/room_keys/version").refused(404, "M_NOT_FOUND");
    let (old, new) = (create(&alice), create(&alice));
    let refusal = alice.put(&format!("/room_keys/keys/!r:x/s?version={old}"), key(true, 0, 0));
    assert_eq!(refusal.refused(403, "M_WRONG_ROOM_KEYS_VERSION")["current_version"], new);

    let path = format!("/room_keys/version/{new}");
    alice.put(&path, json!({"algorithm": "m.other", "auth_data": {}})).refused(400, "M_INVALID_PARAM");
    alice.put(&path, json!({"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": {"a": 2}})).ok();
    assert_eq!(alice.get(&path).ok()["auth_data"], json!({"a": 2}));
    alice.call("DELETE", &path, Value::Null).ok();
    assert_eq!(alice.get("/room_keys/version").ok()["version"], old);
    assert_ne!(create(&alice), new);
}

//! What clients write out for a value that they leave unset.

use serde_json::json;

use crate::support::Daemon;

#[test]
fn a_null_field_or_an_empty_token_counts_as_absent() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"is_direct": null, "visibility": null, "name": "Kept"}));
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.name")).ok()["name"], "Kept");
    alice.post("/keys/upload", json!({"fallback_keys": null})).ok();
    alice.post("/publicRooms?server=", json!({"filter": null})).ok();
    alice.post(&format!("/join/{room}?via=&server_name="), json!({})).ok();
    alice.put(&format!("/rooms/{room}/typing/{}", alice.id), json!({"typing": false, "timeout": -1})).ok();
    alice.post("/createRoom", json!({"is_direct": null, "name": 5})).refused(400, "M_BAD_JSON");
    daemon.anonymous().post("/login", json!({"type": null})).refused(400, "M_BAD_JSON");

    let event = alice.send(&room, "org.example", json!({"kept": null})).ok()["event_id"].take();
    let page = alice.get(&format!("/rooms/{room}/messages?from=&dir=b&to=&limit=1")).ok();
    assert_eq!((&page["chunk"][0]["event_id"], &page["chunk"][0]["content"]), (&event, &json!({"kept": null})));
}

#[test]
fn an_empty_device_id_gets_a_new_device() {
    let daemon = Daemon::start();
    let body = json!({"username": "amy", "password": "secret", "device_id": "", "auth": {"type": "m.login.dummy"}});
    let amy = daemon.anonymous().with_session(&daemon.anonymous().post("/register", body).ok());
    let mut login = amy.password("secret");
    login["device_id"] = "".into();
    let second = amy.with_session(&daemon.anonymous().post("/login", login).ok());
    assert!(!amy.device.is_empty() && !second.device.is_empty() && amy.device != second.device);
}

//! Bad requests get the spec's error, and change nothing.

use serde_json::{Value, json};

use crate::support::{Daemon, User, request};

#[test]
fn bad_requests_get_the_specs_error_and_change_nothing() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    let before = alice.sync(&Value::Null);

    let send = format!("/rooms/{room}/send/m.room.message/1");
    let deep = format!("{{\"a\":{}{}}}", "[".repeat(110), "]".repeat(110));
    let long = json!({"body": "x".repeat(70_000)}).to_string();
    let huge = " ".repeat((1 << 20) + 1);
    for (body, status, errcode) in [
        (&b"{\"body\": "[..], 400, "M_NOT_JSON"),
        (b"{\"body\": \"\xff\"}", 400, "M_NOT_JSON"),
        (b"[]", 400, "M_BAD_JSON"),
        (b"{\"size\": 1.5}", 400, "M_BAD_JSON"),
        (b"{\"size\": 9007199254740992}", 400, "M_BAD_JSON"),
        (deep.as_bytes(), 400, "M_BAD_JSON"),
        (long.as_bytes(), 413, "M_TOO_LARGE"),
        (huge.as_bytes(), 413, "M_TOO_LARGE"),
    ] {
        alice.try_call("PUT", &send, body).unwrap().refused(status, errcode);
    }
    daemon.anonymous().put(&send, json!({})).refused(401, "M_MISSING_TOKEN");
    User { token: "guess".into(), ..alice.clone() }.put(&send, json!({})).refused(401, "M_UNKNOWN_TOKEN");
    alice.post(&send, json!({})).refused(405, "M_UNRECOGNIZED");
    let data = format!("/user/{}/account_data/deep", alice.id);
    alice.try_call("PUT", &data, deep.as_bytes()).unwrap().refused(400, "M_BAD_JSON");
    alice.put(&data, json!({"brackets in a string": format!("\"{}", "[".repeat(200))})).ok();
    alice.post("/login", json!({"password": "secret"})).refused(400, "M_BAD_JSON");
    alice.get("/sync?since=nonsense").refused(400, "M_INVALID_PARAM");
    alice.post("/createRoom", json!({"room_version": "nonsense"})).refused(400, "M_UNSUPPORTED_ROOM_VERSION");
    let unsigned = json!({"origin": "a.test", "origin_server_ts": 0, "pdus": []});
    daemon.anonymous().put("/_matrix/federation/v1/send/1", unsigned).refused(401, "M_UNAUTHORIZED");

    let unknown = alice.get("/nowhere");
    assert_eq!(unknown.headers["access-control-allow-origin"], "*");
    unknown.refused(404, "M_UNRECOGNIZED");
    assert_eq!(alice.sync(&before)["rooms"]["join"][&room], Value::Null);
    alice.put(&send, json!({"msgtype": "m.text", "body": "fine"})).ok();
    assert!(alice.sync(&before)["rooms"]["join"][&room].is_object());
}

#[test]
fn a_browser_may_ask_first_and_can_read_every_refusal() {
    let daemon = Daemon::start();
    for (method, path, status) in
        [("OPTIONS", "logout", 200), ("GET", "logout", 405), ("POST", "logout", 401), ("POST", "login", 400)]
    {
        let reply = daemon.anonymous().call(method, &format!("/{path}"), Value::Null);
        assert_eq!((reply.status, reply.headers["access-control-allow-origin"].as_bytes()), (status, &b"*"[..]));
        assert!(reply.headers["access-control-allow-headers"].to_str().unwrap().contains("Authorization"));
    }
}

#[test]
fn an_empty_token_is_nobodys() {
    let daemon = Daemon::start();
    daemon.register("alice");
    let whoami = format!("{}/_matrix/client/v3/account/whoami", daemon.url);
    assert_eq!(request("GET", &whoami, &[("authorization", "Bearer ")], b"").unwrap().status, 401);
    let anonymous = daemon.anonymous();
    anonymous.get("/account/whoami?access_token=").refused(401, "M_UNKNOWN_TOKEN");
    anonymous.post("/refresh", json!({"refresh_token": ""})).refused(401, "M_UNKNOWN_TOKEN");
    anonymous.post("/login", json!({"type": "m.login.token", "token": ""})).refused(403, "M_FORBIDDEN");
}

/// Bridges match the text.
#[test]
fn inviting_a_member_says_that_they_are_already_in_the_room() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let refusal = alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).refused(403, "M_FORBIDDEN");
    assert!(refusal["error"].as_str().unwrap().contains("is already in the room"), "{refusal}");
}

#[test]
fn a_missing_body_is_an_empty_object() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    for path in [format!("/join/{room}"), format!("/rooms/{room}/leave"), format!("/rooms/{room}/join")] {
        bob.post(&path, Value::Null).ok();
    }
    bob.post(&format!("/knock/{room}"), Value::Null).refused(403, "M_FORBIDDEN");
    alice.post(&format!("/rooms/{room}/kick"), Value::Null).refused(400, "M_BAD_JSON");
}

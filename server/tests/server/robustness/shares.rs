//! Each party has a share of what all share, and past it only that party is refused.

use std::{collections::BTreeSet, io::Read, net::TcpStream};

use serde_json::{Value, json};
use weft_server::Class;

use super::limits::{UNFINISHED, connect};
use crate::support::{Daemon, Peer, User, encoded, eventually, request};

const SLIDE: &str = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";

fn status(stream: &mut TcpStream) -> u16 {
    let mut start = [0; 12];
    stream.read_exact(&mut start).unwrap();
    str::from_utf8(&start[9..]).unwrap().parse().unwrap()
}

/// Sends a request, and reads nothing.
fn ask(daemon: &Daemon, user: &User, method: &str, path: &str, body: &str) -> TcpStream {
    let head = format!("Host: a\r\nAuthorization: Bearer {}\r\nContent-Length: {}", user.token, body.len());
    connect(daemon, &format!("{method} {path} HTTP/1.1\r\n{head}\r\n\r\n{body}"))
}

#[test]
fn these_routes_are_reads_although_they_are_posted() {
    let posted = weft_server::classes().filter(|(method, _, class)| !method.is_safe() && !class.is_write());
    let current = posted.map(|(_, path, _)| path).filter(|path| !path.contains("/r0/"));
    let expected = [
        SLIDE,
        "/_matrix/client/unstable/org.matrix.msc3814.v1/dehydrated_device/{device_id}/events",
        "/_matrix/client/v3/keys/query",
        "/_matrix/client/v3/publicRooms",
        "/_matrix/client/v3/search",
        "/_matrix/client/v3/user_directory/search",
        "/_matrix/federation/v1/get_missing_events/{room_id}",
        "/_matrix/federation/v1/publicRooms",
        "/_matrix/federation/v1/user/keys/query",
        "/_matrix/key/v2/query",
    ];
    assert_eq!(BTreeSet::from_iter(current), BTreeSet::from(expected));
    assert!(weft_server::classes().all(|(method, _, class)| !method.is_safe() || class != Class::Write));
}

#[test]
fn a_users_polls_take_nothing_from_her_writes_or_from_other_users() {
    let rates = "rate_limits = { enabled = true, reads = 4, user = { per_minute = 1, burst = 1 } }";
    let daemon = Daemon::with(&format!("limits.writes = 1\npresence.enabled = false\n{rates}"));
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let pos = alice.post(SLIDE, json!({})).ok()["pos"].take();
    let (path, mut polls) = (format!("{SLIDE}?timeout=300000&pos={}", pos.as_str().unwrap()), Vec::new());
    let poll_and_read = || {
        polls.push(ask(&daemon, &alice, "POST", &path, "{}"));
        alice.get("/account/whoami").status
    };
    eventually("her reads are refused", poll_and_read, |status| *status == 429);
    alice.create_room(json!({}));
    bob.get("/account/whoami").ok();
    drop(polls);
    eventually("her reads are taken again", || alice.get("/account/whoami").status, |status| *status == 200);
}

#[test]
fn a_request_with_no_credentials_is_refused_before_its_body_comes() {
    let daemon = Daemon::start();
    for route in [
        "PUT /_matrix/federation/v1/send/1",
        "PUT /_matrix/federation/v2/invite/a/b",
        "POST /_matrix/client/v3/createRoom",
    ] {
        let head = format!("{route} HTTP/1.1\r\nHost: a\r\nContent-Length: 1000\r\n\r\n");
        assert_eq!(status(&mut connect(&daemon, &head)), 401, "{route}");
    }
    // A client that sends all of its body before it reads still learns why.
    let refused = daemon.anonymous().try_call("PUT", "/_matrix/federation/v1/send/1", &vec![b' '; 12 << 20]);
    refused.unwrap().refused(401, "M_UNAUTHORIZED");
}

#[test]
fn unfinished_bodies_fill_only_the_share_of_their_address() {
    let limits = "limits.bodies_mib = 4\nrate_limits = { enabled = true, bodies_mib = 1, anonymous = { per_minute = 1, burst = 9999 } }";
    let daemon = Daemon::with(&format!("trusted_proxies = ['127.0.0.1']\n{limits}"));
    let (alice, peer, mut hogs) = (daemon.register("alice"), Peer::start(), Vec::new());
    let unfinished =
        UNFINISHED.replace("Host: a", "Host: a\r\nX-Forwarded-For: 192.0.2.1") + &" ".repeat((1 << 20) - 2);
    let (url, login) = (format!("{}/_matrix/client/v3/login", daemon.url), alice.password("secret").to_string());
    let log_in = |from| request("POST", &url, &[("x-forwarded-for", from)], login.as_bytes()).unwrap().status;
    let hog_and_log_in = || {
        hogs.push(connect(&daemon, &unfinished));
        std::thread::sleep(std::time::Duration::from_millis(200));
        log_in("192.0.2.1")
    };
    eventually("the address is refused", hog_and_log_in, |status| *status == 429);
    hogs.extend([0; 8].map(|_| connect(&daemon, &unfinished)));
    assert_eq!(log_in("192.0.2.2"), 200);
    alice.put(&format!("/user/{}/account_data/large", alice.id), json!({"text": "x".repeat(900_000)})).ok();
    peer.push(&daemon, &[], &[]).ok();
}

#[test]
fn unread_answers_fill_only_the_share_of_their_user() {
    let daemon = Daemon::with("rate_limits = { enabled = true, answers_mib = 1 }");
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let put = |user: &User, number| {
        user.put(&format!("/user/{}/account_data/{number}", user.id), json!({"text": "x".repeat(1_000_000)}))
    };
    // More than the kernel's buffers hold.
    (0..16).for_each(|number| drop(put(&alice, number).ok()));
    put(&alice, 16).refused(413, "M_TOO_LARGE");
    put(&bob, 0).ok();
    let mut unread = Vec::new();
    let statuses = [0; 3].map(|_| {
        let mut stream = ask(&daemon, &alice, "GET", "/_matrix/client/v3/sync", "");
        let status = status(&mut stream);
        unread.push(stream);
        status
    });
    assert_eq!(statuses, [200, 200, 429]);
    alice.get("/account/whoami").ok();
    bob.sync(&Value::Null);
    drop(unread);
    eventually("she can sync again", || alice.get("/sync").status, |status| *status == 200);
}

#[test]
fn a_key_backup_of_any_size_is_downloaded_and_deleted_whole() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    alice
        .post("/room_keys/version", json!({"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": {}}))
        .ok();
    let (path, mut rooms) = (|room: &str| format!("/room_keys/keys/{}?version=1", encoded(room)), json!({}));
    assert_eq!(alice.get("/room_keys/keys?version=1").ok(), json!({"rooms": {}}));
    for (number, count) in [1, 63, 64, 65, 1500, 1500, 1500, 1500].into_iter().enumerate() {
        let key = |index| {
            let data = json!({"ciphertext": format!("{index:0400}"), "ephemeral": "e", "mac": "m"});
            json!({"first_message_index": 0, "forwarded_count": 0, "is_verified": true, "session_data": data})
        };
        let sessions: Value = (0..count).map(|index| (format!("\"{index}"), key(index))).collect();
        let (room, keys) = (format!("!{number}:a.test"), json!({"sessions": sessions}));
        alice.put(&path(&room), keys.clone()).ok();
        rooms[room] = keys;
    }
    let all = alice.get("/room_keys/keys?version=1");
    assert!(all.bytes.len() > 2 << 20 && all.ok()["rooms"] == rooms);
    rooms.as_object().unwrap().iter().for_each(|(room, keys)| assert!(alice.get(&path(room)).ok() == *keys, "{room}"));
    assert_eq!(alice.get(&path("!0:absent.test")).ok(), json!({"sessions": {}}));
    alice.get("/room_keys/keys?version=2").refused(404, "M_NOT_FOUND");
    assert_eq!(alice.call("DELETE", "/room_keys/keys?version=1", Value::Null).ok()["count"], 0);
    assert_eq!(alice.get("/room_keys/keys?version=1").ok(), json!({"rooms": {}}));
}

#[test]
fn large_events_come_in_short_pages_and_a_large_state_comes_whole() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let (room, content) = (alice.create_room(json!({})), json!({"text": "x".repeat(60_000)}));
    (0..80).for_each(|key| drop(alice.put(&format!("/rooms/{room}/state/note/{key}"), content.clone()).ok()));
    let notes = |events: &Value| events.as_array().unwrap().iter().filter(|event| event["content"] == content).count();
    assert_eq!(notes(&alice.get(&format!("/rooms/{room}/messages?limit=1000")).ok()["chunk"]), 70);
    assert_eq!((notes(&alice.history(&room)), notes(&alice.get(&format!("/rooms/{room}/state")).ok())), (80, 80));
}

#[test]
fn a_flood_of_to_device_messages_is_refused_and_keeps_nobody_else_out() {
    let daemon = Daemon::start();
    let [alice, bob, pest] = ["alice", "bob", "pest"].map(|name| daemon.register(name));
    let send = |user: &User, number: usize| {
        let messages = json!({&alice.id: {"*": {"text": "x".repeat(65_000)}}});
        user.put(&format!("/sendToDevice/test/{number}"), json!({"messages": messages}))
    };
    let taken = (0..300).take_while(|number| send(&pest, *number).status == 200).count();
    assert_eq!(taken, 258);
    send(&pest, taken).refused(429, "M_LIMIT_EXCEEDED");
    send(&bob, 0).ok();
    pest.put("/sendToDevice/test/both", json!({"messages": {&alice.id: {"*": {}}, &bob.id: {"*": {}}}})).ok();
    assert_eq!(bob.sync(&Value::Null)["to_device"]["events"][0]["sender"], pest.id);
    let first = alice.sync(&Value::Null);
    assert_eq!(first["to_device"]["events"].as_array().unwrap().len(), 17);
    alice.sync(&first);
    send(&pest, taken).ok();
}

#[test]
fn a_large_sync_has_shorter_timelines_and_one_that_can_not_be_cut_is_refused() {
    let (daemon, peer) = (Daemon::with("rate_limits = { enabled = true, largest_answer_mib = 2 }"), Peer::start());
    let (alice, content) = (daemon.register("alice"), json!({"text": "x".repeat(60_000)}));
    let rooms = [0; 4].map(|_| alice.create_room(json!({"preset": "public_chat"})));
    rooms.iter().for_each(|room| (0..10).for_each(|_| drop(alice.send(room, "note", content.clone()).ok())));
    let sync = alice.sync(&Value::Null);
    let timelines = sync["rooms"]["join"].as_object().unwrap().values().map(|room| &room["timeline"]);
    let lengths = timelines.map(|timeline| (timeline["events"].as_array().unwrap().len(), timeline["limited"] == true));
    assert_eq!(BTreeSet::from_iter(lengths), BTreeSet::from([(1, true), (10, true)]));

    let room = &rooms[0];
    peer.join(&daemon, room, "bob");
    (0..40).for_each(|key| drop(alice.put(&format!("/rooms/{room}/state/note/{key}"), content.clone()).ok()));
    alice.get("/sync").refused(413, "M_TOO_LARGE");
    let (id, last) = (encoded(room), encoded(&alice.say(room, "last")));
    peer.get(&daemon, &format!("/v1/state/{id}?event_id={last}")).refused(413, "M_TOO_LARGE");
    assert!(alice.get(&format!("/rooms/{room}/state")).ok().as_array().unwrap().len() > 40);
    alice.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    alice.sync(&Value::Null);
}

#[test]
fn uploads_have_a_quota_that_outlasts_a_restart() {
    let mut daemon = Daemon::with("media.max_user_mib = 1");
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let upload =
        |user: &User, bytes| user.try_call("POST", "/_matrix/media/v3/upload", &vec![0; bytes]).unwrap().status;
    assert_eq!([upload(&alice, 600_000), upload(&alice, 600_000), upload(&bob, 600_000)], [200, 403, 200]);
    daemon.restart();
    assert_eq!([upload(&alice, 600_000), upload(&alice, 400_000)], [403, 200]);
    let reserved = alice.post("/_matrix/media/v1/create", json!({})).ok()["content_uri"].take();
    let path = reserved.as_str().unwrap().replace("mxc://", "/_matrix/media/v3/upload/");
    alice.try_call("PUT", &path, &[0; 100_000]).unwrap().refused(403, "M_FORBIDDEN");
}

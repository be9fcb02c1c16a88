//! Rate limits, and the limits on what the server takes on at once.

use std::{
    io::{Read, Write},
    net::TcpStream,
    time::Duration,
};

use serde_json::json;

use crate::support::{Daemon, Peer, encoded, eventually, request};

pub fn connect(daemon: &Daemon, text: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&daemon.url["http://".len()..]).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_user_past_their_rate_is_told_when_to_retry_and_others_go_on() {
    let daemon = Daemon::with("rate_limits = { enabled = true, user = { per_minute = 1, burst = 2 } }");
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({}));
    alice.say(&room, "one");
    let limited = alice.send(&room, "m.room.message", json!({"msgtype": "m.text", "body": "two"}));
    let seconds: u64 = limited.headers["retry-after"].to_str().unwrap().parse().unwrap();
    assert_eq!(limited.refused(429, "M_LIMIT_EXCEEDED")["retry_after_ms"].as_u64().unwrap().div_ceil(1000), seconds);
    assert!((1..=60).contains(&seconds));
    alice
        .put(&format!("/profile/{}/displayname", alice.id), json!({"displayname": "A"}))
        .refused(429, "M_LIMIT_EXCEEDED");
    alice.await_message(&room, "one");
    bob.create_room(json!({}));
}

#[test]
fn a_remote_server_past_its_rate_is_refused() {
    let (one, two) =
        (Daemon::with("rate_limits = { enabled = true, server = { per_minute = 1, burst = 1 } }"), Daemon::start());
    let room = one.register("alice").create_room(json!({"preset": "public_chat"}));
    let refusal =
        two.register("bob").post(&format!("/join/{room}?via={}", one.name), json!({})).refused(429, "M_LIMIT_EXCEEDED");
    assert!(refusal["retry_after_ms"].as_u64() > Some(0), "{refusal}");
}

#[test]
fn only_a_trusted_proxy_can_say_whose_login_it_is() {
    for (proxies, expected) in [("['127.0.0.1']", [403, 429, 429, 403]), ("[]", [403, 429, 429, 429])] {
        let rate = "rate_limits = { enabled = true, anonymous = { per_minute = 1, burst = 1 } }";
        let daemon = Daemon::with(&format!("trusted_proxies = {proxies}\n{rate}"));
        let body =
            json!({"type": "m.login.password", "identifier": {"type": "m.id.user", "user": "x"}, "password": "y"});
        let statuses = ["192.0.2.1", "192.0.2.1", "192.0.2.9, 192.0.2.1", "192.0.2.2:5000"].map(|hops| {
            let url = format!("{}/_matrix/client/v3/login", daemon.url);
            request("POST", &url, &[("x-forwarded-for", hops)], body.to_string().as_bytes()).unwrap().status
        });
        assert_eq!(statuses, expected, "{proxies}");
    }
}

pub const UNFINISHED: &str = "POST /_matrix/client/v3/login HTTP/1.1\r\nHost: a\r\nContent-Length: 1048576\r\n\r\n{";

#[test]
fn a_slow_client_is_cut_off() {
    let daemon = Daemon::with("limits.slow_client_seconds = 1");
    let (in_head, in_body) = (connect(&daemon, "GET /health HT"), connect(&daemon, UNFINISHED));
    assert_eq!(rest(in_head), "");
    assert!(rest(in_body).starts_with("HTTP/1.1 408"));
}

#[test]
fn past_a_limit_writes_are_shed_and_health_fails_while_reads_go_on_and_it_recovers() {
    for (limit, padding) in [("limits.writes = 1", 0), ("limits.bodies_mib = 1", (1 << 20) - 2)] {
        let daemon = Daemon::with(limit);
        let alice = daemon.register("alice");
        let upload = format!("_matrix/media/v3/upload?access_token={}", alice.token);
        let head =
            if padding == 0 { UNFINISHED.replace("_matrix/client/v3/login", &upload) } else { UNFINISHED.into() };
        let write = || alice.post("/createRoom", json!({})).status;
        let health = || request("GET", &format!("{}/health", daemon.url), &[], b"").unwrap().status;
        let hog = eventually(
            "writes are shed",
            || {
                let hog = connect(&daemon, &(head.clone() + &" ".repeat(padding)));
                std::thread::sleep(Duration::from_millis(200));
                (hog, write())
            },
            |(_, status)| *status == 503,
        );
        alice.get("/account/whoami").ok();
        assert_eq!(health(), 503);
        drop(hog);
        eventually("writes are taken again", write, |status| *status == 200);
        assert_eq!(health(), 200);
    }
}

#[test]
fn a_connection_past_the_limit_is_closed_at_once() {
    let daemon = Daemon::with("limits.connections = 2");
    let seated = [connect(&daemon, ""), connect(&daemon, "")];
    assert_eq!(rest(connect(&daemon, "")), "");
    drop(seated);
    eventually(
        "there is room again",
        || daemon.anonymous().try_call("GET", "/_matrix/client/versions", b"").is_ok(),
        |answered| *answered,
    );
}

#[test]
fn one_address_has_only_its_share_of_connections_unless_it_is_a_proxy() {
    let request = "GET /health HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n";
    let share = "rate_limits = { enabled = true, connections = 2 }";
    let (direct, proxied) = (Daemon::with(share), Daemon::with(&format!("trusted_proxies = ['127.0.0.0/8']\n{share}")));
    let seated = [&direct, &direct, &proxied, &proxied].map(|daemon| connect(daemon, ""));
    assert_eq!(rest(connect(&direct, "")), "");
    assert!(rest(connect(&proxied, request)).starts_with("HTTP/1.1 200"));
    drop(seated);
    let answers = || direct.anonymous().try_call("GET", "/_matrix/client/versions", b"").is_ok();
    eventually("there is room again", answers, |answered| *answered);
}

#[test]
fn a_client_that_stops_reading_is_cut_off() {
    let mut daemon = Daemon::prepare("limits.slow_client_seconds = 2");
    daemon.environment.push(("WEFT_LOG", "info,weft_server::http::listener=debug".into()));
    daemon.restart();
    let alice = daemon.register("alice");
    let path = format!("/_matrix/client/v3/user/{}/account_data/large", alice.id);
    alice.put(&path, json!({"text": "x".repeat(60_000)})).ok();
    // More answers than the kernel's buffers hold.
    let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}\r\n\r\n", alice.token);
    let _unread = connect(&daemon, &request.repeat(300));
    eventually("the connection is dropped", || daemon.log(), |log| log.contains("error writing"));
}

#[test]
fn a_head_a_filter_or_a_transaction_past_its_size_is_refused() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let mut answer = [0; 12];
    let head = format!("GET /health HTTP/1.1\r\nHost: a\r\nX: {}", "x".repeat(65_536));
    connect(&daemon, &head).read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 431");

    let filter =
        |bytes| alice.post(&format!("/user/{}/filter", alice.id), json!({"event_fields": ["x".repeat(bytes)]}));
    filter(65_000).ok();
    filter(65_536).refused(413, "M_TOO_LARGE");

    let (peer, path) = (Peer::start(), "/_matrix/federation/v1/send/1");
    let proof = peer.authorization(&daemon.name, "PUT", path, &json!({}));
    let url = format!("{}{path}", daemon.url);
    let send = |bytes| request("PUT", &url, &[("authorization", &proof)], &vec![b' '; bytes]).unwrap();
    assert_eq!((send(200 * 65_536).status, send(200 * 65_536 + 1).status), (401, 413));
}

#[test]
fn a_long_history_is_walked_in_bounded_steps_whatever_is_asked() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let notes = (0..5000).map(|key| json!({"type": "note", "state_key": key.to_string(), "content": {}}));
    let room = alice.create_room(json!({"preset": "public_chat", "initial_state": Vec::from_iter(notes)}));
    let page = |query: &str| {
        let page = alice.get(&format!("/rooms/{room}/messages?{query}")).ok();
        (page["chunk"].as_array().unwrap().len(), page["end"].is_string())
    };
    assert_eq!(page("limit=1000000"), (1000, true));
    assert_eq!(page(&format!("filter={}", encoded(r#"{"types": ["m.room.create"]}"#))), (0, true));

    let join = peer.join(&daemon, &room, "bob").join;
    let backfill = peer.get(&daemon, &format!("/v1/backfill/{}?v={}&limit=9999", encoded(&room), encoded(&join))).ok();
    let ask = json!({"earliest_events": [], "latest_events": [join], "limit": 9999});
    let missing = peer.call(&daemon, "POST", &format!("/v1/get_missing_events/{}", encoded(&room)), ask).ok();
    assert_eq!([&backfill["pdus"], &missing["events"]].map(|list| list.as_array().unwrap().len()), [100, 100]);

    let crowded = json!({"origin": peer.name, "origin_server_ts": 0, "pdus": vec![json!({}); 51]});
    peer.call(&daemon, "PUT", "/v1/send/crowded", crowded).refused(400, "M_BAD_JSON");
}

#[test]
fn a_hierarchy_is_descended_fifty_levels_and_no_further() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let top = (0..55).fold("!bottom:a.test".to_owned(), |child, level| {
        let link = json!({"type": "m.space.child", "state_key": child, "content": {"via": [daemon.name]}});
        let links = Vec::from_iter((level > 0).then_some(link));
        alice.create_room(json!({"creation_content": {"type": "m.space"}, "initial_state": links}))
    });
    let walked = alice.get(&format!("/_matrix/client/v1/rooms/{top}/hierarchy?limit=100&max_depth=1000")).ok();
    assert_eq!(walked["rooms"].as_array().unwrap().len(), 51);
}

#[test]
fn a_user_makes_only_so_many_reports_a_day() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let report = |by: &crate::support::User| by.post(&format!("/users/{}/report", bob.id), json!({"reason": "spam"}));
    // The count starts again at midnight.
    let taken = (0..=400).take_while(|_| report(&alice).status == 200).count();
    assert!((200..=400).contains(&taken), "{taken}");
    report(&bob).ok();
}

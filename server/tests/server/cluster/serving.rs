//! Any node serves any request.

use std::{
    io::{Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::upload;
use crate::support::{Daemon, Nodes, Postgres, SECRET, TLS, bodies, eventually, free_port, request};

fn metric(port: u16, line: &str) -> u64 {
    let text = request("GET", &format!("http://127.0.0.1:{port}/metrics"), &[], b"").unwrap().bytes;
    let text = String::from_utf8(text).unwrap();
    assert!(text.ends_with("# EOF\n"), "{text}");
    text.lines().find_map(|it| it.strip_prefix(line)?.trim().parse().ok()).unwrap_or(0)
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn what_one_node_has_acknowledged_every_node_shows_at_once() {
    let postgres = Postgres::start();
    let mut nodes = Nodes::start(&postgres.url(), "");
    let node = |turn: usize| &nodes.all[turn % 3];
    let alice = node(1).register("alice");
    let room = alice.on(node(2)).create_room(json!({}));
    let mut since = alice.sync(&Value::Null);
    for turn in 0..30 {
        let (path, content) =
            (format!("/rooms/{room}/send/m.room.message/same{turn}"), json!({"body": turn.to_string()}));
        let id = alice.on(node(turn)).put(&path, content.clone()).ok();
        since = alice.on(node(turn + 1)).sync(&since);
        assert_eq!(bodies(&since["rooms"]["join"][&room]["timeline"]["events"]), [turn.to_string()]);
        assert_eq!(alice.on(node(turn + 2)).put(&path, content).ok(), id, "a transaction ID holds on any node");

        let device = node(turn).log_in("alice");
        device.on(node(turn + 1)).get("/account/whoami").ok();
        device.on(node(turn + 2)).post("/logout", json!({})).ok();
        device.on(node(turn + 1)).get("/account/whoami").refused(401, "M_UNKNOWN_TOKEN");
    }

    let sliding = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";
    let lists = json!({"lists": {"all": {"ranges": [[0, 9]], "timeline_limit": 1}}});
    let rooms_on_the_others = || {
        let mut last = alice.on(node(1)).post(sliding, lists.clone()).ok();
        [2, 0, 1].map(|turn| {
            let path = format!("{sliding}?pos={}", last["pos"].as_str().unwrap());
            last = alice.on(node(turn)).post(&path, lists.clone()).ok();
            last["rooms"][&room].is_object()
        })
    };
    // A node hears of a new one within a second.
    eventually("a connection goes on where it was", rooms_on_the_others, |rooms| *rooms == [false; 3]);

    let session =
        node(1).anonymous().post("/register", json!({"username": "bob", "password": "secret"})).json["session"].take();
    let auth = json!({"type": "m.login.dummy", "session": session});
    node(2).anonymous().post("/register", json!({"username": "bob", "password": "secret", "auth": auth})).ok();

    let content = Vec::from_iter((0..3_000_000_u32).map(|index| (index % 251) as u8));
    let file = upload(&alice.on(node(1)), &content);
    assert!(alice.on(node(2)).get(&file).bytes == content);
    nodes.end();
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_follower_serves_syncs_itself_and_has_the_leader_write_for_them() {
    let (postgres, ports) = (Postgres::start(), [free_port(), free_port()]);
    let mut nodes = Nodes::named("cluster.test");
    for port in ports {
        nodes.add(&postgres.url(), &format!("metrics.address = '127.0.0.1:{port}'\npresence.enabled = true")).restart();
        nodes.leader();
    }
    let (leader, follower) = (&nodes.all[0], &nodes.all[1]);
    let alice = leader.register("alice");
    let room = alice.create_room(json!({}));
    let first = alice.on(follower).sync(&Value::Null);
    assert_eq!(alice.get(&format!("/presence/{}/status", alice.id)).ok()["presence"], "online");
    thread::scope(|scope| {
        let path = format!("/sync?timeout=50000&since={}", first["next_batch"].as_str().unwrap());
        let looks = metric(ports[1], "weft_sync_looks_total");
        let listener = alice.on(follower);
        let poll = scope.spawn(move || listener.get(&path).ok());
        eventually("the poll waits", || metric(ports[1], "weft_sync_looks_total"), |now| *now > looks);
        alice.say(&room, "wake up");
        assert_eq!(bodies(&poll.join().unwrap()["rooms"]["join"][&room]["timeline"]["events"]), ["wake up"]);
    });

    alice.put("/sendToDevice/weft.whisper/1", json!({"messages": {&alice.id: {&alice.device: {}}}})).ok();
    let letters = |sync: &Value| sync["to_device"]["events"].as_array().map_or(0, Vec::len);
    let delivered = alice.on(follower).sync(&first);
    alice.on(follower).sync(&delivered);
    assert_eq!((letters(&delivered), letters(&alice.on(follower).sync(&Value::Null))), (1, 0), "it was acknowledged");

    let lists = json!({"lists": {"all": {"ranges": [[0, 9]], "timeline_limit": 1}}});
    let slid = alice.on(follower).post("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync", lists).ok();
    assert_eq!(bodies(&slid["rooms"][&room]["timeline"]), ["wake up"]);

    assert_eq!(metric(ports[0], "weft_sync_looks_total"), 0, "the leader has served no sync");
    let roles = [(0, "leader"), (0, "follower"), (1, "leader"), (1, "follower")];
    assert_eq!(
        roles.map(|(node, role)| metric(ports[node], &format!("weft_cluster_role{{role=\"{role}\"}}"))),
        [1, 0, 0, 1]
    );
    assert!(metric(ports[1], "weft_cluster_applied_entries") > 5);
    let roles = |status: &Value| {
        let nodes = status["nodes"].as_array().into_iter().flatten();
        Vec::from_iter(nodes.map(|node| format!("{} {}", node["role"].as_str().unwrap(), node["lag"])))
    };
    eventually(
        "the status has both",
        || roles(&follower.cluster_status()),
        |roles| *roles == ["leader 0", "follower 0"],
    );
    assert!(leader.outcome("cluster status").contains("follower"));
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_long_poll_with_no_news_on_a_follower_misses_nothing_that_was_acknowledged() {
    let postgres = Postgres::start();
    let nodes = Nodes::start(&postgres.url(), "");
    let alice = nodes.all[0].register("alice");
    let room = alice.create_room(json!({}));
    for turn in 0..20 {
        let device = nodes.all[0].log_in("alice").on(&nodes.all[1]);
        let poll = |since: &Value| device.get(&format!("/sync?timeout=50000&since={}", since.as_str().unwrap()));
        let since = device.sync(&Value::Null)["next_batch"].take();
        let said = ["one", "two"].map(|word| format!("{word} {turn}"));
        said.iter().for_each(|body| drop(alice.say(&room, body)));
        let mut news = poll(&since).ok();
        assert_eq!(bodies(&news["rooms"]["join"][&room]["timeline"]["events"]), said);
        device.on(&nodes.all[0]).post("/logout", json!({})).ok();
        poll(&news["next_batch"].take()).refused(401, "M_UNKNOWN_TOKEN");
    }
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_follower_troubles_the_leader_with_no_preflight_and_with_few_writes_for_many_devices_seen() {
    let (postgres, ports) = (Postgres::start(), [free_port(), free_port()]);
    let mut nodes = Nodes::named("cluster.test");
    for port in ports {
        nodes.add(&postgres.url(), &format!("metrics.address = '127.0.0.1:{port}'")).restart();
        nodes.leader();
    }
    let (leader, follower) = (&nodes.all[0], &nodes.all[1]);
    let alice = leader.register("alice");
    let devices = Vec::from_iter((0..30).map(|_| leader.log_in("alice").on(follower)));
    let (began, before) = (Instant::now(), metric(ports[0], "weft_cluster_applied_entries"));
    devices.iter().for_each(|device| drop(device.get("/account/whoami").ok()));
    let seconds = began.elapsed().as_secs();
    let seen = || {
        let list = alice.get("/devices").ok();
        let others = list["devices"].as_array().unwrap().iter().filter(|it| it["device_id"] != alice.device);
        others.filter(|it| it["last_seen_ip"] == "127.0.0.1").count()
    };
    eventually("each is seen", seen, |count| *count == devices.len());
    let entries = metric(ports[0], "weft_cluster_applied_entries") - before;
    assert!(entries < 20 + 3 * seconds, "{entries} entries in {seconds} s");

    for (method, path) in [("OPTIONS", "v3/sync"), ("GET", "versions")] {
        let reply = request(method, &format!("{}/_matrix/client/{path}", follower.url), &[], b"").unwrap();
        assert_eq!(reply.status, 200);
    }
    let answered = |port| {
        ["method=\"\",route=\"none\"", "method=\"GET\",route=\"/_matrix/client/versions\""]
            .map(|labels| metric(port, &format!("weft_requests_total{{{labels},status=\"2xx\"}}")))
    };
    assert_eq!(ports.map(answered), [[0, 0], [1, 1]]);
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_follower_tells_a_client_of_unread_counts_that_were_too_many_for_one_request() {
    let (postgres, mut nodes) = (Postgres::start(), Nodes::named("cluster.test"));
    nodes.add(&postgres.url(), "").restart();
    let (alice, bob) = (nodes.all[0].register("alice"), nodes.all[0].register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    alice.send(&room, "m.room.message", json!({"body": "you", "m.mentions": {"user_ids": [&bob.id]}})).ok();
    thread::scope(|scope| {
        (0..8).for_each(|_| drop(scope.spawn(|| (0..640).for_each(|_| drop(alice.say(&room, "hi"))))))
    });
    nodes.add(&postgres.url(), "").restart();
    nodes.leader();
    let bob = bob.on(&nodes.all[1]);
    let mentions = |sync: &Value| sync["rooms"]["join"][&room]["unread_notifications"]["highlight_count"].as_u64();
    let mut sync = bob.sync(&Value::Null);
    assert_eq!(mentions(&sync), Some(0), "one request does not get back to the mention");
    let next = || {
        sync = bob.sync(&sync);
        mentions(&sync)
    };
    eventually("the mention is counted", next, |count| *count == Some(1));
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn limits_and_the_admin_api_go_by_the_client_and_not_by_the_node_that_passes_its_request_on() {
    let postgres = Postgres::start();
    let settings = "registration.shared_secret = 'shared'
        rate_limits = { enabled = true, user = { per_minute = 1, burst = 3 } }";
    let nodes = Nodes::start(&postgres.url(), settings);
    let alice = nodes.all[0].register("alice");
    let path = format!("/user/{}/account_data/weft.note", alice.id);
    let statuses = [0, 1, 2, 1, 2, 0].map(|node| alice.on(&nodes.all[node]).put(&path, json!({"a": 1})).status);
    assert_eq!(statuses, [200, 200, 200, 429, 429, 429]);

    let url = format!("{}/_synapse/admin/v1/register", nodes.all[1].url);
    let status = |headers: &[(&str, &str)]| request("GET", &url, headers, b"").unwrap().status;
    assert_eq!(status(&[]), 200);
    assert_eq!(status(&[("x-forwarded-for", "192.0.2.1")]), 404);
    assert_eq!(status(&[("x-forwarded-for", "192.0.2.1"), ("weft-origin", "127.0.0.1 7")]), 404);
    assert!(nodes.all[2].outcome("user list").contains("alice"));
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn reads_on_all_nodes_count_against_one_rate() {
    let postgres = Postgres::start();
    let settings = "trusted_proxies = ['127.0.0.1/32']
        rate_limits = { enabled = true, address = { per_minute = 1, burst = 300 } }";
    let nodes = Nodes::start(&postgres.url(), settings);
    let token = format!("Bearer {}", nodes.all[0].register("alice").token);
    let read = |node: usize| {
        let url = format!("{}/_matrix/client/v3/account/whoami", nodes.all[node].url);
        request("GET", &url, &[("authorization", &token), ("x-forwarded-for", "192.0.2.1")], b"").unwrap().status
    };
    assert!((0..290).all(|_| read(1) == 200));
    // Alone, each of the others would take 300 more.
    for node in [0, 2] {
        let slowly = |_: &usize| {
            thread::sleep(Duration::from_millis(100));
            read(node) == 200
        };
        assert!((0..150).take_while(slowly).count() < 150, "on node {node}");
    }
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_node_without_the_secret_is_told_nothing() {
    let postgres = Postgres::start();
    let mut nodes = Nodes::named("cluster.test");
    nodes.add(&postgres.url(), "").restart();
    nodes.leader();
    let mut plain = TcpStream::connect(nodes.all[0].cluster_status()["leader"].as_str().unwrap()).unwrap();
    plain.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    plain.write_all(b"POST / HTTP/1.1\r\nhost: node\r\ncontent-length: 0\r\n\r\n").unwrap();
    let mut answer = Vec::new();
    drop(plain.read_to_end(&mut answer));
    assert!(!answer.starts_with(b"HTTP"), "{answer:?}");

    let stranger = Daemon::with(&nodes.settings(&postgres.url()).replace(SECRET, "another secret, just as long"));
    eventually("it says why", || stranger.log(), |log| log.contains("does it have the same cluster.secret?"));
    assert_eq!(stranger.health().unwrap().json["role"], "copying");
    assert!(!stranger.log().contains("copying the store"));
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn postgresql_is_reached_by_tls_only_with_a_certificate_that_is_trusted() {
    let (mut postgres, mut nodes) = (Postgres::start(), Nodes::named("cluster.test"));
    postgres.require_tls(&TLS.cert, &TLS.key);
    let url = postgres.url() + "?sslmode=require";
    let refusal = Daemon::prepare(&nodes.settings(&url)).refusal("cluster status");
    assert!(refusal.contains("certificate"), "{refusal}");
    nodes.add(&url, "cluster.ca_file = 'ca.pem'").restart();
    assert_eq!(nodes.leader(), 0);
}

#[test]
fn a_bad_setting_is_refused_with_its_reason() {
    for (postgres, address, secret, reason) in [
        ("postgresql://127.0.0.1/weft", "0.0.0.0:1", SECRET, "the other nodes dial this address"),
        ("postgresql://127.0.0.1/weft", "127.0.0.1:1", "short", "16 characters or more"),
        ("no url", "127.0.0.1:1", SECRET, "cluster.postgres can't be used"),
        ("dbname=weft", "127.0.0.1:1", SECRET, "it names no host"),
    ] {
        let settings = format!("cluster = {{ postgres = '{postgres}', address = '{address}', secret = '{secret}' }}");
        let refusal = Daemon::prepare(&settings).refusal("serve");
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert!(Daemon::prepare("").refusal("cluster status").contains("the config has no [cluster]"));
}

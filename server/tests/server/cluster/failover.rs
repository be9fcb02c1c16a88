//! Losing the leader, and losing PostgreSQL.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::upload;
use crate::support::{Nodes, Postgres, bodies, eventually};

#[test]
#[ignore = "run by `./x cluster-test`"]
fn another_node_takes_over_from_a_leader_that_is_stopped_killed_or_paused() {
    let postgres = Postgres::start();
    let mut nodes = Nodes::start(&postgres.url(), "");
    let alice = nodes.all[0].register("alice");
    let (room, file) = (alice.create_room(json!({})), upload(&alice, b"a picture"));
    // A lease lasts 3 s, and was renewed at most half a second ago.
    for (signal, limit) in [("TERM", 2400), ("KILL", 5000), ("STOP", 5000)] {
        let leader = nodes.leader();
        let alice = alice.on(&nodes.all[(leader + 1) % 3]);
        let path = format!("/sync?timeout=50000&since={}", alice.sync(&Value::Null)["next_batch"].as_str().unwrap());
        thread::scope(|scope| {
            let poll = scope.spawn(|| alice.get(&path).ok());
            let began = Instant::now();
            nodes.all[leader].signal(signal);
            // A request that had reached the old leader is the client's to repeat.
            let send = || alice.put(&format!("/rooms/{room}/send/m.room.message/{signal}"), json!({"body": signal}));
            Some(send()).filter(|reply| reply.status != 503).unwrap_or_else(send).ok();
            println!("after SIG{signal}, a write took {:?}", began.elapsed());
            assert!(began.elapsed() < Duration::from_millis(limit), "SIG{signal}: {:?}", began.elapsed());
            assert_eq!(bodies(&poll.join().unwrap()["rooms"]["join"][&room]["timeline"]["events"]), [signal]);
        });
        assert_eq!(alice.get(&file).bytes, b"a picture");
        if signal == "STOP" {
            nodes.all[leader].signal("CONT");
            let seen = alice.on(&nodes.all[leader]).history(&room);
            assert_eq!(bodies(&seen), ["TERM", "KILL", "STOP"], "the deposed leader shows nothing stale");
        } else {
            nodes.all[leader].restart();
        }
        assert_ne!(nodes.leader(), leader);
    }
    nodes.end();
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn followers_stay_healthy_and_hold_an_upload_through_a_change_of_leader() {
    let postgres = Postgres::start();
    let mut nodes = Nodes::start(&postgres.url(), "");
    let (alice, is_over) = (nodes.all[0].register("alice").on(&nodes.all[1]), AtomicBool::new(false));
    nodes.all[0].kill();
    let content = vec![7; 100_000];
    thread::scope(|scope| {
        for node in &nodes.all[1..] {
            scope.spawn(|| {
                while !is_over.load(Relaxed) {
                    assert_eq!(node.health().unwrap().status, 200);
                    thread::sleep(Duration::from_millis(50));
                }
            });
        }
        // The followers find their connections closed.
        thread::sleep(Duration::from_millis(500));
        let file = scope.spawn(|| upload(&alice, &content)).join();
        is_over.store(true, Relaxed);
        assert_eq!(alice.get(&file.unwrap()).bytes, content);
    });
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_stalled_upload_does_not_hold_up_a_handover() {
    let postgres = Postgres::start();
    let nodes = Nodes::start(&postgres.url(), "");
    let alice = nodes.all[0].register("alice");
    let room = alice.create_room(json!({}));
    let mut stalled = TcpStream::connect(alice.url.trim_start_matches("http://")).unwrap();
    let head = format!("Host: test\r\nAuthorization: Bearer {}\r\nContent-Length: 1000", alice.token);
    write!(stalled, "POST /_matrix/media/v3/upload HTTP/1.1\r\n{head}\r\n\r\nthe first bytes").unwrap();
    alice.say(&room, "before");
    nodes.all[0].signal("TERM");
    let began = Instant::now();
    let roles = || [1, 2].map(|node| nodes.all[node].role());
    eventually("another node leads", roles, |roles| roles.contains(&Some("leader".to_owned())));
    assert!(began.elapsed() < Duration::from_secs(5), "{:?}", began.elapsed());
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_sliding_sync_that_waits_does_not_hold_up_a_node_that_stops() {
    let postgres = Postgres::start();
    let mut nodes = Nodes::start(&postgres.url(), "");
    let alice = nodes.all[1].register("alice");
    let path = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";
    let pos = alice.post(path, json!({})).ok()["pos"].take();
    let mut waiting = TcpStream::connect(alice.url.trim_start_matches("http://")).unwrap();
    let head = format!("Host: test\r\nAuthorization: Bearer {}\r\nContent-Length: 2", alice.token);
    write!(waiting, "POST {path}?timeout=60000&pos={} HTTP/1.1\r\n{head}\r\n\r\n{{}}", pos.as_str().unwrap()).unwrap();
    alice.get("/account/whoami").ok();
    let began = Instant::now();
    nodes.all[1].stop();
    assert!(began.elapsed() < Duration::from_secs(8), "{:?}", began.elapsed());
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_host_of_postgresql_that_hangs_is_passed_over() {
    let (postgres, hung) = (Postgres::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = postgres.url().replace('@', &format!("@{},", hung.local_addr().unwrap()));
    let mut nodes = Nodes::named("cluster.test");
    nodes.add(&url, "").restart();
    assert_eq!(nodes.leader(), 0);
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn while_postgresql_is_away_writes_get_503_and_then_the_cluster_recovers() {
    let mut postgres = Postgres::start();
    let mut nodes = Nodes::start(&postgres.url(), "");
    let alice = nodes.all[0].register("alice");
    let room = alice.create_room(json!({}));
    alice.say(&room, "before");
    postgres.crash();
    thread::scope(|scope| {
        for node in &nodes.all {
            scope.spawn(|| {
                let reply = alice.on(node).send(&room, "m.room.message", json!({"body": "meanwhile"}));
                assert_eq!(reply.headers["retry-after"], "1");
                reply.refused(503, "M_UNKNOWN");
                eventually("it is unhealthy", || node.health().unwrap().status, |status| *status == 503);
            });
        }
    });
    assert!(nodes.all[0].refusal("cluster status").contains("PostgreSQL"));
    postgres.resume();
    nodes.leader();
    alice.on(&nodes.all[1]).say(&room, "after");
    assert_eq!(bodies(&alice.on(&nodes.all[2]).history(&room)), ["before", "after"]);
    nodes.end();
}

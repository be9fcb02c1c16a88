//! Losing the leader, and losing PostgreSQL.

use std::{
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

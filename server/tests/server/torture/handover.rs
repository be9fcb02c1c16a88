//! A change of leader while thousands of long polls wait on the followers.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{
    scaled,
    wire::{Wire, executor},
};
use crate::support::{Nodes, Postgres, eventually};

#[test]
#[ignore = "run by `./x torture`"]
fn a_crowd_of_polls_outlasts_the_leader_and_does_not_unseat_the_next() {
    let (postgres, polls) = (Postgres::start(), scaled(1000, 6000));
    let mut nodes = Nodes::start(&postgres.url(), "presence.enabled = false");
    let caller = nodes.all[1].register("caller");
    let room = caller.create_room(json!({}));
    let users = Vec::from_iter((0..scaled(20, 600)).map(|number| {
        let user = nodes.all[1 + number % 2].register(&format!("u{number}"));
        user.create_room(json!({}));
        (user.sync(&user.sync(&Value::Null))["next_batch"].as_str().unwrap().to_owned(), user)
    }));
    let (executor, mut wires) = (executor(), Vec::new());
    executor.block_on(async {
        for (since, user) in users.iter().cycle().take(polls) {
            let mut wire = Wire::open(user).await;
            wire.ask(user, "GET", &format!("/sync?timeout=300000&since={since}"), "").await;
            wires.push(wire);
        }
    });
    let is_resting = || {
        let cpu = || nodes.all.iter().map(|node| node.cpu_seconds()).sum::<f64>();
        let before = cpu();
        std::thread::sleep(Duration::from_secs(1));
        cpu() - before < 0.2
    };
    eventually("the nodes come to rest", is_resting, |resting| *resting);

    let began = Instant::now();
    nodes.all[0].signal("STOP");
    let send = || caller.put(&format!("/rooms/{room}/send/m.room.message/1"), json!({"body": "after"})).status;
    eventually("a write works", send, |status| *status == 200);
    println!("with {polls} polls, a write worked {:.1?} after the leader was paused", began.elapsed());
    nodes.all[0].signal("CONT");
    let leader = nodes.leader();
    let files = std::fs::read_dir(format!("/proc/{}/fd", nodes.all[leader].pid())).unwrap().count();
    println!("the new leader has {files} open files, with {} polls of its own", polls / 2);
    assert!(files < polls * 3 / 4, "the other follower has passed its polls on");

    let everyone: Value = users.iter().map(|(_, user)| (user.id.clone(), json!({"*": {}}))).collect();
    caller.put("/sendToDevice/weft.wake/1", json!({"messages": everyone})).ok();
    executor.block_on(async {
        for wire in &mut wires {
            let (status, _, body) = wire.answer().await;
            assert!(status == 200 && body.contains("weft.wake"), "{status} {body}");
        }
    });
    assert_eq!(nodes.all.iter().map(|node| node.log().matches("leading, in epoch").count()).sum::<usize>(), 2);
    nodes.end();
}

//! Thousands of long polls with nothing to say.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::{
    scaled,
    wire::{Wire, executor},
};
use crate::support::{Daemon, eventually};

const ALLOWED_KIB_EACH: f64 = 64.0;

#[test]
#[ignore = "run by `./x torture`"]
fn idle_polls_cost_little_and_all_wake() {
    // A user who went offline during the set-up would end their own poll by coming back.
    let mut daemon = Daemon::prepare("presence.enabled = false");
    // The soft limit that a shell usually has.
    daemon.launcher = vec!["prlimit".to_owned(), "--nofile=1024:".to_owned()];
    daemon.restart();
    let (polls, caller) = (scaled(2000, 10_000), daemon.register("caller"));
    let room = caller.create_room(json!({}));
    let users = (0..scaled(20, 1000)).map(|number| {
        let user = daemon.register(&format!("u{number}"));
        user.create_room(json!({}));
        (user.sync(&user.sync(&Value::Null))["next_batch"].as_str().unwrap().to_owned(), user)
    });
    let users: Vec<_> = users.collect();
    let (before, executor, mut wires) = (daemon.memory_mib("RssAnon"), executor(), Vec::new());
    executor.block_on(async {
        for (since, user) in users.iter().cycle().take(polls) {
            let mut wire = Wire::open(user).await;
            wire.ask(user, "GET", &format!("/sync?timeout=300000&since={since}"), "").await;
            wires.push(wire);
        }
    });
    let share_of_a_core = |seconds: u8| {
        let before = daemon.cpu_seconds();
        thread::sleep(Duration::from_secs(seconds.into()));
        (daemon.cpu_seconds() - before) / f64::from(seconds)
    };
    eventually("the daemon comes to rest", || share_of_a_core(1), |share| *share < 0.02);
    let (idle, after) = (share_of_a_core(scaled(2, 30)), daemon.memory_mib("RssAnon"));
    let (each, asked) = ((after - before) * 1024.0 / polls as f64, Instant::now());
    caller.say(&room, "still here");
    println!("{polls} polls: {after:.0} MiB, {each:.1} KiB each, {:.2}% of a core", idle * 100.0);
    println!("a message meanwhile took {:.0?}", asked.elapsed());
    assert!(each < ALLOWED_KIB_EACH && idle < 0.05);

    let everyone: Value = users.iter().map(|(_, user)| (user.id.clone(), json!({"*": {}}))).collect();
    let asked = Instant::now();
    caller.put("/sendToDevice/weft.wake/1", json!({"messages": everyone})).ok();
    executor.block_on(async {
        for wire in &mut wires {
            let (status, _, body) = wire.answer().await;
            assert!(status == 200 && body.contains("weft.wake"), "{status} {body}");
        }
    });
    println!("one request woke them all within {:.1?}", asked.elapsed());
}

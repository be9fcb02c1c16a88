//! Ten times the load that one room can carry, with rate limits off and memory capped.

use std::{
    cell::Cell,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::json;

use super::{
    scaled,
    wire::{Wire, executor},
};
use crate::support::{Daemon, User};

const CAP_MIB: usize = 1024;
/// Twice what a room's mailbox holds.
const CONNECTIONS: usize = 2048;

#[derive(Debug)]
struct Tally {
    accepted: u32,
    shed: u32,
    /// Requests a second that were sent.
    offered: f64,
    slowest: Duration,
}

/// Sends `rate` messages a second, each on whichever connection is free, whether earlier ones are answered or not.
fn offer(user: &User, room: &str, connections: usize, rate: f64, time: Duration) -> Tally {
    let words: Vec<_> = (0..2000).map(|word| format!("w{word}")).collect();
    let body = json!({"msgtype": "m.text", "body": words.join(" ")}).to_string();
    let (next, accepted, shed, slowest) = (Cell::new(0), Cell::new(0), Cell::new(0), Cell::new(Duration::ZERO));
    executor().block_on(async {
        let wires = join_all((0..connections).map(|_| Wire::open(user))).await;
        let started = Instant::now();
        let senders = wires.into_iter().map(async |mut wire| {
            loop {
                let number = next.replace(next.get() + 1);
                let due = Duration::from_secs_f64(f64::from(number) / rate);
                if due.max(started.elapsed()) > time {
                    return;
                }
                tokio::time::sleep_until((started + due).into()).await;
                let (asked, path) =
                    (Instant::now(), format!("/rooms/{room}/send/m.room.message/{connections}-{number}"));
                wire.ask(user, "PUT", &path, &body).await;
                match wire.answer().await {
                    (200, ..) => accepted.update(|count| count + 1),
                    (429 | 503, head, _) if head.contains("retry-after") => shed.update(|count| count + 1),
                    other => panic!("{other:?}"),
                }
                slowest.set(slowest.get().max(asked.elapsed()));
            }
        });
        join_all(senders).await;
    });
    let (accepted, shed) = (accepted.get(), shed.get());
    Tally { accepted, shed, offered: f64::from(accepted + shed) / time.as_secs_f64(), slowest: slowest.get() }
}

#[test]
#[ignore = "run by `./x torture`"]
fn a_flood_is_shed_and_stalls_no_other_room() {
    let mut daemon = Daemon::prepare("");
    daemon.launcher = vec!["prlimit".to_owned(), format!("--data={}", CAP_MIB << 20)];
    daemon.restart();
    let (flooder, alice) = (daemon.register("flooder"), daemon.register("alice"));
    let flooded = flooder.create_room(json!({}));
    // Rooms are dealt out to one thread per core, so one of these shares the flooded room's.
    let cores = thread::available_parallelism().unwrap().get();
    let quiet: Vec<_> = (0..cores).map(|_| alice.create_room(json!({}))).collect();

    let capacity = offer(&flooder, &flooded, 8, f64::INFINITY, Duration::from_secs(3)).offered;
    // Long enough to fill the mailbox, however slow the machine.
    let time = Duration::from_secs(scaled(5, 30)).max(Duration::from_secs_f64(400.0 / capacity));
    let mut waits = Vec::new();
    let tally = thread::scope(|scope| {
        let flood = scope.spawn(|| offer(&flooder, &flooded, CONNECTIONS, 10.0 * capacity, time));
        for room in quiet.iter().cycle().take_while(|_| !flood.is_finished()) {
            let asked = Instant::now();
            alice.say(room, "still here");
            waits.push(asked.elapsed());
            thread::sleep(Duration::from_millis(50));
        }
        flood.join().unwrap()
    });
    waits.sort();
    let (median, worst, peak) = (waits[waits.len() / 2], waits[waits.len() - 1], daemon.memory_mib("VmHWM"));
    println!("carries {capacity:.0} a second; for {time:.0?}, {tally:.0?}; peak memory {peak:.0} MiB of {CAP_MIB}");
    println!("{} messages to other rooms: median {median:.0?}, worst {worst:.0?}", waits.len());
    assert!(tally.shed > 0 && tally.accepted > 0);
    assert!(worst < tally.slowest / 2, "other rooms waited behind the flood");
    flooder.say(&flooded, "it is over");
}

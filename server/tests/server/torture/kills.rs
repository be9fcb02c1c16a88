//! `kill -9`, over and over, under mixed load.

use std::{sync::atomic::Ordering::Relaxed, thread, time::Duration};

use super::{crowd::Crowd, scaled};
use crate::support::{Daemon, eventually};

#[test]
#[ignore = "run by `./x torture`"]
fn nothing_acknowledged_is_lost_or_doubled() {
    let mut daemons = [Daemon::start(), Daemon::start()];
    let (crowd, cycles) = (Crowd::gather(&daemons), scaled(10, 200));
    crowd.run(Duration::from_millis(scaled(20, 40)), || {
        for cycle in 0..cycles {
            let done = || crowd.acknowledged.load(Relaxed);
            let goal = done() + 10;
            eventually("the load goes on", done, |done| *done >= goal);
            thread::sleep(Duration::from_millis(cycle * 37 % 100));
            // The other daemon rests meanwhile, or the store would grow by however long a check takes.
            let [first, second] = &mut daemons;
            let (victim, other) = if cycle % 2 == 0 { (first, second) } else { (second, first) };
            victim.kill();
            assert!(!victim.log().contains("broken invariant"), "{}", victim.log());
            thread::sleep(Duration::from_millis(100));
            other.signal("STOP");
            victim.outcome("check");
            other.signal("CONT");
            victim.restart();
            if cycle % 20 == 19 {
                println!("{} kills so far", cycle + 1);
            }
        }
    });
    for daemon in &mut daemons {
        daemon.stop();
        daemon.outcome("check");
    }
    println!("{cycles} kills, each followed by a check; {} operations", crowd.acknowledged.load(Relaxed));
}

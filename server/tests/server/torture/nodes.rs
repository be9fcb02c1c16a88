//! Three nodes behind HAProxy, federating with Synapse, while they and their PostgreSQL fail in turn.

use std::{
    sync::atomic::Ordering::Relaxed,
    thread,
    time::{Duration, Instant},
};

use super::{crowd::Crowd, outsiders::Outsider, relay::Relay, scaled};
use crate::support::{Nodes, Postgres, eventually, free_port};

#[test]
#[ignore = "run by `./x torture`"]
fn a_cluster_loses_and_doubles_nothing_that_it_acknowledged() {
    let mut database = Postgres::start();
    let mut standby = Some(database.synchronous_standby());
    let (mut nodes, wires) = (Nodes::named(&format!("127.0.0.1:{}", free_port())), [(); 3].map(|()| Relay::default()));
    for wire in &wires {
        let [first, second] = [&database, standby.as_ref().unwrap()].map(|postgres| wire.lead_to(postgres.port));
        let url = format!("postgresql://weft@127.0.0.1:{first},127.0.0.1:{second}/postgres");
        nodes.add(&url, "cluster.log_seconds = 10").restart();
    }
    nodes.leader();
    let (balancer, synapse) = (Outsider::haproxy(&nodes.all, &nodes.name), Outsider::synapse());
    let (crowd, rounds) = (Crowd::of([balancer.register("alice"), synapse.register("bob")], true), scaled(5, 100));
    let mut slowest = Duration::ZERO;
    crowd.run(Duration::from_millis(400), || {
        for round in 0..rounds {
            let leader = nodes.leader();
            let (done, goal) = (|| crowd.acknowledged.load(Relaxed), crowd.acknowledged.load(Relaxed) + 12);
            eventually("the load goes on", done, |done| *done >= goal);
            thread::sleep(Duration::from_millis(round as u64 * 37 % 100));
            // In one of three cycles, the faults are a follower's.
            let (victim, began) = ((leader + usize::from(round / 5 % 3 == 2)) % 3, Instant::now());
            let mut outlast = |nodes: &Nodes| {
                let others = || [1, 2].map(|next| nodes.all[(victim + next) % 3].role());
                eventually("another node leads", others, |roles| roles.contains(&Some("leader".to_owned())));
                slowest = slowest.max(began.elapsed());
                thread::sleep(Duration::from_millis(500));
            };
            match round % 5 {
                0 | 4 => {
                    nodes.all[victim].kill();
                    let log = nodes.all[victim].log();
                    assert!(!log.contains("broken invariant") && !log.contains("panicked"), "{log}");
                    outlast(&nodes);
                    if round % 5 == 4 {
                        std::fs::remove_dir_all(nodes.all[victim].path("data")).unwrap();
                    }
                    nodes.all[victim].restart();
                }
                1 => {
                    nodes.all[victim].signal("STOP");
                    outlast(&nodes);
                    nodes.all[victim].signal("CONT");
                }
                2 => {
                    wires[victim].cut(true);
                    outlast(&nodes);
                    wires[victim].cut(false);
                }
                _ => {
                    database.crash();
                    thread::sleep(Duration::from_millis(round as u64 * 700 % 4000));
                    match standby.take_if(|_| round >= rounds / 2) {
                        Some(standby) => {
                            standby.promote();
                            database = standby;
                            println!("promoted the standby in round {}", round + 1);
                        }
                        None => database.resume(),
                    }
                }
            }
            if round % 10 == 9 {
                println!("{} rounds so far", round + 1);
            }
        }
        nodes.leader();
    });
    assert!(standby.is_none());
    drop((balancer, synapse));
    let (rows, operations) = (nodes.end(), crowd.acknowledged.load(Relaxed));
    println!("{rounds} rounds and {operations} operations; three identical stores of {rows} rows");
    println!("a new leader was seen healthy at most {slowest:.1?} after a fault");
}

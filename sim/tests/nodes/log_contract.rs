//! One contract, which both logs must keep. `./x cluster-test` runs it against PostgreSQL.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;
use weft_runtime::{Bid, Head, Log, Place, production::PostgresLog};
use weft_sim::{
    Journal,
    runtime::{Database, Hardware},
};

use crate::postgres;

const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_millis(200);

async fn head(log: &dyn Log) -> Head {
    log.head().await.unwrap().unwrap()
}

/// Every entry after `after`, however many reads that takes. Each entry is its index.
async fn entries(log: &dyn Log, mut after: u64, last: u64) -> Vec<u8> {
    let mut all = Vec::new();
    loop {
        let more = log.read(after, last).await.unwrap().concat();
        let Some(index) = more.last() else { return all };
        after = (*index).into();
        all.extend(more);
    }
}

async fn keeps_the_contract([a, b]: [Arc<dyn Log>; 2]) {
    let (a, b) = (&*a, &*b);
    assert_eq!(a.head().await.unwrap(), None);
    let (first, second) = tokio::join!(a.found("one", 2), b.found("two", 2));
    first.and(second).unwrap();
    let cluster = &head(a).await.cluster;
    b.found("three", 9).await.unwrap();
    let empty = Head { cluster: cluster.clone(), epoch: 0, leader: None, last: Place::default(), format: 2 };
    assert_eq!(head(b).await, empty, "the first founder wins");

    let bid = |node, at| Bid { cluster, node, at, format: 2 };
    let fit = bid("a", Place::default());
    for unfit in [Bid { cluster: "other", ..fit }, Bid { format: 1, ..fit }, bid("a", Place { index: 1, epoch: 0 })] {
        assert_eq!(a.acquire(unfit, LONG).await.unwrap(), None);
    }
    let (first, second) = tokio::join!(a.acquire(fit, LONG), b.acquire(bid("b", Place::default()), LONG));
    let (old, holder) = match (first.unwrap(), second.unwrap()) {
        (Some(epoch), None) => (epoch, "a"),
        (None, Some(epoch)) => (epoch, "b"),
        both => panic!("exactly one of two bids wins, and not {both:?}"),
    };
    assert_eq!(head(b).await, Head { epoch: old, leader: Some(holder.to_owned()), ..empty.clone() });

    let at = |index, epoch| Place { index, epoch };
    assert!(!a.append(at(2, old), &[2]).await.unwrap(), "the log has no gaps");
    for index in 1..=20 {
        assert!(a.append(at(index.into(), old), &[index]).await.unwrap());
        assert!(b.append(at(index.into(), old), &[index]).await.unwrap(), "a repeat reads the outcome back");
    }
    assert!(!a.append(at(19, old), &[19]).await.unwrap(), "a late copy of an earlier append is refused");
    assert_eq!((entries(b, 0, u64::MAX).await, head(b).await.last), (Vec::from_iter(1..=20), at(20, old)));
    assert_eq!((entries(b, 3, 5).await, entries(b, 20, 30).await), (vec![4, 5], vec![]));

    assert!(a.renew(old, SHORT).await.unwrap() && !a.renew(old + 1, LONG).await.unwrap());
    sleep(2 * SHORT).await;
    assert_eq!(head(b).await.leader, None, "a lease runs out");
    assert!(!a.renew(old, LONG).await.unwrap(), "and then stays so");
    for behind in [at(19, old), at(20, old + 1)] {
        assert_eq!(b.acquire(bid("b", behind), LONG).await.unwrap(), None, "a leader has every entry");
    }
    let new = b.acquire(Bid { format: 3, ..bid("b", at(20, old)) }, LONG).await.unwrap().unwrap();
    assert!(new > old);
    for fenced in [at(21, old), at(20, old), at(20, new)] {
        assert!(!a.append(fenced, &[99]).await.unwrap(), "{fenced:?}");
    }
    assert!(!a.renew(old, LONG).await.unwrap() && !a.dissolve(old).await.unwrap());
    assert!(b.append(at(21, new), &[21]).await.unwrap());
    assert_eq!(entries(a, 0, 99).await, Vec::from_iter(1..=21));

    b.trim(21, LONG).await.unwrap();
    assert_eq!(entries(a, 0, 99).await.len(), 21, "young entries stay");
    sleep(SHORT).await;
    b.trim(18, SHORT / 2).await.unwrap();
    assert_eq!(entries(a, 0, 99).await, [19, 20, 21]);
    b.trim(21, SHORT / 2).await.unwrap();
    assert_eq!((entries(a, 0, 99).await, head(a).await.last), (vec![], at(21, new)), "the head outlives its entry");
    assert!(b.append(at(22, new), &[22]).await.unwrap());

    for (node, role, applied) in [("b", "seeking", 1), ("a", "follower", 7), ("b", "leader", 22)] {
        a.report(node, role, applied).await.unwrap();
    }
    let sightings = b.sightings().await.unwrap();
    let seen = Vec::from_iter(sightings.iter().map(|it| (&*it.node, &*it.role, it.applied, it.ago < LONG)));
    assert_eq!(seen, [("a", "follower", 7, true), ("b", "leader", 22, true)]);

    assert!(b.renew(new, Duration::ZERO).await.unwrap());
    assert_eq!(a.acquire(bid("a", at(22, new)), LONG).await.unwrap(), None, "the format never goes back");
    let last = a.acquire(Bid { format: 3, ..bid("a", at(22, new)) }, LONG).await.unwrap();
    assert!(a.dissolve(last.expect("a lease that is given up is free at once")).await.unwrap());
    assert_eq!(b.head().await.unwrap(), None);
    b.found("four", 2).await.unwrap();
    assert_eq!(head(a).await, Head { cluster: "four".to_owned(), ..empty });
    assert_eq!((entries(a, 0, 99).await, a.sightings().await.unwrap()), (vec![], vec![]));
}

#[tokio::test]
#[ignore = "it needs PostgreSQL"]
async fn postgresql_keeps_the_contract() {
    let database = postgres::Postgres::start();
    keeps_the_contract([(); 2].map(|()| Arc::new(PostgresLog::new(&database.url(), None).unwrap()) as _)).await;
}

#[tokio::test]
#[ignore = "it needs PostgreSQL"]
async fn a_lease_is_renewed_though_postgresql_takes_no_more_connections() {
    let database = postgres::Postgres::start();
    database.run("CREATE ROLE few LOGIN; GRANT ALL ON SCHEMA public TO few");
    let log = PostgresLog::new(&database.url().replace("weft@", "few@"), None).unwrap();
    log.found("one", 2).await.unwrap();
    let bid = Bid { cluster: "one", node: "a", at: Place::default(), format: 2 };
    let epoch = log.acquire(bid, LONG).await.unwrap().unwrap();
    database.run("ALTER ROLE few CONNECTION LIMIT 0");
    assert!(log.renew(epoch, LONG).await.unwrap());
}

#[test]
fn the_simulated_log_keeps_the_contract() {
    let mut sim = turmoil::Builder::new().build();
    sim.client("host", async {
        let journal = Journal::default();
        let database = Database::new(1, &Hardware::new(1, &journal), &journal);
        keeps_the_contract([0, 1].map(|node| database.connect(node))).await;
        Ok(())
    });
    sim.run().unwrap();
}

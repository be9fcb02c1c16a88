//! The registry on real threads and RocksDB, with an actor that counts.

mod workers;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::join_all;
use weft_runtime::{
    Batch, Runtime, Snapshot, Store, StoreError,
    production::{self, Options, Threads},
};

use crate::{
    db::{Db, Global, Notice, Table, Txn},
    error::{Error, Result},
    shell::Registry,
};

const COUNTS: Table<Global, u32, u32> = Table::new("counts");

struct Breakable {
    store: Arc<dyn Store>,
    broken: Arc<AtomicBool>,
}

#[async_trait]
impl Store for Breakable {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        self.store.snapshot()
    }

    async fn write(&self, batch: Batch) -> Result<(), StoreError> {
        if self.broken.load(Ordering::SeqCst) { Err(StoreError("full".into())) } else { self.store.write(batch).await }
    }
}

struct Counters {
    rt: Runtime,
    db: Arc<Db>,
    registry: Registry<u32, u32>,
    broken: Arc<AtomicBool>,
}

/// Gives the stored count, and how many turns the actor remembers.
fn bump(key: u32, txn: &mut Txn, memory: &mut u32) -> Result<(u32, u32)> {
    let count = COUNTS.of(&Global).get(txn, key)?.unwrap_or(0) + 1;
    COUNTS.of(&Global).put(txn, key, &count);
    *memory += 1;
    Ok((count, *memory))
}

impl Counters {
    async fn bump(&self, key: u32) -> Result<(u32, u32)> {
        self.registry.turn(key, move |txn, memory| bump(key, txn, memory)).await
    }
}

fn with_counters(idle: Duration, test: impl AsyncFnOnce(Counters)) {
    let folder = tempfile::tempdir().unwrap();
    let run = Threads::run(async |threads| {
        let options = Options {
            data_dir: folder.path(),
            format: 1,
            ca_file: None,
            cache_bytes: 1 << 20,
            is_replica: false,
            bucket: None,
            media_dir: None,
        };
        let (rt, broken) = (production::open(&options, threads).unwrap(), Arc::<AtomicBool>::default());
        let db = Arc::new(Db::open(Arc::new(Breakable { store: rt.store.clone(), broken: broken.clone() })).unwrap());
        let registry = Registry::new(&rt, &db, idle);
        let committer = db.clone();
        rt.tasks.spawn(async move { committer.commit_forever().await });
        test(Counters { rt, db, registry, broken }).await;
    });
    run.unwrap();
}

const LONG: Duration = Duration::from_secs(3600);

#[test]
fn a_panic_drops_its_turn_and_reloads_that_actor_alone() {
    with_counters(LONG, async |counters| {
        assert_eq!((counters.bump(1).await.unwrap(), counters.bump(2).await.unwrap()), ((1, 1), (1, 1)));
        let panicking = counters.registry.turn(1, |txn, memory| -> Result<()> {
            bump(1, txn, memory)?;
            panic!("on purpose")
        });
        assert!(matches!(panicking.await, Err(Error::Invariant(why)) if why.contains("on purpose")));
        assert_eq!((counters.bump(1).await.unwrap(), counters.bump(2).await.unwrap()), ((2, 1), (2, 2)));
    });
}

#[test]
fn a_subscriber_that_is_stuck_or_panics_stops_no_write_and_its_backlog_stays_small() {
    with_counters(LONG, async |counters| {
        let (subscription, notice) = (counters.db.subscribe(), |name: u32| Notice::Service((name % 10).to_string()));
        let write = |name: u32| {
            counters.db.write(move |txn| {
                COUNTS.of(&Global).put(txn, 0, &name);
                txn.notify(notice(name));
                Ok(())
            })
        };
        write(0).await.unwrap();
        let ((entered, inside), (release, released)) = (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
        let stuck = subscription.clone();
        counters.rt.tasks.offload(Box::new(move || {
            stuck.catch_up(|_| {
                entered.send(()).unwrap();
                released.recv().expect("a panic on purpose");
            })
        }));
        inside.recv().unwrap();
        for round in 0..100 {
            join_all((0..200).map(|step| write(round * 200 + step))).await.into_iter().for_each(Result::unwrap);
        }
        drop(release);
        write(7).await.unwrap();
        let mut handled = None;
        subscription.catch_up(|commits| handled = Some(commits));
        let commits = handled.unwrap();
        assert_eq!(commits.notices.last(), Some(&(commits.reader.position, notice(7))));
        assert!(commits.notices.is_sorted() && commits.notices.len() < 5000, "{}", commits.notices.len());
        assert!((0..10).all(|name| commits.notices.iter().any(|(_, heard)| *heard == notice(name))));
    });
}

#[test]
fn an_idle_actor_stops_and_its_successor_reads_the_store() {
    with_counters(Duration::from_millis(20), async |counters| {
        assert_eq!(counters.bump(1).await.unwrap(), (1, 1));
        for count in 2..100 {
            counters.rt.clock.sleep(Duration::from_millis(200)).await;
            if counters.bump(1).await.unwrap() == (count, 1) {
                return;
            }
        }
        panic!("the actor never stopped, or lost count");
    });
}

#[test]
fn pipelined_turns_see_each_other_and_a_failed_write_takes_back_all_that_built_on_it() {
    with_counters(LONG, async |counters| {
        let counts = join_all((0..200).map(|_| counters.bump(1))).await;
        assert!(counts.into_iter().map(|count| count.unwrap().0).eq(1..=200));

        counters.broken.store(true, Ordering::SeqCst);
        let refused = join_all((0..50).map(|_| counters.bump(1))).await;
        assert!(refused.iter().all(|outcome| matches!(outcome, Err(Error::Store(_)))));
        counters.broken.store(false, Ordering::SeqCst);
        assert_eq!(counters.bump(1).await.unwrap(), (201, 1));
    });
}

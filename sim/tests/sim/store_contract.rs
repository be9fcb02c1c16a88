//! One contract, which both stores must keep.

use std::time::Duration;

use bytes::Bytes;
use weft_runtime::{Direction, Op, Snapshot, Store, production::RocksStore};
use weft_sim::{Journal, runtime::Disk};

fn put(key: &'static [u8], value: &'static str) -> Op {
    Op::Put(Bytes::from_static(key), value.into())
}

fn values(snapshot: &dyn Snapshot, start: &[u8], end: &[u8], direction: Direction, limit: usize) -> String {
    let mut seen = String::new();
    let visit = &mut |_: &[u8], value: &[u8]| {
        seen += str::from_utf8(value).unwrap();
        seen.len() < limit
    };
    snapshot.scan(start, end, direction, visit).unwrap();
    seen
}

fn all(snapshot: &dyn Snapshot) -> String {
    values(snapshot, b"", b"\xff\xff", Direction::Forward, usize::MAX)
}

async fn keeps_the_contract<S: Store>(open: impl Fn() -> S) {
    let store = open();
    let empty = store.snapshot();
    store
        .write(vec![put(b"b", "2"), put(b"a", "1"), put(b"b\0", "3"), put(b"c", "4"), put(b"\xff", "5")])
        .await
        .unwrap();
    let first = store.snapshot();
    assert_eq!((all(&*empty).as_str(), all(&*first).as_str()), ("", "12345"), "keys sort as bytes");
    assert_eq!((first.get(b"b").unwrap(), first.get(b"bb").unwrap()), (Some(b"2".to_vec()), None));

    assert_eq!(values(&*first, b"b", b"c", Direction::Forward, 9), "23", "a range holds its start and not its end");
    assert_eq!(values(&*first, b"b", b"c", Direction::Backward, 9), "32");
    assert_eq!(values(&*first, b"a", b"z", Direction::Backward, 2), "43", "a visitor can stop");
    assert_eq!(
        values(&*first, b"c", b"a", Direction::Forward, 9) + &values(&*first, b"b", b"b", Direction::Backward, 9),
        ""
    );

    let range = Op::DeleteRange("b".into(), "c".into());
    store
        .write(vec![put(b"b1", "x"), range, put(b"b2", "6"), put(b"a", "x"), Op::Delete("a".into()), put(b"e", "")])
        .await
        .unwrap();
    assert_eq!(all(&*store.snapshot()), "645", "operations apply in order");
    assert_eq!(store.snapshot().get(b"e").unwrap(), Some(Vec::new()), "an empty value is a value");
    assert_eq!(all(&*first), "12345", "a snapshot never changes");

    store.write_unsynced(vec![put(b"f", "7")]).await.unwrap();
    assert_eq!(all(&*store.snapshot()), "6475", "an unsynced write shows at once");

    drop((empty, first, store));
    assert_eq!(all(&*open().snapshot()), "6475", "what was acknowledged is there on reopening");
}

#[tokio::test]
async fn rocksdb_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    keeps_the_contract(|| RocksStore::open(folder.path(), 1, 1 << 20).unwrap()).await;
}

#[tokio::test]
#[expect(clippy::disallowed_methods, reason = "this damages real files")]
async fn rocksdb_opens_with_a_hole_among_its_unsynced_writes_and_not_with_one_before_them() {
    for (damaged, kept) in [("one", None), ("two", None), ("three", Some("onetwo"))] {
        let folder = tempfile::tempdir().unwrap();
        let open = || RocksStore::open_replica(folder.path(), 1, 1 << 20);
        let store = open().unwrap();
        store.write_unsynced(vec![put(b"1", "one")]).await.unwrap();
        store.write(vec![put(b"2", "two")]).await.unwrap();
        store.write_unsynced(vec![put(b"3", "three")]).await.unwrap();
        store.write_unsynced(vec![put(b"4", "four")]).await.unwrap();
        drop(store);
        let mut files = std::fs::read_dir(folder.path().join("store")).unwrap().map(|file| file.unwrap().path());
        let log = files.find(|path| path.extension().unwrap_or_default() == "log").unwrap();
        let mut bytes = std::fs::read(&log).unwrap();
        let at = bytes.windows(damaged.len()).position(|window| window == damaged.as_bytes()).unwrap();
        bytes[at..at + damaged.len()].fill(0);
        std::fs::write(log, bytes).unwrap();
        for _ in 0..2 {
            assert_eq!(open().ok().map(|store| all(&*store.snapshot())).as_deref(), kept, "with {damaged} damaged");
        }
    }
}

#[tokio::test]
async fn rocksdb_replays_no_file_of_its_log_after_one_that_lost_its_end() {
    let (live, cut) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let copy_new_files = |folder: &str, end: &str| {
        std::fs::create_dir_all(cut.path().join(folder)).unwrap();
        let files = std::fs::read_dir(live.path().join(folder)).unwrap().map(|file| file.unwrap().path());
        let pairs = files.map(|from| (cut.path().join(folder).join(from.file_name().unwrap()), from));
        let new = pairs.filter(|(to, from)| from.is_file() && from.to_str().unwrap().ends_with(end) && !to.exists());
        new.map(|(to, from)| std::fs::copy(from, to).unwrap()).sum::<u64>()
    };
    let store = RocksStore::open_replica(live.path(), 1, 1 << 20).unwrap();
    store.write_unsynced(vec![put(b"1", "kept")]).await.unwrap();
    assert!(copy_new_files("", "") > 0 && copy_new_files("store", "") > 0);
    while copy_new_files("store", ".log") == 0 {
        store.write_unsynced(vec![Op::Put(Bytes::from_static(b"2"), vec![b'x'; 100_000].into())]).await.unwrap();
    }
    assert_eq!(all(&*RocksStore::read_only(cut.path(), 1, 1 << 20).unwrap().snapshot()).len(), "kept".len());
    assert_eq!(all(&*RocksStore::open(cut.path(), 1, 1 << 20).unwrap().snapshot()).len(), "kept".len());
}

fn simulate(test: impl Future<Output = ()> + 'static) {
    let mut sim = turmoil::Builder::new().build();
    sim.client("host", async {
        test.await;
        Ok(())
    });
    sim.run().unwrap();
}

#[test]
fn the_simulated_store_keeps_the_contract() {
    let disk = Disk::new(1, Journal::default());
    simulate(keeps_the_contract(move || disk.mount()));
}

#[test]
#[expect(clippy::disallowed_methods, reason = "this is turmoil's clock")]
fn a_crash_loses_an_unsynced_batch_whole_or_not_at_all() {
    simulate(async {
        let mut outcomes = std::collections::BTreeSet::new();
        for seed in 0..50 {
            let disk = Disk::new(seed, Journal::default());
            let store = disk.mount();
            let cut = async {
                tokio::time::sleep(Duration::from_millis(4)).await;
                disk.cut_power();
            };
            let (written, ()) = tokio::join!(store.write(vec![put(b"a", "1"), put(b"b", "2")]), cut);
            outcomes.insert((written.is_ok(), all(&*disk.mount().snapshot())));
        }
        assert_eq!(
            Vec::from_iter(outcomes),
            [(false, String::new()), (false, "12".to_owned()), (true, "12".to_owned())]
        );
    });
}

#[test]
fn a_power_cut_takes_back_only_the_last_of_the_writes_since_a_sync() {
    simulate(async {
        let mut outcomes = std::collections::BTreeSet::new();
        for seed in 0..50 {
            let disk = Disk::new(seed, Journal::default());
            let store = disk.mount();
            store.write_unsynced(vec![put(b"a", "1")]).await.unwrap();
            store.write(vec![put(b"b", "2")]).await.unwrap();
            store.write_unsynced(vec![put(b"c", "3")]).await.unwrap();
            store.write_unsynced(vec![put(b"d", "4")]).await.unwrap();
            disk.cut_power();
            outcomes.insert(all(&*disk.mount().snapshot()));
        }
        assert_eq!(Vec::from_iter(outcomes), ["12", "123", "1234"]);
    });
}

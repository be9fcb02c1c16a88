//! Damage that is planted in a store, and that `weft check` must find.

use std::{collections::BTreeMap, fs};

use bytes::Bytes;
use serde_json::json;
use weft_actors::migrations::FORMAT;
use weft_runtime::{Direction, Op, Store, production::RocksStore};

use super::{flip, keep_file};
use crate::support::{Daemon, Peer};

/// A stopped daemon with a fork, a redaction, a relation, keys and media.
fn lived_in() -> Daemon {
    let (mut daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat", "topic": "weaving"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let join = remote.join.clone();
    alice.put(&format!("/rooms/{room}/state/m.room.name"), json!({"name": "Loom"})).ok();
    let fork = remote.message(&[&join], "on a branch");
    remote.push(&[&fork]);
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": daemon.register("aaron").id})).ok();
    let (kept, struck) = (alice.say(&room, "pay 10 pounds"), alice.say(&room, "oops"));
    alice.put(&format!("/rooms/{room}/redact/{struck}/1"), json!({})).ok();
    let reaction = json!({"m.relates_to": {"rel_type": "m.annotation", "event_id": kept, "key": "+1"}});
    alice.send(&room, "m.reaction", reaction).ok();
    alice.post("/keys/upload", json!({"one_time_keys": {"curve25519:a": "key"}})).ok();
    keep_file(&alice, b"a picture");
    assert!(daemon.refusal("check").contains("in use"));
    daemon.stop();
    assert!(daemon.outcome("check").contains("the store is sound"));
    daemon
}

fn open(daemon: &Daemon) -> RocksStore {
    RocksStore::open(&daemon.path("data"), FORMAT, 1 << 20).unwrap()
}

/// The rows of each table, by its owner's kind and its name.
fn tables(daemon: &Daemon) -> BTreeMap<String, Vec<(Bytes, Bytes)>> {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    let mut visit = |key: &[u8], value: &[u8]| {
        let name = format!("{} {}", key[0] as char, key.split(|byte| *byte == 0).nth(1).unwrap().escape_ascii());
        tables.entry(name).or_default().push((key.to_vec().into(), value.to_vec().into()));
        true
    };
    open(daemon).snapshot().scan(&[1], &[255], Direction::Forward, &mut visit).unwrap();
    tables
}

/// What `check` says while `op` is in force on `row`.
#[track_caller]
fn verdict(daemon: &Daemon, (key, value): &(Bytes, Bytes), op: Op) -> String {
    let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
    executor.block_on(open(daemon).write(vec![op])).unwrap();
    let output = daemon.command("check").output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{key:?}: {output:?}");
    executor.block_on(open(daemon).write(vec![Op::Put(key.clone(), value.clone())])).unwrap();
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn a_missing_row_is_found_in_every_table_that_follows_from_the_log() {
    let daemon = lived_in();
    let tables = tables(&daemon);
    for (table, complaint) in [
        ("r head", "no head"),
        ("r e", "events are missing"),
        ("r n", "the room's index of IDs lacks it"),
        ("r l", "the log lacks it"),
        ("r m", "its last sync position"),
        ("r c", "the auth graph lacks it"),
        ("r d", "the index of times lacks it"),
        ("r w", "the search index lacks it"),
        ("r r", "the index of relations lacks it"),
        ("r s", "a node of its state is missing"),
        ("r joined", "its list of members"),
        ("r invited", "the invitation of"),
        ("u invited", "the invitation of"),
        ("r servers", "its list of servers"),
        ("g room_of", "the server's index of IDs lacks it"),
        ("g people", "disagree with its state"),
        ("u joined", "disagree with its state"),
        ("u standing", "disagree with its state"),
        ("u otk_queue", "one-time keys are miscounted"),
        ("u otk_places", "is not indexed"),
    ] {
        let row = tables[table].last().unwrap();
        let said = verdict(&daemon, row, Op::Delete(row.0.clone()));
        assert!(said.contains(complaint), "{table}: {said}");
    }
    daemon.outcome("check");
}

#[test]
fn an_altered_record_is_found() {
    let daemon = lived_in();
    let tables = tables(&daemon);
    let alter = |table: &str, from: &[u8], to: &[u8]| {
        let place = |value: &Bytes| value.windows(from.len()).position(|part| part == from);
        let (row, at) = tables[table].iter().rev().find_map(|row| Some((row, place(&row.1)?))).unwrap();
        verdict(&daemon, row, Op::Put(row.0.clone(), [&row.1[..at], to, &row.1[at + from.len()..]].concat().into()))
    };
    assert!(alter("r e", b"pay 10", b"pay 99").contains("the content does not match its hash"));
    assert!(alter("r e", br#""depth":2,"#, br#""depth":3,"#).contains("the event does not match its ID"));
    assert!(alter("r e", b"m.reaction", b"m.fraction").contains("its record disagrees with the event"));
    assert!(alter("r s", b"m.room.topic", b"m.room.toxic").contains("does not match its hash"));
    assert!(alter("r e", b"m.reaction", b"").contains("can't be read"));

    // The last event's states, both swapped for another state that the room has had.
    let state = |row: &(Bytes, Bytes)| row.1.slice(row.1.len() - 20..);
    let (first, last) = (state(&tables["r m"][0]), state(tables["r m"].last().unwrap()));
    let said = alter("r e", &[last.clone(), last].concat(), &[first.clone(), first].concat());
    assert!(said.contains("does not follow from the log"), "{said}");
}

#[test]
fn a_record_with_a_byte_too_many_is_found_in_every_table() {
    let daemon = lived_in();
    let tables = tables(&daemon);
    assert!(tables.len() > 25);
    let longer = |rows: &Vec<(Bytes, Bytes)>| Op::Put(rows[0].0.clone(), [&rows[0].1[..], &[0]].concat().into());
    let executor = tokio::runtime::Builder::new_current_thread().build().unwrap();
    executor.block_on(open(&daemon).write(tables.values().map(longer).collect())).unwrap();
    assert_eq!(daemon.refusal("check").matches("is not a row of").count(), tables.len());
}

#[test]
fn a_flipped_bit_is_found_in_the_log_in_a_table_and_in_media() {
    let daemon = lived_in();
    let found_in = |folder: &str, extension: &str| {
        let files = daemon.files(folder).into_iter().filter(|path| path.extension().unwrap_or_default() == extension);
        let path = files.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
        let whole = flip(&path);
        let said = daemon.refusal("check");
        fs::write(path, whole).unwrap();
        said
    };
    assert!(found_in("data/store", "log").contains("Corruption"));
    assert!(found_in("data/media", "").contains("its file has changed"));
    drop(open(&daemon));
    assert!(found_in("data/store", "sst").contains("Corruption"));
    daemon.outcome("check");
}

#[test]
fn no_two_tables_share_a_name() {
    let mut seen = BTreeMap::new();
    for path in Daemon::prepare("").files(concat!(env!("CARGO_MANIFEST_DIR"), "/../actors")) {
        for declaration in fs::read_to_string(&path).unwrap().split(": Table<").skip(1) {
            let Some((types, name)) = declaration.split(";\n").next().unwrap().split_once("Table::new(") else {
                continue;
            };
            let table = format!("{} {name}", types.split(',').next().unwrap());
            assert_eq!(seen.insert(table.clone(), path.clone()), None, "{table} is in {path:?} too");
        }
    }
    assert!(seen.len() > 50);
}

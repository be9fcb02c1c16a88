//! A daemon never serves less than its store held without being told to.

use std::fs;

use serde_json::{Value, json};

use super::flip;
use crate::support::{Daemon, User, bodies};

#[test]
fn a_damaged_write_ahead_log_is_refused_until_it_is_salvaged() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    let said = Vec::from_iter((0..100).map(|number| number.to_string()).inspect(|body| drop(alice.say(&room, body))));
    let synced = alice.sync(&Value::Null);
    daemon.kill();
    let logs = daemon.files("data/store").into_iter().filter(|path| path.extension().unwrap_or_default() == "log");
    flip(&logs.max_by_key(|path| path.metadata().unwrap().len()).unwrap());
    for _ in 0..2 {
        assert!(daemon.refusal("serve").contains("`weft salvage`"));
    }
    daemon.outcome("salvage");
    daemon.outcome("check");
    daemon.restart();
    let kept = bodies(&alice.history(&room));
    assert!((1..100).contains(&kept.len()) && said.starts_with(&kept), "{kept:?}");
    alice.say(&room, "after");
    assert_eq!(bodies(&alice.sync(&synced)["rooms"]["join"][&room]["timeline"]["events"]).last().unwrap(), "after");
}

/// Kills a daemon after a short message and then a long one, and lets `damage` change its log, in which the long one
/// starts at the given byte. Unless `acknowledged`, it is as if the power went before the long one was answered.
fn damaged_at_its_end(acknowledged: bool, damage: fn(&mut Vec<u8>, usize)) -> (Daemon, User, String) {
    let mut daemon = Daemon::with("presence.enabled = false");
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    alice.say(&room, "short");
    let mut logs = daemon.files("data/store").into_iter();
    let log = logs.find(|path| path.extension().unwrap_or_default() == "log").unwrap();
    let note = daemon.path("data/store/ACKNOWLEDGED");
    let (start, noted) = (log.metadata().unwrap().len() as usize, fs::read(&note).unwrap());
    alice.say(&room, &"long ".repeat(12_000));
    daemon.kill();
    let mut bytes = fs::read(&log).unwrap();
    damage(&mut bytes, start);
    fs::write(log, bytes).unwrap();
    if !acknowledged {
        fs::write(note, noted).unwrap();
    }
    (daemon, alice, room)
}

/// The last sectors, the first or some in the middle did not reach the disk, or the file is too short.
const TEARS: [fn(&mut Vec<u8>, usize); 4] = [
    |log, start| log[start + 50_000..].fill(0),
    |log, start| log[start..start + 4096].fill(0),
    |log, start| log[start + 40_000..start + 44_096].fill(0),
    |log, start| log.truncate(start + 50_000),
];

#[test]
fn a_daemon_starts_by_itself_after_a_torn_write_that_was_not_acknowledged() {
    for tear in TEARS {
        let (mut daemon, alice, room) = damaged_at_its_end(false, tear);
        daemon.outcome("check");
        daemon.restart();
        assert!(daemon.log().contains("unfinished write") && daemon.path("data/store/TORN").exists());
        alice.say(&room, "after");
        daemon.restart();
        assert_eq!(bodies(&alice.history(&room)), ["short", "after"]);
    }
}

#[test]
fn the_same_damage_to_a_last_write_that_was_acknowledged_is_refused_until_it_is_salvaged() {
    for tear in TEARS.into_iter().chain([(|log, start| log.truncate(start)) as fn(&mut Vec<u8>, usize)]) {
        let (mut daemon, alice, room) = damaged_at_its_end(true, tear);
        for command in ["check", "serve", "serve"] {
            assert!(daemon.refusal(command).contains("`weft salvage`"));
        }
        daemon.outcome("salvage");
        daemon.restart();
        assert_eq!(bodies(&alice.history(&room)), ["short"]);
    }
}

#[test]
fn zeros_before_a_later_write_are_refused_even_if_the_note_of_the_last_write_is_lost() {
    let (daemon, ..) = damaged_at_its_end(true, |log, start| log[start - 100..start].fill(0));
    fs::remove_file(daemon.path("data/store/ACKNOWLEDGED")).unwrap();
    assert!(daemon.refusal("serve").contains("acknowledged writes are damaged"));
}

#[test]
fn a_store_that_has_lost_a_file_is_not_made_anew() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    daemon.restart();
    daemon.stop();
    for lost in ["data/store/CURRENT", "data/store"] {
        fs::rename(daemon.path(lost), daemon.path("aside")).unwrap();
        for _ in 0..2 {
            assert!(daemon.refusal("serve").contains("store/CURRENT is gone"));
        }
        fs::rename(daemon.path("aside"), daemon.path(lost)).unwrap();
    }
    daemon.restart();
    alice.get("/account/whoami").ok();
}

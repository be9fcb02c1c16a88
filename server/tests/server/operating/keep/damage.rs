//! A daemon never serves less than its store held without being told to.

use std::fs;

use serde_json::{Value, json};

use super::flip;
use crate::support::{Daemon, bodies};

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

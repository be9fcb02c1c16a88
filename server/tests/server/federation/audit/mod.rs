//! `weft room audit`.

mod access;
mod format_1;
mod live;

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Daemon, LinearRoom, Peer, User, encoded};

/// The exit code and the report. `options` start with a space.
#[track_caller]
fn audit(daemon: &Daemon, room: &str, options: &str) -> (i32, Value) {
    let output = daemon.command(&format!("room audit {room} -o json{options}")).output().unwrap();
    let report = serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    (output.status.code().unwrap(), report)
}

fn text(daemon: &Daemon, room: &str) -> String {
    String::from_utf8(daemon.command(&format!("room audit {room}")).output().unwrap().stdout).unwrap()
}

fn about<'a>(report: &'a Value, server: &Peer) -> &'a Value {
    report["servers"].as_array().unwrap().iter().find(|found| found["server"] == server.name).unwrap()
}

/// The type, the state key and the reason of each difference from `server`.
fn reasons(report: &Value, server: &Peer) -> Value {
    let differences = about(report, server)["differences"].as_array().unwrap().iter();
    differences.map(|found| json!([found["type"], found["state_key"], found["reason"]])).collect()
}

fn join(user: &User, room: &LinearRoom, host: &Peer) {
    user.post(&format!("/join/{}?via={}", encoded(&room.id), encoded(&host.name)), json!({})).ok();
}

fn state(user: &User, room: &str) -> BTreeSet<String> {
    let state = user.get(&format!("/rooms/{room}/state")).ok();
    state.as_array().unwrap().iter().map(|event| event["event_id"].as_str().unwrap().to_owned()).collect()
}

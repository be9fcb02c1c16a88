//! Room versions 1 and 2, in which an event names its own ID.

mod ancient;
mod handshakes;
mod namesakes;
mod rooms;

use serde_json::json;

use crate::support::{Daemon, User};

const VERSIONS: [&str; 2] = ["1", "2"];

fn public_room(creator: &User, version: &str) -> String {
    creator.create_room(json!({"preset": "public_chat", "room_version": version}))
}

/// Stops the daemon, and has `weft check` look at its store.
fn check(mut daemon: Daemon) {
    daemon.stop();
    daemon.outcome("check");
}

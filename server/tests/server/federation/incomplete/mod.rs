//! Rooms that are not whole yet: they show no guess, hold nothing up, and end whole.

mod forgeries;
mod late_events;
mod late_keys;
mod notaries;
mod partial_joins;
mod resync;
mod retractions;

use serde_json::json;

use crate::support::{Daemon, Hosted, Peer, User, now_ms};

const KEYS: &str = "/_matrix/key/v2/server";

/// A server whose keys can't be had until [`revive`].
fn absent_server() -> Peer {
    let peer = Peer::start();
    peer.answer(KEYS, |_| (500, json!({"errcode": "M_UNKNOWN"})));
    peer
}

fn revive(peer: &Peer) {
    let signer = peer.signer.clone();
    peer.answer(KEYS, move |_| (200, json!(signer.published(now_ms()).unwrap())));
}

/// A daemon whose user is in `room`, with all the members that can be had.
fn joined(room: &Hosted) -> (Daemon, User) {
    let daemon = Daemon::start();
    let bob = daemon.register("bob");
    room.join(&bob).ok();
    room.members(&bob);
    (daemon, bob)
}

/// Stops the daemon, and has `weft check` look at its store.
fn check(mut daemon: Daemon) {
    daemon.stop();
    daemon.outcome("check");
}

//! What the tests share: daemons, users, and bounded waits.

mod accounts;
mod daemon;
mod hosted;
mod http;
mod linear_room;
mod nodes;
mod peer;
mod peer_room;
mod postgres;
pub mod record;
mod site;
mod user;

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

pub use self::{
    daemon::{Daemon, TLS, free_port},
    hosted::Hosted,
    http::{Reply, encoded, request},
    linear_room::LinearRoom,
    nodes::{Nodes, SECRET},
    peer::{Event, Peer, now_ms},
    peer_room::{PeerRoom, strings},
    postgres::Postgres,
    site::Site,
    user::{User, bodies},
};

const PATIENCE: Duration = Duration::from_secs(60);

/// Looks until `done` holds of what it sees. On giving up, it says what it saw last.
#[track_caller]
pub fn eventually<T: Debug>(what: &str, mut look: impl FnMut() -> T, done: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let seen = look();
        if done(&seen) {
            return seen;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}; last saw {seen:#?}");
        std::thread::sleep(Duration::from_millis(25));
    }
}

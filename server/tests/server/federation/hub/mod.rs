//! Hub mode between real daemons, and against a scripted hub.

mod failover;
mod ordering;
mod proofs;

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, User, eventually};

const SUBMIT: &str = "/_matrix/federation/unstable/org.weft.hub/submit/";

fn status(user: &User, room: &str) -> Value {
    user.get(&format!("/_matrix/client/unstable/org.weft.hub/rooms/{room}")).ok()
}

/// Waits until all of `users` follow one epoch of `hub`, and gives it.
#[track_caller]
fn await_hub(users: &[&User], room: &str, hub: &str) -> Value {
    let epochs = || users.iter().map(|user| status(user, room)["attestation"]["epoch"].take()).collect::<Vec<_>>();
    eventually(&format!("all follow {hub}"), epochs, |all| all.iter().all(|one| one["hub"] == hub && *one == all[0]))
        .remove(0)
}

/// Gives the charter's ID.
fn charter(user: &User, room: &str, hub: &str, successors: &[&str]) -> String {
    let sent = user.put(&format!("/rooms/{room}/state/org.weft.hub"), json!({"hub": hub, "successors": successors}));
    sent.ok()["event_id"].as_str().unwrap().to_owned()
}

/// Three daemons with a user each in one room. The first is its hub, and the others succeed it.
fn three() -> ([Daemon; 3], [User; 3], String) {
    let daemons = [(); 3].map(|()| Daemon::start());
    let users = daemons.each_ref().map(|daemon| daemon.register("user"));
    let room = users[0].create_room(json!({"preset": "public_chat"}));
    users[1..].iter().for_each(|user| user.join(&room, &users[0]));
    charter(&users[0], &room, &daemons[0].name, &[&daemons[1].name, &daemons[2].name]);
    await_hub(&users.each_ref(), &room, &daemons[0].name);
    (daemons, users, room)
}

/// A daemon's room whose hub is a peer that does nothing by itself. Also gives the charter's ID.
fn under_a_peer(daemon: &Daemon, user: &User) -> (Peer, String, String) {
    let (peer, room) = (Peer::start(), user.create_room(json!({"preset": "public_chat"})));
    peer.join(daemon, &room, "hub");
    let charter = charter(user, &room, &peer.name, &[]);
    (peer, room, charter)
}

/// The IDs of the events from the charter on, as `user` sees them.
fn timeline(user: &User, room: &str) -> Vec<String> {
    let events = user.history(room);
    let since = events.as_array().unwrap().iter().skip_while(|event| event["type"] != "org.weft.hub");
    since.map(|event| event["event_id"].as_str().unwrap().to_owned()).collect()
}

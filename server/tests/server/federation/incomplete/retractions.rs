//! A join that can't be finished names the server that is missing, and leaves no ghost on the host.

use std::thread;

use serde_json::json;

use super::{KEYS, absent_server, revive};
use crate::support::{Daemon, Hosted, encoded, eventually};

#[test]
fn a_room_is_not_joined_without_its_vital_state() {
    let daemon = Daemon::with("federation.join_key_wait_seconds = 1");
    let bob = daemon.register("bob");
    for kind in ["encryption", "power_levels", "join_rules", "history_visibility", "server_acl"] {
        let content = |admin: &str| match kind {
            "encryption" => json!({"algorithm": "m.megolm.v1.aes-sha2"}),
            "power_levels" => json!({"users": {admin: 100}, "state_default": 0}),
            "join_rules" => json!({"join_rule": "public"}),
            "history_visibility" => json!({"history_visibility": "joined"}),
            _ => json!({"allow": ["*"]}),
        };
        let (room, gone, kind) = (Hosted::start(), absent_server(), format!("m.room.{kind}"));
        room.member(&gone.signer, "dave");
        let content = content(&room.admin);
        room.add(&gone.signer, "dave", json!({"type": kind, "state_key": "", "content": content}));
        let refusal = room.join(&bob).refused(502, "M_UNKNOWN");
        assert!(refusal["error"].as_str().unwrap().contains(&gone.name), "{refusal}");
        assert!(!bob.sync(&json!(null)).to_string().contains(&room.id));
        eventually("the join is taken back", || room.membership(&bob.id), |membership| membership == "leave");

        revive(&gone);
        eventually("the room can be joined", || room.join(&bob).status, |status| *status == 200);
        assert_eq!(bob.get(&format!("/rooms/{}/state/{kind}", room.id)).ok(), content);
        assert_eq!(room.membership(&bob.id), "join");
    }
}

#[test]
fn a_join_that_a_crash_cut_short_is_taken_back() {
    let (room, gone, mut daemon) = (Hosted::start(), absent_server(), Daemon::start());
    room.member(&gone.signer, "dave");
    room.add(&gone.signer, "dave", json!({"type": "m.room.encryption", "state_key": "", "content": {}}));
    let (bob, path) = (daemon.register("bob"), format!("/join/{}", encoded(&room.id)));
    thread::scope(|scope| {
        scope.spawn(|| drop(bob.try_call("POST", &path, b"{}")));
        eventually("the join waits for a key", || gone.heard(KEYS).len(), |asked| *asked > 0);
        daemon.kill();
    });
    assert_eq!(room.membership(&bob.id), "join");
    daemon.restart();
    eventually("the join is taken back", || room.membership(&bob.id), |membership| membership == "leave");
}

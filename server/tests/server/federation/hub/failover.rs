//! Hubs that die, come back from a backup, or turn a participant away.

use std::fs;

use serde_json::json;

use super::{SUBMIT, await_hub, status, three, under_a_peer};
use crate::support::{Daemon, bodies};

#[test]
fn a_successor_takes_over_from_a_killed_hub_which_then_follows_it() {
    let (mut daemons, [alice, bob, carol], room) = three();
    carol.say(&room, "before");
    daemons[0].kill();
    carol.say(&room, "with no hub");
    assert_eq!(await_hub(&[&bob, &carol], &room, &daemons[1].name)["number"], 2);
    let ordered = carol.say(&room, "under the successor");
    assert_eq!(status(&bob, &room)["attestation"]["event_id"], ordered);

    daemons[0].restart();
    await_hub(&[&alice, &bob, &carol], &room, &daemons[1].name);
    alice.say(&room, "back");
    for user in [&alice, &bob, &carol] {
        user.await_message(&room, "back");
        assert_eq!(bodies(&user.history(&room)), ["before", "with no hub", "under the successor", "back"]);
    }
}

#[test]
fn a_hub_that_is_restored_from_a_backup_opens_a_new_epoch_and_is_not_convicted() {
    let (mut daemons, [alice, bob, carol], room) = three();
    let hub = &mut daemons[0];
    let run = |hub: &Daemon, command: &str, flag: &str| {
        assert!(hub.command(command).arg(flag).arg(hub.path("backup")).output().unwrap().status.success());
    };
    run(hub, "backup", "--to");
    alice.say(&room, "after the backup");
    let old = await_hub(&[&alice, &bob, &carol], &room, &hub.name);
    bob.await_message(&room, "after the backup");
    hub.kill();
    fs::remove_dir_all(hub.path("data")).unwrap();
    run(hub, "restore", "--from");
    hub.restart();

    alice.say(&room, "in the same position");
    bob.await_message(&room, "in the same position");
    bob.say(&room, "after the restore");
    alice.await_message(&room, "after the backup");
    assert_ne!(await_hub(&[&alice, &bob, &carol], &room, &hub.name), old);
    for user in [&alice, &bob, &carol] {
        assert_eq!(status(user, &room)["proofs"], json!([]));
    }
}

#[test]
fn a_hub_that_turns_everything_down_does_not_silence_a_participant() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let (peer, room, _) = under_a_peer(&daemon, &alice);
    peer.answer(SUBMIT, |_| (200, json!({"outcome": "stale"})));
    alice.say(&room, "first");
    assert_eq!(status(&alice, &room)["suspended"], true);
    let asked = peer.heard(SUBMIT).len();
    alice.say(&room, "second");
    peer.await_received("pdus", |pdu| pdu["content"]["body"] == "second");
    assert_eq!(bodies(&peer.received("pdus").into()), ["first", "second"]);
    assert_eq!(peer.heard(SUBMIT).len(), asked);
}

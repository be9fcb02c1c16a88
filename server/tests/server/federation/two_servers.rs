//! Two daemons federating over TLS.

use serde_json::{Value, json};

use crate::support::{Daemon, bodies, eventually};

#[test]
fn two_servers_talk_and_one_catches_up_after_a_restart() {
    let (mut one, mut two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    alice.say(&room, "hello bob");
    bob.await_message(&room, "hello bob");
    bob.say(&room, "hello alice");
    alice.await_message(&room, "hello alice");

    two.stop();
    let missed: Vec<String> = (0..120).map(|number| format!("missed {number}")).collect();
    missed.iter().for_each(|body| drop(alice.say(&room, body)));
    // What is owed outlives its sender too.
    one.restart();
    two.restart();
    bob.await_message(&room, "missed 119");
    assert_eq!(bodies(&bob.history(&room))[2..], missed);
    bob.say(&room, "back");
    alice.await_message(&room, "back");
}

#[test]
fn invites_are_accepted_rejected_and_withdrawn_in_every_room_version() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    for version in 1..=12 {
        let room = alice.create_room(json!({"room_version": version.to_string(), "name": "Plans", "invite": [bob.id]}));
        let invited = bob.sync(&Value::Null);
        let preview = invited["rooms"]["invite"][&room]["invite_state"]["events"].as_array().unwrap();
        assert!(preview.iter().any(|event| event["content"]["name"] == "Plans"), "{preview:?}");

        alice.post(&format!("/rooms/{room}/kick"), json!({"user_id": bob.id})).ok();
        eventually("the invite is withdrawn", || bob.sync(&invited), |sync| sync["rooms"]["leave"][&room].is_object());

        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
        bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
        assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.member/{}", bob.id)).ok()["membership"], "leave");
        bob.post(&format!("/join/{room}?via={}", one.name), json!({})).refused(403, "M_FORBIDDEN");

        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
        bob.post(&format!("/rooms/{room}/join"), json!({})).ok();
        bob.say(&room, "here");
        alice.await_message(&room, "here");
    }
}

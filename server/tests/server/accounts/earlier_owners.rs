//! Rooms that remember a name from before its present account.

use serde_json::{Value, json};

use crate::support::{Daemon, eventually};

#[test]
fn a_new_account_inherits_no_room_from_before_the_server_was_set_up_afresh() {
    let (host, mut daemon) = (Daemon::start(), Daemon::with(&format!("signing_key = 'ed25519 1 {}'", "A".repeat(43))));
    let owner = host.register("owner");
    let room = owner.create_room(json!({"preset": "private_chat"}));
    let invite = |user: &str| owner.post(&format!("/rooms/{room}/invite"), json!({"user_id": user})).ok();
    let names = ["early", "late", "invited", "eager"];
    for name in names {
        let user = daemon.register(name);
        invite(&user.id);
        if name != "invited" {
            user.join(&room, &owner);
        }
    }
    owner.say(&room, "private");
    daemon.stop();
    std::fs::remove_dir_all(daemon.path("data")).unwrap();
    daemon.restart();

    let eager = daemon.register("eager");
    // The later attempts cite the first, which the host has accepted.
    std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                eager.post(&format!("/join/{room}?via={}", host.name), json!({})).refused(403, "M_FORBIDDEN")
            });
        }
    });
    let (early, invited, bob) = (daemon.register("early"), daemon.register("invited"), daemon.register("bob"));
    invite(&bob.id);
    bob.join(&room, &owner);
    for name in names {
        let path = format!("/rooms/{room}/state/m.room.member/@{name}:{}", daemon.name);
        eventually("the old membership ends", || owner.get(&path).ok(), |content| content["membership"] == "leave");
    }
    for user in [early, invited, eager, daemon.register("late")] {
        let rooms = user.sync(&Value::Null)["rooms"].take();
        assert!(rooms["join"][&room].is_null() && rooms["invite"][&room].is_null(), "{rooms}");
        user.get(&format!("/rooms/{room}/messages")).refused(403, "M_FORBIDDEN");
        user.post(&format!("/join/{room}"), json!({})).refused(403, "M_FORBIDDEN");
    }
    bob.await_message(&room, "private");
    daemon.stop();
    daemon.outcome("check");
}

#[test]
fn an_invite_to_a_name_waits_for_its_first_account() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"invite": [format!("@bob:{}", daemon.name)]}));
    assert!(daemon.register("bob").sync(&Value::Null)["rooms"]["invite"][&room].is_object());
}

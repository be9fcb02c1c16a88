//! Presence.

use serde_json::{Value, json};

use super::{items, pair, sync_with, woken_by};
use crate::support::{Daemon, Peer, User, eventually};

fn presence_of(sync: &Value, user: &str) -> Value {
    let event = items(&sync["presence"]["events"]).find(|event| event["sender"] == user);
    event.map_or(Value::Null, |event| event["content"].clone())
}

fn status(user: &User) -> String {
    format!("/presence/{}/status", user.id)
}

#[test]
fn presence_reaches_those_who_share_a_room_and_nobody_else() {
    let mut daemon = Daemon::start();
    let ((alice, bob, _), carol) = (pair(&daemon, &daemon), daemon.register("carol"));
    assert_eq!(alice.get(&status(&bob)).ok(), json!({"presence": "offline"}));
    let (first, carols) = (alice.sync(&Value::Null), carol.sync(&Value::Null));
    let set = || drop(bob.put(&status(&bob), json!({"presence": "online", "status_msg": "here"})).ok());
    let woken = woken_by(|| sync_with(&alice, &first, "timeout=60000"), set);
    let expected = json!({"presence": "online", "status_msg": "here", "currently_active": true, "last_active_ago": 0});
    assert_eq!(presence_of(&woken, &bob.id), expected);
    assert_eq!(alice.get(&status(&bob)).ok(), expected);
    assert_eq!(carol.sync(&carols)["presence"]["events"], json!([]));
    carol.get(&status(&bob)).refused(403, "M_FORBIDDEN");
    carol.put(&status(&bob), json!({"presence": "online"})).refused(403, "M_FORBIDDEN");
    bob.put(&status(&bob), json!({"presence": "dozing"})).refused(400, "M_INVALID_PARAM");

    sync_with(&bob, &Value::Null, "set_presence=unavailable");
    daemon.restart();
    let next = alice.sync(&woken);
    assert_eq!(presence_of(&next, &bob.id)["presence"], "unavailable");
    assert_eq!(presence_of(&next, &bob.id)["status_msg"], "here");
    sync_with(&bob, &Value::Null, "set_presence=offline");
    assert_eq!(alice.sync(&next)["presence"]["events"], json!([]));
}

#[test]
fn a_user_is_online_while_any_device_is() {
    let daemon = Daemon::start();
    let (phone, desk) = (daemon.register("alice"), daemon.log_in("alice"));
    desk.sync(&Value::Null);
    sync_with(&phone, &Value::Null, "set_presence=unavailable");
    assert_eq!(phone.get(&status(&phone)).ok()["presence"], "online");
    sync_with(&desk, &Value::Null, "set_presence=unavailable");
    assert_eq!(phone.get(&status(&phone)).ok()["presence"], "unavailable");
}

#[test]
fn a_join_introduces_both_sides_across_servers() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let (alices, bobs) = (alice.sync(&Value::Null), bob.sync(&Value::Null));
    bob.join(&room, &alice);
    for (user, since, other) in [(&alice, alices, &bob), (&bob, bobs, &alice)] {
        eventually(
            "the other is online",
            || presence_of(&user.sync(&since), &other.id),
            |seen| seen["presence"] == "online",
        );
    }
    alice.put(&status(&alice), json!({"presence": "offline"})).ok();
    eventually("alice is offline", || bob.get(&status(&alice)).ok(), |seen| seen["presence"] == "offline");
}

#[test]
fn a_peer_sets_the_presence_only_of_its_own_users() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, bob, id) = pair(&daemon, &daemon);
    let room = peer.join(&daemon, &id, "carol");
    let push =
        [&bob.id, &room.user].map(|user| json!({"user_id": user, "presence": "unavailable", "last_active_ago": 9}));
    peer.push(&daemon, &[], &[json!({"edu_type": "m.presence", "content": {"push": push}})]).ok();
    let sync = alice.sync(&Value::Null);
    assert_eq!(presence_of(&sync, &room.user)["presence"], "unavailable");
    assert_eq!(presence_of(&sync, &bob.id), Value::Null);
}

#[test]
fn with_presence_off_everyone_is_offline() {
    let daemon = Daemon::with("presence.enabled = false");
    let alice = daemon.register("alice");
    alice.put(&status(&alice), json!({"presence": "online"})).ok();
    assert_eq!(alice.sync(&Value::Null)["presence"]["events"], json!([]));
    assert_eq!(alice.get(&status(&alice)).ok(), json!({"presence": "offline"}));
}

#[test]
fn someone_who_went_offline_between_two_meetings_is_not_remembered_as_online() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    bob.put(&status(&bob), json!({"presence": "online"})).ok();
    let first = alice.sync(&Value::Null);
    assert_eq!(presence_of(&first, &bob.id)["presence"], "online");
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    bob.put(&status(&bob), json!({"presence": "offline"})).ok();
    let apart = alice.sync(&first);
    assert_eq!(presence_of(&apart, &bob.id), Value::Null);
    bob.join(&room, &alice);
    assert_eq!(presence_of(&alice.sync(&apart), &bob.id)["presence"], "offline");
}

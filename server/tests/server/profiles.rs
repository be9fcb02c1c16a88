//! Profiles, and who is in a room.

use serde_json::{Value, json};

use crate::support::{Daemon, eventually};

#[test]
fn a_new_name_reaches_other_servers_and_joined_rooms_only() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let [room, left] = [(); 2].map(|()| alice.create_room(json!({"preset": "public_chat"})));
    bob.join(&room, &alice);
    alice.post(&format!("/rooms/{left}/leave"), json!({})).ok();
    let members = || bob.get(&format!("/rooms/{room}/joined_members")).ok()["joined"].clone();
    assert_eq!(members()[&bob.id]["display_name"], "bob");

    let profile = format!("/profile/{}", alice.id);
    let fields = json!({"displayname": "Ålice", "avatar_url": "mxc://a/b", "org.example.pets": [{"cats": 2}]});
    for (key, value) in fields.as_object().unwrap() {
        alice.put(&format!("{profile}/{key}"), json!({key: value})).ok();
        assert_eq!(bob.get(&format!("{profile}/{key}")).ok(), json!({key: value}));
    }
    assert_eq!(bob.get(&profile).ok(), fields);
    let shown = json!({"display_name": "Ålice", "avatar_url": "mxc://a/b"});
    eventually("the room shows the new profile", members, |members| members[&alice.id] == shown);
    assert_eq!(alice.get("/joined_rooms").ok()["joined_rooms"], json!([room]));
    alice.get(&format!("/rooms/{left}/joined_members")).refused(403, "M_FORBIDDEN");

    alice.call("DELETE", &format!("{profile}/org.example.pets"), Value::Null).ok();
    alice.put(&format!("{profile}/avatar_url"), json!({"avatar_url": null})).ok();
    assert_eq!(alice.get(&profile).ok(), json!({"displayname": "Ålice"}));
    bob.get(&format!("{profile}/org.example.pets")).refused(404, "M_NOT_FOUND");
}

#[test]
fn a_bad_profile_field_is_refused_and_changes_nothing() {
    let one = Daemon::start();
    let (alice, eve) = (one.register("alice"), one.register("eve"));
    let profile = format!("/profile/{}", alice.id);
    for (key, value, code) in
        [("displayname", json!(5), "M_BAD_JSON"), ("org.example.big", json!("x".repeat(65_536)), "M_PROFILE_TOO_LARGE")]
    {
        alice.put(&format!("{profile}/{key}"), json!({key: value})).refused(400, code);
    }
    alice.put(&format!("{profile}/displayname"), json!({})).refused(400, "M_MISSING_PARAM");
    eve.put(&format!("{profile}/displayname"), json!({"displayname": "Eve"})).refused(403, "M_FORBIDDEN");
    assert_eq!(eve.get(&profile).ok(), json!({"displayname": "alice"}));
    eve.get(&format!("/profile/@nobody:{}", one.name)).refused(404, "M_NOT_FOUND");
}

#[test]
fn a_declined_invite_from_another_server_can_be_forgotten() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({}));
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
    let invited = bob.sync(&serde_json::Value::Null);
    bob.post(&format!("/rooms/{room}/forget"), json!({})).refused(400, "M_UNKNOWN");
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    bob.post(&format!("/rooms/{room}/forget"), json!({})).ok();
    assert!(bob.sync(&invited)["rooms"]["leave"][&room].is_object(), "another device never hears of the leave");
}

#[test]
fn a_forgotten_room_stays_unreadable_until_it_is_joined_again() {
    let one = Daemon::start();
    let (alice, bob) = (one.register("alice"), one.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let (forget, messages) = (format!("/rooms/{room}/forget"), format!("/rooms/{room}/messages?dir=b"));
    bob.join(&room, &alice);
    alice.say(&room, "hello");
    bob.post(&forget, json!({})).refused(400, "M_UNKNOWN");
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    bob.get(&messages).ok();
    bob.post(&forget, json!({})).ok();
    bob.get(&messages).refused(403, "M_FORBIDDEN");
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
    bob.get(&messages).refused(403, "M_FORBIDDEN");
    bob.join(&room, &alice);
    bob.await_message(&room, "hello");
}

#[test]
fn a_join_carries_its_own_content_but_can_not_vouch_for_itself() {
    let one = Daemon::start();
    let (alice, bob) = (one.register("alice"), one.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let body = json!({"displayname": "B", "avatar_url": "", "foo": 1, "membership": "ban", "join_authorised_via_users_server": alice.id});
    bob.post(&format!("/join/{room}"), body).ok();
    let content = alice.get(&format!("/rooms/{room}/state/m.room.member/{}", bob.id)).ok();
    assert_eq!(content, json!({"displayname": "B", "foo": 1, "membership": "join"}));
}

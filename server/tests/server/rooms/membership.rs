//! Membership by the route for state, the names that it carries, and guests in other servers' rooms.

use serde_json::{Value, json};

use crate::support::{Daemon, Reply, User, eventually};

fn slot(room: &str, user: &User) -> String {
    format!("/rooms/{room}/state/m.room.member/{}", user.id)
}

fn wish(user: &User, room: &str, membership: &str) -> Reply {
    user.put(&slot(room, user), json!({"membership": membership, "x.note": 1}))
}

#[track_caller]
fn await_member(viewer: &User, room: &str, user: &User, membership: &str) -> Value {
    let event = || viewer.get(&format!("{}?format=event", slot(room, user))).json;
    eventually(membership, event, |event| event["content"]["membership"] == membership)
}

fn set_profile(user: &User, key: &str, value: &str) {
    user.put(&format!("/profile/{}/{key}", user.id), json!({key: value})).ok();
}

#[test]
fn ones_own_membership_as_state_goes_through_other_servers_and_keeps_its_content() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let knocking = json!([{"type": "m.room.join_rules", "content": {"join_rule": "knock"}}]);
    for (options, membership) in [
        (json!({"invite": [bob.id]}), "join"),
        (json!({"invite": [bob.id]}), "leave"),
        (json!({"room_version": "11", "preset": "public_chat"}), "join"),
        (json!({"room_version": "11", "initial_state": knocking}), "knock"),
    ] {
        let room = alice.create_room(options);
        let id = wish(&bob, &room, membership).ok()["event_id"].take();
        let event = await_member(&alice, &room, &bob, membership);
        assert_eq!((&event["event_id"], &event["content"]["x.note"]), (&id, &json!(1)));
        assert_eq!(event["content"]["displayname"] == "bob", membership != "leave");
    }
    wish(&bob, &alice.create_room(json!({"room_version": "11"})), "join").refused(403, "M_FORBIDDEN");
}

#[test]
fn a_join_as_state_is_vouched_for_only_if_the_rooms_conditions_hold() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let space = alice.create_room(json!({"preset": "public_chat"}));
    let rule = json!({"join_rule": "restricted", "allow": [{"type": "m.room_membership", "room_id": space}]});
    let room = alice.create_room(json!({"initial_state": [{"type": "m.room.join_rules", "content": rule}]}));
    let vouched = json!({"membership": "join", "join_authorised_via_users_server": alice.id});
    bob.put(&slot(&room, &bob), vouched).refused(403, "M_FORBIDDEN");
    bob.join(&space, &alice);
    wish(&bob, &room, "join").ok();
    assert_eq!(alice.get(&slot(&room, &bob)).ok()["join_authorised_via_users_server"], alice.id);
}

#[test]
fn a_suspended_user_does_not_get_into_another_servers_room_by_state() {
    let (one, two) = (Daemon::start(), Daemon::with("registration.shared_secret = 'shared'"));
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"invite": [bob.id]}));
    two.register_admin("root").put(&format!("/_synapse/admin/v1/suspend/{}", bob.id), json!({"suspend": true})).ok();
    ["join", "knock"].iter().for_each(|wanted| drop(wish(&bob, &room, wanted).refused(403, "M_USER_SUSPENDED")));
    wish(&bob, &room, "leave").ok();
}

#[test]
fn an_invite_by_any_route_has_the_invitees_name_and_avatar() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let alice = one.register("alice");
    for robin in [one.register("robin"), two.register("robin")] {
        set_profile(&robin, "displayname", "Robin");
        set_profile(&robin, "avatar_url", "mxc://a/b");
        set_profile(&robin, "x.secret", "not carried");
        let [made, by_route, by_state, renamed] =
            [json!({"invite": [robin.id]}), json!({}), json!({}), json!({})].map(|options| alice.create_room(options));
        alice.post(&format!("/rooms/{by_route}/invite"), json!({"user_id": robin.id})).ok();
        alice.put(&slot(&by_state, &robin), json!({"membership": "invite"})).ok();
        alice.put(&slot(&renamed, &robin), json!({"membership": "invite", "displayname": "Bird"})).ok();
        for (room, name) in [(made, "Robin"), (by_route, "Robin"), (by_state, "Robin"), (renamed, "Bird")] {
            let expected = json!({"membership": "invite", "displayname": name, "avatar_url": "mxc://a/b"});
            assert_eq!(alice.get(&slot(&room, &robin)).ok(), expected);
        }
    }
}

#[test]
fn a_change_of_profile_leaves_the_other_field_as_each_room_has_it() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let [named, masked] = [(); 2].map(|()| alice.create_room(json!({})));
    let shown = |room: &str| {
        let content = alice.get(&slot(room, &alice)).ok();
        json!([content["displayname"], content["avatar_url"]])
    };
    alice.put(&slot(&named, &alice), json!({"membership": "join", "displayname": "Captain"})).ok();
    set_profile(&alice, "avatar_url", "mxc://a/face");
    assert_eq!([shown(&named), shown(&masked)], [json!(["Captain", "mxc://a/face"]), json!(["alice", "mxc://a/face"])]);
    alice.put(&slot(&masked, &alice), json!({"membership": "join", "avatar_url": "mxc://a/mask"})).ok();
    set_profile(&alice, "displayname", "Alice");
    assert_eq!([shown(&named), shown(&masked)], [json!(["Alice", "mxc://a/face"]), json!(["Alice", "mxc://a/mask"])]);
}

#[test]
fn a_guest_accepts_another_servers_invite_if_the_room_admits_guests() {
    let (one, two) = (Daemon::start(), Daemon::with("registration.guests = true"));
    let alice = one.register("alice");
    let guest = two.anonymous().with_session(&two.anonymous().post("/register?kind=guest", json!({})).ok());
    let join = |room: &str| guest.post(&format!("/join/{room}?via={}", one.name), json!({}));
    let open = alice.create_room(json!({"preset": "private_chat", "invite": [guest.id]}));
    join(&open).ok();
    guest.say(&open, "hello");
    alice.await_message(&open, "hello");

    let closed = alice.create_room(json!({"preset": "public_chat"}));
    join(&closed).refused(403, "M_GUEST_ACCESS_FORBIDDEN");
    alice.post(&format!("/rooms/{closed}/invite"), json!({"user_id": guest.id})).ok();
    join(&closed).refused(403, "M_GUEST_ACCESS_FORBIDDEN");
    await_member(&alice, &closed, &guest, "leave");
}

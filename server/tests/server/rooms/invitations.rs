//! Invites from other servers, and users who take none.

use serde_json::{Value, json};

use crate::support::{Daemon, Event, Peer, Reply, User, encoded};

fn create(peer: &Peer, ts: u64) -> Event {
    let event = json!({
        "type": "m.room.create", "state_key": "", "sender": peer.user("bob"), "content": {"room_version": "12"},
        "prev_events": [], "auth_events": [], "depth": 1, "origin_server_ts": ts,
    });
    peer.sign("12", event)
}

fn room_of(create: &Event) -> String {
    create.id.replacen('$', "!", 1)
}

fn state(peer: &Peer, create: &Event, kind: &str, key: &str, content: Value) -> Event {
    let event = json!({
        "room_id": room_of(create), "type": kind, "state_key": key, "sender": peer.user("bob"), "content": content,
        "prev_events": [create.id], "auth_events": [], "depth": 2, "origin_server_ts": 1,
    });
    peer.sign("12", event)
}

fn invite(peer: &Peer, daemon: &Daemon, create: &Event, user: &User, shown: Value) -> Reply {
    let event = state(peer, create, "m.room.member", &user.id, json!({"membership": "invite"}));
    let path = format!("/v2/invite/{}/{}", encoded(&room_of(create)), encoded(&event.id));
    peer.call(daemon, "PUT", &path, json!({"room_version": "12", "event": event.json, "invite_room_state": shown}))
}

#[test]
fn an_invite_shows_only_the_rooms_own_signed_state() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room, other) = (daemon.register("alice"), create(&peer, 1), create(&peer, 2));
    let name = state(&peer, &room, "m.room.name", "", json!({"name": "Real"}));
    let elsewhere = state(&peer, &other, "m.room.topic", "", json!({"topic": "Another room's"}));
    let mut unsigned = state(&peer, &room, "m.room.avatar", "", json!({}));
    unsigned.json["signatures"] = json!({});
    let stripped = json!({"type": "m.room.join_rules", "state_key": "", "sender": peer.user("bob"), "content": {}});
    let sent = json!([other.json, room.json, name.json, elsewhere.json, unsigned.json, stripped]);
    invite(&peer, &daemon, &room, &alice, sent).ok();

    let shown = alice.sync(&Value::Null)["rooms"]["invite"][room_of(&room)]["invite_state"]["events"].take();
    let kinds: Vec<_> = shown.as_array().unwrap().iter().map(|event| event["type"].as_str().unwrap()).collect();
    assert_eq!(kinds, ["m.room.create", "m.room.name", "m.room.member"]);
    assert_eq!(shown[0]["origin_server_ts"], 1);
}

#[test]
fn an_invite_is_declined_while_its_server_refuses_to_hear_of_it() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = (daemon.register("alice"), create(&peer, 1));
    invite(&peer, &daemon, &room, &alice, json!([room.json])).ok();
    let invited = alice.sync(&Value::Null);
    peer.answer("/_matrix/federation/v1/make_leave", |_| (500, json!({})));
    alice.post(&format!("/rooms/{}/leave", room_of(&room)), json!({})).ok();
    assert!(alice.sync(&invited)["rooms"]["leave"][room_of(&room)].is_object());
}

#[test]
fn a_user_who_blocks_invites_gets_no_new_one_and_is_shown_no_old_one() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, carol) = (daemon.register("alice"), daemon.register("carol"));
    let earlier = carol.create_room(json!({"invite": [alice.id]}));
    let configure =
        |config: Value| alice.put(&format!("/user/{}/account_data/m.invite_permission_config", alice.id), config).ok();
    let shown = || {
        let lists = json!({"lists": {"all": {"ranges": [[0, 9]], "timeline_limit": 0, "required_state": []}}});
        let sliding = alice.post("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync", lists).ok();
        [alice.sync(&Value::Null), sliding].map(|sync| sync.to_string().contains(&earlier))
    };
    configure(json!({"default_action": "block"}));
    assert_eq!(shown(), [false; 2]);
    let room = carol.create_room(json!({}));
    let member = format!("/rooms/{room}/state/m.room.member/{}", alice.id);
    carol.post(&format!("/rooms/{room}/invite"), json!({"user_id": alice.id})).refused(403, "M_INVITE_BLOCKED");
    carol.put(&member, json!({"membership": "invite"})).refused(403, "M_INVITE_BLOCKED");
    invite(&peer, &daemon, &create(&peer, 1), &alice, json!([])).refused(403, "M_INVITE_BLOCKED");

    configure(json!({}));
    assert_eq!(shown(), [true; 2]);
    carol.put(&member, json!({"membership": "invite"})).ok();
}

#[test]
fn the_first_version_of_the_route_takes_no_invite_of_a_later_room_version() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let event = json!({
        "room_id": format!("!old:{}", peer.name), "type": "m.room.member", "state_key": alice.id, "sender": peer.user("bob"),
        "content": {"membership": "invite"}, "prev_events": [], "auth_events": [], "depth": 2, "origin_server_ts": 1,
    });
    let event = peer.sign("3", event);
    let path = format!("/v1/invite/{}/{}", encoded(event.json["room_id"].as_str().unwrap()), encoded(&event.id));
    assert_eq!(peer.call(&daemon, "PUT", &path, event.json).status, 400);
    assert!(alice.sync(&Value::Null)["rooms"]["invite"].as_object().is_none_or(|invites| invites.is_empty()));
}

#[test]
fn invites_are_allowed_ignored_or_blocked_by_the_first_list_that_has_their_sender() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let path = format!("/user/{}/account_data/org.matrix.msc4155.invite_permission_config", alice.id);
    let mut lists = json!({
        "allowed_users": ["@FRIEND:*", 7], "ignored_users": ["@b?re:*", "@friend:*"], "blocked_users": null,
        "blocked_servers": [daemon.name.rsplit_once(':').unwrap().0, peer.name],
    });
    alice.put(&path, lists.clone()).ok();
    let [friend, bore, stranger] = ["friend", "bore", "stranger"].map(|name| {
        let user = daemon.register(name);
        let room = user.create_room(json!({}));
        (user.post(&format!("/rooms/{room}/invite"), json!({"user_id": alice.id})), room)
    });
    assert_eq!([friend.0.status, bore.0.status], [200, 200]);
    stranger.0.refused(403, "M_INVITE_BLOCKED");
    invite(&peer, &daemon, &create(&peer, 1), &alice, json!([])).refused(403, "M_INVITE_BLOCKED");
    let shown = |room: &str| {
        let sliding =
            alice.post("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync", json!({"lists": {"all": {}}}));
        let others = ["/sync", "/initialSync", "/notifications"].map(|path| alice.get(path));
        Vec::from_iter(others.into_iter().chain([sliding]).map(|answer| answer.ok().to_string().contains(room)))
    };
    assert_eq!([shown(&friend.1), shown(&bore.1)], [[true; 4], [false; 4]]);

    lists["enabled"] = false.into();
    alice.put(&path, lists).ok();
    assert_eq!(shown(&bore.1), [true; 4]);
    invite(&peer, &daemon, &create(&peer, 1), &alice, json!([])).ok();
    alice.put(&path, json!({"blocked_users": vec!["@spam:a.test"; 5000]})).refused(413, "M_TOO_LARGE");
}

#[test]
fn an_invitee_may_ask_who_was_there_at_the_invite_unless_history_is_for_the_joined() {
    let daemon = Daemon::start();
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| daemon.register(name));
    let invite_both = |visibility: &str| {
        let rule = json!({"type": "m.room.history_visibility", "content": {"history_visibility": visibility}});
        let room = alice.create_room(json!({"initial_state": [rule], "invite": [bob.id]}));
        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": carol.id})).ok();
        let at = bob.sync(&Value::Null)["next_batch"].take();
        (format!("/rooms/{room}/members?at={}", at.as_str().unwrap()), room)
    };
    let (path, room) = invite_both("shared");
    let given = bob.get(&path).ok();
    let users = given["chunk"].as_array().unwrap().iter().map(|event| event["state_key"].as_str().unwrap());
    assert_eq!(Vec::from_iter(users), [alice.id.as_str(), bob.id.as_str()]);
    bob.get(&format!("/rooms/{room}/members")).refused(403, "M_FORBIDDEN");
    daemon.register("dave").get(&path).refused(403, "M_FORBIDDEN");
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    bob.get(&path).refused(403, "M_FORBIDDEN");
    bob.get(&invite_both("joined").0).refused(403, "M_FORBIDDEN");
}

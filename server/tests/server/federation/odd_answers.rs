//! One odd item in a peer's answer loses that item alone.

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, encoded};

fn room(id: &str, fields: Value) -> Value {
    let mut room = json!({"room_id": id, "num_joined_members": 3, "world_readable": true, "guest_can_join": false});
    room.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    room
}

fn odd_rooms() -> Vec<Value> {
    vec![
        room("!custom:a.test", json!({"name": "kept", "join_rule": "org.example.custom"})),
        room("!number:a.test", json!({"name": "kept", "join_rule": 7})),
        json!(null),
        room("no room ID", json!({})),
        room(
            "!allow:a.test",
            json!({"name": "kept", "join_rule": "restricted", "allowed_room_ids": [7, "x", "!a:a.test"]}),
        ),
        room("!fields:a.test", json!({"name": "kept", "topic": [], "canonical_alias": "x", "num_joined_members": -1})),
    ]
}

fn check(rooms: &[Value]) {
    let seen = Vec::from_iter(rooms.iter().map(|room| json!([room["room_id"], room["name"], room["join_rule"]])));
    let rules = [("custom", json!("invite")), ("number", json!("invite")), ("allow", json!("restricted"))];
    assert_eq!(seen[..3], rules.map(|(name, rule)| json!([format!("!{name}:a.test"), "kept", rule])));
    assert_eq!((rooms.len(), &rooms[3]["name"], &rooms[3]["topic"]), (4, &json!("kept"), &Value::Null));
}

#[test]
fn a_hierarchy_and_a_summary_keep_all_but_the_odd_item() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, space) = (daemon.register("alice"), format!("!space:{}", peer.name));
    let link = |(ts, child): (u64, Value)| {
        let (key, content) = (&child["room_id"], json!({"via": [peer.name]}));
        json!({"type": "m.space.child", "state_key": key, "sender": peer.user("a"), "origin_server_ts": ts, "content": content})
    };
    let links = Vec::from_iter((0..).zip(odd_rooms()).map(link).chain([json!(7)]));
    let root =
        room(&space, json!({"room_type": "m.space", "join_rule": "org.example.custom", "children_state": links}));
    let answer = json!({"room": root, "children": odd_rooms(), "inaccessible_children": [7, "x"]});
    peer.answer("/_matrix/federation/v1/hierarchy/", move |_| (200, answer.clone()));

    let rooms = alice.get(&format!("/_matrix/client/v1/rooms/{}/hierarchy", encoded(&space))).ok()["rooms"].take();
    check(&rooms.as_array().unwrap()[1..]);
    assert_eq!(rooms[3]["allowed_room_ids"], json!(["!a:a.test"]));
    let summary = alice.get(&format!("/_matrix/client/v1/room_summary/{}", encoded(&space))).ok();
    assert_eq!((&summary["room_type"], &summary["join_rule"]), (&json!("m.space"), &json!("invite")));
}

#[test]
fn a_directory_and_an_alias_keep_all_but_the_odd_item() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let page = json!({"chunk": odd_rooms(), "next_batch": "more", "prev_batch": 7, "total_room_count_estimate": 1.5});
    peer.answer("/_matrix/federation/v1/publicRooms", move |_| (200, page.clone()));
    let path = format!("/publicRooms?server={}", peer.name);
    for page in [alice.get(&path).ok(), alice.post(&path, json!({"filter": {"generic_search_term": "kept"}})).ok()] {
        check(page["chunk"].as_array().unwrap());
        assert_eq!(page["next_batch"], "more");
    }

    let address = json!({"room_id": "!a:a.test", "servers": ["not a server", 7, peer.name]});
    peer.answer("/_matrix/federation/v1/query/directory", move |_| (200, address.clone()));
    let address = alice.get(&format!("/directory/room/{}", encoded(&format!("#a:{}", peer.name)))).ok();
    assert_eq!(address["servers"], json!([peer.name]));
}

#[test]
fn a_knock_and_an_invite_keep_all_of_their_previews_but_the_odd_item() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = (daemon.register("alice"), format!("!room:{}", peer.name));
    let event = json!({
        "room_id": room, "type": "m.room.member", "sender": alice.id, "state_key": alice.id,
        "content": {"membership": "knock"}, "depth": 5, "prev_events": ["$a"], "auth_events": ["$b"],
    });
    peer.answer("/_matrix/federation/v1/make_knock/", move |_| (200, json!({"room_version": "10", "event": event})));
    let name = json!({"type": "m.room.name", "state_key": "", "sender": peer.user("a"), "content": {"name": "kept"}});
    let preview = json!([7, {}, name]);
    let answer = json!({"knock_room_state": preview});
    peer.answer("/_matrix/federation/v1/send_knock/", move |_| (200, answer.clone()));
    alice.post(&format!("/knock/{}?via={}", encoded(&room), peer.name), json!({})).ok();

    let other = format!("!other:{}", peer.name);
    let invite = json!({
        "room_id": other, "type": "m.room.member", "sender": peer.user("a"), "state_key": alice.id, "origin_server_ts": 1,
        "content": {"membership": "invite"}, "depth": 5, "prev_events": ["$a"], "auth_events": ["$b"],
    });
    let invite = peer.sign("10", invite);
    let body = json!({"room_version": "10", "event": invite.json, "invite_room_state": preview});
    peer.call(&daemon, "PUT", &format!("/v2/invite/{}/{}", encoded(&other), encoded(&invite.id)), body).ok();

    let rooms = alice.sync(&Value::Null)["rooms"].take();
    for shown in [&rooms["knock"][&room]["knock_state"]["events"], &rooms["invite"][&other]["invite_state"]["events"]] {
        assert!(shown.as_array().unwrap().iter().any(|event| event["content"]["name"] == "kept"), "{shown}");
    }
}

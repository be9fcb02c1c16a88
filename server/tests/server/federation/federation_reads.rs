//! The federation routes that other tests reach only between two daemons, asked here by a peer that sees the answers.

use serde_json::{Value, json};

use crate::support::{Daemon, Event, Peer, User, bodies, encoded};

fn membership(viewer: &User, room: &str, user: &str) -> Value {
    viewer.get(&format!("/rooms/{room}/state/m.room.member/{user}")).ok()["membership"].take()
}

#[test]
fn a_peer_looks_up_the_version_a_profile_an_alias_and_rooms() {
    let (daemon, peer) = (Daemon::with("rooms.directory_over_federation = true"), Peer::start());
    let alice = daemon.register("alice");
    alice.put(&format!("/profile/{}/displayname", alice.id), json!({"displayname": "Alice"})).ok();
    let room = alice.create_room(json!({"visibility": "public", "room_alias_name": "hall", "name": "Hall"}));
    let ask = |path: &str| peer.get(&daemon, path).ok();

    assert!(ask("/v1/version")["server"]["name"].as_str().unwrap().eq_ignore_ascii_case("weft"));
    assert_eq!(ask(&format!("/v1/query/profile?user_id={}", encoded(&alice.id)))["displayname"], "Alice");
    let alias = encoded(&format!("#hall:{}", daemon.name));
    assert_eq!(ask(&format!("/v1/query/directory?room_alias={alias}"))["room_id"], room);
    assert_eq!(ask(&format!("/v1/hierarchy/{}", encoded(&room)))["room"]["name"], "Hall");
    assert_eq!(ask("/v1/publicRooms")["chunk"][0]["room_id"], room);
    for (term, count) in [("hall", 1), ("cellar", 0)] {
        let found = peer.call(&daemon, "POST", "/v1/publicRooms", json!({"filter": {"generic_search_term": term}}));
        assert_eq!(found.ok()["chunk"].as_array().unwrap().len(), count);
    }
}

#[test]
fn a_peer_gets_the_events_between_two_that_it_has() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    peer.join(&daemon, &room, "bob");
    let [first, _, last] = ["first", "missing", "last"].map(|body| alice.say(&room, body));
    let ends = json!({"earliest_events": [first], "latest_events": [last], "limit": 10});
    let found = peer.call(&daemon, "POST", &format!("/v1/get_missing_events/{}", encoded(&room)), ends).ok();
    assert_eq!(bodies(&found["events"]), ["missing"]);
}

#[test]
fn hidden_history_keeps_what_the_rules_read_and_no_more() {
    for (version, displayname) in [("8", json!("carol")), ("9", Value::Null)] {
        let (daemon, peer) = (Daemon::start(), Peer::start());
        let (alice, carol) = (daemon.register("alice"), daemon.register("carol"));
        let lobby = carol.create_room(json!({}));
        let room = alice.create_room(json!({"room_version": version, "preset": "private_chat"}));
        let set = |kind: &str, content: Value| {
            let id = alice.put(&format!("/rooms/{room}/state/m.room.{kind}"), content).ok()["event_id"].take();
            id.as_str().unwrap().to_owned()
        };
        set("history_visibility", json!({"history_visibility": "joined"}));
        let topic = set("topic", json!({"topic": "secret"}));
        let levels = set("power_levels", json!({"users": {&alice.id: 100}, "invite": 30}));
        let allow = json!([{"type": "m.room_membership", "room_id": lobby}]);
        set("join_rules", json!({"join_rule": "restricted", "allow": allow}));
        carol.post(&format!("/rooms/{lobby}/invite"), json!({"user_id": alice.id})).ok();
        alice.post(&format!("/join/{}", encoded(&lobby)), json!({})).ok();
        carol.post(&format!("/join/{}", encoded(&room)), json!({})).ok();
        let join = alice.get(&format!("/rooms/{room}/state/m.room.member/{}?format=event", carol.id)).ok();
        carol.post(&format!("/rooms/{room}/leave"), json!({})).ok();
        set("topic", json!({"topic": "open"}));
        set("power_levels", json!({"users": {&alice.id: 100}}));
        set("join_rules", json!({"join_rule": "public"}));
        peer.join(&daemon, &room, "bob");

        let content =
            |id: &str| peer.get(&daemon, &format!("/v1/event/{}", encoded(id))).ok()["pdus"][0]["content"].take();
        let join = content(join["event_id"].as_str().unwrap());
        assert_eq!((&join["join_authorised_via_users_server"], &join["displayname"]), (&json!(alice.id), &displayname));
        assert_eq!(content(&levels)["invite"], 30);
        assert_eq!(content(&topic), json!({}));
        let state = peer.get(&daemon, &format!("/v1/state/{}?event_id={}", encoded(&room), encoded(&levels))).ok();
        assert!(!state.to_string().contains("secret"), "{state}");
    }
}

#[test]
fn a_peer_knocks_and_withdraws() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, bob) = (daemon.register("alice"), peer.user("bob"));
    let rule = json!({"type": "m.room.join_rules", "content": {"join_rule": "knock"}});
    let room = alice.create_room(json!({"room_version": "12", "initial_state": [rule]}));
    for (version, verb) in [("v1", "knock"), ("v2", "leave")] {
        let mut made = peer.get(&daemon, &format!("/v1/make_{verb}/{}/{}?ver=12", encoded(&room), encoded(&bob))).ok();
        let Event { id, json, .. } = peer.sign("12", made["event"].take());
        peer.call(&daemon, "PUT", &format!("/{version}/send_{verb}/{}/{}", encoded(&room), encoded(&id)), json).ok();
        assert_eq!(membership(&alice, &room, &bob), verb);
    }
}

#[test]
fn a_peer_exchanges_a_third_party_invite_for_a_real_one() {
    let (daemon, peer, identity) = (Daemon::start(), Peer::start(), Peer::start());
    let (alice, bob) = (daemon.register("alice"), peer.user("bob"));
    let room = alice.create_room(json!({"room_version": "12"}));
    let key = identity.signer.public_key();
    identity.answer("/valid", |_| (200, json!({"valid": true})));
    let offer = json!({"display_name": "b...", "public_key": key, "key_validity_url": format!("https://{}/valid", identity.name)});
    alice.put(&format!("/rooms/{room}/state/m.room.third_party_invite/token"), offer).ok();
    let mut signed = serde_json::from_value(json!({"mxid": bob, "token": "token"})).unwrap();
    identity.signer.sign_json(&mut signed).unwrap();
    let signer = peer.signer.clone();
    peer.answer("/_matrix/federation/v2/invite/", move |heard| {
        let rules = weft_store::version::rules(&ruma::RoomVersionId::V12).unwrap();
        let invite = weft_event::Pdu::trusting(&serde_json::from_value(heard.json["event"].clone()).unwrap(), &rules);
        (200, json!({"event": signer.countersign(&invite.unwrap(), &rules).unwrap().json}))
    });
    let content = json!({"membership": "invite", "third_party_invite": {"display_name": "b...", "signed": signed}});
    let invite =
        json!({"type": "m.room.member", "room_id": room, "sender": alice.id, "state_key": bob, "content": content});
    peer.call(&daemon, "PUT", &format!("/v1/exchange_third_party_invite/{}", encoded(&room)), invite).ok();
    assert_eq!(membership(&alice, &room, &bob), "invite");
}

#[test]
fn a_rejected_event_has_no_state_to_ask_for() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let room = daemon.register("alice").create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let join = remote.join.clone();
    let rejected =
        remote.event(&[&join], json!({"type": "m.room.name", "state_key": "", "content": {"name": "Bob's"}}));
    peer.push(&daemon, &[&rejected], &[]).ok();
    for route in ["state", "state_ids"] {
        let ask = |id: &str| peer.get(&daemon, &format!("/v1/{route}/{}?event_id={}", encoded(&room), encoded(id)));
        ask(&join).ok();
        ask(&rejected.id).refused(404, "M_NOT_FOUND");
    }
}

#[test]
fn what_lacks_its_proof_is_refused_for_that() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let room = encoded(&daemon.register("alice").create_room(json!({"preset": "public_chat"})));
    let template = peer.get(&daemon, &format!("/v1/make_join/{room}/{}?ver=12", encoded(&peer.user("bob")))).ok();
    let path = format!("/v2/send_join/{room}/{}", encoded(&peer.sign("12", template["event"].clone()).id));
    peer.call(&daemon, "PUT", &path, template["event"].clone()).refused(403, "M_FORBIDDEN");

    daemon.anonymous().get("/_matrix/federation/v1/openid/userinfo").refused(401, "M_MISSING_TOKEN");
    let path = "/_matrix/federation/v1/publicRooms";
    let header = peer.authorization(&daemon.name, "GET", path, &Value::Null).replace(&peer.name, "a.test:http");
    let reply = crate::support::request("GET", &format!("{}{path}", daemon.url), &[("authorization", &header)], b"");
    reply.unwrap().refused(400, "M_UNAUTHORIZED");
}

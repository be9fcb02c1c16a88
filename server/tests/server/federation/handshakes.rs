//! Knocks, restricted joins, third-party invites and ACLs, between servers.

use serde_json::{Value, json};

use crate::support::{Daemon, Event, Peer, User, bodies, encoded, eventually};

const AUTHORISER: &str = "join_authorised_via_users_server";

fn member(viewer: &User, room: &str, user: &str) -> Value {
    viewer.get(&format!("/rooms/{room}/state/m.room.member/{user}")).ok()
}

fn ruled(creator: &User, rule: Value) -> String {
    creator.create_room(json!({"name": "Club", "initial_state": [{"type": "m.room.join_rules", "content": rule}]}))
}

fn restricted(creator: &User) -> (String, String) {
    let lobby = creator.create_room(json!({"preset": "public_chat"}));
    let rule = json!({"join_rule": "restricted", "allow": ["junk", {"type": "m.room_membership", "room_id": lobby}]});
    (lobby, ruled(creator, rule))
}

fn template(peer: &Peer, daemon: &Daemon, route: &str, room: &str, name: &str) -> Value {
    peer.get(daemon, &format!("/v1/{route}/{}/{}?ver=12", encoded(room), encoded(&peer.user(name)))).ok()["event"]
        .take()
}

fn path(route: &str, room: &str, event: &Event) -> String {
    format!("{route}/{}/{}", encoded(room), encoded(&event.id))
}

#[test]
fn a_knock_is_withdrawn_refused_and_accepted_from_here_and_from_afar() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let alice = one.register("alice");
    for bob in [one.register("bob"), two.register("bob")] {
        let knock = |room: &str| bob.post(&format!("/knock/{room}?via={}", one.name), json!({"reason": "please"}));
        knock(&alice.create_room(json!({}))).refused(403, "M_FORBIDDEN");
        let room = ruled(&alice, json!({"join_rule": "knock"}));
        assert_eq!(knock(&room).ok()["room_id"], room);
        assert_eq!(member(&alice, &room, &bob.id)["reason"], "please");
        let shown = bob.sync(&Value::Null)["rooms"]["knock"][&room]["knock_state"]["events"].take();
        assert!(shown.as_array().unwrap().iter().any(|event| event["content"]["name"] == "Club"), "{shown}");

        bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
        assert_eq!(member(&alice, &room, &bob.id)["membership"], "leave");

        knock(&room).ok();
        let waiting = bob.sync(&Value::Null);
        alice.post(&format!("/rooms/{room}/kick"), json!({"user_id": bob.id})).ok();
        eventually("the knock is refused", || bob.sync(&waiting), |sync| sync["rooms"]["leave"][&room].is_object());

        knock(&room).ok();
        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
        bob.post(&format!("/rooms/{room}/join"), json!({})).ok();
        assert_eq!(member(&alice, &room, &bob.id)["membership"], "join");
    }
}

#[test]
fn a_restricted_room_admits_the_members_of_its_lobby_through_whichever_server_can_vouch() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let alice = one.register("alice");
    let (lobby, room) = restricted(&alice);
    let levels = format!("/rooms/{room}/state/m.room.power_levels");
    alice.put(&levels, json!({"invite": 50})).ok();
    // By Dave's turn his server is in the room, but has nobody there who may invite.
    for user in [one.register("bob"), two.register("carol"), two.register("dave")] {
        user.post(&format!("/join/{room}?via={}", one.name), json!({})).refused(403, "M_FORBIDDEN");
        user.join(&lobby, &alice);
        let in_lobby = || alice.get(&format!("/rooms/{lobby}/state/m.room.member/{}", user.id)).status;
        eventually("the lobby has the join", in_lobby, |status| *status == 200);
        user.join(&room, &alice);
        assert_eq!(member(&alice, &room, &user.id)[AUTHORISER], alice.id);
        assert_eq!(member(&user, &room, &user.id)[AUTHORISER], alice.id);
    }
}

#[test]
fn send_join_countersigns_only_for_a_user_who_meets_the_conditions() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let (lobby, room) = restricted(&alice);
    peer.join(&daemon, &lobby, "bob");
    let honest = template(&peer, &daemon, "make_join", &room, "bob");
    let send = |event: Event| peer.call(&daemon, "PUT", &path("/v2/send_join", &room, &event), event.json);

    let mut outsider = honest.clone();
    (outsider["sender"], outsider["state_key"]) = (json!(peer.user("eve")), json!(peer.user("eve")));
    send(peer.sign("12", outsider)).refused(403, "M_FORBIDDEN");
    let mut altered = peer.sign("12", honest.clone());
    altered.json["content"]["displayname"] = json!("unhashed");
    send(altered).refused(400, "M_BAD_JSON");
    assert!(send(peer.sign("12", honest)).ok()["event"]["signatures"][&daemon.name].is_object());
}

#[test]
fn a_template_of_another_event_or_with_our_own_user_as_authoriser_is_not_signed() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = format!("!room:{}", peer.name);
    let honest = json!({
        "room_id": room, "type": "m.room.member", "sender": alice.id, "state_key": alice.id,
        "content": {"membership": "join"}, "prev_events": [], "auth_events": ["$create"], "depth": 1,
    });
    let is_signed_with = |field: &str, value: Value| {
        let mut event = honest.clone();
        event[field] = value;
        peer.answer("/_matrix/federation/v1/make_join", move |_| (200, json!({"room_version": "10", "event": event})));
        peer.answer("/_matrix/federation/v2/send_join", |_| (400, json!({"errcode": "M_INVALID_PARAM"})));
        alice.post(&format!("/join/{room}?via={}", peer.name), json!({})).refused(502, "M_UNKNOWN");
        !peer.heard("/_matrix/federation/v2/send_join").is_empty()
    };
    for (field, value) in [
        ("content", json!({"membership": "join", AUTHORISER: alice.id})),
        ("content", json!({"membership": "leave"})),
        ("room_id", json!("!other:a.test")),
        ("type", json!("m.room.name")),
        ("sender", json!(peer.user("bob"))),
        ("state_key", json!(peer.user("bob"))),
    ] {
        assert!(!is_signed_with(field, value), "{field}");
    }
    assert!(is_signed_with("depth", json!(2)));
}

#[test]
fn the_older_and_the_shorter_forms_of_the_handshakes_are_answered() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, bystander) = (daemon.register("alice"), daemon.register("bystander"));
    let room = alice.create_room(json!({"preset": "public_chat", "name": "Named"}));
    bystander.join(&room, &alice);
    let send = |route: &str, made_by: &str, query: &str| {
        let event = peer.sign("12", template(&peer, &daemon, made_by, &room, "bob"));
        peer.call(&daemon, "PUT", &(path(route, &room, &event) + query), event.json)
    };
    let has_bystander =
        |state: &Value| state.as_array().unwrap().iter().any(|event| event["state_key"] == bystander.id);

    let whole = send("/v1/send_join", "make_join", "").ok();
    assert!(whole[0] == 200 && has_bystander(&whole[1]["state"]), "{whole}");
    assert_eq!(send("/v1/send_leave", "make_leave", "").ok(), json!([200, {}]));
    assert_eq!(member(&alice, &room, &peer.user("bob"))["membership"], "leave");
    let partial = send("/v2/send_join", "make_join", "?omit_members=true").ok();
    assert!(partial["members_omitted"] == true && !has_bystander(&partial["state"]), "{partial}");
    assert_eq!(partial["servers_in_room"], json!([daemon.name]));
    send("/v1/invite", "make_join", "").refused(400, "M_BAD_JSON");
}

#[test]
fn a_third_party_invite_becomes_an_invite_once_the_identity_server_signs_for_it() {
    let (one, two, identity, impostor) = (Daemon::start(), Daemon::start(), Peer::start(), Peer::start());
    let (alice, bob, carol) = (one.register("alice"), two.register("bob"), one.register("carol"));
    let room = alice.create_room(json!({}));
    let offer = json!({"display_name": "b...", "public_key": identity.signer.public_key(), "key_validity_url": format!("https://{}/valid", identity.name)});
    alice.put(&format!("/rooms/{room}/state/m.room.third_party_invite/token"), offer).ok();
    let signed = |by: &Peer, user: &User| {
        let mut signed =
            serde_json::from_value(json!({"mxid": user.id, "token": "token", "sender": alice.id, "unknown": 1}))
                .unwrap();
        by.signer.sign_json(&mut signed).unwrap();
        json!(signed)
    };
    let bind = |signed: Value| {
        let mut body = json!({"medium": "email", "address": "bob@id.test", "mxid": bob.id});
        let mut invite = body.clone();
        (invite["room_id"], invite["sender"], invite["signed"]) = (json!(room), json!(alice.id), signed);
        body["invites"] = json!([invite]);
        let [by_spec, by_synapse] = ["PUT", "POST"]
            .map(|method| two.anonymous().call(method, "/_matrix/federation/v1/3pid/onbind", body.clone()));
        assert_eq!(by_spec.status, by_synapse.status);
        by_spec
    };
    bind(signed(&identity, &bob)).refused(403, "M_FORBIDDEN");
    for valid in [false, true] {
        identity.answer("/valid?public_key=", move |_| (200, json!({"valid": valid})));
        if !valid {
            bind(signed(&identity, &bob)).refused(403, "M_FORBIDDEN");
        }
    }
    bind(signed(&impostor, &bob)).refused(403, "M_FORBIDDEN");
    bind(signed(&identity, &carol)).refused(403, "M_FORBIDDEN");
    bind(signed(&identity, &bob)).ok();
    assert_eq!(member(&alice, &room, &bob.id)["third_party_invite"]["display_name"], "b...");
    bob.post(&format!("/rooms/{room}/join"), json!({})).ok();
    carol.post(&format!("/rooms/{room}/join"), json!({"third_party_signed": signed(&identity, &carol)})).ok();
    assert_eq!(member(&alice, &room, &carol.id)["membership"], "join");
}

#[test]
fn an_unsigned_invite_does_not_pass_as_a_redacted_third_party_one() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat", "room_version": "10"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let (join, eve) = (remote.join.clone(), peer.user("eve"));
    let fields =
        json!({"type": "m.room.member", "sender": alice.id, "state_key": eve, "content": {"membership": "invite"}});
    let mut forged = remote.event(&[&join], fields);
    forged.json["content"]["third_party_invite"] = json!({});
    assert!(peer.push(&daemon, &[&forged], &[]).ok()["pdus"][&forged.id]["error"].is_string());
    alice.get(&format!("/rooms/{room}/state/m.room.member/{eve}")).refused(404, "M_NOT_FOUND");
}

#[test]
fn an_acl_shuts_a_server_out_of_every_route_of_the_room() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let join = remote.join.clone();
    let message = remote.message(&[&join], "blocked");
    let (id, at, user) = (encoded(&room), encoded(&join), encoded(&remote.user));
    let reads = [
        format!("/v1/make_join/{id}/{user}?ver=12"),
        format!("/v1/make_leave/{id}/{user}"),
        format!("/v1/state/{id}?event_id={at}"),
        format!("/v1/state_ids/{id}?event_id={at}"),
        format!("/v1/event/{at}"),
        format!("/v1/event_auth/{id}/{at}"),
        format!("/v1/backfill/{id}?v={at}&limit=1"),
        format!("/v1/timestamp_to_event/{id}?ts=0&dir=f"),
    ];
    reads.iter().for_each(|path| drop(peer.get(&daemon, path).ok()));
    alice.put(&format!("/rooms/{room}/state/m.room.server_acl"), json!({"allow": ["*"], "deny": ["127.0.0.?"]})).ok();

    reads.iter().for_each(|path| drop(peer.get(&daemon, path).refused(403, "M_FORBIDDEN")));
    let invite = json!({"room_version": "12", "event": message.json, "invite_room_state": []});
    let sends = ["/v2/send_join", "/v1/send_join", "/v2/send_leave", "/v1/send_knock"]
        .map(|route| (route, message.json.clone()));
    for (route, body) in sends.into_iter().chain([("/v2/invite", invite)]) {
        peer.call(&daemon, "PUT", &path(route, &room, &message), body).refused(403, "M_FORBIDDEN");
    }
    let typing = json!({"edu_type": "m.typing", "content": {"room_id": room, "user_id": remote.user, "typing": true}});
    assert!(peer.push(&daemon, &[&message], &[typing]).ok()["pdus"][&message.id]["error"].is_string());
    assert!(!alice.sync(&Value::Null).to_string().contains("m.typing"));
    assert_eq!(bodies(&alice.history(&room)), [""; 0]);
}

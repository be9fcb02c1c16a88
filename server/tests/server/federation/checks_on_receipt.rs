//! What a daemon makes of a peer's requests and PDUs: signatures, hashes, rejection and soft failure.

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, User, bodies, encoded, request, strings};

fn public_room(daemon: &Daemon) -> (User, String) {
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    (alice, room)
}

#[test]
fn a_peer_joins_and_talks_in_every_room_version() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    for version in 1..=12 {
        let id = alice.create_room(json!({"preset": "public_chat", "room_version": version.to_string()}));
        let mut room = peer.join(&daemon, &id, "bob");
        let question = alice.say(&id, "there?");
        peer.await_received("pdus", |pdu| pdu["room_id"] == *id && pdu["content"]["body"] == "there?");
        let answer = room.message(&[&question], "here");
        room.push(&[&answer]);
        assert_eq!(bodies(&alice.history(&id)), ["there?", "here"]);
    }
    let sent = &peer.heard("/_matrix/federation/v1/send/")[0];
    assert_eq!(sent.method, "PUT");
    assert!(sent.headers["authorization"].to_str().unwrap().starts_with("X-Matrix "));
}

#[test]
fn a_request_with_a_bad_signature_is_unauthorized_and_changes_nothing() {
    let (daemon, peer, other) = (Daemon::start(), Peer::start(), Peer::start());
    let (alice, id) = public_room(&daemon);
    let mut room = peer.join(&daemon, &id, "bob");
    let message = room.message(&[&room.join.clone()], "signed");
    let (path, body) = peer.transaction(&[&message], &[]);
    let good = peer.authorization(&daemon.name, "PUT", &path, &body);
    let send = |header: &str| {
        request("PUT", &format!("{}{path}", daemon.url), &[("authorization", header)], body.to_string().as_bytes())
    };
    for bad in [
        "Bearer token".to_owned(),
        good.replace("ed25519:peer", "ed25519:unpublished"),
        other.authorization(&daemon.name, "PUT", &path, &body).replace(&other.name, &peer.name),
        peer.authorization(&other.name, "PUT", &path, &body),
        peer.authorization(&other.name, "PUT", &path, &body).replace(&other.name, &daemon.name),
        peer.authorization(&daemon.name, "POST", &path, &body),
        peer.authorization(&daemon.name, "PUT", &format!("{path}0"), &body),
        peer.authorization(&daemon.name, "PUT", &path, &peer.transaction(&[], &[]).1),
        peer.authorization(&daemon.name, "PUT", &path, &Value::Null),
    ] {
        send(&bad).unwrap().refused(401, "M_UNAUTHORIZED");
    }
    assert_eq!(bodies(&alice.history(&id)), [""; 0]);
    send(&good).unwrap().ok();
    assert_eq!(bodies(&alice.history(&id)), ["signed"]);
}

#[test]
fn a_pdu_with_a_bad_signature_gets_an_error_and_spoils_neither_its_transaction_nor_its_id() {
    let (daemon, peer, other) = (Daemon::start(), Peer::start(), Peer::start());
    let (alice, id) = public_room(&daemon);
    let mut room = peer.join(&daemon, &id, "bob");
    let join = room.join.clone();
    let (genuine, bystander) = (room.message(&[&join], "genuine"), room.message(&[&join], "bystander"));
    let by_other = other.sign(&room.version, genuine.json.clone()).json["signatures"][&other.name].clone();
    for signatures in
        [json!({}), bystander.json["signatures"].clone(), json!({&other.name: by_other}), json!({&peer.name: by_other})]
    {
        let mut forged = genuine.clone();
        forged.json["signatures"] = signatures;
        let results = peer.push(&daemon, &[&forged, &bystander], &[]).ok();
        assert!(results["pdus"][&genuine.id]["error"].is_string(), "{results}");
        assert_eq!(bodies(&alice.history(&id)), ["bystander"]);
        peer.get(&daemon, &format!("/v1/event/{}", encoded(&genuine.id))).refused(404, "M_NOT_FOUND");
    }
    room.push(&[&genuine]);
    assert_eq!(bodies(&alice.history(&id)), ["bystander", "genuine"]);
}

#[test]
fn a_pdu_whose_content_was_altered_arrives_redacted() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, id) = public_room(&daemon);
    let mut room = peer.join(&daemon, &id, "bob");
    let mut message = room.message(&[&room.join.clone()], "as signed");
    message.json["content"]["body"] = json!("altered");
    room.push(&[&message]);
    assert_eq!(alice.get(&format!("/rooms/{id}/event/{}", encoded(&message.id))).ok()["content"], json!({}));
}

#[test]
fn a_rejected_event_is_not_shown_and_sets_no_state_but_its_child_is_accepted() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, id) = public_room(&daemon);
    let mut room = peer.join(&daemon, &id, "bob");
    let name = json!({"type": "m.room.name", "state_key": "", "content": {"name": "Bob's"}});
    let rejected = room.event(&[&room.join.clone()], name);
    let child = room.message(&[&rejected.id], "after");
    peer.push(&daemon, &[&rejected, &child], &[]).ok();

    assert_eq!(bodies(&alice.history(&id)), ["after"]);
    alice.get(&format!("/rooms/{id}/event/{}", encoded(&rejected.id))).refused(404, "M_NOT_FOUND");
    alice.get(&format!("/rooms/{id}/state/m.room.name")).refused(404, "M_NOT_FOUND");
    let next = alice.say(&id, "next");
    assert_eq!(strings(&room.learn(&next)["prev_events"]), [child.id].into());
}

#[test]
fn an_event_that_dodges_a_ban_soft_fails_and_is_neither_shown_nor_built_on() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, id) = public_room(&daemon);
    let mut room = peer.join(&daemon, &id, "bob");
    let carol = peer.join(&daemon, &id, "carol");
    alice.post(&format!("/rooms/{id}/ban"), json!({"user_id": room.user})).ok();
    let after_ban = alice.say(&id, "banned");
    let dodge = room.message(&[&carol.join], "dodge");
    room.push(&[&dodge]);

    let next = alice.say(&id, "next");
    assert_eq!(strings(&room.learn(&next)["prev_events"]), [after_ban].into());
    // It is kept, so an event that cites it needs nothing fetched.
    let content = json!({"msgtype": "m.text", "body": "merge"});
    let merge =
        room.event(&[&dodge.id, &next], json!({"sender": carol.user, "type": "m.room.message", "content": content}));
    room.push(&[&merge]);
    assert_eq!(bodies(&alice.history(&id)), ["banned", "next", "merge"]);
    assert!(peer.heard("/_matrix/federation/v1/get_missing_events").is_empty());
}

#[test]
fn parents_that_were_never_pushed_are_fetched_from_the_sender() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, id) = public_room(&daemon);
    let mut room = peer.join(&daemon, &id, "bob");
    let skipped = room.message(&[&room.join.clone()], "skipped");
    let pushed = room.message(&[&skipped.id], "pushed");
    peer.answer("/_matrix/federation/v1/get_missing_events", move |_| (200, json!({"events": [skipped.json]})));
    room.push(&[&pushed]);
    assert_eq!(bodies(&alice.history(&id)), ["skipped", "pushed"]);
}

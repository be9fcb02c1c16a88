//! Rooms with a policy server, which a peer plays.

use serde_json::{Value, json};
use weft_event::Signer;
use weft_store::version;

use crate::support::{Daemon, Peer, User, bodies, encoded};

const SIGN: &str = "/_matrix/policy/v1/sign";
const KEY: &str = "ed25519:policy_server";

fn signer(peer: &Peer, seed: u8) -> Signer {
    Signer::new(peer.name.parse().unwrap(), "policy_server", &[seed; 32]).unwrap()
}

fn signature(signer: &Signer, event: &Value) -> Value {
    let rules = version::rules(&version::DEFAULT).unwrap();
    let signed = signer.sign_new_event(serde_json::from_value(event.clone()).unwrap(), &rules).unwrap();
    serde_json::from_str::<Value>(signed.json.get()).unwrap()["signatures"][signer.name().as_str()][KEY].take()
}

/// Signs whatever does not mention spam.
fn police(peer: &Peer, seed: u8) {
    let signer = signer(peer, seed);
    peer.answer(SIGN, move |heard| {
        if heard.json.to_string().contains("spam") {
            return (400, json!({"errcode": "M_FORBIDDEN", "error": "That is spam."}));
        }
        (200, json!({signer.name().as_str(): {KEY: signature(&signer, &heard.json)}}))
    });
}

fn policed_room(daemon: &Daemon, peer: &Peer) -> (User, String) {
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let policy = json!({"via": peer.name, "public_keys": {"ed25519": signer(peer, 1).public_key()}});
    alice.put(&format!("/rooms/{room}/state/m.room.policy"), policy).ok();
    police(peer, 1);
    (alice, room)
}

#[test]
fn a_local_event_is_sent_only_with_the_policy_servers_signature() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = policed_room(&daemon, &peer);
    let say = |body: &str| alice.send(&room, "m.room.message", json!({"msgtype": "m.text", "body": body}));
    say("spam, while the policy server is not in the room").ok();
    peer.join(&daemon, &room, "policy");

    assert_eq!(say("spam").refused(400, "M_FORBIDDEN")["error"], "That is spam.");
    let once = || alice.put(&format!("/rooms/{room}/send/m.room.message/again"), json!({"body": "ham"})).ok();
    assert_eq!((once(), peer.heard(SIGN).len()), (once(), 2));
    let sent = peer.await_received("pdus", |pdu| pdu["content"]["body"] == "ham");
    assert_eq!(sent["signatures"][&peer.name][KEY], signature(&signer(&peer, 1), &sent));
    let spammer = daemon.register("spammer");
    spammer.post(&format!("/rooms/{room}/join"), json!({})).refused(400, "M_FORBIDDEN");
    for invitee in [spammer.id, peer.user("spammer")] {
        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": invitee})).refused(400, "M_FORBIDDEN");
    }
    assert!(peer.heard("/_matrix/federation/v2/invite").is_empty());
    let carol = daemon.register("carol");
    carol.join(&room, &alice);

    police(&peer, 2);
    say("under another key").refused(403, "M_FORBIDDEN");
    peer.answer(SIGN, |_| (503, json!({})));
    say("while it is down").refused(502, "M_UNKNOWN");
    carol.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    alice.put(&format!("/rooms/{room}/state/m.room.policy"), json!({})).ok();
    say("free").ok();
    assert_eq!(bodies(&alice.history(&room))[1..], ["ham", "free"]);
}

#[test]
fn a_delayed_event_needs_the_signature_too() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = policed_room(&daemon, &peer);
    peer.join(&daemon, &room, "policy");
    for (body, ms) in [("spam", 1), ("ham", 50)] {
        let path = format!("/rooms/{room}/send/m.room.message/{body}?org.matrix.msc4140.delay={ms}");
        alice.put(&path, json!({"body": body})).ok();
    }
    let sent = peer.await_received("pdus", |pdu| pdu["content"]["body"] == "ham");
    assert_eq!(sent["signatures"][&peer.name][KEY], signature(&signer(&peer, 1), &sent));
    assert_eq!(bodies(&alice.history(&room)), ["ham"]);
}

#[test]
fn a_remote_event_that_the_policy_server_will_not_sign_soft_fails() {
    let (daemon, policy, peer) = (Daemon::start(), Peer::start(), Peer::start());
    let (alice, room) = policed_room(&daemon, &policy);
    policy.join(&daemon, &room, "policy");
    let path = format!("/v1/make_join/{}/{}?ver=12", encoded(&room), encoded(&peer.user("spammer")));
    let join = peer.sign("12", peer.get(&daemon, &path).ok()["event"].take());
    let path = format!("/v2/send_join/{}/{}", encoded(&room), encoded(&join.id));
    peer.call(&daemon, "PUT", &path, join.json).refused(400, "M_FORBIDDEN");
    let mut remote = peer.join(&daemon, &room, "bob");

    let mut signed = remote.message(&[&remote.join.clone()], "signed");
    signed.json["signatures"][&policy.name] = json!({KEY: signature(&signer(&policy, 1), &signed.json)});
    let mut spam = remote.message(&[&signed.id], "spam");
    spam.json["signatures"][&policy.name] = signed.json["signatures"][&policy.name].clone();
    let unsigned = remote.message(&[&spam.id], "unsigned");
    let before = policy.heard(SIGN).len();
    remote.push(&[&signed, &spam, &unsigned]);
    assert_eq!(bodies(&alice.history(&room)), ["signed", "unsigned"]);
    assert_eq!(bodies(&policy.heard(SIGN).drain(before..).map(|heard| heard.json).collect()), ["spam", "unsigned"]);
    peer.get(&daemon, &format!("/v1/event/{}", encoded(&spam.id))).ok();
}

//! Delivery to other servers: the size of transactions, retries, and peers that are down, slow or fussy.

use std::{
    collections::BTreeSet,
    sync::{Mutex, mpsc},
};

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, User, bodies, encoded, eventually};

const SEND: &str = "/_matrix/federation/v1/send/";

/// A room with `peer` in it, which is owed nothing.
fn shared_room(daemon: &Daemon, peer: &Peer) -> (User, String) {
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    peer.join(daemon, &room, "bob");
    alice.say(&room, "first");
    await_body(peer, "first");
    (alice, room)
}

fn await_body(peer: &Peer, body: &str) {
    peer.await_received("pdus", |pdu| pdu["content"]["body"] == body);
}

fn await_attempts(peer: &Peer, more: usize) {
    let enough = peer.heard(SEND).len() + more;
    eventually("the link tries again", || peer.heard(SEND).len(), |count| *count >= enough);
}

fn ping(sender: &User, to: &str, number: usize, content: Value) -> crate::support::Reply {
    sender.put(&format!("/sendToDevice/test.ping/{number}"), json!({"messages": {to: {"*": content}}}))
}

#[test]
fn a_backlog_goes_out_in_order_in_full_transactions_and_a_retry_is_the_same_request() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = shared_room(&daemon, &peer);
    peer.answer(SEND, |_| (503, json!({})));
    let start = peer.heard(SEND).len();
    let said: Vec<String> = (0..110).map(|number| number.to_string()).collect();
    said.iter().for_each(|body| drop(alice.say(&room, body)));
    (0..210).for_each(|number| drop(ping(&alice, &peer.user("bob"), number, json!({"number": number})).ok()));
    await_attempts(&peer, 2);
    // An answer need not list the PDUs.
    peer.answer(SEND, |_| (200, json!({})));
    peer.await_received("edus", |edu| edu["content"]["messages"][peer.user("bob")]["*"]["number"] == 209);

    let mut sent: Vec<_> = peer.heard(SEND).drain(start..).map(|heard| (heard.path, heard.json)).collect();
    assert!(sent[0] == sent[1] && sent[1] == sent[2], "{:?}", &sent[..3]);
    sent.dedup();
    assert_eq!(sent.iter().map(|(path, _)| path).collect::<BTreeSet<_>>().len(), sent.len());
    let longest = |list: &str| sent.iter().filter_map(|(_, body)| Some(body[list].as_array()?.len())).max();
    assert_eq!((longest("pdus"), longest("edus")), (Some(50), Some(100)));
    assert_eq!(sent.iter().flat_map(|(_, body)| bodies(&body["pdus"])).collect::<Vec<_>>(), said);
}

#[test]
fn a_peer_that_does_not_answer_has_one_transaction_in_flight_and_delays_no_other() {
    let (daemon, slow, quick) = (Daemon::start(), Peer::start(), Peer::start());
    let (alice, room) = shared_room(&daemon, &slow);
    let (release, released) = mpsc::channel::<()>();
    let (released, before) = (Mutex::new(released), slow.heard(SEND).len());
    slow.answer(SEND, move |_| {
        let _ = released.lock().unwrap().recv();
        (200, json!({"pdus": {}}))
    });
    quick.join(&daemon, &room, "carol");
    for body in ["one", "two", "three"] {
        alice.say(&room, body);
        await_body(&quick, body);
    }
    assert!(slow.heard(SEND).len() <= before + 1);
    drop(release);
    await_body(&slow, "three");
}

#[test]
fn a_link_takes_in_while_its_sending_hangs_and_sends_while_its_intake_does() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut theirs = peer.join(&daemon, &room, "bob");
    let hang = |path: &str, answer: Value| {
        let (release, released) = mpsc::channel::<()>();
        let released = Mutex::new(released);
        peer.answer(path, move |_| {
            let _ = released.lock().unwrap().recv();
            (200, answer.clone())
        });
        release
    };
    let first = alice.say(&room, "first");
    await_body(&peer, "first");
    let release = hang(SEND, json!({"pdus": {}}));
    alice.say(&room, "hangs");
    await_body(&peer, "hangs");
    let taken = theirs.message(&[&first], "taken");
    theirs.push(&[&taken]);
    assert!(bodies(&alice.history(&room)).contains(&"taken".to_owned()));
    drop(release);

    let missing = theirs.message(&[&taken.id], "missing");
    let late = theirs.message(&[&missing.id], "late");
    let path = "/_matrix/federation/v1/get_missing_events/";
    let release = hang(path, json!({"events": [missing.json]}));
    std::thread::scope(|scope| {
        let pushing = scope.spawn(|| peer.push(&daemon, &[&late], &[]).ok());
        eventually("the intake asks for the gap", || peer.heard(path).len(), |count| *count > 0);
        alice.say(&room, "meanwhile");
        await_body(&peer, "meanwhile");
        assert!(!pushing.is_finished());
        drop(release);
    });
    alice.await_message(&room, "late");
}

#[test]
fn an_item_that_a_peer_refuses_is_the_only_one_that_it_misses() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = shared_room(&daemon, &peer);
    // While it refuses everything, as a proxy that is set up wrongly does, nothing is given up.
    peer.answer(SEND, |_| (400, json!({})));
    for body in ["a", "b", "poison", "c", "d"] {
        alice.say(&room, body);
    }
    await_attempts(&peer, 4);
    let (taken, seen) = mpsc::channel();
    peer.answer(SEND, move |heard| {
        let bodies = bodies(&heard.json["pdus"]);
        if bodies.iter().any(|body| body == "poison") {
            return (413, json!({}));
        }
        bodies.into_iter().for_each(|body| taken.send(body).unwrap());
        (200, json!({"pdus": {}}))
    });
    let mut taken = Vec::new();
    let look = || {
        taken.extend(seen.try_iter());
        taken.clone()
    };
    assert_eq!(eventually("the last one arrives", look, |taken| taken.contains(&"d".to_owned())), ["a", "b", "c", "d"]);
}

#[test]
fn a_peer_that_was_down_gets_only_the_last_word_on_who_types() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = shared_room(&daemon, &peer);
    peer.answer(SEND, |_| (503, json!({})));
    alice.say(&room, "stuck");
    await_body(&peer, "stuck");
    for typing in [true, false].repeat(5) {
        alice.put(&format!("/rooms/{room}/typing/{}", encoded(&alice.id)), json!({"typing": typing})).ok();
    }
    alice.say(&room, "last");
    await_attempts(&peer, 2);
    peer.answer(SEND, |_| (200, json!({"pdus": {}})));
    await_body(&peer, "last");
    let typing = peer.received("edus").into_iter().filter(|edu| edu["edu_type"] == "m.typing");
    assert_eq!(typing.map(|edu| edu["content"]["typing"].clone()).collect::<Vec<_>>(), [false]);
}

#[test]
fn a_message_that_no_transaction_could_carry_is_refused_and_not_lost() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    ping(&alice, &peer.user("bob"), 0, json!({"level": 0.5})).refused(400, "M_BAD_JSON");
    ping(&alice, &alice.id, 1, json!({"level": 0.5})).ok();
}

#[test]
fn a_private_address_is_not_dialled_unless_it_is_listed() {
    let (daemon, peer) = (Daemon::with("federation.allow_networks = []"), Peer::start());
    let answer = daemon.register("alice").post(&format!("/join/!room:{0}?via={0}", peer.name), json!({}));
    assert!(answer.refused(502, "M_UNKNOWN")["error"].as_str().unwrap().contains("federation.allow_networks"));
    peer.push(&daemon, &[], &[]).refused(401, "M_UNAUTHORIZED");
    assert!(peer.heard("/").is_empty());
}

#[test]
fn an_answer_of_tens_of_megabytes_is_taken() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let answer = json!({"room_id": "!room:a.test", "servers": ["a.test"], "padding": "x".repeat(20 << 20)});
    peer.answer("/_matrix/federation/v1/query/directory", move |_| (200, answer.clone()));
    let found = daemon.register("alice").get(&format!("/directory/room/%23room:{}", peer.name)).ok();
    assert_eq!(found["room_id"], "!room:a.test");
}

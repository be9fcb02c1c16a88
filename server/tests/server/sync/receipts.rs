//! Read receipts and read markers.

use serde_json::{Value, json};

use super::{content, ephemeral, items, pair};
use crate::support::{Daemon, Peer, Reply, User, encoded, eventually};

fn read(user: &User, room: &str, kind: &str, event: &str, body: Value) -> Reply {
    user.post(&format!("/rooms/{room}/receipt/{kind}/{}", encoded(event)), body)
}

#[test]
fn a_private_receipt_reaches_only_its_user_and_none_moves_back() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let [old, new, newest] = ["old", "new", "newest"].map(|body| alice.say(&room, body));
    let (alices, bobs) = (alice.sync(&Value::Null), bob.sync(&Value::Null));
    let markers = json!({"m.fully_read": old, "m.read": new, "m.read.private": newest});
    bob.post(&format!("/rooms/{room}/read_markers"), markers).ok();
    read(&bob, &room, "m.read", &old, json!({})).ok();

    let next = alice.sync(&alices);
    let seen = ephemeral(&next, &room, "m.receipt");
    assert_eq!(seen.as_object().unwrap().keys().collect::<Vec<_>>(), [&new]);
    assert!(seen[&new]["m.read"][&bob.id]["ts"].is_u64());
    assert_eq!(alice.sync(&next)["rooms"], json!({}));
    let own = bob.sync(&bobs);
    assert!(ephemeral(&own, &room, "m.receipt")[&newest]["m.read.private"][&bob.id].is_object());
    assert_eq!(
        content(&own["rooms"]["join"][&room]["account_data"]["events"], "m.fully_read"),
        json!({"event_id": old})
    );
}

#[test]
fn threaded_and_unthreaded_receipts_on_one_event_both_arrive() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let event = alice.say(&room, "root");
    read(&bob, &room, "m.read", &event, json!({"thread_id": "main"})).ok();
    read(&bob, &room, "m.read", &event, json!({})).ok();
    let sync = alice.sync(&Value::Null);
    let receipts = items(&sync["rooms"]["join"][&room]["ephemeral"]["events"]);
    let threads: Vec<_> = receipts.map(|receipt| &receipt["content"][&event]["m.read"][&bob.id]["thread_id"]).collect();
    assert_eq!(threads, [&Value::Null, &json!("main")]);
}

#[test]
fn a_receipt_needs_a_member_an_event_a_type_and_a_thread_that_exist() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let event = alice.say(&room, "hello");
    read(&daemon.register("carol"), &room, "m.read", &event, json!({})).refused(403, "M_FORBIDDEN");
    read(&bob, &room, "m.read", "$unknown", json!({})).refused(404, "M_NOT_FOUND");
    read(&bob, &room, "m.skimmed", &event, json!({})).refused(400, "M_INVALID_PARAM");
    read(&bob, &room, "m.read", &event, json!({"thread_id": ""})).refused(400, "M_INVALID_PARAM");
    read(&bob, &room, "m.fully_read", &event, json!({"thread_id": event})).refused(400, "M_INVALID_PARAM");
    assert_eq!(ephemeral(&alice.sync(&Value::Null), &room, "m.receipt"), Value::Null);
}

#[test]
fn public_receipts_federate_and_a_peer_speaks_only_for_its_own_members() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, bob, id) = pair(&daemon, &daemon);
    let room = peer.join(&daemon, &id, "carol");
    let event = alice.say(&id, "hello");
    read(&bob, &id, "m.read.private", &event, json!({})).ok();
    read(&bob, &id, "m.read", &event, json!({"thread_id": "main"})).ok();
    let sent = peer.await_received("edus", |edu| edu["edu_type"] == "m.receipt");
    assert_eq!(sent["content"][&id]["m.read"][&bob.id]["event_ids"], json!([event]));
    assert_eq!(sent["content"][&id]["m.read"][&bob.id]["data"]["thread_id"], "main");
    assert!(!json!(peer.received("edus")).to_string().contains("private"));

    let (first, receipt) = (alice.sync(&Value::Null), json!({"event_ids": [event], "data": {"ts": 5}}));
    let readers = json!({&room.user: receipt, &alice.id: receipt, peer.user("outsider"): receipt, peer.user("odd"): 1});
    peer.push(&daemon, &[], &[json!({"edu_type": "m.receipt", "content": {&id: {"m.read": readers}}})]).ok();
    let seen = eventually("it arrives", || ephemeral(&alice.sync(&first), &id, "m.receipt"), Value::is_object);
    assert_eq!(seen, json!({&event: {"m.read": {&room.user: {"ts": 5}}}}));
}

#[test]
fn the_fully_read_marker_only_moves_forward_by_either_route() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let [old, new, newest] = ["old", "new", "newest"].map(|body| alice.say(&room, body));
    let marker =
        || bob.get(&format!("/user/{}/rooms/{room}/account_data/m.fully_read", bob.id)).ok()["event_id"].take();
    read(&bob, &room, "m.fully_read", &new, json!({})).ok();
    read(&bob, &room, "m.fully_read", &old, json!({})).ok();
    bob.post(&format!("/rooms/{room}/read_markers"), json!({"m.fully_read": old, "m.read": newest})).ok();
    assert_eq!(marker(), new);
    read(&bob, &room, "m.fully_read", &newest, json!({})).ok();
    assert_eq!(marker(), newest);
}

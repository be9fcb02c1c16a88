//! To-device messages.

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, User, bodies, eventually};

fn send(sender: &User, txn: &str, user: &str, device: &str) {
    sender.put(&format!("/sendToDevice/m.test/{txn}"), json!({"messages": {user: {device: {"body": txn}}}})).ok();
}

fn messages(sync: &Value) -> Vec<String> {
    bodies(&sync["to_device"]["events"])
}

#[test]
fn messages_come_in_order_and_stay_until_acknowledged() {
    let mut daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let start = bob.sync(&Value::Null);
    let sent: Vec<_> = (0..130).map(|number| number.to_string()).collect();
    sent.iter().chain(&sent[..3]).for_each(|txn| send(&alice, txn, &bob.id, &bob.device));
    assert_eq!(messages(&bob.sync(&start)), sent[..100]);
    daemon.restart();
    let first = bob.sync(&start);
    assert_eq!(messages(&first), sent[..100]);
    assert_eq!(
        first["to_device"]["events"][0],
        json!({"sender": alice.id, "type": "m.test", "content": {"body": "0"}})
    );
    assert_eq!(messages(&bob.sync(&first)), sent[100..]);
    let second = bob.sync(&first);
    assert_eq!(messages(&second), sent[100..]);
    assert!(messages(&bob.sync(&second)).is_empty());
    assert!(messages(&bob.sync(&Value::Null)).is_empty());
}

#[test]
fn a_message_wakes_the_devices_that_it_names_and_no_other() {
    let daemon = Daemon::start();
    let (alice, phone, laptop) = (daemon.register("alice"), daemon.register("bob"), daemon.log_in("bob"));
    let poll = format!("/sync?timeout=50000&since={}", laptop.sync(&Value::Null)["next_batch"].as_str().unwrap());
    let woken = std::thread::scope(|scope| {
        let waiting = scope.spawn(|| laptop.get(&poll).ok());
        send(&alice, "one", &phone.id, &phone.device);
        send(&alice, "all", &phone.id, "*");
        waiting.join().unwrap()
    });
    assert_eq!(messages(&woken), ["all"]);
    assert_eq!(messages(&phone.sync(&Value::Null)), ["one", "all"]);
}

#[test]
fn a_bad_message_is_refused_with_its_whole_request() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let with = |content: Value| json!({"messages": {&alice.id: {&alice.device: {"body": "good"}, "*": content}}});
    alice.put("/sendToDevice/m.test/1", with(json!(7))).refused(400, "M_BAD_JSON");
    alice.put("/sendToDevice/m.test/1", with(json!({"body": "x".repeat(70_000)}))).refused(413, "M_TOO_LARGE");
    send(&alice, "1", &alice.id, "*");
    assert_eq!(messages(&alice.sync(&Value::Null)), ["1"]);
}

#[test]
fn a_peers_message_is_on_disk_before_the_200_and_counts_once() {
    let (mut daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let edu = |sender: &str, id: &str| {
        let messages = json!({&alice.id: {"*": {"body": id}}});
        json!({"edu_type": "m.direct_to_device", "content": {"sender": sender, "type": "m.test", "message_id": id, "messages": messages}})
    };
    let bob = peer.user("bob");
    peer.push(&daemon, &[], &[edu(&bob, "first")]).ok();
    daemon.restart();
    assert_eq!(messages(&alice.sync(&Value::Null)), ["first"]);
    peer.push(&daemon, &[], &[edu(&bob, "first"), edu(&alice.id, "forged"), edu(&bob, "second")]).ok();
    assert_eq!(messages(&alice.sync(&Value::Null)), ["first", "second"]);
}

#[test]
fn messages_cross_to_a_server_that_was_down() {
    let (mut one, mut two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    two.kill();
    ["1", "2", "3"].iter().for_each(|txn| send(&alice, txn, &bob.id, &bob.device));
    one.restart();
    two.restart();
    eventually("all three arrive", || messages(&bob.sync(&Value::Null)), |seen| *seen == ["1", "2", "3"]);
}

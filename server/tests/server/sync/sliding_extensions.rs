//! The extensions of sliding sync.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{
    content, items, pair, set_typing,
    sliding::{Slider, window},
    woken_by,
};
use crate::support::Daemon;

fn extended(count: usize) -> Value {
    let (mut request, on) = (window(count), json!({"enabled": true}));
    request["extensions"] = json!({"account_data": on, "receipts": on, "typing": on});
    request
}

#[test]
fn account_data_receipts_and_typing_each_wake_a_poll() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let event = alice.say(&room, "hello");
    let mut slider = Slider::new(&alice, "list");
    assert!(content(&slider.next(extended(5))["extensions"]["account_data"]["global"], "m.push_rules").is_object());
    let mut after = |act: &dyn Fn()| woken_by(|| slider.poll(extended(5), 60_000), act)["extensions"].take();

    let got = after(&|| drop(alice.put(&format!("/user/{}/account_data/org.example", alice.id), json!({})).ok()));
    assert_eq!(got["account_data"]["global"], json!([{"type": "org.example", "content": {}}]));
    let got = after(&|| drop(alice.put(&format!("/user/{}/rooms/{room}/tags/u.work", alice.id), json!({})).ok()));
    assert_eq!(content(&got["account_data"]["rooms"][&room], "m.tag"), json!({"tags": {"u.work": {}}}));
    let got = after(&|| drop(bob.post(&format!("/rooms/{room}/read_markers"), json!({"m.read": event})).ok()));
    assert!(got["receipts"]["rooms"][&room]["content"][&event]["m.read"][&bob.id].is_object());
    for users in [vec![&bob.id], vec![]] {
        let got = after(&|| set_typing(&bob, &room, json!({"typing": !users.is_empty()})));
        assert_eq!(got, json!({"typing": {"rooms": {&room: {"type": "m.typing", "content": {"user_ids": users}}}}}));
    }
}

#[test]
fn a_room_gets_its_extensions_once_it_is_in_their_scope() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    alice.create_room(json!({}));
    let mut slider = Slider::new(&alice, "list");
    slider.next(extended(1));
    alice.put(&format!("/user/{}/rooms/{room}/tags/u.work", alice.id), json!({})).ok();
    assert_eq!(slider.next(extended(1))["extensions"], json!({}));
    let mut unscoped = extended(2);
    unscoped["extensions"]["account_data"]["lists"] = json!([]);
    assert_eq!(slider.next(unscoped)["extensions"], json!({}));
    assert!(slider.next(extended(2))["extensions"]["account_data"]["rooms"][&room].is_array());
}

fn encryption_only(since: &Value) -> Value {
    json!({"extensions": {"e2ee": {"enabled": true}, "to_device": {"enabled": true, "limit": 2, "since": since}}})
}

#[test]
fn the_to_device_token_outlives_pos_and_messages_stay_until_it_passes_them() {
    let daemon = Daemon::start();
    let (alice, bob, _) = pair(&daemon, &daemon);
    for number in 0..3 {
        let messages = json!({"messages": {&alice.id: {&alice.device: {"n": number}}}});
        bob.put(&format!("/sendToDevice/org.example/{number}"), messages).ok();
    }
    let fetch = |since: &Value| {
        let mut inbox =
            Slider::new(&alice, "encryption").next(encryption_only(since))["extensions"]["to_device"].take();
        (
            Value::from_iter(items(&inbox["events"]).map(|event| event["content"]["n"].clone())),
            inbox["next_batch"].take(),
        )
    };
    assert_eq!(fetch(&json!("another server's")).0, json!([0, 1]));
    let (first, token) = fetch(&Value::Null);
    assert_eq!([first, fetch(&token).0, fetch(&Value::Null).0], [json!([0, 1]), json!([2]), json!([2])]);
}

#[test]
fn an_encryption_connection_wakes_for_devices_and_not_for_typing() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let (mut slider, request) = (Slider::new(&alice, "encryption"), encryption_only(&Value::Null));
    let keys = slider.next(request.clone())["extensions"]["e2ee"].take();
    assert_eq!(keys["device_one_time_keys_count"], json!({"signed_curve25519": 0}));
    assert_eq!(keys["device_unused_fallback_key_types"], json!([]));

    let started = Instant::now();
    let quiet = woken_by(|| slider.poll(request.clone(), 1500), || set_typing(&bob, &room, json!({"typing": true})));
    assert!(started.elapsed() >= Duration::from_millis(1500), "{quiet}");
    let carol = daemon.register("carol");
    let woken = woken_by(|| slider.poll(request, 60_000), || carol.join(&room, &alice));
    assert_eq!(woken["extensions"]["e2ee"]["device_lists"]["changed"], json!([carol.id]));
}

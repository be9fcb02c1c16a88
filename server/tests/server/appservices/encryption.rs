//! What an encrypted bridge needs: devices without logins, and their messages and keys in transactions.

use serde_json::{Value, json};

use super::Bridged;
use crate::support::eventually;

const LISTS: &str = "org.matrix.msc3202.device_lists";
const ON_DEVICE: &str = "device_id=BRIDGE&org.matrix.msc3202.device_id=BRIDGE";

#[test]
fn a_service_makes_uses_and_deletes_devices_with_no_login() {
    let one = Bridged::start("io.element.msc4190: true", "");
    let whoami = || one.bot.get(&format!("/account/whoami?{ON_DEVICE}"));
    whoami().refused(400, "M_UNKNOWN_DEVICE");
    one.bot.post("/keys/upload", json!({})).refused(400, "M_INVALID_PARAM");
    assert_eq!([(); 2].map(|()| one.bot.put("/devices/BRIDGE", json!({"display_name": "IRC"})).status), [201, 200]);
    assert_eq!(whoami().ok()["device_id"], "BRIDGE");
    one.daemon.register("alice").put("/devices/NEW", json!({})).refused(404, "M_NOT_FOUND");

    for key in ["A".repeat(43), format!("B{}", "A".repeat(42))] {
        let master = json!({"user_id": one.bot.id, "usage": ["master"], "keys": {format!("ed25519:{key}"): key}});
        one.bot.post("/keys/device_signing/upload", json!({"master_key": master})).ok();
    }
    one.bot.call("DELETE", "/devices/BRIDGE", json!({})).ok();
    whoami().refused(400, "M_UNKNOWN_DEVICE");
}

#[test]
fn messages_and_key_counts_for_a_services_device_come_in_transactions() {
    let one = Bridged::start("org.matrix.msc3202: true\nreceive_ephemeral: true", "");
    let (alice, bot) = (one.daemon.register("alice"), &one.bot.id);
    one.bot.put("/devices/BRIDGE", json!({}));
    let keys = json!({"signed_curve25519:a": {"key": "a", "signatures": {}}, "signed_curve25519:b": {"key": "b", "signatures": {}}});
    let upload =
        json!({"one_time_keys": keys, "fallback_keys": {"signed_curve25519:f": {"key": "f", "signatures": {}}}});
    one.bot.post(&format!("/keys/upload?{ON_DEVICE}"), upload).ok();
    alice.post("/keys/claim", json!({"one_time_keys": {bot: {"BRIDGE": "signed_curve25519"}}})).ok();
    let await_field = |name: &str, expected: Value| {
        eventually(name, || one.fields(name), |seen| seen.contains(&json!({bot: {"BRIDGE": expected}})));
    };
    await_field("org.matrix.msc3202.device_one_time_keys_count", json!({"signed_curve25519": 1}));
    await_field("org.matrix.msc3202.device_unused_fallback_key_types", json!(["signed_curve25519"]));

    alice.put("/sendToDevice/m.test/1", json!({"messages": {&alice.id: {"*": {"own": true}}}})).ok();
    alice.put("/sendToDevice/m.test/2", json!({"messages": {bot: {"*": {"n": 1}}}})).ok();
    assert_eq!(
        one.await_received("de.sorunome.msc2409.to_device", |_| true),
        json!({"type": "m.test", "sender": alice.id, "content": {"n": 1}, "to_user_id": bot, "to_device_id": "BRIDGE"})
    );
    assert!(!one.bot.get(&format!("/sync?{ON_DEVICE}")).ok().to_string().contains("m.test"));
}

#[test]
fn a_bridge_that_syncs_for_its_keys_still_gets_them_there() {
    let one = Bridged::start("receive_ephemeral: true", "");
    one.bot.put("/devices/BRIDGE", json!({}));
    let messages = json!({"messages": {&one.bot.id: {"BRIDGE": {"n": 1}}}});
    one.daemon.register("alice").put("/sendToDevice/m.test/1", messages).ok();
    assert_eq!(one.bot.get(&format!("/sync?{ON_DEVICE}")).ok()["to_device"]["events"][0]["content"]["n"], 1);
}

#[test]
fn a_service_hears_whose_devices_to_follow() {
    let one = Bridged::start("org.matrix.msc3202: true", "");
    let (alice, stranger) = (one.daemon.register("alice"), one.daemon.register("stranger"));
    let count = |list: &str, user: &str| {
        one.fields(LISTS)
            .iter()
            .filter(|lists| lists[list].as_array().is_some_and(|ids| ids.contains(&json!(user))))
            .count()
    };
    let room = one.portal(&alice);
    alice.say(&room, "here");
    one.await_received("events", |event| event["content"]["body"] == "here");
    let before = count("changed", &alice.id);
    assert!(before > 0);
    one.daemon.log_in("stranger");
    one.daemon.log_in("alice");
    eventually("alice's new device is announced", || count("changed", &alice.id), |count| *count > before);
    alice.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    eventually("alice has left", || count("left", &alice.id), |count| *count > 0);
    assert_eq!(count("changed", &stranger.id) + count("left", &stranger.id), 0);

    let own = one.bot.create_room(json!({"invite": [stranger.id]}));
    eventually("the invitee is announced", || count("changed", &stranger.id), |count| *count == 1);
    one.daemon.log_in("stranger");
    eventually("so is their new device", || count("changed", &stranger.id), |count| *count > 1);
    stranger.post(&format!("/rooms/{own}/leave"), json!({})).ok();
    eventually("the invite is over", || count("left", &stranger.id), |count| *count > 0);
}

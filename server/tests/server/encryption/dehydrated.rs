//! Dehydrated devices.

use serde_json::{Value, json};

use super::{device_keys, query};
use crate::support::{Daemon, User, bodies, encoded};

const PATH: &str = "/_matrix/client/unstable/org.matrix.msc3814.v1/dehydrated_device";
/// Clients use a public key, in base64 that is not safe in a path.
const ID: &str = "dry/one+";

fn upload(user: &User, id: &str) -> Value {
    json!({
        "device_id": id, "device_data": {"algorithm": "x.pickle", "pickle": id}, "initial_device_display_name": "Dry",
        "device_keys": device_keys(&User { device: id.to_owned(), ..user.clone() }, "AAAA"),
        "one_time_keys": {"signed_curve25519:1": "once"}, "fallback_keys": {"signed_curve25519:2": "fallback"},
    })
}

fn devices(viewer: &User, user: &User) -> Vec<String> {
    query(viewer, &user.id)["device_keys"][&user.id].as_object().unwrap().keys().cloned().collect()
}

#[test]
fn it_collects_messages_while_its_user_has_no_session_and_gives_them_any_number_of_times() {
    let mut daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    alice.get(PATH).refused(404, "M_NOT_FOUND");
    assert_eq!(alice.put(PATH, upload(&alice, ID)).ok(), json!({"device_id": ID}));
    let claim = || {
        let claimed = bob.post("/keys/claim", json!({"one_time_keys": {&alice.id: {ID: "signed_curve25519"}}})).ok();
        claimed["one_time_keys"][&alice.id][ID].clone()
    };
    let send = |body: &str| {
        bob.put(&format!("/sendToDevice/x.key/{body}"), json!({"messages": {&alice.id: {ID: {"body": body}}}})).ok()
    };
    assert_eq!(claim(), json!({"signed_curve25519:1": "once"}));
    send("a");
    alice.put(PATH, upload(&alice, ID)).ok();
    assert_eq!(claim(), json!({"signed_curve25519:2": "fallback"}), "a repeated request brings no key back");
    alice.post("/logout", json!({})).ok();
    ["b", "c"].iter().for_each(|body| drop(send(body)));
    daemon.restart();

    let (alice, events) = (daemon.log_in("alice"), format!("{PATH}/{}/events", encoded(ID)));
    assert_eq!(alice.get(PATH).ok(), json!({"device_id": ID, "device_data": {"algorithm": "x.pickle", "pickle": ID}}));
    let first = alice.get(&format!("{events}?limit=2")).ok();
    let last = alice.get(&format!("{events}?from={}", first["next_batch"].as_str().unwrap())).ok();
    assert_eq!([bodies(&first["events"]), bodies(&last["events"])], [&["a", "b"][..], &["c"]]);
    assert_eq!(last["next_batch"], Value::Null);
    let posted = alice.post(&events, json!({})).ok();
    assert_eq!(bodies(&posted["events"]), ["a", "b", "c"]);
    assert_eq!(alice.post(&events, json!({"next_batch": posted["next_batch"]})).ok()["events"], json!([]));
    bob.get(&events).refused(403, "M_FORBIDDEN");
    alice.get(&format!("{PATH}/{}/events", alice.device)).refused(403, "M_FORBIDDEN");
}

#[test]
fn it_is_replaced_whole_or_not_at_all_and_ends_like_any_device() {
    let mut daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    alice.put(PATH, upload(&alice, "old")).ok();
    alice.put(PATH, upload(&alice, &alice.device)).refused(400, "M_INVALID_PARAM");
    for (field, value) in [("device_data", json!({})), ("device_keys", device_keys(&bob, "AAAA"))] {
        let mut body = upload(&alice, ID);
        body[field] = value;
        alice.put(PATH, body).refused(400, "M_BAD_JSON");
    }
    assert_eq!(devices(&bob, &alice), ["old"]);
    alice.put(PATH, upload(&alice, ID)).ok();
    assert_eq!(devices(&bob, &alice), [ID]);
    let mut renewed = upload(&alice, ID);
    renewed["device_keys"] = device_keys(&User { device: ID.to_owned(), ..alice.clone() }, "BBBB");
    renewed["one_time_keys"] = json!({"signed_curve25519:1": "new"});
    alice.put(PATH, renewed).ok();
    let claimed = bob.post("/keys/claim", json!({"one_time_keys": {&alice.id: {ID: "signed_curve25519"}}})).ok();
    assert_eq!(claimed["one_time_keys"][&alice.id][ID], json!({"signed_curve25519:1": "new"}));
    assert_eq!(alice.call("DELETE", PATH, Value::Null).ok(), json!({"device_id": ID}));
    alice.call("DELETE", PATH, Value::Null).refused(404, "M_NOT_FOUND");
    assert_eq!(devices(&bob, &alice), [""; 0]);

    alice.put(PATH, upload(&alice, ID)).ok();
    alice.post("/logout/all", json!({})).ok();
    daemon.log_in("alice").get(PATH).refused(404, "M_NOT_FOUND");
    bob.put(PATH, upload(&bob, ID)).ok();
    daemon.stop();
    daemon.outcome("check");
}

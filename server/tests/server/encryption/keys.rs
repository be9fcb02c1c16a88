//! Uploading, querying and claiming keys.

use std::{collections::BTreeSet, thread};

use serde_json::{Map, Value, json};

use super::{device_keys, query, upload};
use crate::support::{Daemon, Peer, User, encoded};

fn keys(ids: &[&str]) -> Map<String, Value> {
    ids.iter().map(|id| (format!("signed_curve25519:{id}"), json!({"key": id, "signatures": {}}))).collect()
}

fn wanted(owner: &User) -> Value {
    json!({"one_time_keys": {&owner.id: {&owner.device: "signed_curve25519"}}})
}

fn claim(claimant: &User, owner: &User) -> Option<String> {
    let answer = claimant.post("/keys/claim", wanted(owner)).ok();
    Some(answer["one_time_keys"][&owner.id][&owner.device].as_object()?.values().next()?["key"].as_str()?.to_owned())
}

#[test]
fn sync_states_a_zero_count_and_an_empty_list_of_fallback_keys() {
    let daemon = Daemon::start();
    let sync = daemon.register("alice").sync(&Value::Null);
    assert_eq!(sync["device_one_time_keys_count"], json!({"signed_curve25519": 0}));
    assert_eq!(sync["device_unused_fallback_key_types"], json!([]));
}

#[test]
fn one_time_keys_go_out_once_in_upload_order_and_then_the_fallback_key_does() {
    let (mut one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let first = json!({"one_time_keys": keys(&["z"]), "fallback_keys": keys(&["spare"])});
    alice.post("/keys/upload", first.clone()).ok();
    let counts = alice.post("/keys/upload", json!({"one_time_keys": keys(&["a", "z"])})).ok();
    assert_eq!(counts["one_time_key_counts"]["signed_curve25519"], 2);
    assert_eq!(alice.sync(&Value::Null)["device_unused_fallback_key_types"], json!(["signed_curve25519"]));

    assert_eq!(claim(&bob, &alice).unwrap(), "z");
    one.restart();
    alice.post("/keys/upload", first.clone()).ok();
    assert_eq!([(); 3].map(|()| claim(&alice, &alice).unwrap()), ["a", "spare", "spare"]);
    alice.post("/keys/upload", first).ok();
    let sync = alice.sync(&Value::Null);
    assert_eq!(sync["device_unused_fallback_key_types"], json!([]));
    assert_eq!(sync["device_one_time_keys_count"]["signed_curve25519"], 0);
}

#[test]
fn claims_at_the_same_moment_get_different_keys() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    alice.post("/keys/upload", json!({"one_time_keys": keys(&["1", "2", "3", "4", "5", "6"])})).ok();
    let claimed = thread::scope(|scope| [(); 10].map(|()| scope.spawn(|| claim(&alice, &alice))).map(|one| one.join()));
    let claimed: Vec<_> = claimed.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!((claimed.len(), BTreeSet::from_iter(&claimed).len()), (6, 6));
}

#[test]
fn a_refused_upload_stores_nothing() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    alice.post("/keys/upload", json!({"one_time_keys": keys(&["b"])})).ok();
    let mut clashing = keys(&["a"]);
    clashing.insert("signed_curve25519:b".to_owned(), json!({"key": "other"}));
    let own = device_keys(&alice, "k");
    alice.post("/keys/upload", json!({"device_keys": own, "one_time_keys": clashing})).refused(400, "M_INVALID_PARAM");
    alice.post("/keys/upload", json!({"device_keys": device_keys(&bob, "k")})).refused(400, "M_BAD_JSON");
    alice.post("/keys/upload", json!({"one_time_keys": {"signed_curve25519:c": 7}})).refused(400, "M_BAD_JSON");
    assert_eq!(query(&bob, &alice.id)["device_keys"][&alice.id], json!({}));
    assert_eq!([claim(&bob, &alice), claim(&bob, &alice)], [Some("b".to_owned()), None]);
}

#[test]
fn a_peer_reads_our_keys_until_the_device_logs_out() {
    let (daemon, peer) = (Daemon::with("federation.device_names = true"), Peer::start());
    let alice = daemon.register("alice");
    upload(&alice, "public");
    alice.post("/keys/upload", json!({"one_time_keys": keys(&["1", "2"])})).ok();
    alice.put(&format!("/devices/{}", alice.device), json!({"display_name": "Phone"})).ok();
    let list = || peer.get(&daemon, &format!("/v1/user/devices/{}", encoded(&alice.id))).ok()["devices"].take();
    let claimed = || peer.call(&daemon, "POST", "/v1/user/keys/claim", wanted(&alice)).ok()["one_time_keys"].take();
    let listed =
        json!({"device_id": alice.device, "device_display_name": "Phone", "keys": device_keys(&alice, "public")});
    assert_eq!(list(), json!([listed]));
    let found = peer.call(&daemon, "POST", "/v1/user/keys/query", json!({"device_keys": {&alice.id: []}})).ok();
    assert_eq!(found["device_keys"][&alice.id][&alice.device]["unsigned"]["device_display_name"], "Phone");
    assert_eq!(claimed()[&alice.id][&alice.device], json!(keys(&["1"])));

    alice.post("/logout", json!({})).ok();
    assert_eq!((list(), claimed()), (json!([]), json!({})));
}

#[test]
fn a_peer_speaks_only_for_its_own_users_and_a_failing_one_is_listed() {
    let (daemon, peer, failing) = (Daemon::start(), Peer::start(), Peer::start());
    let (alice, bob) = (daemon.register("alice"), peer.user("bob"));
    upload(&alice, "true");
    let good = json!({"user_id": bob, "device_id": "GOOD", "algorithms": [], "keys": {}, "signatures": {}});
    let answer = json!({"device_keys": {
        &alice.id: {&alice.device: device_keys(&alice, "false")},
        &bob: {"GOOD": good, "BAD": 7},
    }});
    peer.answer("/_matrix/federation/v1/user/keys/query", move |_| (200, answer.clone()));
    let found =
        alice.post("/keys/query", json!({"device_keys": {&alice.id: [], &bob: [], failing.user("eve"): []}})).ok();
    assert_eq!(found["device_keys"][&alice.id][&alice.device], device_keys(&alice, "true"));
    assert_eq!(found["device_keys"][&bob], json!({"GOOD": good}));
    assert_eq!(found["failures"][&failing.name]["status"], 404);
}

#[test]
fn answers_about_keys_keep_their_empty_maps() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    assert_eq!(
        alice.post("/keys/claim", json!({"one_time_keys": {}})).ok(),
        json!({"one_time_keys": {}, "failures": {}})
    );
    assert_eq!(alice.post("/keys/signatures/upload", json!({})).ok(), json!({"failures": {}}));
    let found = alice.post("/keys/query", json!({"device_keys": {}})).ok();
    for name in ["device_keys", "master_keys", "self_signing_keys", "user_signing_keys", "failures"] {
        assert_eq!(found[name], json!({}), "{name}");
    }
}

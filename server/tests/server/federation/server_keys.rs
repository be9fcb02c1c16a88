//! Servers' keys: their validity, their replacement, and notaries. Also the documents that say where a server is.

use std::fs;

use ruma::signatures::verify_json;
use serde_json::{Value, json};

use crate::support::{Daemon, Peer, bodies, encoded, now_ms};

const KEYS: &str = "/_matrix/key/v2/server";

/// Whether `daemon` accepts a request that `peer` signs.
fn is_believed(peer: &Peer, daemon: &Daemon) -> bool {
    peer.push(daemon, &[], &[]).status == 200
}

#[test]
fn a_notary_vouches_for_keys_that_their_owner_no_longer_serves() {
    let (notary, peer) = (Daemon::start(), Peer::start());
    let asked = notary.anonymous().get(&format!("/_matrix/key/v2/query/{}", encoded(&peer.name))).ok();
    let own = notary.anonymous().get(KEYS).ok();
    let (id, key) = own["verify_keys"].as_object().unwrap().iter().next().unwrap();
    let signers = json!({&notary.name: {id: key["key"]}, &peer.name: {peer.signer.key_id(): peer.signer.public_key()}});
    let document = &asked["server_keys"][0];
    assert_eq!(document["signatures"].as_object().unwrap().len(), 2);
    verify_json(&serde_json::from_value(signers).unwrap(), &serde_json::from_value(document.clone()).unwrap()).unwrap();

    peer.answer(KEYS, |_| (503, json!({})));
    let batch = json!({"server_keys": {&peer.name: {}, &notary.name: {}}});
    assert_eq!(
        notary.anonymous().post("/_matrix/key/v2/query", batch).ok()["server_keys"].as_array().unwrap().len(),
        2
    );
    assert!(!is_believed(&peer, &Daemon::start()));
    assert!(is_believed(&peer, &Daemon::with(&format!("federation.notaries = ['{}']", notary.name))));
}

#[test]
fn a_notarys_answer_counts_only_with_its_signature() {
    let (notary, peer) = (Peer::start(), Peer::start());
    let document = json!(peer.signer.published(1 << 50).unwrap());
    peer.answer(KEYS, |_| (503, json!({})));
    notary.answer("/_matrix/key/v2/query", move |_| (200, json!({"server_keys": [document]})));
    assert!(!is_believed(&peer, &Daemon::with(&format!("federation.notaries = ['{}']", notary.name))));
    assert_eq!(notary.heard("/_matrix/key/v2/query").len(), 1);
}

#[test]
fn an_expired_key_signs_no_request() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let document = json!(peer.signer.published(0).unwrap());
    peer.answer(KEYS, move |_| (200, document.clone()));
    assert!(!is_believed(&peer, &daemon));
}

#[test]
fn events_signed_with_a_replaced_key_still_verify() {
    let (mut one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    alice.say(&room, "under the old key");
    let old = one.anonymous().get(KEYS).ok()["verify_keys"].take();
    let config = fs::read_to_string(one.path("weft.toml")).unwrap();
    fs::write(one.path("weft.toml"), format!("signing_key = 'ed25519 second {}'\n{config}", "A".repeat(43))).unwrap();
    one.restart();

    let names = |keys: &Value| keys.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let published = one.anonymous().get(KEYS).ok();
    assert_eq!(names(&published["verify_keys"]), ["ed25519:second"]);
    assert_eq!(names(&published["old_verify_keys"]), names(&old));
    bob.join(&room, &alice);
    assert_eq!(bodies(&bob.history(&room)), ["under the old key"]);
}

#[test]
fn the_well_known_documents_say_what_the_config_does() {
    let (plain, delegated) =
        (Daemon::start(), Daemon::with("well_known.server = 'm.a.test:443'\ndiscovery.base_url = 'https://m.a.test'"));
    for (name, document) in [
        ("server", json!({"m.server": "m.a.test:443"})),
        ("client", json!({"m.homeserver": {"base_url": "https://m.a.test"}, "org.matrix.msc3814": true})),
    ] {
        let path = format!("/.well-known/matrix/{name}");
        plain.anonymous().get(&path).refused(404, "M_NOT_FOUND");
        assert_eq!(delegated.anonymous().get(&path).ok(), document);
    }
}

#[test]
fn an_odd_item_in_a_document_of_keys_loses_only_itself() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let mut document = json!(peer.signer.published(now_ms()).unwrap());
    document["old_verify_keys"] = json!({"bare": {"key": "AAAA", "expired_ts": 1}, "ed25519:a": {"key": "AAAA", "expired_ts": -1}, "ed25519:b": 7});
    document["valid_until_ts"] = json!(1u64 << 62);
    document.as_object_mut().unwrap().remove("signatures");
    let signature = ruma::signatures::KeyPair::sign(peer.signer.pair(), document.to_string().as_bytes()).base64();
    document["signatures"] = json!({&peer.name: {peer.signer.key_id(): signature}});
    peer.answer(KEYS, move |_| (200, document.clone()));
    assert!(is_believed(&peer, &daemon));
    daemon.anonymous().get(&format!("/_matrix/key/v2/query/{}", encoded(&peer.name))).ok();
}

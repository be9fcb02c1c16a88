//! Cross-signing keys and their signatures.

use ruma::signatures::KeyPair;
use serde_json::{Value, json};
use weft_event::Signer;

use super::{await_listed, device_keys, query, upload};
use crate::support::{Daemon, User};

const UPLOAD: &str = "/keys/device_signing/upload";

struct Key {
    signer: Signer,
    public: String,
    owner: String,
}

impl Key {
    fn new(owner: &User, seed: u8) -> Self {
        let signer = Signer::new("unused".parse().unwrap(), "1", &[seed; 32]).unwrap();
        Self { public: signer.public_key().to_string(), signer, owner: owner.id.clone() }
    }

    fn json(&self, usage: &str) -> Value {
        json!({"user_id": self.owner, "usage": [usage], "keys": {format!("ed25519:{}", self.public): self.public}})
    }

    fn sign_as(&self, name: &str, mut object: Value) -> Value {
        object.as_object_mut().unwrap().remove("signatures");
        let signature = self.signer.pair().sign(object.to_string().as_bytes()).base64();
        object["signatures"] = json!({&self.owner: {format!("ed25519:{name}"): signature}});
        object
    }

    fn sign(&self, object: Value) -> Value {
        self.sign_as(&self.public, object)
    }
}

/// The master, self-signing and user-signing keys.
fn bootstrap(user: &User) -> [Key; 3] {
    let [master, own, others] = [1, 2, 3].map(|seed| Key::new(user, seed));
    let keys = json!({
        "master_key": master.json("master"),
        "self_signing_key": master.sign(own.json("self_signing")),
        "user_signing_key": master.sign(others.json("user_signing")),
    });
    user.post(UPLOAD, keys).ok();
    [master, own, others]
}

#[test]
fn only_replacing_keys_takes_the_password() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let new = Key::new(&alice, 9);
    alice.post(UPLOAD, json!({"self_signing_key": new.json("self_signing")})).refused(400, "M_MISSING_PARAM");
    let unsigned = json!({"master_key": new.json("master"), "self_signing_key": new.json("self_signing")});
    alice.post(UPLOAD, unsigned).refused(400, "M_INVALID_SIGNATURE");
    bootstrap(&alice);
    let [old, ..] = bootstrap(&alice);
    assert_eq!(alice.post(UPLOAD, json!({"master_key": new.json("master")})).status, 401);
    assert_eq!(query(&alice, &alice.id)["master_keys"][&alice.id], old.json("master"));
    alice.post(UPLOAD, json!({"master_key": new.json("master"), "auth": alice.password("secret")})).ok();
    assert_eq!(query(&alice, &alice.id)["master_keys"][&alice.id], new.json("master"));

    let mut login = alice.password("secret");
    login["device_id"] = json!(new.public);
    daemon.anonymous().post("/login", login).refused(403, "M_FORBIDDEN");
}

#[test]
fn signatures_on_ones_own_keys_are_seen_by_all_and_survive_a_repeated_upload() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let device = Key::new(&alice, 4);
    upload(&alice, &device.public);
    let [master, own, _] = bootstrap(&alice);
    let signed_device = own.sign(device_keys(&alice, &device.public));
    let signed_master = device.sign_as(&alice.device, master.json("master"));
    let signed = json!({&alice.id: {&alice.device: signed_device, &master.public: signed_master}});
    assert_eq!(alice.post("/keys/signatures/upload", signed).ok(), json!({"failures": {}}));
    upload(&alice, &device.public);
    bootstrap(&alice);

    let seen = query(&bob, &alice.id);
    assert_eq!(seen["device_keys"][&alice.id][&alice.device], signed_device);
    assert_eq!(seen["master_keys"][&alice.id], signed_master);
    assert!(seen["self_signing_keys"][&alice.id].is_object() && seen["user_signing_keys"] == json!({}));
    assert!(query(&alice, &alice.id)["user_signing_keys"][&alice.id].is_object());
}

#[test]
fn the_signer_alone_sees_a_signature_on_a_master_key_that_had_none_and_a_bad_one_is_listed() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, carol) = (one.register("alice"), one.register("carol"));
    let [_, _, others] = bootstrap(&alice);
    for target in [one.register("bob"), two.register("bob")] {
        let [master, ..] = bootstrap(&target);
        let sign =
            |signed: &Value| alice.post("/keys/signatures/upload", json!({&target.id: {&master.public: signed}})).ok();
        let forged = Key::new(&alice, 9).sign_as(&others.public, master.json("master"));
        assert_eq!(sign(&forged)["failures"][&target.id][&master.public]["errcode"], "M_INVALID_SIGNATURE");

        let (before, signed) = (alice.sync(&Value::Null), others.sign(master.json("master")));
        assert_eq!(sign(&signed), json!({"failures": {}}));
        await_listed(&alice, &before, "changed", &target.id);
        assert_eq!(query(&alice, &target.id)["master_keys"][&target.id], signed);
        assert_eq!(query(&carol, &target.id)["master_keys"][&target.id], master.json("master"));
    }
}

#[test]
fn new_signing_keys_are_sent_to_servers_that_share_a_room() {
    let (daemon, peer) = (Daemon::start(), crate::support::Peer::start());
    let alice = daemon.register("alice");
    peer.join(&daemon, &alice.create_room(json!({"preset": "public_chat"})), "bob");
    let [master, own, _] = bootstrap(&alice);
    let edu = peer.await_received("edus", |edu| edu["edu_type"] == "m.signing_key_update");
    let own = master.sign(own.json("self_signing"));
    assert_eq!(
        edu["content"],
        json!({"user_id": alice.id, "master_key": master.json("master"), "self_signing_key": own})
    );
}

#[test]
fn a_new_user_signing_key_is_news_only_to_its_owner() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    bob.join(&alice.create_room(json!({"preset": "public_chat"})), &alice);
    let before = bob.sync(&Value::Null);
    let [master, ..] = bootstrap(&alice);
    await_listed(&bob, &before, "changed", &alice.id);
    let (hers, his) = (alice.sync(&Value::Null), bob.sync(&Value::Null));
    let key = master.sign(Key::new(&alice, 9).json("user_signing"));
    alice.post(UPLOAD, json!({"user_signing_key": key, "auth": alice.password("secret")})).ok();
    await_listed(&alice, &hers, "changed", &alice.id);
    assert!(bob.sync(&his)["device_lists"]["changed"][0].is_null());
}

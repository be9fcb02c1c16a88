//! Device keys, one-time and fallback keys, cross-signing, and to-device messages.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use ruma::{
    serde::{Base64, base64::Standard},
    signatures::{Ed25519KeyPair, KeyPair},
};
use serde_json::{Map, Value, json};

use super::{
    Model, Subject, Who,
    pattern::{exactly, same},
    people::{Open, device_id},
    probe::{Proof, SigningKeys},
    step::INVALID,
};

const ALGORITHM: &str = "signed_curve25519";
const BAD_SIGNATURE: &str = "M_INVALID_SIGNATURE";

/// A key as it is published, and what can sign with it.
#[derive(Clone)]
pub(super) struct Key {
    seed: usize,
    id: String,
    json: Value,
}

#[derive(Default)]
pub(super) struct DeviceKeys {
    pub identity: Option<Key>,
    /// Oldest first.
    one_time: VecDeque<usize>,
    /// With whether it has been handed out.
    fallback: Option<(usize, bool)>,
}

#[derive(Default)]
pub(super) struct Signing {
    /// The master, self-signing and user-signing keys.
    keys: Option<[Key; 3]>,
    /// The master keys of others, with this user's signatures alone.
    vouched: BTreeMap<Who, Key>,
}

fn pair(seed: usize) -> Ed25519KeyPair {
    let document =
        [&b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20"[..], format!("{seed:032}").as_bytes()]
            .concat();
    Ed25519KeyPair::from_der(&document, "1".to_owned()).expect("this is a PKCS #8 document")
}

impl Key {
    /// `json` is given the key, under the device's ID or else under its own.
    fn new(seed: usize, device: Option<u8>, mut json: Value) -> Self {
        let public = Base64::<Standard, _>::new(pair(seed).public_key()).encode();
        let id = format!("ed25519:{}", device.map_or(public.clone(), device_id));
        (json["keys"], json["signatures"]) = (json!({&id: public}), json!({}));
        Self { seed, id, json }
    }

    fn signed(mut self, user: Who, signer: &Self) -> Self {
        let mut bare = self.json.as_object().cloned().unwrap_or_default();
        bare.remove("signatures");
        let signature = pair(signer.seed).sign(Value::from(bare).to_string().as_bytes()).base64();
        self.json["signatures"][user.id()][&signer.id] = signature.into();
        self
    }

    fn unsigned(&self) -> Self {
        let mut key = self.clone();
        key.json["signatures"] = json!({});
        key
    }

    fn name(&self) -> &str {
        self.id.trim_start_matches("ed25519:")
    }
}

fn identity(seed: usize, user: Who, device: u8) -> Key {
    let key =
        Key::new(seed, Some(device), json!({"user_id": user.id(), "device_id": device_id(device), "algorithms": []}));
    key.clone().signed(user, &key)
}

fn one_time_key(serial: usize) -> (String, Value) {
    (format!("{ALGORITHM}:k{serial}"), json!({"key": format!("key{serial}"), "signatures": {}}))
}

impl DeviceKeys {
    /// A new device's keys, made from three serials, and the body that uploads them.
    pub fn whole(user: Who, device: u8, [seed, once, fallback]: [usize; 3]) -> (Self, Value) {
        let identity = identity(seed, user, device);
        let [one_time_keys, fallback_keys] = [once, fallback].map(|serial| Map::from_iter([one_time_key(serial)]));
        let body =
            json!({"device_keys": identity.json, "one_time_keys": one_time_keys, "fallback_keys": fallback_keys});
        (Self { identity: Some(identity), one_time: [once].into(), fallback: Some((fallback, false)) }, body)
    }

    pub fn counts(&self) -> Value {
        json!({ALGORITHM: self.one_time.len()})
    }

    pub fn unused_fallback(&self) -> Value {
        self.fallback.iter().filter(|(_, used)| !used).map(|_| ALGORITHM).collect()
    }
}

impl Model {
    fn device_keys(&mut self, user: Who, device: u8) -> Option<&mut DeviceKeys> {
        self[user].devices.get_mut(&device).map(|device| &mut device.keys)
    }

    /// Tells the user's own devices, and all who share a room with them.
    pub(super) fn keys_changed(&mut self, user: Who) {
        for &viewer in Who::ALL {
            if viewer == user || self.share_a_room(viewer, user) {
                self[viewer].client.keys.insert(user);
                self.stale.insert(Subject::Sync(viewer));
            }
        }
        self.touch(Subject::Keys(user));
    }

    pub(super) fn publish(&mut self, user: Who, device: u8, one_time: u8, fallback: bool) {
        if user == Who::Guest {
            return;
        }
        let (seed, fallback) = (self.serial(), fallback.then(|| self.serial()));
        let is_new = self.device_keys(user, device).is_none_or(|keys| keys.identity.is_none());
        let identity = is_new.then(|| identity(seed, user, device));
        let mut body = json!({"fallback_keys": Map::from_iter(fallback.map(one_time_key))});
        identity.iter().for_each(|key| body["device_keys"] = key.json.clone());
        if !self.ask("key_upload", self.on(user, device, Open::Both, "POST /keys/upload").with(body)) {
            return;
        }
        let serials = Vec::from_iter((0..one_time.min(4)).map(|_| self.serial()));
        let Some(keys) = self.device_keys(user, device) else { return };
        let held = keys.one_time.len();
        (keys.identity, keys.fallback) =
            (identity.or(keys.identity.take()), fallback.map(|key| (key, false)).or(keys.fallback));
        keys.one_time.extend(&serials);
        // Keys of one upload have no order, so each request has one.
        for (count, serial) in (held + 1..).zip(serials) {
            let ask = self.on(user, device, Open::Both, "POST /keys/upload");
            let ask = ask.with(json!({"one_time_keys": Map::from_iter([one_time_key(serial)])}));
            self.ask("key_upload", ask.gives(json!({"one_time_key_counts": {ALGORITHM: count}})));
        }
        if is_new {
            self.keys_changed(user);
        }
        self.stale.insert(Subject::Sync(user));
    }

    /// The oldest one-time key is handed out once. With none, the fallback key is, as often as it is asked for.
    pub(super) fn claim(&mut self, user: Who, target: Who, device: u8) {
        let ask = self.by(user, Open::Both, "POST /keys/claim");
        let ask = ask.with(json!({"one_time_keys": {target.id(): {device_id(device): ALGORITHM}}}));
        let mut given = None;
        if let Some(keys) = self.device_keys(target, device).filter(|_| ask.is_allowed()) {
            given = keys.one_time.pop_front();
            if let Some((key, used)) = keys.fallback.as_mut().filter(|_| given.is_none()) {
                (given, *used) = (Some(*key), true);
            }
            let counts = keys.counts();
            if target == Who::Ghost && given.is_some() {
                self.bridge.counts.insert(device_id(device), counts);
            }
        }
        let given = exactly(given.map(|key| (device_id(device), same(&Map::from_iter([one_time_key(key)]).into()))));
        self.ask("key_claim", ask.gives(json!({"one_time_keys": {target.id(): given}, "failures": exactly([])})));
        self.allowed &= self.device_keys(target, device).is_some_and(|keys| keys.identity.is_some());
        self.stale.insert(Subject::Sync(target));
    }

    /// Only a user's first keys are taken without their password.
    pub(super) fn cross_sign(&mut self, user: Who, which: SigningKeys, proof: Proof) {
        let (old, owner) =
            (self[user].signing.keys.clone(), if which == SigningKeys::Anothers { Who::Notices } else { user });
        let mut fresh = |usage: &str| Key::new(self.serial(), None, json!({"user_id": owner.id(), "usage": [usage]}));
        let is_whole = which != SigningKeys::SelfSigning;
        let kept = old.clone().filter(|_| !is_whole);
        let master = kept.as_ref().map_or_else(|| fresh("master"), |keys| keys[0].clone());
        let own = fresh("self_signing");
        let own = if which == SigningKeys::Unsigned { own } else { own.signed(user, &master) };
        let others = kept.map_or_else(|| fresh("user_signing").signed(user, &master), |[_, _, others]| others);
        let mut body = json!({"self_signing_key": own.json});
        if is_whole {
            (body["master_key"], body["user_signing_key"]) = (master.json.clone(), others.json.clone());
        }
        let mut ask = self
            .by(user, Open::Suspended, "POST /keys/device_signing/upload")
            .with(body)
            .needs(owner == user, INVALID)
            .needs(is_whole || old.is_some(), (400, "M_MISSING_PARAM"))
            .needs(which != SigningKeys::Unsigned, (400, BAD_SIGNATURE));
        if old.is_some() {
            ask = self.confirmed(user, ask, proof);
        }
        if self.ask("cross_signing", ask) {
            self[user].signing.keys = Some([master, own, others]);
            self.keys_changed(user);
        }
        self.touch(Subject::Keys(user));
    }

    /// A user signs another's master key. Or they sign a device of their own, and it signs their master key.
    pub(super) fn sign(&mut self, user: Who, target: Who, device: u8, forged: bool) {
        let (Some([_, own, others]), Some([master, ..])) =
            (self[user].signing.keys.clone(), self[target].signing.keys.clone())
        else {
            return;
        };
        let signed = |key: Key, signer: &Key| {
            key.signed(user, &Key { seed: signer.seed + usize::from(forged), ..signer.clone() })
        };
        let keys = if user == target {
            let Some(identity) = self.device_keys(user, device).and_then(|keys| keys.identity.clone()) else { return };
            if !identity.json["signatures"][user.id()][&own.id].is_null() {
                return;
            }
            vec![signed(master, &identity), signed(identity, &own)]
        } else {
            let known = self[user].signing.vouched.get(&target).filter(|known| known.id == master.id);
            vec![signed(known.cloned().unwrap_or_else(|| master.unsigned()), &others)]
        };
        let body = Map::from_iter(keys.iter().map(|key| (key.name().to_owned(), key.json.clone())));
        let failures =
            keys.iter().filter(|_| forged).map(|key| (key.name().to_owned(), json!({"errcode": BAD_SIGNATURE})));
        let ask = self.by(user, Open::Suspended, "POST /keys/signatures/upload").with(json!({target.id(): body}));
        self.touch(Subject::Keys(target));
        if !self.ask("signatures", ask.gives(json!({"failures": {target.id(): exactly(failures)}}))) || forged {
            return;
        }
        if let [master, identity] = &keys[..] {
            self[user].signing.keys = Some([master.clone(), own, others]);
            self.device_keys(user, device).into_iter().for_each(|keys| keys.identity = Some(identity.clone()));
            self.keys_changed(user);
        } else {
            self[user].signing.vouched.insert(target, keys[0].clone());
            self[user].client.vouched.insert(target);
            self.stale.insert(Subject::Sync(user));
        }
    }

    pub(super) fn send_to_device(&mut self, user: Who, target: Who) {
        let content = json!({"n": self.serial()});
        let ask = self.by(user, Open::Both, format!("PUT /sendToDevice/x.ping/{}", self.serial));
        let devices = self[target].dehydrated.iter().map(|it| it.device).chain([0]);
        let messages = Map::from_iter(devices.map(|device| (device_id(device), content.clone())));
        let ask = ask.with(json!({"messages": {target.id(): messages}}));
        if target != Who::Guest && self[target].devices.contains_key(&0) && self.ask("to_device", ask) {
            let message = json!({"type": "x.ping", "sender": user.id(), "content": content});
            if let Some(dehydrated) = &mut self[target].dehydrated {
                dehydrated.inbox.push(message.clone());
                self.touch(Subject::Dehydrated(target));
            }
            self[target].client.inbox.push(message);
            self.stale.insert(Subject::Sync(target));
        }
    }

    /// Names of devices stay on their server. A user-signing key, and what it signed, is shown only to its owner.
    pub(super) fn look_at_keys(&mut self, user: Who) {
        let vouchers = Who::ALL.iter().copied().filter(|other| self[*other].signing.vouched.contains_key(&user));
        for viewer in BTreeSet::from_iter(vouchers.chain(user.onlookers())) {
            let devices = self[user].devices.iter().filter_map(|(number, device)| {
                let mut key = device.keys.identity.as_ref()?.json.clone();
                key["unsigned"] =
                    json!({"device_display_name": device.name.as_ref().filter(|_| viewer.server() == user.server())});
                Some((device_id(*number), same(&key)))
            });
            let mut answer = json!({"device_keys": {user.id(): exactly(devices)}, "failures": exactly([])});
            for (at, field) in ["master_keys", "self_signing_keys", "user_signing_keys"].into_iter().enumerate() {
                let mut key =
                    self[user].signing.keys.as_ref().map(|keys| keys[at].clone()).filter(|_| at < 2 || viewer == user);
                if let Some((key, vouched)) = key.as_mut().zip(self[viewer].signing.vouched.get(&user))
                    && key.id == vouched.id
                {
                    key.json["signatures"][viewer.id()] = vouched.json["signatures"][viewer.id()].clone();
                }
                answer[field] = exactly(key.map(|key| (user.id(), same(&key.json))));
            }
            let ask = self.by(viewer, Open::Both, "POST /keys/query").with(json!({"device_keys": {user.id(): []}}));
            self.ask("key_query", ask.gives(answer));
        }
    }
}

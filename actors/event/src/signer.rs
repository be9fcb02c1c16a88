//! This server's signing key.

use std::collections::BTreeMap;

use bytes::Bytes;
use ruma::{
    CanonicalJsonObject, OwnedServerName, ServerName,
    room_version_rules::RoomVersionRules,
    serde::{Base64, base64::Standard},
    signatures::{Ed25519KeyPair, KeyPair, PublicKeySet, hash_and_sign_event, sign_json},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use weft_runtime::{Entropy, Op, Runtime, Snapshot};
use weft_store::{Error, Result, config::Config, json::from_canonical};

use crate::{
    memo,
    pdu::{Pdu, seal},
};

const STORED_KEY: &[u8] = b"\0signing_key";
const STORED_HISTORY: &[u8] = b"\0verify_keys";
/// What turns an Ed25519 seed into a PKCS #8 document (RFC 8410).
const PKCS8_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

/// A key that this server has signed with, in the form of `old_verify_keys`.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct UsedKey {
    key: Base64,
    expired_ts: Option<u64>,
}

pub struct Signer {
    name: OwnedServerName,
    pair: Ed25519KeyPair,
    old: BTreeMap<String, UsedKey>,
}

/// Every key that this server has signed with.
pub fn used_keys(read: &dyn Snapshot) -> Result<PublicKeySet> {
    Ok(history(read)?.into_iter().map(|(id, used)| (id, used.key)).collect())
}

fn history(read: &dyn Snapshot) -> Result<BTreeMap<String, UsedKey>> {
    let stored = read.get(STORED_HISTORY)?.map(|json| serde_json::from_slice(&json));
    Ok(stored.transpose().map_err(Error::invariant)?.unwrap_or_default())
}

impl Signer {
    /// How long peers may rely on our published key without asking again.
    pub const VALIDITY_MS: u64 = 24 * 3600 * 1000;

    pub fn new(name: OwnedServerName, version: &str, seed: &[u8; 32]) -> Result<Self> {
        let pair = Ed25519KeyPair::from_der(&[PKCS8_PREFIX, seed].concat(), version.to_owned());
        Ok(Self { name, pair: pair.map_err(Error::invalid_param)?, old: BTreeMap::new() })
    }

    /// Reads a key in Synapse's form: `ed25519 VERSION SEED`.
    pub fn parse(name: OwnedServerName, line: &str) -> Result<Self> {
        if let ["ed25519", version, seed] = line.split_whitespace().collect::<Vec<_>>()[..]
            && version.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            && let Ok(seed) = Base64::<Standard>::parse(seed)
            && let Ok(seed) = seed.as_bytes().try_into()
        {
            return Self::new(name, version, seed);
        }
        Err(Error::invalid_param("a signing key is `ed25519 VERSION SEED`, with a 32-byte seed in base64"))
    }

    /// A new key, in the form that [`Self::parse`] reads.
    pub fn generate(entropy: &(dyn Entropy + 'static)) -> String {
        format!("ed25519 {} {}", entropy.token(6), Base64::<Standard, _>::new(entropy.bytes::<32>()))
    }

    /// Loads the current key. Any other that was in use here expires now, and stays published so that its events verify.
    ///
    /// `latest_time` gives the latest timestamp of a stored event, among those up to a time.
    pub async fn load(
        config: &Config,
        rt: &Runtime,
        latest_time: fn(&dyn Snapshot, u64) -> Result<u64>,
    ) -> Result<Self> {
        let mut signer = Self::current(config, rt).await?;
        let stored = history(&*rt.store.snapshot())?;
        let mut used = stored.clone();
        let (id, key, now_ms) = (signer.key_id(), signer.public_key(), rt.clock.now_ms());
        for (_, replaced) in used.iter_mut().filter(|(other, used)| **other != id && used.expired_ts.is_none()) {
            // The clock may have gone back, and a key that expires before its events' times voids them.
            let latest = latest_time(&*rt.store.snapshot(), now_ms + Self::VALIDITY_MS)?;
            replaced.expired_ts = Some(now_ms.max(latest));
        }
        if used.insert(id.clone(), UsedKey { key: key.clone(), expired_ts: None }).is_some_and(|old| old.key != key) {
            return Err(Error::invalid_param(format!(
                "another key was published as {id}: give the new one a new version"
            )));
        }
        if used != stored {
            let json = serde_json::to_vec(&used).map_err(Error::invariant)?;
            rt.store.write(vec![Op::Put(Bytes::from_static(STORED_HISTORY), json.into())]).await?;
        }
        used.remove(&id);
        signer.old = used;
        Ok(signer)
    }

    /// The configured key, or else the store's, which is made on first start.
    async fn current(config: &Config, rt: &Runtime) -> Result<Self> {
        let name = config.server_name.clone();
        if let Some(line) = &config.signing_key {
            return Self::parse(name, line);
        }
        if let Some(signer) = Self::stored(name.clone(), &*rt.store.snapshot())? {
            return Ok(signer);
        }
        let line = Self::generate(&*rt.entropy);
        Self::keep(&*rt.store, &line).await?;
        Self::parse(name, &line)
    }

    /// The store's key, which is used if none is configured.
    pub fn stored(name: OwnedServerName, read: &dyn Snapshot) -> Result<Option<Self>> {
        read.get(STORED_KEY)?
            .map(|line| Self::parse(name, str::from_utf8(&line).map_err(Error::invariant)?))
            .transpose()
    }

    /// Makes `line` the store's key.
    pub async fn keep(store: &dyn weft_runtime::Store, line: &str) -> Result<()> {
        Ok(store.write(vec![Op::Put(Bytes::from_static(STORED_KEY), line.to_owned().into())]).await?)
    }

    /// Records the keys that an earlier server of this name signed with, each by its ID and with any expiry. Those that have
    /// none expire at the next start, unless they are then in use.
    pub async fn inherit(store: &dyn weft_runtime::Store, keys: Vec<(String, Base64, Option<u64>)>) -> Result<()> {
        let used = BTreeMap::from_iter(keys.into_iter().map(|(id, key, expired_ts)| (id, UsedKey { key, expired_ts })));
        let json = serde_json::to_vec(&used).map_err(Error::invariant)?;
        Ok(store.write(vec![Op::Put(Bytes::from_static(STORED_HISTORY), json.into())]).await?)
    }

    pub fn name(&self) -> &ServerName {
        &self.name
    }

    pub fn pair(&self) -> &Ed25519KeyPair {
        &self.pair
    }

    pub fn key_id(&self) -> String {
        format!("ed25519:{}", self.pair.version())
    }

    pub fn public_key(&self) -> Base64 {
        Base64::new(self.pair.public_key().to_vec())
    }

    /// The keys that had not expired at `at_ms`.
    pub fn keys_at(&self, at_ms: u64) -> PublicKeySet {
        let old = self.old.iter().filter(|(_, old)| old.expired_ts >= Some(at_ms));
        old.map(|(id, old)| (id.clone(), old.key.clone())).chain([(self.key_id(), self.public_key())]).collect()
    }

    /// Tells the other servers of a simulation that this key has just signed `request`.
    pub fn stand_by(&self, request: &http::Request<impl AsRef<[u8]>>) {
        memo::holds(memo::of_request(&self.pair.public_key(), request), || true);
    }

    pub fn sign_json(&self, object: &mut CanonicalJsonObject) -> Result<()> {
        sign_json(self.name.as_str(), &self.pair, object).map_err(Error::bad_json)
    }

    /// Where an event names its own ID, one that has none yet gets it here.
    pub fn sign_new_event(&self, mut object: CanonicalJsonObject, rules: &RoomVersionRules) -> Result<Pdu> {
        if rules.event_format.require_event_id && !object.contains_key("event_id") {
            object.insert("event_id".into(), seal::new_id(&from_canonical(&object), &self.name)?.into());
        }
        hash_and_sign_event(self.name.as_str(), &self.pair, &mut object, &rules.redaction).map_err(
            |error| match error {
                ruma::signatures::JsonError::PduTooLarge => Error::too_large("An event may have 65,536 bytes."),
                error => Error::bad_json(error),
            },
        )?;
        Pdu::trusting(&object, rules)
    }

    /// Adds our signature to another server's event. The caller has checked what it says.
    pub fn countersign(&self, pdu: &Pdu, rules: &RoomVersionRules) -> Result<Pdu> {
        pdu.with_signature(&self.name, &self.key_id(), self.pair.sign(&pdu.signed_bytes(rules)?).base64(), rules)
    }

    /// The signed answer to `/_matrix/key/v2/server`.
    pub fn published(&self, now_ms: u64) -> Result<CanonicalJsonObject> {
        let keys = json!({
            "server_name": self.name,
            "verify_keys": {self.key_id(): {"key": self.public_key()}},
            "old_verify_keys": self.old,
            "valid_until_ts": now_ms + Self::VALIDITY_MS,
        });
        let mut keys = serde_json::from_value(keys).map_err(Error::invariant)?;
        self.sign_json(&mut keys)?;
        Ok(keys)
    }
}

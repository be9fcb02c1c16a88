//! Other servers' keys: how a document of them is checked, and what the store keeps of it.

use ruma::{OwnedServerName, ServerName, serde::Base64, signatures::PublicKeySet};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weft_event::{bytes_without, is_signature, unbase64};
use weft_store::{
    Error, Result,
    db::{Notice, Snapshot, Table, Txn},
    json::{Json, Object},
};

use crate::FederationLayer;

const KEYS: Table<ServerName, String, Key> = Table::new("keys");
/// What a server published, by the first current key in it, for passing on as a notary.
pub(crate) const DOCUMENTS: Table<ServerName, String, Document> = Table::new("key_documents");
/// The spec's cap on how far ahead a key may be trusted.
const LONGEST_VALIDITY_MS: u64 = 7 * 24 * 3600 * 1000;
const MAX_DOCUMENT_BYTES: usize = 65_536;
/// The most keys of one server in a query to a notary, and the most of its documents in an answer.
pub(crate) const MAX_DOCUMENTS: usize = 32;

#[derive(Serialize, Deserialize)]
struct Key {
    public: Vec<u8>,
    valid_until_ms: u64,
    /// Replaced by another. It signs no requests, whatever expiry is claimed for it.
    old: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Document {
    pub json: String,
    pub key_ids: Vec<String>,
    pub fetched_ms: u64,
    pub valid_until_ms: u64,
}

/// Any one of a server's keys `ids`, if it was valid at `at_ms`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Need {
    pub ids: Vec<String>,
    pub at_ms: u64,
    /// An old key will do for an event, but not for a request.
    pub for_event: bool,
}

/// The keys that meet `need`, as far as they are known here.
pub(crate) fn known(hs: &FederationLayer, server: &ServerName, need: &Need) -> Result<PublicKeySet> {
    if server == hs.name() {
        return Ok(hs.signer.keys_at(need.at_ms));
    }
    let (reader, mut found) = (hs.reader(), PublicKeySet::new());
    for id in &need.ids {
        let key = KEYS.of(server).get_shared(&reader, id)?;
        let key = key.filter(|key| key.valid_until_ms >= need.at_ms && (need.for_event || !key.old));
        found.extend(key.map(|key| (id.clone(), Base64::new(key.public.clone()))));
    }
    Ok(found)
}

pub(crate) fn is_met(hs: &FederationLayer, server: &ServerName, need: &Need) -> bool {
    known(hs, server, need).is_ok_and(|keys| !keys.is_empty())
}

/// Every key of `server` that the store holds, current or not.
pub fn stored_keys(read: &dyn Snapshot, server: &ServerName, is_own: bool) -> Result<PublicKeySet> {
    if is_own {
        return weft_event::signer::used_keys(read);
    }
    Ok(KEYS.of(server).all(read)?.into_iter().map(|(id, key)| (id, Base64::new(key.public))).collect())
}

/// `None` for a document that is too large, or no object.
pub(crate) fn parse_document(json: &RawValue) -> Option<Object> {
    Json::parse(Some(json).filter(|json| json.get().len() <= MAX_DOCUMENT_BYTES)?)?.into_object()
}

/// The items of the object `object[name]`.
fn items<'a>(object: &'a Object, name: &str) -> impl Iterator<Item = (&'a String, &'a Json)> + use<'a> {
    object.get(name).and_then(Json::as_object).into_iter().flatten()
}

/// The signatures that `server` is said to have put on `object`, by key ID.
pub(crate) fn signatures<'a>(object: &'a Object, server: &ServerName) -> Vec<(&'a String, &'a str)> {
    let own =
        object.get("signatures").and_then(Json::as_object).into_iter().flat_map(|all| items(all, server.as_str()));
    own.filter_map(|(id, signature)| Some((id, signature.as_str()?))).collect()
}

/// Checks the signature of `server` on a document of keys.
pub(crate) fn check_signature(object: &Object, server: &ServerName, keys: &PublicKeySet) -> Result<()> {
    let signed = bytes_without(object, &["signatures", "unsigned"])?;
    let mut known =
        signatures(object, server).into_iter().filter_map(|(id, text)| Some((keys.get(id)?, text))).peekable();
    if known.peek().is_some() && known.all(|(key, text)| is_signature(key.as_bytes(), text, &signed)) {
        return Ok(());
    }
    Err(Error::bad_answer(server, "its signature on keys is missing or false"))
}

/// A time in a document, as the nearest one that is in range.
fn time(value: Option<&Json>, now_ms: u64) -> Option<u64> {
    let latest = now_ms + LONGEST_VALIDITY_MS;
    match value? {
        Json::Int(number) => Some(u64::try_from(i64::from(*number)).unwrap_or(0).min(latest)),
        Json::Large(digits) => Some(if digits.starts_with('-') { 0 } else { latest }),
        _ => None,
    }
}

/// A document that its server has signed.
pub(crate) struct Published {
    pub server: OwnedServerName,
    name: String,
    keys: Vec<(String, Key)>,
    document: Document,
}

impl Published {
    /// Checks a document that came `from` its owner or a notary. An odd key in it is left out.
    pub fn read(mut object: Object, from: &ServerName, now_ms: u64) -> Result<Self> {
        let server = object.get("server_name").and_then(|name| ServerName::parse(name.as_str()?).ok());
        let (server, until) = server
            .zip(time(object.get("valid_until_ts"), now_ms))
            .ok_or_else(|| Error::bad_answer(from, "its document of keys has no server_name or no valid_until_ts"))?;
        let public =
            |id: &str, item: &Json| unbase64(item.get("key")?.as_str()?).filter(|_| id.starts_with("ed25519:"));
        let current =
            items(&object, "verify_keys").filter_map(|(id, item)| Some((id.clone(), Base64::new(public(id, item)?))));
        let current = PublicKeySet::from_iter(current);
        check_signature(&object, &server, &current)?;

        let name = current.keys().next().cloned().unwrap_or_default();
        // An old key's expiry is by its owner's clock, as the times of its events are, so ours must not cut it short.
        let old = items(&object, "old_verify_keys").filter_map(|(id, item)| {
            let valid_until_ms = time(item.get("expired_ts"), now_ms)?;
            Some((id.clone(), Key { public: public(id, item)?, valid_until_ms, old: true }))
        });
        let current = current
            .into_iter()
            .map(|(id, key)| (id, Key { public: key.into_inner(), valid_until_ms: until, old: false }));
        let keys: Vec<_> = old.chain(current).collect();
        if let Some(Json::Object(signers)) = object.get_mut("signatures") {
            signers.retain(|signer, _| signer == server.as_str());
        }
        let document = Document {
            json: serde_json::to_string(&object).map_err(Error::invariant)?,
            key_ids: keys.iter().map(|(id, _)| id.clone()).collect(),
            fetched_ms: now_ms,
            valid_until_ms: until,
        };
        Ok(Self { server, name, keys, document })
    }

    /// What a notary passes on may be older than what we have. It never replaces a key, or revives a retired one.
    pub fn store(&self, txn: &mut Txn, from_owner: bool) -> Result<()> {
        let (server, Document { valid_until_ms: until, fetched_ms, .. }) = (&*self.server, &self.document);
        let kept = DOCUMENTS.of(server).get(txn, &self.name)?;
        let is_news = from_owner && until >= fetched_ms || kept.is_none_or(|kept| kept.valid_until_ms <= *until);
        let mut contradicts = false;
        for (id, key) in &self.keys {
            let old = KEYS.of(server).get(txn, id)?;
            let differs = old.as_ref().is_some_and(|old| old.public != key.public);
            contradicts |= differs;
            if from_owner && is_news || old.is_none_or(|old| !differs && !old.old && old.valid_until_ms < *until) {
                KEYS.of(server).put(txn, id, key);
            }
        }
        if is_news && (from_owner || !contradicts) {
            DOCUMENTS.of(server).put(txn, &self.name, &self.document);
        }
        txn.notify(Notice::Keys(server.to_owned()));
        Ok(())
    }
}

/// Keeps a document that Synapse had got `from` its owner or a notary, unless a later one is here.
pub fn import_document(txn: &mut Txn, json: &RawValue, from: &ServerName, fetched_ms: u64) -> Result<()> {
    let object = parse_document(json).ok_or_else(|| Error::bad_json("it is no document of keys"))?;
    Published::read(object, from, fetched_ms)?.store(txn, false)
}

/// Keeps a key that Synapse had, unless a document has brought it.
pub fn import_key(txn: &mut Txn, server: &ServerName, id: &str, public: Vec<u8>, valid_until_ms: u64) -> Result<()> {
    if KEYS.of(server).get(txn, id)?.is_none() {
        KEYS.of(server).put(txn, id, &Key { public, valid_until_ms, old: true });
    }
    Ok(())
}

weft_store::catalog!(KEYS, DOCUMENTS);

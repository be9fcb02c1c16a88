//! Other servers' keys: how a document of them is checked, and what the store keeps of it.

use ruma::{
    CanonicalJsonObject, OwnedServerName, ServerName,
    api::federation::discovery::ServerSigningKeys,
    serde::Base64,
    signatures::{PublicKeySet, verify_json},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::{
    Error, Homeserver, Result,
    db::{Notice, Snapshot, Table, Txn},
};

const KEYS: Table<ServerName, String, Key> = Table::new("keys");
/// What a server published, by the first current key in it, for passing on as a notary.
pub(super) const DOCUMENTS: Table<ServerName, String, Document> = Table::new("key_documents");
/// The spec's cap on how far ahead a key may be trusted.
const LONGEST_VALIDITY_MS: u64 = 7 * 24 * 3600 * 1000;
const MAX_DOCUMENT_BYTES: usize = 65_536;
/// The most keys of one server in a query to a notary, and the most of its documents in an answer.
pub(super) const MAX_DOCUMENTS: usize = 32;

#[derive(Serialize, Deserialize)]
struct Key {
    public: Vec<u8>,
    valid_until_ms: u64,
    /// Replaced by another. It signs no requests, whatever expiry is claimed for it.
    old: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Document {
    pub json: String,
    pub key_ids: Vec<String>,
    pub fetched_ms: u64,
    pub valid_until_ms: u64,
}

/// Any one of a server's keys `ids`, if it was valid at `at_ms`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Need {
    pub ids: Vec<String>,
    pub at_ms: u64,
    /// An old key will do for an event, but not for a request.
    pub for_event: bool,
}

/// The keys that meet `need`, as far as they are known here.
pub(super) fn known(hs: &Homeserver, server: &ServerName, need: &Need) -> Result<PublicKeySet> {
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

pub(super) fn is_met(hs: &Homeserver, server: &ServerName, need: &Need) -> bool {
    known(hs, server, need).is_ok_and(|keys| !keys.is_empty())
}

/// Every key of `server` that the store holds, current or not.
pub(crate) fn stored_keys(read: &dyn Snapshot, server: &ServerName, is_own: bool) -> Result<PublicKeySet> {
    if is_own {
        return super::signer::used_keys(read);
    }
    Ok(KEYS.of(server).all(read)?.into_iter().map(|(id, key)| (id, Base64::new(key.public))).collect())
}

/// The IDs of the keys with which `server` is said to have signed `object`.
pub(super) fn signed_with(object: &CanonicalJsonObject, server: &ServerName) -> Vec<String> {
    let signatures = object.get("signatures").and_then(|all| all.as_object()?.get(server.as_str())?.as_object());
    signatures.into_iter().flat_map(|by_key| by_key.keys().cloned()).collect()
}

/// Checks the signature of `server` on a document of keys, and returns the document with no one else's.
pub(super) fn check_signature(
    mut object: CanonicalJsonObject,
    server: &ServerName,
    keys: PublicKeySet,
) -> Result<CanonicalJsonObject> {
    let bad =
        |cause: &dyn std::fmt::Display| Error::bad_answer(server, format!("its signature on keys fails: {cause}"));
    let own = object.get("signatures").and_then(|all| all.as_object()?.get(server.as_str())?.as_object());
    let own = own.into_iter().flatten().filter(|(id, _)| keys.contains_key(*id));
    let own: CanonicalJsonObject = own.map(|(id, signature)| (id.clone(), signature.clone())).collect();
    if own.is_empty() {
        return Err(bad(&"there is none by a key that it publishes"));
    }
    object.insert("signatures".into(), CanonicalJsonObject::from([(server.to_string(), own.into())]).into());
    verify_json(&[(server.to_string(), keys)].into(), &object).map_err(|error| bad(&error))?;
    Ok(object)
}

/// A document that its server has signed.
pub(super) struct Published {
    pub server: OwnedServerName,
    name: String,
    keys: Vec<(String, Key)>,
    document: Document,
}

impl Published {
    /// Checks a document that came `from` its owner or a notary.
    pub fn read(json: &RawValue, from: &ServerName, now_ms: u64) -> Result<Self> {
        let bad = |cause: &dyn std::fmt::Display| Error::bad_answer(from, format!("its keys are not valid: {cause}"));
        if json.get().len() > MAX_DOCUMENT_BYTES {
            return Err(bad(&"they are too many"));
        }
        let published: ServerSigningKeys = serde_json::from_str(json.get()).map_err(|error| bad(&error))?;
        let current = PublicKeySet::from_iter(published.verify_keys.into_iter().map(|(id, it)| (id.into(), it.key)));
        let object = serde_json::from_str(json.get()).map_err(|error| bad(&error))?;
        let object = check_signature(object, &published.server_name, current.clone())?;

        let name = current.keys().next().cloned().unwrap_or_default();
        let until = u64::from(published.valid_until_ts.get()).min(now_ms + LONGEST_VALIDITY_MS);
        // An old key's expiry is by its owner's clock, as the times of its events are, so ours must not cut it short.
        let old = published.old_verify_keys.into_iter().map(|(id, old)| {
            let valid_until_ms = u64::from(old.expired_ts.get()).min(now_ms + LONGEST_VALIDITY_MS);
            (id.to_string(), Key { public: old.key.into_inner(), valid_until_ms, old: true })
        });
        let current = current
            .into_iter()
            .map(|(id, key)| (id, Key { public: key.into_inner(), valid_until_ms: until, old: false }));
        let keys: Vec<_> = old.chain(current).collect();
        let document = Document {
            json: serde_json::to_string(&object).map_err(Error::invariant)?,
            key_ids: keys.iter().map(|(id, _)| id.clone()).collect(),
            fetched_ms: now_ms,
            valid_until_ms: until,
        };
        Ok(Self { server: published.server_name, name, keys, document })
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

crate::catalog!(KEYS, DOCUMENTS);

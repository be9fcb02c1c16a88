//! Other servers' keys: fetched from their owner or through a notary, checked, and kept in the store.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use ruma::{
    CanonicalJsonObject, MilliSecondsSinceUnixEpoch, OwnedServerName, ServerName, UInt,
    api::federation::discovery::{
        ServerSigningKeys,
        get_remote_server_keys_batch::v2::{self as query, QueryCriteria},
        get_server_keys,
    },
    serde::{Base64, Raw},
    signatures::{PublicKeySet, verify_json},
};
use serde::{Deserialize, Serialize};

use super::{request, request_now};
use crate::{
    Error, Homeserver, Result,
    db::{Snapshot, Table},
    shell::KeyedLock,
};

const KEYS: Table<ServerName, String, Key> = Table::new("keys");
/// What a server published, by the first current key in it, for passing on as a notary.
pub(super) const DOCUMENTS: Table<ServerName, String, Document> = Table::new("key_documents");
/// The spec's cap on how far ahead a key may be trusted.
const LONGEST_VALIDITY_MS: u64 = 7 * 24 * 3600 * 1000;
/// A server is asked at most this often, however many unknown keys are cited in its name.
const ASK_INTERVAL: Duration = Duration::from_secs(2);
/// A server whose keys can't be had for this long is taken to be gone, and events stop waiting for them.
const PATIENCE: Duration = Duration::from_secs(3600);
const MAX_REMEMBERED: usize = 10_000;
const MAX_DOCUMENT_BYTES: usize = 65_536;
/// The most keys in one query to a notary, and the most documents taken from its answer.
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

/// Whose keys are asked for, and who is asked.
type Question = (OwnedServerName, OwnedServerName);

#[derive(Clone)]
struct Asked {
    began: Duration,
    at: Duration,
    outcome: Result<()>,
    failing_since: Option<Duration>,
}

#[derive(Default)]
pub struct Keyring {
    asking: KeyedLock<Question>,
    asked: Mutex<BTreeMap<Question, Asked>>,
}

/// The keys that meet `need`, as far as they are known here.
pub(super) fn known(hs: &Homeserver, server: &ServerName, need: &Need) -> Result<PublicKeySet> {
    if server == hs.name() {
        return Ok(hs.signer.keys_at(need.at_ms));
    }
    let (reader, mut found) = (hs.reader(), PublicKeySet::new());
    for id in &need.ids {
        let fits = |key: &Key| key.valid_until_ms >= need.at_ms && (need.for_event || !key.old);
        let key = KEYS.of(server).get(&reader, id)?.filter(fits);
        found.extend(key.map(|key| (id.clone(), Base64::new(key.public))));
    }
    Ok(found)
}

fn is_met(hs: &Homeserver, server: &ServerName, need: &Need) -> bool {
    known(hs, server, need).is_ok_and(|keys| !keys.is_empty())
}

/// Every key of `server` that the store holds, current or not.
pub(crate) fn stored_keys(read: &dyn Snapshot, server: &ServerName, is_own: bool) -> Result<PublicKeySet> {
    if is_own {
        return super::signer::used_keys(read);
    }
    Ok(KEYS.of(server).all(read)?.into_iter().map(|(id, key)| (id, Base64::new(key.public))).collect())
}

/// Asks `server`, and then each notary, until `needs` are met. If they are not, gives the likeliest cause.
pub(super) async fn obtain(hs: &Homeserver, server: &ServerName, mut needs: Vec<Need>) -> Result<()> {
    let notaries = hs.config.federation.notaries.iter().filter(|notary| *notary != server && *notary != hs.name());
    let mut failure: Option<Error> = None;
    for notary in [None].into_iter().chain(notaries.map(Some)).collect::<Vec<_>>() {
        needs.retain(|need| !need.ids.is_empty() && !is_met(hs, server, need));
        if needs.is_empty() || server == hs.name() {
            return Ok(());
        }
        let outcome = match notary {
            None => ask_owner(hs, server, &needs).await,
            Some(notary) => {
                let ask = ask_notary(hs, notary, server, &needs);
                sparingly(hs, (server.to_owned(), notary.clone()), &needs, ask).await
            }
        };
        failure = failure.filter(Error::is_transient).or(outcome.err());
    }
    let met = needs.iter().all(|need| is_met(hs, server, need));
    failure.filter(|_| !met).map_or(Ok(()), Err)
}

/// The key `id` of `server`, whether or not it is still in use.
pub(crate) async fn key_of(hs: &Homeserver, server: &ServerName, id: &str) -> Result<Base64> {
    let need = Need { ids: vec![id.to_owned()], at_ms: 0, for_event: true };
    obtain(hs, server, vec![need.clone()]).await?;
    known(hs, server, &need)?.remove(id).ok_or_else(|| Error::forbidden(format!("{server} does not publish that key.")))
}

/// Whether other events should wait for one that failed its check with `error`. They go on without it once its server's
/// keys have been out of reach for `federation.join_key_wait_seconds`.
pub(super) fn is_worth_waiting(hs: &Homeserver, error: &Error) -> bool {
    let Error::Peer(peer) = error else { return error.is_transient() };
    let question = (peer.server.clone(), peer.server.clone());
    let since = hs.keyring.asked.lock().get(&question).and_then(|asked| asked.failing_since);
    let wait = Duration::from_secs(hs.config.federation.join_key_wait_seconds.into());
    error.is_transient() && since.is_none_or(|since| hs.rt.clock.uptime() <= since + wait)
}

/// Runs `ask`, unless the same question was just answered. A refused request is made again, but a refused event is lost,
/// and its key may be newer than that answer. So while an event `needs` a key, the question waits its turn instead.
async fn sparingly(
    hs: &Homeserver,
    question: Question,
    needs: &[Need],
    ask: impl Future<Output = Result<()>>,
) -> Result<()> {
    let since = hs.rt.clock.uptime();
    let _asking = hs.keyring.asking.lock(question.clone()).await;
    let last = hs.keyring.asked.lock().get(&question).cloned();
    if let Some(last) = last.as_ref().filter(|last| hs.rt.clock.uptime() < last.at + ASK_INTERVAL) {
        let is_pressing = |need: &Need| need.for_event && !is_met(hs, &question.0, need);
        if last.outcome.is_err() || last.began >= since || !needs.iter().any(is_pressing) {
            return last.outcome.clone();
        }
        hs.rt.clock.sleep((last.at + ASK_INTERVAL).saturating_sub(hs.rt.clock.uptime())).await;
    }
    let (began, mut outcome, at) = (hs.rt.clock.uptime(), ask.await, hs.rt.clock.uptime());
    let failing_since = outcome.is_err().then(|| last.and_then(|last| last.failing_since).unwrap_or(at));
    if let Err(error @ Error::Peer(_)) = &outcome
        && failing_since.is_some_and(|since| at > since + PATIENCE)
    {
        outcome = Err(Error::forbidden(format!("The keys of {} can't be had: {error}", question.0)));
    }
    let mut asked = hs.keyring.asked.lock();
    if asked.len() >= MAX_REMEMBERED {
        asked.pop_first();
    }
    asked.insert(question, Asked { began, at, outcome: outcome.clone(), failing_since });
    outcome
}

pub(super) async fn ask_owner(hs: &Homeserver, server: &ServerName, needs: &[Need]) -> Result<()> {
    let ask = async {
        keep(hs, server, request_now(hs, server, get_server_keys::v2::Request::new()).await?.server_key).await
    };
    sparingly(hs, (server.to_owned(), server.to_owned()), needs, ask).await
}

/// As [`obtain`], but a server that can't be reached is tried again until the uptime is `deadline`.
pub(super) async fn obtain_by(
    hs: &Homeserver,
    server: &ServerName,
    needs: Vec<Need>,
    deadline: Duration,
) -> Result<()> {
    loop {
        match obtain(hs, server, needs.clone()).await {
            Err(error) if error.is_transient() && hs.rt.clock.uptime() < deadline => {
                hs.rt.clock.sleep(ASK_INTERVAL).await;
            }
            outcome => return outcome,
        }
    }
}

async fn ask_notary(hs: &Homeserver, notary: &ServerName, server: &ServerName, needs: &[Need]) -> Result<()> {
    let mut wanted = BTreeMap::new();
    for (id, at_ms) in needs.iter().flat_map(|need| need.ids.iter().map(|id| (id, need.at_ms))) {
        if let Ok(id) = id.as_str().try_into()
            && wanted.len() < MAX_DOCUMENTS
        {
            let criteria: &mut QueryCriteria = wanted.entry(id).or_default();
            let at = Some(MilliSecondsSinceUnixEpoch(UInt::new_saturating(at_ms)));
            criteria.minimum_valid_until_ts = criteria.minimum_valid_until_ts.max(at);
        }
    }
    let answer = request(hs, notary, query::Request::new([(server.to_owned(), wanted)].into())).await?;
    for document in answer.server_keys.into_iter().take(MAX_DOCUMENTS) {
        let object = document.deserialize_as_unchecked().map_err(|error| Error::bad_answer(notary, error))?;
        let need = Need { ids: signed_with(&object, notary), at_ms: hs.now_ms(), for_event: false };
        if known(hs, notary, &need)?.is_empty() {
            ask_owner(hs, notary, &[]).await?;
        }
        check_signature(object, notary, known(hs, notary, &need)?)?;
        keep(hs, server, document).await?;
    }
    Ok(())
}

/// The IDs of the keys with which `server` is said to have signed `object`.
pub(super) fn signed_with(object: &CanonicalJsonObject, server: &ServerName) -> Vec<String> {
    let signatures = object.get("signatures").and_then(|all| all.as_object()?.get(server.as_str())?.as_object());
    signatures.into_iter().flat_map(|by_key| by_key.keys().cloned()).collect()
}

/// Checks the signature of `server` on a document of keys, and returns the document with no one else's.
fn check_signature(
    mut object: CanonicalJsonObject,
    server: &ServerName,
    keys: PublicKeySet,
) -> Result<CanonicalJsonObject> {
    let bad =
        |cause: &dyn std::fmt::Display| Error::bad_answer(server, format!("its signature on keys fails: {cause}"));
    let own = object.get("signatures").and_then(|all| all.as_object()?.get(server.as_str())).cloned();
    let own = CanonicalJsonObject::from([(server.to_string(), own.ok_or_else(|| bad(&"there is none"))?)]);
    object.insert("signatures".into(), own.into());
    verify_json(&[(server.to_string(), keys)].into(), &object).map_err(|error| bad(&error))?;
    Ok(object)
}

async fn keep(hs: &Homeserver, server: &ServerName, raw: Raw<ServerSigningKeys>) -> Result<()> {
    let bad = |cause: &dyn std::fmt::Display| Error::bad_answer(server, format!("its keys are not valid: {cause}"));
    let published = raw.deserialize().map_err(|error| bad(&error))?;
    if published.server_name != server || raw.json().get().len() > MAX_DOCUMENT_BYTES {
        return Err(bad(&"they are another server's, or too many"));
    }
    let current: PublicKeySet = published.verify_keys.into_iter().map(|(id, key)| (id.to_string(), key.key)).collect();
    let object =
        check_signature(raw.deserialize_as_unchecked().map_err(|error| bad(&error))?, server, current.clone())?;

    let (now, name) = (hs.now_ms(), current.keys().next().cloned().unwrap_or_default());
    let until = u64::from(published.valid_until_ts.get()).min(now + LONGEST_VALIDITY_MS);
    // An old key's expiry is by its owner's clock, as the times of its events are, so ours must not cut it short.
    let old = published.old_verify_keys.into_iter().map(|(id, old)| {
        let valid_until_ms = u64::from(old.expired_ts.get()).min(now + LONGEST_VALIDITY_MS);
        (id.to_string(), Key { public: old.key.into_inner(), valid_until_ms, old: true })
    });
    let current =
        current.into_iter().map(|(id, key)| (id, Key { public: key.into_inner(), valid_until_ms: until, old: false }));
    let all: Vec<_> = old.chain(current).collect();
    let document = Document {
        json: serde_json::to_string(&object).map_err(Error::invariant)?,
        key_ids: all.iter().map(|(id, ..)| id.clone()).collect(),
        fetched_ms: now,
        valid_until_ms: until,
    };
    let store = hs.db.write(|txn| {
        // A notary may hold an older copy than ours.
        if DOCUMENTS.of(server).get(txn, &name)?.is_some_and(|kept| kept.valid_until_ms > until && until < now) {
            return Ok(());
        }
        for (id, key) in all {
            KEYS.of(server).put(txn, id, &key);
        }
        DOCUMENTS.of(server).put(txn, &name, &document);
        Ok(())
    });
    store.await
}

crate::catalog!(KEYS, DOCUMENTS);

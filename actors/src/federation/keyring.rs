//! Other servers' keys: fetched once, checked, and kept in the store.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use ruma::{
    CanonicalJsonObject, OwnedServerName, RoomId, ServerName,
    api::federation::discovery::{ServerSigningKeys, get_server_keys},
    room_version_rules::RoomVersionRules,
    serde::Base64,
    signatures::{PublicKeyMap, PublicKeySet, required_server_signatures_to_verify_event, verify_json},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::request;
use crate::{
    Error, Homeserver, Result,
    db::Table,
    room::{Pdu, Unverified},
    shell::KeyedLock,
};

const KEYS: Table<ServerName, String, Key> = Table::new("keys");
/// The spec's cap on how far ahead a key may be trusted.
const LONGEST_VALIDITY_MS: u64 = 7 * 24 * 3600 * 1000;
/// A server is asked at most this often, however many unknown keys are cited in its name.
const ASK_INTERVAL: Duration = Duration::from_secs(2);
const CONCURRENT_FETCHES: usize = 32;

#[derive(Serialize, Deserialize)]
struct Key {
    public: Vec<u8>,
    valid_until_ms: u64,
}

#[derive(Default)]
pub struct Keyring {
    asking: KeyedLock<OwnedServerName>,
    /// When each server was last asked, and how that went.
    asked: Mutex<BTreeMap<OwnedServerName, (Duration, Result<()>)>>,
}

/// Those of `server`'s keys `ids` that were valid at `at_ms`. Asks the server if none is known.
pub(super) async fn keys(hs: &Homeserver, server: &ServerName, ids: &[&str], at_ms: u64) -> Result<PublicKeySet> {
    if server == hs.name() {
        return Ok([(hs.signer.key_id(), hs.signer.public_key())].into());
    }
    let known = || -> Result<PublicKeySet> {
        let mut found = PublicKeySet::new();
        for id in ids {
            let key = KEYS.of(server).get(&hs.reader(), *id)?.filter(|key| key.valid_until_ms >= at_ms);
            found.extend(key.map(|key| ((*id).to_owned(), Base64::new(key.public))));
        }
        Ok(found)
    };
    let mut found = known()?;
    if found.is_empty() && !ids.is_empty() {
        let _asking = hs.keyring.asking.lock(server.to_owned()).await;
        if known()?.is_empty() {
            refresh(hs, server).await?;
        }
        found = known()?;
    }
    Ok(found)
}

async fn refresh(hs: &Homeserver, server: &ServerName) -> Result<()> {
    let recent = {
        let mut asked = hs.keyring.asked.lock();
        asked.retain(|_, (at, _)| hs.rt.clock.uptime() < *at + ASK_INTERVAL);
        asked.get(server).map(|(_, outcome)| outcome.clone())
    };
    if let Some(outcome) = recent {
        return outcome;
    }
    let outcome = fetch(hs, server).await;
    hs.keyring.asked.lock().insert(server.to_owned(), (hs.rt.clock.uptime(), outcome.clone()));
    outcome
}

async fn fetch(hs: &Homeserver, server: &ServerName) -> Result<()> {
    let raw = request(hs, server, get_server_keys::v2::Request::new()).await?.server_key;
    let bad = |cause: &dyn std::fmt::Display| Error::bad_answer(server, format!("its keys are not valid: {cause}"));
    let published: ServerSigningKeys = raw.deserialize().map_err(|error| bad(&error))?;
    let object: CanonicalJsonObject = serde_json::from_str(raw.json().get()).map_err(|error| bad(&error))?;
    if published.server_name != server || published.signatures.get(server).is_none() {
        return Err(bad(&"they are not signed in its name"));
    }
    let current: PublicKeySet = published.verify_keys.into_iter().map(|(id, key)| (id.to_string(), key.key)).collect();
    verify_json(&[(server.to_string(), current.clone())].into(), &object).map_err(|error| bad(&error))?;

    let until = u64::from(published.valid_until_ts.get()).min(hs.now_ms() + LONGEST_VALIDITY_MS);
    let old =
        published.old_verify_keys.into_iter().map(|(id, old)| (id.to_string(), old.key, old.expired_ts.get().into()));
    let all = old.chain(current.into_iter().map(|(id, key)| (id, key, until)));
    let store = hs.db.write(|txn| {
        for (id, key, valid_until_ms) in all {
            KEYS.of(server).put(txn, id, &Key { public: key.into_inner(), valid_until_ms });
        }
        Ok(())
    });
    store.await
}

pub(crate) async fn verify_pdu(hs: &Homeserver, event: Unverified, rules: &RoomVersionRules) -> Result<Pdu> {
    let signers =
        required_server_signatures_to_verify_event(&event.object, &rules.signatures).map_err(Error::bad_json)?;
    let at_ms = if rules.enforce_key_validity { event.claims().ts.get().into() } else { 0 };
    let mut map = PublicKeyMap::new();
    for server in signers {
        let signatures =
            event.object.get("signatures").and_then(|all| all.as_object()?.get(server.as_str())?.as_object());
        let ids: Vec<&str> = signatures.into_iter().flat_map(|by_key| by_key.keys().map(String::as_str)).collect();
        map.insert(server.to_string(), keys(hs, &server, &ids, at_ms).await?);
    }
    event.verify(&map, rules)
}

/// The events of `room` among `events` that verify, and the first failure that might not recur.
pub(crate) async fn verify_all(
    hs: &Homeserver,
    room: &RoomId,
    events: Vec<Box<RawValue>>,
    rules: &RoomVersionRules,
) -> (Vec<Pdu>, Option<Error>) {
    let checks = events.into_iter().map(async |json| verify_pdu(hs, Unverified::parse(&json, rules)?, rules).await);
    let mut outcomes = stream::iter(checks.collect::<Vec<_>>()).buffered(CONCURRENT_FETCHES);
    let (mut verified, mut transient) = (Vec::new(), None);
    while let Some(outcome) = outcomes.next().await {
        match outcome {
            Ok(pdu) => verified.extend((pdu.room == room).then_some(pdu)),
            Err(error) if error.is_transient() => transient = transient.or(Some(error)),
            Err(error) => tracing::debug!(%room, %error, "dropped an event"),
        }
    }
    (verified, transient)
}

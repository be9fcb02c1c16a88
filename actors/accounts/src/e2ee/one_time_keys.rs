//! One-time keys, which are handed out once each and oldest first, and the fallback keys that stand in for them.

use std::collections::BTreeMap;

use ruma::{
    DeviceId, OneTimeKeyAlgorithm, OwnedDeviceId, OwnedOneTimeKeyId, UInt, UserId, encryption::OneTimeKey, serde::Raw,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_room::Viewer;
use weft_store::{
    Error, Result,
    db::{Snapshot, Table, Txn},
    report::ensure,
};

use super::{
    recent::{Fingerprint, Recent},
    signed::MAX_KEY_BYTES,
};

/// Each device's stock of keys, by algorithm.
const STOCKS: Table<UserId, (OwnedDeviceId, String), Stock> = Table::new("otk_stocks");
/// Each device's unclaimed keys, by algorithm and then in the order of upload.
const QUEUE: Table<UserId, (OwnedDeviceId, (String, u64)), Key> = Table::new("otk_queue");
/// Where each key ID is in its queue.
const PLACES: Table<UserId, (OwnedDeviceId, String), u64> = Table::new("otk_places");
const CLAIMED: Table<UserId, (OwnedDeviceId, Fingerprint), ()> = Table::new("otk_claimed");
const CLAIMED_ORDER: Table<UserId, (OwnedDeviceId, u64), Fingerprint> = Table::new("otk_claimed_order");

const MAX_KEYS: u64 = 5000;
const MAX_ALGORITHMS: usize = 8;

pub(super) type Keys = BTreeMap<OwnedOneTimeKeyId, Raw<OneTimeKey>>;

/// The queue holds the keys numbered `first..next`.
#[derive(Default, Serialize, Deserialize)]
struct Stock {
    first: u64,
    next: u64,
    fallback: Option<Key>,
    fallback_used: bool,
}

impl Stock {
    fn count(&self) -> Result<u64> {
        self.next.checked_sub(self.first).ok_or_else(|| Error::invariant("one-time keys are miscounted"))
    }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Key {
    id: String,
    json: String,
}

impl Key {
    /// The key's JSON is written out afresh, so that the same key compares equal however the client spaced it.
    fn new(id: &OwnedOneTimeKeyId, raw: &Raw<OneTimeKey>) -> Result<Self> {
        let value: Value = serde_json::from_str(raw.json().get()).map_err(Error::bad_json)?;
        if !value.is_string() && !value["key"].is_string() {
            return Err(Error::bad_json(format!("{id} is neither a key nor a signed key.")));
        }
        let key = Self { id: id.to_string(), json: value.to_string() };
        if key.id.len() + key.json.len() > MAX_KEY_BYTES {
            return Err(Error::too_large(format!("A key may have {MAX_KEY_BYTES} bytes.")));
        }
        Ok(key)
    }
}

fn claimed(user: &UserId, device: &DeviceId) -> Recent {
    Recent { members: CLAIMED.of(user).within(device), order: CLAIMED_ORDER.of(user).within(device) }
}

pub struct KeyCounts {
    /// Always has `signed_curve25519`: some clients take a missing count to mean that it has not changed.
    pub one_time: BTreeMap<OneTimeKeyAlgorithm, UInt>,
    pub unused_fallback: Vec<OneTimeKeyAlgorithm>,
}

pub fn key_counts(read: &dyn Snapshot, viewer: &Viewer) -> Result<KeyCounts> {
    let one_time = BTreeMap::from([(OneTimeKeyAlgorithm::SignedCurve25519, UInt::MIN)]);
    let mut counts = KeyCounts { one_time, unused_fallback: Vec::new() };
    for (algorithm, stock) in STOCKS.of(&viewer.user).within(&viewer.device).all(read)? {
        if stock.fallback.is_some() && !stock.fallback_used {
            counts.unused_fallback.push(algorithm.as_str().into());
        }
        counts.one_time.insert(algorithm.into(), UInt::new_saturating(stock.count()?));
    }
    Ok(counts)
}

pub(super) fn add(txn: &mut Txn, (user, device): (&UserId, &DeviceId), one_time: Keys, fallback: Keys) -> Result<()> {
    let (rows, queue, places) =
        (STOCKS.of(user).within(device), QUEUE.of(user).within(device), PLACES.of(user).within(device));
    let mut stocks: BTreeMap<String, Stock> = rows.all(txn)?.into_iter().collect();
    for (id, raw) in one_time {
        let (key, algorithm) = (Key::new(&id, &raw)?, id.algorithm().to_string());
        if let Some(place) = places.get(txn, &key.id)? {
            if queue.require(txn, (&algorithm, place))? != key {
                return Err(Error::invalid_param(format!("One time key {id} already exists, with another value.")));
            }
        // A client whose answer was lost uploads the same keys again. Those that were claimed meanwhile must not be
        // handed out twice.
        } else if !claimed(user, device).contains(txn, &[&key.id, &key.json])? {
            let stock = stocks.entry(algorithm.clone()).or_default();
            queue.put(txn, (&algorithm, stock.next), &key);
            places.put(txn, &key.id, &stock.next);
            stock.next += 1;
        }
    }
    for (id, raw) in fallback {
        let (key, stock) = (Some(Key::new(&id, &raw)?), stocks.entry(id.algorithm().to_string()).or_default());
        if stock.fallback != key {
            (stock.fallback, stock.fallback_used) = (key, false);
        }
    }
    let counts: Vec<u64> = stocks.values().map(Stock::count).collect::<Result<_>>()?;
    if counts.len() > MAX_ALGORITHMS || counts.iter().any(|count| *count > MAX_KEYS) {
        return Err(Error::too_large(format!(
            "A device may hold {MAX_KEYS} keys each of {MAX_ALGORITHMS} algorithms."
        )));
    }
    stocks.iter().for_each(|(algorithm, stock)| rows.put(txn, algorithm, stock));
    Ok(())
}

/// Adds a key of Synapse's: a one-time key after the device's others, or a fallback key, with whether it has been used.
pub fn import(
    txn: &mut Txn,
    (user, device): (&UserId, &DeviceId),
    (id, raw): (&OwnedOneTimeKeyId, &Raw<OneTimeKey>),
    fallback_used: Option<bool>,
) -> Result<()> {
    let (key, algorithm) = (Key::new(id, raw)?, id.algorithm().to_string());
    let mut stock = STOCKS.of(user).get(txn, (device, &algorithm))?.unwrap_or_default();
    if let Some(used) = fallback_used {
        (stock.fallback, stock.fallback_used) = (Some(key), used);
    } else {
        QUEUE.of(user).put(txn, (device, (&algorithm, stock.next)), &key);
        PLACES.of(user).put(txn, (device, &key.id), &stock.next);
        stock.next += 1;
    }
    STOCKS.of(user).put(txn, (device, &algorithm), &stock);
    Ok(())
}

/// Takes the oldest key, or else shows the fallback key.
pub(super) fn claim(txn: &mut Txn, user: &UserId, device: &DeviceId, algorithm: &str) -> Result<Option<Keys>> {
    let Some(mut stock) = STOCKS.of(user).get(txn, (device, algorithm))? else { return Ok(None) };
    let key = if stock.first < stock.next {
        let place = (device, (algorithm, stock.first));
        let key = QUEUE.of(user).require(txn, place)?;
        QUEUE.of(user).delete(txn, place);
        PLACES.of(user).delete(txn, (device, &key.id));
        claimed(user, device).insert(txn, &[&key.id, &key.json])?;
        stock.first += 1;
        key
    } else {
        let Some(key) = stock.fallback.clone() else { return Ok(None) };
        stock.fallback_used = true;
        key
    };
    STOCKS.of(user).put(txn, (device, algorithm), &stock);
    let id = key.id.try_into().map_err(Error::invariant)?;
    Ok(Some(Keys::from([(id, Raw::from_json_string(key.json).map_err(Error::invariant)?)])))
}

/// Counts every key as claimed and every fallback key as used, so that the device uploads new ones.
pub(super) fn spend_all(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    for (algorithm, stock) in STOCKS.of(user).within(device).all(txn)? {
        for _ in stock.first..=stock.next {
            claim(txn, user, device, &algorithm)?;
        }
    }
    Ok(())
}

/// Checks that each queue of keys agrees with its stock's count and with the index of key IDs.
pub fn check_keys(read: &dyn Snapshot, user: &UserId) -> Result<()> {
    for ((device, algorithm), stock) in STOCKS.of(user).all(read)? {
        let queue = QUEUE.of(user).within(&device).within(algorithm).all(read)?;
        ensure(queue.iter().map(|(place, _)| *place).eq(stock.first..stock.next), "its one-time keys are miscounted")?;
        for (place, key) in queue {
            ensure(PLACES.of(user).get(read, (&device, key.id))? == Some(place), "a one-time key is not indexed")?;
        }
    }
    Ok(())
}

pub(super) fn forget(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    STOCKS.of(user).within(device).clear(txn)?;
    QUEUE.of(user).within(device).clear(txn)?;
    PLACES.of(user).within(device).clear(txn)?;
    claimed(user, device).clear(txn)
}

weft_store::catalog!(STOCKS, QUEUE, PLACES, CLAIMED, CLAIMED_ORDER);

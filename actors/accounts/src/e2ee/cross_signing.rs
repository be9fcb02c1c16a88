//! Cross-signing keys, and the signatures that users put on keys.
//!
//! A signature on one's own key is kept in that key, for all to see. One on another user's master key is kept under
//! the signer, who alone sees it.

use std::{collections::BTreeMap, sync::Arc};

use ruma::{
    DeviceId, OwnedUserId, UserId,
    api::{
        client::keys::{upload_signatures::v3 as signatures, upload_signing_keys::v3 as signing_keys},
        error::ErrorCode,
    },
    encryption::CrossSigningKey,
    serde::Raw,
};
use serde_json::json;
use weft_room::Viewer;
use weft_store::{
    Error, Result,
    db::{Snapshot, Table, Txn},
};

use super::{
    announcer::signing_keys_changed,
    device_keys::{self, DEVICE_KEYS},
    device_lists::tell,
    lookup::query_keys,
    signed::{Signed, invalid_signature},
};
use crate::{AccountLayer, records};

/// A user's cross-signing keys, by their usage.
pub(super) const SIGNING_KEYS: Table<UserId, String, Signed> = Table::new("signing_keys");
/// Another user's master key, as this user signed it.
pub(super) const VOUCHED: Table<UserId, OwnedUserId, Signed> = Table::new("vouched");

pub(super) const MASTER: &str = "master";
pub(super) const SELF_SIGNING: &str = "self_signing";
pub(super) const USER_SIGNING: &str = "user_signing";

pub(super) fn signing_key(read: &dyn Snapshot, user: &UserId, usage: &str) -> Result<Option<Raw<CrossSigningKey>>> {
    SIGNING_KEYS.of(user).get(read, usage)?.map(|key| key.raw()).transpose()
}

pub(crate) fn has_master_key(read: &dyn Snapshot, user: &UserId) -> Result<bool> {
    Ok(SIGNING_KEYS.of(user).get(read, MASTER)?.is_some())
}

fn checked(user: &UserId, usage: &str, raw: &Raw<CrossSigningKey>) -> Result<Signed> {
    let key = raw.deserialize().map_err(Error::bad_json)?;
    let signed = Signed::parse(raw.json())?;
    let sound = key.user_id == user && key.usage.iter().any(|given| given.as_str() == usage) && key.keys.len() == 1;
    if !sound || signed.ed25519().is_none() {
        return Err(Error::invalid_param(format!("The {usage} key must be one Ed25519 key of yours, for that usage.")));
    }
    Ok(signed)
}

/// Once there is a master key, any new key takes interactive authentication.
///
/// To replace keys, the user must `confirm` the new public keys.
pub(crate) async fn upload_signing_keys<F: Future<Output = Result<()>>>(
    hs: &AccountLayer,
    viewer: &Viewer,
    request: signing_keys::Request,
    confirm: impl FnOnce(serde_json::Value) -> F,
) -> Result<()> {
    let user = &*viewer.user;
    let given = [
        (MASTER, request.master_key),
        (SELF_SIGNING, request.self_signing_key),
        (USER_SIGNING, request.user_signing_key),
    ];
    let keys = given.into_iter().filter_map(|(usage, key)| Some(checked(user, usage, &key?).map(|key| (usage, key))));
    let keys: Vec<_> = keys.collect::<Result<_>>()?;
    let unconfirmed = keys.clone();
    if hs.user(user, move |txn, user| store(txn, user, unconfirmed, false)).await? {
        return Ok(());
    }
    let public: Vec<_> = keys.iter().map(|(_, key)| key.ed25519()).collect();
    confirm(json!(public)).await?;
    hs.user(user, move |txn, user| store(txn, user, keys, true)).await.map(drop)
}

/// Writes nothing and gives `false` if the user has yet to confirm the change.
fn store(txn: &mut Txn, user: &UserId, keys: Vec<(&str, Signed)>, confirmed: bool) -> Result<bool> {
    let rows = SIGNING_KEYS.of(user);
    let old: BTreeMap<String, Signed> = rows.all(txn)?.into_iter().collect();
    let is_new = |(usage, key): &(&str, Signed)| old.get(*usage).is_none_or(|old| !old.is_same_key(key));
    if !confirmed && old.contains_key(MASTER) && keys.iter().any(is_new) {
        return Ok(false);
    }
    let master = keys.iter().find(|(usage, _)| *usage == MASTER).map(|(_, key)| key).or(old.get(MASTER)).cloned();
    let mut changed = Vec::new();
    for (usage, key) in keys {
        let master =
            master.as_ref().ok_or_else(|| Error::bad_request(ErrorCode::MissingParam, "There is no master key."))?;
        if usage != MASTER && key.signature_by(user, master).is_none() {
            return Err(invalid_signature(&format!("The master key has not signed the {usage} key.")));
        }
        if let Some((_, public)) = key.ed25519()
            && records::device(txn, user, public.into())?.is_some()
        {
            return Err(Error::forbidden("A device has that key as its ID."));
        }
        let key = key.keeping_signatures(user, old.get(usage));
        changed.extend((old.get(usage) != Some(&key)).then_some(usage));
        rows.put(txn, usage, &key);
    }
    match changed[..] {
        [] => {}
        // Nobody else can read this key.
        [USER_SIGNING] => super::device_lists::tell(txn, user, user),
        _ => signing_keys_changed(txn, user),
    }
    Ok(true)
}

/// Whether `device` is the ID of a cross-signing key. Devices and those keys share one space of key IDs, so no device
/// may take it.
pub(crate) fn is_signing_key(read: &dyn Snapshot, user: &UserId, device: &DeviceId) -> Result<bool> {
    let keys = SIGNING_KEYS.of(user).all(read)?;
    Ok(keys.iter().any(|(_, key)| key.ed25519().is_some_and(|(_, public)| public == device.as_str())))
}

pub async fn upload_signatures(
    hs: &Arc<AccountLayer>,
    user: &UserId,
    request: signatures::Request,
) -> Result<signatures::Response> {
    let others = request.signed_keys.keys().filter(|target| *target != user);
    let masters = query_keys(hs, user, others.map(|target| (target.clone(), Vec::new())).collect(), None).await?;
    let turn = hs.user(user, move |txn, user| {
        let mut response = signatures::Response::new();
        for (target, keys) in &request.signed_keys {
            for (id, json) in keys.iter() {
                let outcome = Signed::parse(json).and_then(|signed| {
                    if target == user {
                        sign_own(txn, user, id, &signed)
                    } else {
                        vouch(txn, user, target, masters.master_keys.get(target), &signed)
                    }
                });
                let Err(Error::Refused(refusal)) = outcome else {
                    outcome?;
                    continue;
                };
                // ruma has no constructor for a failure.
                let failure = json!({"errcode": refusal.code.as_str(), "error": refusal.message});
                let failure = serde_json::from_value(failure).map_err(Error::invariant)?;
                response.failures.entry(target.clone()).or_default().insert(id.to_owned(), failure);
            }
        }
        Ok(response)
    });
    turn.await
}

/// Copies to `known` the signatures that `signers` have put on `signed`. There must be one, and none may be wrong.
fn endorse(user: &UserId, known: Option<Signed>, signed: &Signed, signers: &[Signed]) -> Result<Signed> {
    let mut known = known.ok_or_else(|| Error::not_found("There is no such key."))?;
    if !known.is_same_key(signed) {
        return Err(invalid_signature("What was signed differs from the key."));
    }
    let has_signed = |signer: &&Signed| {
        signer.ed25519().is_some_and(|(key_id, _)| signed.signatures(user).any(|(id, _)| id == key_id))
    };
    let signatures: Option<Vec<_>> =
        signers.iter().filter(has_signed).map(|signer| signed.signature_by(user, signer)).collect();
    let signatures = signatures.filter(|signatures| !signatures.is_empty());
    for (key_id, signature) in signatures.ok_or_else(|| invalid_signature("The signature is missing or wrong."))? {
        known.add_signature(user, key_id, signature);
    }
    Ok(known)
}

/// Devices sign the master key, and the self-signing key signs devices.
fn sign_own(txn: &mut Txn, user: &UserId, id: &str, signed: &Signed) -> Result<()> {
    let master = SIGNING_KEYS.of(user).get(txn, MASTER)?;
    if master.as_ref().and_then(Signed::ed25519).is_some_and(|(_, public)| public == id) {
        let devices: Vec<_> = DEVICE_KEYS.of(user).all(txn)?.into_iter().map(|(_, keys)| keys).collect();
        SIGNING_KEYS.of(user).put(txn, MASTER, &endorse(user, master, signed, &devices)?);
        signing_keys_changed(txn, user);
        return Ok(());
    }
    let (device, signer) = (<&DeviceId>::from(id), SIGNING_KEYS.of(user).get(txn, SELF_SIGNING)?);
    let keys = endorse(user, DEVICE_KEYS.of(user).get(txn, device)?, signed, signer.as_slice())?;
    device_keys::store(txn, user, device, keys)
}

fn vouch(
    txn: &mut Txn,
    user: &UserId,
    target: &UserId,
    master: Option<&Raw<CrossSigningKey>>,
    signed: &Signed,
) -> Result<()> {
    let master = master.map(|master| Signed::parse(master.json())).transpose()?;
    let signer = SIGNING_KEYS.of(user).get(txn, USER_SIGNING)?;
    VOUCHED.of(user).put(txn, target, &endorse(user, master, signed, signer.as_slice())?);
    tell(txn, user, target);
    Ok(())
}

/// Adds to `master`, the master key of `target`, what `viewer` has signed it with.
pub(super) fn show_vouching(
    read: &dyn Snapshot,
    viewer: &UserId,
    target: &UserId,
    master: &mut Raw<CrossSigningKey>,
) -> Result<()> {
    if let Some(vouched) = VOUCHED.of(viewer).get(read, target)?
        && let Ok(key) = Signed::parse(master.json())
    {
        *master = key.keeping_signatures(viewer, Some(&vouched)).raw()?;
    }
    Ok(())
}

weft_store::catalog!(SIGNING_KEYS, VOUCHED);

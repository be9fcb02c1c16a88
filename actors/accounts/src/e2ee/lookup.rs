//! Queries for keys and claims of one-time keys, for our users and for other servers'.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ruma::{
    OwnedDeviceId, OwnedUserId, UInt, UserId,
    api::{
        client::keys::{claim_keys::v3 as claim, get_keys::v3 as query},
        federation::{
            device::get_devices::v1 as devices,
            keys::{
                claim_keys::v1::{OneTimeKeyClaims, OneTimeKeys},
                get_keys::v1 as remote_query,
            },
        },
    },
};
use weft_store::{Error, Result, StoreLayer};

use super::{
    announcer::stream_id,
    cross_signing::{MASTER, SELF_SIGNING, USER_SIGNING, show_vouching, signing_key},
    device_keys::DEVICE_KEYS,
    fan_out::ask_each,
    one_time_keys, remote,
};
use crate::{AccountLayer, records, service_queue::OweServices};

/// No devices means all of them.
pub(super) type Wanted = BTreeMap<OwnedUserId, Vec<OwnedDeviceId>>;

/// The public keys of those of `wanted` who are ours, for another server.
pub async fn local_keys(hs: &StoreLayer, wanted: Wanted) -> Result<remote_query::Response> {
    hs.read(|| own_keys(hs, &wanted, hs.config.federation.device_names)).await
}

fn own_keys(hs: &StoreLayer, wanted: &Wanted, with_names: bool) -> Result<remote_query::Response> {
    let (reader, mut response) = (hs.reader(), remote_query::Response::default());
    for (user, only) in wanted.iter().filter(|(user, _)| hs.is_local(user)) {
        let found = response.device_keys.entry(user.clone()).or_default();
        for (id, keys) in DEVICE_KEYS.of(user).all(&reader)? {
            if only.is_empty() || only.contains(&id) {
                let name = records::device(&reader, user, &id)?.and_then(|device| device.name);
                found.insert(id, keys.named(name.filter(|_| with_names)).raw()?);
            }
        }
        response.master_keys.extend(signing_key(&reader, user, MASTER)?.map(|key| (user.clone(), key)));
        response.self_signing_keys.extend(signing_key(&reader, user, SELF_SIGNING)?.map(|key| (user.clone(), key)));
    }
    Ok(response)
}

/// A local user's whole device list, from which another server follows our updates.
pub fn local_devices(hs: &StoreLayer, user: &UserId) -> Result<devices::Response> {
    if !hs.is_local(user) {
        return Err(Error::invalid_param("That user is not of this server."));
    }
    let reader = hs.reader();
    let mut response = devices::Response::new(user.to_owned(), UInt::new_saturating(stream_id(&reader, user)?));
    for (id, keys) in DEVICE_KEYS.of(user).all(&reader)? {
        let mut device = devices::UserDevice::new(id, keys.raw()?);
        if hs.config.federation.device_names {
            device.device_display_name =
                records::device(&reader, user, &device.device_id)?.and_then(|device| device.name);
        }
        response.devices.push(device);
    }
    response.master_key = signing_key(&reader, user, MASTER)?;
    response.self_signing_key = signing_key(&reader, user, SELF_SIGNING)?;
    Ok(response)
}

pub async fn query_keys(
    hs: &Arc<AccountLayer>,
    viewer: &UserId,
    wanted: Wanted,
    wait: Option<Duration>,
) -> Result<query::Response> {
    let mut response = query::Response::new();
    if wanted.contains_key(viewer) {
        let own = signing_key(&hs.reader(), viewer, USER_SIGNING)?;
        response.user_signing_keys.extend(own.map(|key| (viewer.to_owned(), key)));
    }
    let mut lists = hs.read(|| remote::current(hs, &wanted)).await?;
    let mut lacking = wanted.clone();
    lacking.retain(|user, _| !hs.is_local(user) && !lists.contains_key(user));
    let asked = ask_each(hs, lacking, wait, |server, wanted| async move { remote::query(hs, &server, wanted).await });
    let (answers, failures) = asked.await;
    let unanswered = |user: &&OwnedUserId| failures.contains_key(user.server_name().as_str());
    lists.extend(remote::last_known(hs, wanted.keys().filter(unanswered))?);
    lists.extend(answers.into_iter().flatten());
    response.failures = failures;
    for (user, list) in lists {
        let (only, found) = (wanted.get(&user), response.device_keys.entry(user.clone()).or_default());
        for (id, keys) in list.devices {
            if only.is_some_and(|only| only.is_empty() || only.contains(&id)) {
                found.insert(id, keys.raw()?);
            }
        }
        for (keys, key) in
            [(&mut response.master_keys, list.master), (&mut response.self_signing_keys, list.self_signing)]
        {
            keys.extend(key.map(|key| key.raw()).transpose()?.map(|key| (user.clone(), key)));
        }
    }
    let own = hs.read(|| own_keys(hs, &wanted, true)).await?;
    response.device_keys.extend(own.device_keys);
    response.master_keys.extend(own.master_keys);
    response.self_signing_keys.extend(own.self_signing_keys);
    let reader = hs.reader();
    for (target, master) in &mut response.master_keys {
        show_vouching(&reader, viewer, target, master)?;
    }
    Ok(response)
}

/// Claims from those of `claims` who are ours, each in one turn of that user's actor.
pub async fn claim_local_keys(hs: &AccountLayer, claims: OneTimeKeyClaims) -> Result<OneTimeKeys> {
    let mut turns = Vec::new();
    for (owner, devices) in claims {
        if records::exists(&hs.reader(), &owner)? {
            turns.push(async move {
                let services = hs.config.services.clone();
                let stale = weft_store::plants::planted!("key_claimed_twice")
                    .then(|| weft_store::db::Writer::default().begin(&hs.db));
                let turn = hs.user(&owner, move |txn, user| {
                    let (mut found, mut stale) = (BTreeMap::new(), stale);
                    for (device, algorithm) in devices {
                        let mut key = one_time_keys::claim(txn, user, &device, algorithm.as_str())?;
                        if let Some(stale) = &mut stale {
                            key = one_time_keys::claim(stale, user, &device, algorithm.as_str())?;
                        }
                        if key.is_some() {
                            services.count_keys(txn, user, &device);
                        }
                        found.extend(key.map(|key| (device, key)));
                    }
                    Ok((user.to_owned(), found))
                });
                turn.await
            });
        }
    }
    let claimed = futures_util::future::try_join_all(turns).await?;
    Ok(claimed.into_iter().filter(|(_, found)| !found.is_empty()).collect())
}

pub async fn claim_keys(
    hs: &AccountLayer,
    claims: OneTimeKeyClaims,
    wait: Option<Duration>,
) -> Result<claim::Response> {
    let (own, others): (OneTimeKeyClaims, OneTimeKeyClaims) =
        claims.into_iter().partition(|(user, _)| hs.is_local(user));
    let mut response = claim::Response::new(claim_local_keys(hs, own).await?);
    let asked = ask_each(hs, others, wait, |server, claims| async move { remote::claim(hs, &server, claims).await });
    let (answers, failures) = asked.await;
    response.one_time_keys.extend(answers.into_iter().flatten());
    response.failures = failures;
    Ok(response)
}

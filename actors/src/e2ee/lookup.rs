//! Queries for keys and claims of one-time keys, each put to the server that holds them.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, stream};
use ruma::{
    OwnedDeviceId, OwnedServerName, OwnedUserId, UInt, UserId,
    api::{
        client::keys::{claim_keys::v3 as claim, get_keys::v3 as query},
        federation::{
            device::get_devices::v1 as devices,
            keys::{
                claim_keys::v1::{self as remote_claim, OneTimeKeyClaims, OneTimeKeys},
                get_keys::v1 as remote_query,
            },
        },
    },
    serde::Raw,
};
use serde_json::{Value, json};

use super::{
    announcer::stream_id,
    cross_signing::{MASTER, SELF_SIGNING, USER_SIGNING, show_vouching, signing_key},
    device_keys::DEVICE_KEYS,
    one_time_keys,
};
use crate::{Error, Hs, PeerFault, Result, federation::request, user};

const USUAL_WAIT: Duration = Duration::from_secs(10);
const SERVERS_AT_ONCE: usize = 32;

/// No devices means all of them.
type Wanted = BTreeMap<OwnedUserId, Vec<OwnedDeviceId>>;
type Failures = BTreeMap<String, Value>;

/// Asks each server about its own users. One that fails or is late is listed, and holds up no other's answer.
async fn ask_each<Q, A, F: Future<Output = Result<A>>>(
    hs: &Hs,
    questions: BTreeMap<OwnedUserId, Q>,
    wait: Option<Duration>,
    ask: impl Fn(OwnedServerName, BTreeMap<OwnedUserId, Q>) -> F,
) -> Result<(Vec<A>, Failures)> {
    let mut by_server = BTreeMap::<OwnedServerName, BTreeMap<_, _>>::new();
    for (user, question) in questions {
        by_server.entry(user.server_name().to_owned()).or_default().insert(user, question);
    }
    let (mut answers, mut failures) = (Vec::new(), Failures::new());
    if let Some((server, own)) = by_server.remove_entry(hs.name()) {
        answers.push(ask(server, own).await?);
    }
    let wait = wait.unwrap_or(USUAL_WAIT);
    let mut asking = Vec::new();
    for (server, questions) in by_server {
        let answer = ask(server.clone(), questions);
        asking.push(async move { (hs.rt.clock.timeout(wait, answer).await, server) });
    }
    let mut asking = stream::iter(asking).buffer_unordered(SERVERS_AT_ONCE);
    while let Some((outcome, server)) = asking.next().await {
        match outcome.unwrap_or_else(|late| Err(PeerFault::Unreachable(late.to_string()).of(&server))) {
            Ok(answer) => answers.push(answer),
            Err(error) => {
                let status = error.peer_refusal().map_or(503, |refusal| refusal.status.as_u16());
                failures.insert(server.to_string(), json!({"status": status, "message": error.to_string()}));
            }
        }
    }
    Ok((answers, failures))
}

/// The public keys of those of `wanted` who are ours.
pub fn local_keys(hs: &Hs, wanted: Wanted) -> Result<remote_query::Response> {
    let (reader, mut response) = (hs.reader(), remote_query::Response::default());
    for (user, only) in wanted.into_iter().filter(|(user, _)| hs.is_local(user)) {
        let found = response.device_keys.entry(user.clone()).or_default();
        for (id, keys) in DEVICE_KEYS.of(&user).all(&reader)? {
            if only.is_empty() || only.contains(&id) {
                let name = user::device(&reader, &user, &id)?.and_then(|device| device.name);
                found.insert(id, keys.named(name).raw()?);
            }
        }
        response.master_keys.extend(signing_key(&reader, &user, MASTER)?.map(|key| (user.clone(), key)));
        response.self_signing_keys.extend(signing_key(&reader, &user, SELF_SIGNING)?.map(|key| (user, key)));
    }
    Ok(response)
}

/// A local user's whole device list, from which another server follows our updates.
pub fn local_devices(hs: &Hs, user: &UserId) -> Result<devices::Response> {
    if !hs.is_local(user) {
        return Err(Error::invalid_param("That user is not of this server."));
    }
    let reader = hs.reader();
    let mut response = devices::Response::new(user.to_owned(), UInt::new_saturating(stream_id(&reader, user)?));
    for (id, keys) in DEVICE_KEYS.of(user).all(&reader)? {
        let mut device = devices::UserDevice::new(id, keys.raw()?);
        device.device_display_name = user::device(&reader, user, &device.device_id)?.and_then(|device| device.name);
        response.devices.push(device);
    }
    response.master_key = signing_key(&reader, user, MASTER)?;
    response.self_signing_key = signing_key(&reader, user, SELF_SIGNING)?;
    Ok(response)
}

fn belongs_to<T>(key: &Raw<T>, user: &UserId) -> bool {
    key.get_field::<OwnedUserId>("user_id").is_ok_and(|owner| owner.as_deref() == Some(user))
}

pub async fn query_keys(hs: &Hs, viewer: &UserId, wanted: Wanted, wait: Option<Duration>) -> Result<query::Response> {
    let mut response = query::Response::new();
    if wanted.contains_key(viewer) {
        let own = signing_key(&hs.reader(), viewer, USER_SIGNING)?;
        response.user_signing_keys.extend(own.map(|key| (viewer.to_owned(), key)));
    }
    let asked = ask_each(hs, wanted, wait, |server, wanted| async move {
        if server == hs.name() {
            return local_keys(hs, wanted);
        }
        // A server speaks only for its own users.
        let mut answer = request(hs, &server, remote_query::Request::new(wanted.clone())).await?;
        answer.device_keys.retain(|user, devices| {
            devices.retain(|_, keys| belongs_to(keys, user));
            wanted.contains_key(user)
        });
        for keys in [&mut answer.master_keys, &mut answer.self_signing_keys] {
            keys.retain(|user, key| wanted.contains_key(user) && belongs_to(key, user));
        }
        Ok(answer)
    });
    let (answers, failures) = asked.await?;
    response.failures = failures;
    for answer in answers {
        response.device_keys.extend(answer.device_keys);
        response.master_keys.extend(answer.master_keys);
        response.self_signing_keys.extend(answer.self_signing_keys);
    }
    let reader = hs.reader();
    for (target, master) in &mut response.master_keys {
        show_vouching(&reader, viewer, target, master)?;
    }
    Ok(response)
}

/// Claims from those of `claims` who are ours, each in one turn of that user's actor.
pub async fn claim_local_keys(hs: &Hs, claims: OneTimeKeyClaims) -> Result<OneTimeKeys> {
    let mut turns = Vec::new();
    for (owner, devices) in claims {
        if user::exists(hs, &owner)? {
            turns.push(async move {
                let services = hs.config.services.clone();
                let stale =
                    crate::plants::planted!("key_claimed_twice").then(|| crate::db::Writer::default().begin(&hs.db));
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

pub async fn claim_keys(hs: &Hs, claims: OneTimeKeyClaims, wait: Option<Duration>) -> Result<claim::Response> {
    let asked = ask_each(hs, claims, wait, |server, claims| async move {
        if server == hs.name() {
            return claim_local_keys(hs, claims).await;
        }
        let mut keys = request(hs, &server, remote_claim::Request::new(claims.clone())).await?.one_time_keys;
        keys.retain(|user, _| claims.contains_key(user));
        Ok(keys)
    });
    let (answers, failures) = asked.await?;
    let mut response = claim::Response::new(answers.into_iter().flatten().collect());
    response.failures = failures;
    Ok(response)
}

//! Requests for keys. Their answers are read an item at a time, so that a malformed item does not spoil the others.

use std::collections::BTreeMap;

use ruma::{
    OwnedDeviceId, OwnedUserId, ServerName, UserId,
    api::federation::{
        device::get_devices,
        keys::{
            claim_keys::v1::{self as claim_keys, OneTimeKeyClaims, OneTimeKeys},
            get_keys,
        },
    },
    serde::Raw,
};
use serde::Deserialize;
use serde_json::value::RawValue;
use weft_federation::{FederationLayer, request_raw};
use weft_store::{Error, Result};

use super::Lists;
use crate::e2ee::{lookup::Wanted, signed::Signed};

/// A user's public keys.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct List {
    pub devices: BTreeMap<OwnedDeviceId, Signed>,
    pub master: Option<Signed>,
    pub self_signing: Option<Signed>,
}

/// A JSON object whose values are not read yet.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Fields<'a>(#[serde(borrow)] BTreeMap<String, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn get<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        let json: &'a RawValue = self.0.get(name)?;
        serde_json::from_str(json.get()).ok()
    }

    /// Whether it is there, and not null.
    pub fn has(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|json| json.get() != "null")
    }

    fn object(&self, name: &str) -> Self {
        self.get(name).unwrap_or_default()
    }

    /// The key under `name`, if it says that it is of `user`.
    pub fn key(&self, name: &str, user: &UserId) -> Option<Signed> {
        let owner: OwnedUserId = self.object(name).get("user_id")?;
        Signed::parse(self.0.get(name)?).ok().filter(|_| owner == user)
    }

    /// The keys of a device, as a list or an update gives them, with its name where clients look for it.
    pub fn device_keys(&self, user: &UserId) -> Option<Signed> {
        Some(self.key("keys", user)?.named(self.get("device_display_name")))
    }
}

fn parse<'a>(server: &ServerName, body: &'a [u8]) -> Result<Fields<'a>> {
    serde_json::from_slice(body).map_err(|error| Error::bad_answer(server, error))
}

/// The whole list of `user`, and the `stream_id` of the latest update that it includes.
pub(super) async fn list(hs: &FederationLayer, user: &UserId) -> Result<(List, u64)> {
    let server = user.server_name();
    let response = request_raw(hs, server, get_devices::v1::Request::new(user.to_owned())).await?;
    let all = parse(server, response.body())?;
    // Go writes an empty list as null.
    let items = all.get::<Option<Vec<&RawValue>>>("devices");
    let items = items.ok_or_else(|| Error::bad_answer(server, "it lists no devices"))?.unwrap_or_default();
    let devices = items.into_iter().filter_map(|item| {
        let device: Fields<'_> = serde_json::from_str(item.get()).ok()?;
        Some((device.get::<OwnedDeviceId>("device_id")?, device.device_keys(user)?))
    });
    let (master, self_signing) = (all.key("master_key", user), all.key("self_signing_key", user));
    Ok((List { devices: devices.collect(), master, self_signing }, all.get("stream_id").unwrap_or(0)))
}

/// Only the users in `wanted` are taken from the answer, so that a server can't supply keys for anyone else.
pub(super) async fn query(hs: &FederationLayer, server: &ServerName, wanted: Wanted) -> Result<Lists> {
    let response = request_raw(hs, server, get_keys::v1::Request::new(wanted.clone())).await?;
    let all = parse(server, response.body())?;
    let [by_user, masters, self_signing] =
        ["device_keys", "master_keys", "self_signing_keys"].map(|name| all.object(name));
    let mut lists = Lists::new();
    for user in wanted.into_keys() {
        let (name, own) = (user.as_str(), by_user.object(user.as_str()));
        let devices = own.0.keys().filter_map(|id| {
            let keys = own.key(id, &user)?.named(own.object(id).object("unsigned").get("device_display_name"));
            Some((id.as_str().into(), keys))
        });
        let (master, self_signing) = (masters.key(name, &user), self_signing.key(name, &user));
        // An empty list would tell the client that the user has no devices.
        if by_user.get::<Fields<'_>>(name).is_some() || master.is_some() {
            let devices = devices.collect();
            lists.insert(user, List { devices, master, self_signing });
        }
    }
    Ok(lists)
}

pub(crate) async fn claim(hs: &FederationLayer, server: &ServerName, claims: OneTimeKeyClaims) -> Result<OneTimeKeys> {
    let response = request_raw(hs, server, claim_keys::Request::new(claims.clone())).await?;
    let (by_user, mut claimed) = (parse(server, response.body())?.object("one_time_keys"), OneTimeKeys::new());
    for (user, devices) in claims {
        let own = by_user.object(user.as_str());
        for device in devices.into_keys() {
            for (id, key) in own.object(device.as_str()).0 {
                if let Ok(id) = id.try_into()
                    && key.get().starts_with(['{', '"'])
                {
                    let keys = claimed.entry(user.clone()).or_default().entry(device.clone()).or_default();
                    keys.insert(id, Raw::from_json(key.to_owned()));
                }
            }
        }
    }
    Ok(claimed)
}

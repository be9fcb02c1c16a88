//! The identity keys of devices.

use ruma::{
    DeviceId, OwnedDeviceId, UserId,
    api::client::keys::upload_keys::v3::{Request, Response},
    encryption::DeviceKeys,
    serde::Raw,
};
use weft_room::Viewer;
use weft_store::{
    Error, Result,
    db::{Table, Txn},
};

use super::{
    announcer::{announced, device_changed},
    one_time_keys::{self, key_counts},
    signed::Signed,
};
use crate::{AccountLayer, records};

pub(super) const DEVICE_KEYS: Table<UserId, OwnedDeviceId, Signed> = Table::new("device_keys");

pub async fn upload_keys(hs: &AccountLayer, viewer: Viewer, request: Request) -> Result<Response> {
    if !viewer.has_device() {
        return Err(Error::invalid_param("Keys belong to a device: give a `device_id`."));
    }
    let (owner, has_identity) = (viewer.user.clone(), request.device_keys.is_some());
    let turn = hs.user(&owner, move |txn, user| {
        // The device may have logged out while this request waited for the user's turn.
        records::device(txn, user, &viewer.device)?.ok_or_else(|| Error::forbidden("The device has logged out."))?;
        publish(txn, user, &viewer.device, request)?;
        Ok(Response::new(key_counts(txn, &viewer)?.one_time))
    });
    let response = turn.await?;
    if has_identity {
        announced(hs).await?;
    }
    Ok(response)
}

/// Stores the keys of a device that exists.
pub(crate) fn publish(txn: &mut Txn, user: &UserId, device: &DeviceId, request: Request) -> Result<()> {
    if let Some(keys) = request.device_keys {
        store(txn, user, device, checked(user, device, &keys)?)?;
    }
    one_time_keys::add(txn, (user, device), request.one_time_keys, request.fallback_keys)
}

/// Whether the device is known by the same identity keys.
pub(crate) fn has_identity(txn: &Txn, user: &UserId, device: &DeviceId, keys: &Raw<DeviceKeys>) -> Result<bool> {
    let keys = checked(user, device, keys)?;
    Ok(DEVICE_KEYS.of(user).get(txn, device)?.is_some_and(|old| old.is_same_key(&keys)))
}

fn checked(user: &UserId, device: &DeviceId, keys: &Raw<DeviceKeys>) -> Result<Signed> {
    let DeviceKeys { user_id, device_id, .. } = keys.deserialize().map_err(Error::bad_json)?;
    if user_id != user || device_id != device {
        return Err(Error::bad_json("The keys name another user or device."));
    }
    Signed::parse(keys.json())
}

pub(super) fn store(txn: &mut Txn, user: &UserId, device: &DeviceId, keys: Signed) -> Result<()> {
    let old = DEVICE_KEYS.of(user).get(txn, device)?;
    let keys = keys.keeping_signatures(user, old.as_ref());
    if old.as_ref() != Some(&keys) {
        DEVICE_KEYS.of(user).put(txn, device, &keys);
        device_changed(txn, user, device);
    }
    Ok(())
}

weft_store::catalog!(DEVICE_KEYS);

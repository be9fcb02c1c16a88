//! Devices.

use ruma::{DeviceId, OwnedDeviceId, UserId, api::client::uiaa::AuthData};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{confirm_viewer, session};
use crate::{
    Error, Hs, Result,
    db::{Snapshot, Table, Txn},
    e2ee,
    room::Viewer,
};

const DEVICES: Table<UserId, OwnedDeviceId, Device> = Table::new("devices");
/// What the device ID starts with when an application service acts with no device. No real one does.
pub(crate) const NO_DEVICE: char = '\0';
/// Keeping "last seen" any fresher would turn reads into writes.
const SEEN_EVERY_MS: u64 = 60_000;
const MAX_TEXT_BYTES: usize = 255;

#[derive(Serialize, Deserialize)]
pub struct Device {
    pub name: Option<String>,
    pub seen: Option<Seen>,
}

/// A recent request from a device.
#[derive(Serialize, Deserialize)]
pub struct Seen {
    pub at_ms: u64,
    pub ip: Option<String>,
    pub agent: Option<String>,
}

pub(crate) fn device(read: &dyn Snapshot, user: &UserId, id: &DeviceId) -> Result<Option<Device>> {
    DEVICES.of(user).get(read, id)
}

pub(crate) fn devices(read: &dyn Snapshot, user: &UserId) -> Result<Vec<(OwnedDeviceId, Device)>> {
    DEVICES.of(user).all(read)
}

pub fn list_devices(hs: &Hs, user: &UserId) -> Result<Vec<(OwnedDeviceId, Device)>> {
    devices(&hs.reader(), user)
}

pub(super) fn check_device(id: Option<&DeviceId>, name: Option<&str>) -> Result<()> {
    let id = id.map(DeviceId::as_str);
    if id.into_iter().chain(name).any(|text| text.len() > MAX_TEXT_BYTES) {
        return Err(Error::invalid_param(format!("A device's ID and name may have {MAX_TEXT_BYTES} bytes each.")));
    }
    if id.is_some_and(|id| matches!(id, "" | "*") || id.starts_with(NO_DEVICE)) {
        return Err(Error::invalid_param("A device's ID can't be empty or `*`, or start with a null."));
    }
    Ok(())
}

/// A device that exists keeps its name and its keys.
pub(super) fn add_device(txn: &mut Txn, user: &UserId, id: &DeviceId, name: Option<String>) -> Result<()> {
    check_device(Some(id), name.as_deref())?;
    if device(txn, user, id)?.is_none() {
        if e2ee::is_signing_key(txn, user, id)? {
            return Err(Error::forbidden("That device ID is one of your cross-signing keys."));
        }
        // A message may have reached an earlier device of this ID while it was being removed.
        e2ee::forget_device(txn, user, id)?;
        DEVICES.of(user).put(txn, id, &Device { name, seen: None });
        e2ee::device_changed(txn, user, id);
    }
    Ok(())
}

/// Renames a device. For an application service it makes one that is not there, and then gives `true`.
pub async fn put_device(hs: &Hs, viewer: &Viewer, id: OwnedDeviceId, name: Option<String>) -> Result<bool> {
    if viewer.service.is_none() || device(&hs.reader(), &viewer.user, &id)?.is_some() {
        return rename_device(hs, &viewer.user, id, name).await.map(|()| false);
    }
    hs.user(&viewer.user, move |txn, user| add_device(txn, user, &id, name)).await.map(|()| true)
}

pub async fn rename_device(hs: &Hs, user: &UserId, id: OwnedDeviceId, name: Option<String>) -> Result<()> {
    check_device(None, name.as_deref())?;
    let turn = hs.user(user, move |txn, user| {
        let old = device(txn, user, &id)?.ok_or_else(|| Error::not_found("There is no such device."))?;
        if name.is_some() && name != old.name {
            DEVICES.of(user).put(txn, &id, &Device { name, ..old });
            e2ee::device_changed(txn, user, &id);
        }
        Ok(())
    });
    turn.await
}

/// Every way of losing a device ends here.
pub(crate) fn remove_device(txn: &mut Txn, user: &UserId, id: &DeviceId) -> Result<()> {
    if device(txn, user, id)?.is_some() {
        DEVICES.of(user).delete(txn, id);
        session::revoke(txn, user, id)?;
        e2ee::forget_device(txn, user, id)?;
        crate::push::forget_device(txn, user, id)?;
        e2ee::device_changed(txn, user, id);
    }
    Ok(())
}

pub(super) fn remove_devices_except(txn: &mut Txn, user: &UserId, kept: Option<&DeviceId>) -> Result<()> {
    let all = devices(txn, user)?;
    all.iter().filter(|(id, _)| Some(&**id) != kept).try_for_each(|(id, _)| remove_device(txn, user, id))
}

pub async fn delete_devices(hs: &Hs, viewer: &Viewer, ids: Vec<OwnedDeviceId>, auth: Option<AuthData>) -> Result<()> {
    confirm_viewer(hs, viewer, "remove devices from your account", &json!(ids), auth).await?;
    hs.user(&viewer.user, move |txn, user| ids.iter().try_for_each(|id| remove_device(txn, user, id))).await
}

impl Device {
    /// Whether a request at `now_ms` is worth noting.
    pub(super) fn is_unseen(&self, now_ms: u64) -> bool {
        self.seen.as_ref().is_none_or(|seen| now_ms.abs_diff(seen.at_ms) >= SEEN_EVERY_MS)
    }
}

pub(super) fn note_seen(txn: &mut Txn, user: &UserId, id: &DeviceId, seen: Seen) -> Result<()> {
    // Requests that come before the first note is durable each bring another.
    if let Some(old) = device(txn, user, id)?.filter(|old| old.is_unseen(seen.at_ms)) {
        DEVICES.of(user).put(txn, id, &Device { seen: Some(seen), ..old });
    }
    Ok(())
}

crate::catalog!(DEVICES);

//! Devices.

use std::{collections::BTreeSet, sync::Arc};

use ruma::{DeviceId, OwnedDeviceId, UserId, api::client::keys::upload_signing_keys};
use serde_json::json;
use weft_room::{NO_DEVICE, Viewer};
use weft_store::{
    Error, Result,
    db::{Reader, Table, Txn},
};

use super::{
    auth::Auth,
    delegation::Delegation,
    interactive::{approval_needed, confirm_path, confirm_viewer},
    session,
};
pub use crate::records::{Device, Seen, device};
use crate::{
    AccountLayer, account_data, e2ee,
    records::{DEHYDRATED, DEVICES, GRANTS, SPARES, devices, is_dehydrated},
};

/// "Last seen" is stored at most this often, since otherwise every read would cause a write.
const SEEN_EVERY_MS: u64 = 60_000;
const MAX_TEXT_BYTES: usize = 255;
/// Until when the user may replace their cross-signing keys.
const RESET_ALLOWED: Table<UserId, (), u64> = Table::new("reset_allowed");
/// Everyone who shares an encrypted room with a user fetches all of their devices.
const MAX_DEVICES: usize = 1000;

pub fn list_devices(reader: &Reader, user: &UserId) -> Result<Vec<(OwnedDeviceId, Device)>> {
    devices(reader, user)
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
        if devices(txn, user)?.len() >= MAX_DEVICES {
            let advice = "Remove some, or log in with the `device_id` of one";
            return Err(Error::forbidden(format!("An account may have {MAX_DEVICES} devices. {advice}.")));
        }
        // A message may have reached an earlier device of this ID while it was being removed.
        e2ee::forget_device(txn, user, id)?;
        DEVICES.of(user).put(txn, id, &Device { name, seen: None });
        e2ee::device_changed(txn, user, id);
    }
    Ok(())
}

/// Renames a device. For an application service it makes one that is not there, and then gives `true`.
pub async fn put_device(hs: &AccountLayer, viewer: &Viewer, id: OwnedDeviceId, name: Option<String>) -> Result<bool> {
    if viewer.service.is_none() || device(&hs.reader(), &viewer.user, &id)?.is_some() {
        return rename_device(hs, &viewer.user, id, name).await.map(|()| false);
    }
    hs.user(&viewer.user, move |txn, user| add_device(txn, user, &id, name)).await.map(|()| true)
}

pub async fn rename_device(hs: &AccountLayer, user: &UserId, id: OwnedDeviceId, name: Option<String>) -> Result<()> {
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
pub fn remove_device(txn: &mut Txn, user: &UserId, id: &DeviceId) -> Result<()> {
    super::delegation::forget_browser(txn, user, id)?;
    // An imported token may be of no device, and then has an ID that names none.
    session::revoke(txn, user, id)?;
    crate::pusher_records::forget_device(txn, user, id)?;
    if device(txn, user, id)?.is_some() {
        DEVICES.of(user).delete(txn, id);
        if is_dehydrated(txn, user, id)? {
            DEHYDRATED.of(user).delete(txn, ());
        }
        account_data::forget_device(txn, user, id)?;
        e2ee::forget_device(txn, user, id)?;
        e2ee::device_changed(txn, user, id);
    }
    Ok(())
}

pub(super) fn remove_devices_except(txn: &mut Txn, user: &UserId, kept: Option<&DeviceId>) -> Result<()> {
    super::browser::forget_all(txn, user)?;
    let mut all = BTreeSet::from_iter(devices(txn, user)?.into_iter().map(|(id, _)| id));
    all.extend(GRANTS.of(user).all(txn)?.into_iter().map(|(id, _)| id));
    all.extend(SPARES.of(user).all(txn)?.into_iter().map(|((id, _), _)| id));
    all.iter().filter(|id| Some(&***id) != kept).try_for_each(|id| remove_device(txn, user, id))
}

pub async fn delete_device(
    hs: &Arc<AccountLayer>,
    viewer: &Viewer,
    id: OwnedDeviceId,
    auth: Option<Auth>,
) -> Result<()> {
    confirm_path(hs, viewer, "remove a device from your account", &json!(id), auth).await?;
    hs.user(&viewer.user, move |txn, user| remove_device(txn, user, &id)).await
}

pub async fn delete_devices(
    hs: &Arc<AccountLayer>,
    viewer: &Viewer,
    ids: Vec<OwnedDeviceId>,
    auth: Option<Auth>,
) -> Result<()> {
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
    // Several requests can queue a note before the first is durable, so the turn checks again whether one is needed.
    if let Some(old) = device(txn, user, id)?.filter(|old| old.is_unseen(seen.at_ms)) {
        DEVICES.of(user).put(txn, id, &Device { seen: Some(seen), ..old });
    }
    Ok(())
}

pub async fn upload_signing_keys(
    hs: &Arc<AccountLayer>,
    viewer: &Viewer,
    request: upload_signing_keys::v3::Request,
    auth: Option<Auth>,
) -> Result<()> {
    let confirm = |keys| async move {
        if RESET_ALLOWED.of(&viewer.user).get(&hs.reader(), ())?.is_some_and(|until_ms| hs.now_ms() < until_ms) {
            return Ok(());
        }
        if Delegation::of(&hs.reader(), &viewer.user, &viewer.device)?.is_some() {
            return Err(approval_needed(hs, auth));
        }
        confirm_viewer(hs, viewer, "replace your cross-signing keys", &keys, auth).await
    };
    e2ee::upload_signing_keys(hs, viewer, request, confirm).await
}

/// Lets the user replace their cross-signing keys with no password for ten minutes. Gives when that ends.
pub async fn allow_reset(hs: &AccountLayer, user: &UserId) -> Result<u64> {
    let until_ms = hs.now_ms() + 600_000;
    let turn = hs.user(user, move |txn, user| {
        if !e2ee::has_master_key(txn, user)? {
            return Err(Error::not_found("The user has no master key."));
        }
        RESET_ALLOWED.of(user).put(txn, (), &until_ms);
        Ok(until_ms)
    });
    turn.await
}

/// Makes a device with no token, unless it is there.
pub async fn create_device(hs: &AccountLayer, user: &UserId, id: OwnedDeviceId) -> Result<()> {
    hs.user(user, move |txn, user| add_device(txn, user, &id, None)).await
}

weft_store::catalog!(RESET_ALLOWED);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{alice, assert_refused};

    #[test]
    fn an_account_with_all_the_devices_that_it_may_have_can_still_use_one_of_them() {
        let txn = &mut Txn::in_memory();
        for number in 1..MAX_DEVICES {
            DEVICES.of(alice()).put(txn, OwnedDeviceId::from(number.to_string()), &Device { name: None, seen: None });
        }
        add_device(txn, alice(), "LAST".into(), None).unwrap();
        assert_refused(add_device(txn, alice(), "MORE".into(), None), 403, "M_FORBIDDEN");
        add_device(txn, alice(), "LAST".into(), None).unwrap();
    }
}

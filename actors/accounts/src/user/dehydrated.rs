//! A user's dehydrated device (MSC3814). It has no session, and collects room keys for whoever logs in next.

use ruma::{
    DeviceId, OwnedDeviceId, UserId,
    api::client::keys::upload_keys::v3::Request,
    encryption::{DeviceKeys, OneTimeKey},
    events::AnyToDeviceEvent,
    serde::{JsonObject, Raw},
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use weft_store::{
    Error, Result,
    db::{Reader, Snapshot, Txn},
    plants::planted,
    report::ensure,
    token::SyncToken,
};

use super::device::{add_device, device, remove_device};
use crate::{
    AccountLayer, e2ee,
    records::{DEHYDRATED, is_dehydrated},
};

const USUAL_MESSAGES: usize = 100;
const MAX_MESSAGES: usize = 1000;

type Keys = std::collections::BTreeMap<ruma::OwnedOneTimeKeyId, Raw<OneTimeKey>>;

pub fn id_of(read: &dyn weft_store::db::Snapshot, user: &ruma::UserId) -> Result<Option<ruma::OwnedDeviceId>> {
    Ok(DEHYDRATED.of(user).get(read, ())?.map(|(id, _)| id))
}

#[derive(Deserialize)]
pub struct Upload {
    device_id: OwnedDeviceId,
    device_data: JsonObject,
    initial_device_display_name: Option<String>,
    device_keys: Raw<DeviceKeys>,
    one_time_keys: Option<Keys>,
    fallback_keys: Option<Keys>,
}

#[derive(Serialize)]
pub struct Dehydrated {
    device_id: OwnedDeviceId,
    device_data: Box<RawValue>,
}

fn stored(read: &dyn Snapshot, user: &UserId) -> Result<(OwnedDeviceId, String)> {
    DEHYDRATED.of(user).get(read, ())?.ok_or_else(|| Error::not_found("You have no dehydrated device."))
}

pub fn get(reader: &Reader, user: &UserId) -> Result<Dehydrated> {
    let (device_id, json) = stored(reader, user)?;
    Ok(Dehydrated { device_id, device_data: RawValue::from_string(json).map_err(Error::invariant)? })
}

/// Replaces the user's dehydrated device, in one batch. Gives the ID of the new one.
pub async fn put(hs: &AccountLayer, user: &UserId, upload: Upload) -> Result<OwnedDeviceId> {
    let Upload { device_id: id, device_data, initial_device_display_name: name, .. } = upload;
    if !device_data.get("algorithm").is_some_and(|algorithm| algorithm.is_string()) {
        return Err(Error::bad_json("`device_data` must name its `algorithm`."));
    }
    let mut keys = Request::new();
    keys.device_keys = Some(upload.device_keys.clone());
    keys.one_time_keys = upload.one_time_keys.unwrap_or_default();
    keys.fallback_keys = upload.fallback_keys.unwrap_or_default();
    let turn = hs.user(user, move |txn, user| {
        // The account may have been closed while this request waited for the user's turn.
        if super::account(txn, user)?.is_none_or(|account| account.deactivated) {
            return Err(Error::forbidden("The account is closed."));
        }
        // A request that is sent again must neither drop the messages that have come, nor bring back claimed keys.
        let has_same_id = is_dehydrated(txn, user, &id)?;
        if !(has_same_id && e2ee::has_identity(txn, user, &id, &upload.device_keys)?) {
            if !has_same_id && device(txn, user, &id)?.is_some() {
                return Err(Error::invalid_param("Another of your devices has that ID."));
            }
            if let Some((old, _)) =
                DEHYDRATED.of(user).get(txn, ())?.filter(|_| !planted!("old_dehydrated_device_stays"))
            {
                remove_device(txn, user, &old)?;
            }
            add_device(txn, user, &id, name)?;
        }
        e2ee::publish(txn, user, &id, keys)?;
        mark(txn, user, &id, device_data).map(|()| id)
    });
    turn.await
}

/// Makes a device of the user's their dehydrated one.
pub fn mark(txn: &mut Txn, user: &UserId, id: &DeviceId, data: JsonObject) -> Result<()> {
    device(txn, user, id)?.ok_or_else(|| Error::not_found("There is no such device."))?;
    DEHYDRATED.of(user).put(txn, (), &(id.to_owned(), serde_json::Value::from(data).to_string()));
    Ok(())
}

/// Gives the ID that it had.
pub async fn delete(hs: &AccountLayer, user: &UserId) -> Result<OwnedDeviceId> {
    let turn = hs.user(user, |txn, user| {
        let (id, _) = stored(txn, user)?;
        remove_device(txn, user, &id).map(|()| id)
    });
    turn.await
}

pub struct Messages {
    pub events: Vec<Raw<AnyToDeviceEvent>>,
    pub next: SyncToken,
    pub has_more: bool,
}

/// Reading deletes nothing, so that another client can start over if this one fails.
pub fn messages(
    reader: &Reader,
    user: &UserId,
    id: &DeviceId,
    from: Option<&str>,
    limit: Option<usize>,
) -> Result<Messages> {
    if !is_dehydrated(reader, user, id)? {
        return Err(Error::forbidden("That is not your dehydrated device."));
    }
    let limit = limit.unwrap_or(USUAL_MESSAGES).clamp(1, MAX_MESSAGES);
    let inbox = e2ee::inbox_of(reader, (user, id), SyncToken::since(reader, from)?, limit)?;
    Ok(Messages { events: inbox.events, next: SyncToken(inbox.next), has_more: inbox.next < reader.position })
}

pub fn check(read: &dyn Snapshot, user: &UserId) -> Result<()> {
    let Some((id, _)) = DEHYDRATED.of(user).get(read, ())? else { return Ok(()) };
    ensure(device(read, user, &id)?.is_some(), "its dehydrated device is none of its devices")
}

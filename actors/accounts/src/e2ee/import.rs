//! Synapse's encryption keys and to-device messages, for a store that no homeserver runs on.

use ruma::{DeviceId, OwnedUserId, RoomId, UserId, serde::Raw};
use serde::Deserialize;
use serde_json::value::RawValue;
use weft_event::Membership;
use weft_store::{
    Error, Result,
    config::services::Services,
    db::{Global, Seq, Txn},
};

use super::{
    announcer::STREAM,
    cross_signing::{MASTER, SIGNING_KEYS, VOUCHED},
    device_keys::DEVICE_KEYS,
    device_lists::{IMPORTED, News, ROOM_NEWS},
    inboxes::INBOX,
    signed::Signed,
};
pub use super::{one_time_keys::import as one_time_key, remote::import as remote};
use crate::service_queue::OweServices;

pub fn device_keys(txn: &mut Txn, user: &UserId, device: &DeviceId, json: &RawValue) -> Result<()> {
    Signed::parse(json).map(|keys| DEVICE_KEYS.of(user).put(txn, device, &keys))
}

/// A later key for the same `usage` replaces an earlier one.
pub fn signing_key(txn: &mut Txn, user: &UserId, usage: &str, json: &RawValue) -> Result<()> {
    Signed::parse(json).map(|key| SIGNING_KEYS.of(user).put(txn, usage, &key))
}

fn has_id(key: &Signed, id: &str) -> bool {
    key.ed25519().is_some_and(|(_, public)| public == id)
}

/// Adds a signature by one of the user's keys to the device or the master key that `target` names, if they still have it.
pub fn own_signature(txn: &mut Txn, user: &UserId, target: &str, (key_id, signature): (&str, &str)) -> Result<()> {
    let device = <&DeviceId>::from(target);
    if let Some(mut keys) = DEVICE_KEYS.of(user).get(txn, device)? {
        keys.add_signature(user, key_id, signature);
        DEVICE_KEYS.of(user).put(txn, device, &keys);
    } else if let Some(mut master) = SIGNING_KEYS.of(user).get(txn, MASTER)?.filter(|key| has_id(key, target)) {
        master.add_signature(user, key_id, signature);
        SIGNING_KEYS.of(user).put(txn, MASTER, &master);
    }
    Ok(())
}

/// Keeps the signature of `user` on the key `target` of `other`, if that is their `master` key.
pub fn vouching(
    txn: &mut Txn,
    (user, other): (&UserId, &UserId),
    (master, target): (&RawValue, &str),
    (key_id, signature): (&str, &str),
) -> Result<()> {
    let master = Signed::parse(master)?;
    if has_id(&master, target) {
        let mut master = master.keeping_signatures(user, VOUCHED.of(user).get(txn, other)?.as_ref());
        master.add_signature(user, key_id, signature);
        VOUCHED.of(user).put(txn, other, &master);
    }
    Ok(())
}

/// Has the user's updates go on from `stream`, which no other server has seen a later one than.
pub fn stream(txn: &mut Txn, user: &UserId, stream: u64) {
    STREAM.of(user).put(txn, (), &stream);
}

/// Notes for clients with old tokens that the keys of `user` changed at `stream`.
pub fn keys_changed(txn: &mut Txn, user: &UserId, stream: u64) {
    IMPORTED.of(&Global).put(txn, (stream, user), &());
}

/// The same, for a change of membership from `old` to `new`.
pub fn member_changed(txn: &mut Txn, room: &RoomId, at: Seq, user: &UserId, old: Option<Membership>, new: Membership) {
    let news = match (old, new) {
        (Some(old), new) if old == new => return,
        (_, Membership::Join) => News::Joined,
        (Some(Membership::Join), _) => News::Left,
        (_, Membership::Invite) => News::Changed,
        (Some(Membership::Invite), _) => News::Uninvited,
        _ => return,
    };
    ROOM_NEWS.of(room).put(txn, at, &(news, user.to_owned()));
}

/// Has a change of a device announced once the server runs.
pub fn announce(txn: &mut Txn, user: &UserId, device: &DeviceId) {
    super::device_changed(txn, user, device);
}

/// Puts a message in a device's inbox at `at`. With `services`, those that take such messages have yet to get it.
pub fn message(
    txn: &mut Txn,
    to: (&UserId, &DeviceId),
    at: Seq,
    json: &str,
    services: Option<&Services>,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Message {
        sender: OwnedUserId,
        #[serde(rename = "type")]
        kind: String,
        content: Raw<()>,
    }
    let Message { sender, kind, content } = serde_json::from_str(json).map_err(Error::bad_json)?;
    let event = super::to_device::event(&sender, &kind, &content)?;
    if services.map_or(Ok(true), |services| services.to_device(txn, to.0, to.1, &event))? {
        INBOX.of(to.0).put(txn, (to.1, at), &event);
    }
    Ok(())
}

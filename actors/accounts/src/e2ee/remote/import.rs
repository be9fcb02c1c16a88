//! Synapse's copies of remote users' keys. Those of a server that is gone can't be fetched again.

use ruma::{DeviceId, UserId};
use serde_json::value::RawValue;
use weft_store::{
    Error, Result,
    db::{Position, Txn},
};

use super::{
    answers::Fields,
    copy::{DEVICES, HEAD, Head},
};
use crate::e2ee::signed::Signed;

pub struct Copy<'a> {
    /// The latest update that it includes.
    pub stream: u64,
    /// Whether an update may have been missed.
    pub stale: bool,
    pub master: Option<&'a RawValue>,
    pub self_signing: Option<&'a RawValue>,
}

/// The copy counts as `fetched` at that position and time.
pub fn list(txn: &mut Txn, user: &UserId, copy: Copy<'_>, fetched: (Position, u64)) -> Result<()> {
    let Copy { stream, stale, master, self_signing } = copy;
    let [master, self_signing] = [master, self_signing].map(|key| key.map(Signed::parse).transpose());
    let head = Head { fetched: Some(fetched), stream, stale, added: 0, master: master?, self_signing: self_signing? };
    HEAD.of(user).stamp(txn, (), &head);
    Ok(())
}

/// Adds a device to the copy, from its entry in a server's list. One with no keys is not kept.
pub fn device(txn: &mut Txn, user: &UserId, id: &DeviceId, json: &str) -> Result<()> {
    let entry: Fields<'_> = serde_json::from_str(json).map_err(Error::bad_json)?;
    entry.device_keys(user).iter().for_each(|keys| DEVICES.of(user).put(txn, id, keys));
    Ok(())
}

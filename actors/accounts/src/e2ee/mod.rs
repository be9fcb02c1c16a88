//! What end-to-end encryption needs of a server: keys, to-device messages, backups, and news of whose devices changed.
//!
//! A user's actor writes their keys. That holds too for the copies that we keep of remote room mates' keys.

mod announcer;
pub mod backup;
mod cross_signing;
mod device_keys;
mod device_lists;
mod fan_out;
pub mod import;
mod inboxes;
mod lookup;
pub mod old_news;
mod one_time_keys;
mod recent;
mod remote;
mod signed;
mod to_device;

use ruma::{DeviceId, UserId};
use weft_store::{Result, db::Txn};

pub(crate) use self::{
    announcer::device_changed,
    cross_signing::is_signing_key,
    cross_signing::{has_master_key, upload_signing_keys},
    device_keys::{has_identity, publish},
    inboxes::Inboxes,
    to_device::inbox_of,
};
pub use self::{
    announcer::{Announcers, introduction, needs_introducing, note_told, server_arrived, signing_key_update},
    cross_signing::upload_signatures,
    device_keys::upload_keys,
    device_lists::{
        add_imported_changes, device_list_changes, invite_moved, key_changes, membership_moved,
        membership_moved_unwatched,
    },
    fan_out::SERVERS_AT_ONCE,
    lookup::{claim_keys, claim_local_keys, local_devices, local_keys, query_keys},
    one_time_keys::{check_keys, key_counts},
    remote::{Resyncs, receive_key_update},
    to_device::{acknowledge, inbox, receive_to_device, send_to_device},
};

/// Drops all that a device held.
pub(crate) fn forget_device(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    device_keys::DEVICE_KEYS.of(user).delete(txn, device);
    one_time_keys::forget(txn, user, device)?;
    to_device::forget(txn, user, device)
}

/// Prepares a user's keys for a restore from backup. One-time keys and counters may have been handed out after the
/// backup was taken, so none of them is used again.
pub fn recover(txn: &mut Txn, user: &UserId, jump: weft_store::lost_future::CounterJump) -> Result<()> {
    remote::distrust(txn, user)?;
    let devices = crate::records::devices(txn, user)?;
    if devices.is_empty() && announcer::stream_id(txn, user)? == 0 {
        return Ok(());
    }
    devices.iter().try_for_each(|(device, _)| one_time_keys::spend_all(txn, user, device))?;
    backup::jump_counters(txn, user, jump)?;
    announcer::jump_counters(txn, user, jump)?;
    // The counter has jumped, so this update's `prev_id` is one that no peer has seen, and each peer fetches the whole
    // list again.
    devices.iter().take(1).for_each(|(device, _)| device_changed(txn, user, device));
    Ok(())
}

weft_store::catalog!(
    announcer::TABLES,
    backup::TABLES,
    cross_signing::TABLES,
    device_keys::TABLES,
    device_lists::TABLES,
    one_time_keys::TABLES,
    remote::TABLES,
    inboxes::TABLES,
    to_device::TABLES
);

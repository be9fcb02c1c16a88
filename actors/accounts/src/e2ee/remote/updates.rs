//! Updates from other servers about their users' keys. One batch changes our copy and tells our clients.

use std::sync::Arc;

use ruma::{OwnedDeviceId, OwnedUserId, ServerName, UserId};
use serde_json::value::RawValue;
use weft_store::{Error, Result, db::Txn, plants::planted};

use super::{
    answers::Fields,
    copy::{self, DEVICES, HEAD, Head},
    resync,
};
use crate::{AccountLayer, e2ee::device_lists::tell_rooms};

/// Past this the list is fetched again, so that updates can't make a copy much larger than one answer.
const MAX_ADDED: u32 = 1000;

/// Takes in an `m.device_list_update`, or if `signing`, an `m.signing_key_update`.
pub async fn receive_key_update(
    hs: &Arc<AccountLayer>,
    origin: &ServerName,
    content: &RawValue,
    signing: bool,
) -> Result<()> {
    let update: Fields<'_> = serde_json::from_str(content.get()).map_err(Error::bad_json)?;
    let user: OwnedUserId = update.get("user_id").ok_or_else(|| Error::bad_json("The update names no user."))?;
    if user.server_name() != origin || hs.is_local(&user) {
        return Err(Error::forbidden("The user is of another server."));
    }
    let (this, content) = (hs.clone(), content.to_owned());
    let turn = hs.user(&user, move |txn, user| {
        let update: Fields<'_> = serde_json::from_str(content.get()).map_err(Error::bad_json)?;
        // When a user joins, their server sends a first update for each device. One without keys is not passed on,
        // since clients see no such device and have already heard of the join.
        let is_first = update.get::<Vec<u64>>("prev_id").is_some_and(|ids| ids.is_empty());
        if !is_first || update.has("keys") || update.get("deleted") == Some(true) {
            tell_rooms(&this, txn, user)?;
        }
        if copy::followed_since(txn, this.name(), user)?.is_none() {
            return Ok(());
        }
        let mut head = copy::head(txn, user)?.unwrap_or_default();
        let is_whole = match head.fetched {
            None => false,
            Some(_) if signing => apply_signing_keys(&mut head, user, &update),
            Some(_) => apply_device(txn, &mut head, user, &update)?,
        };
        head.stale |= !is_whole;
        HEAD.of(user).stamp(txn, (), &head);
        if head.stale {
            resync::queue(txn, user);
        }
        Ok(())
    });
    turn.await
}

/// Applies the update's keys, and says whether all of them could be read.
fn apply_signing_keys(head: &mut Head, user: &UserId, update: &Fields<'_>) -> bool {
    for (name, kept) in [("master_key", &mut head.master), ("self_signing_key", &mut head.self_signing)] {
        if update.has(name) {
            let Some(key) = update.key(name, user) else { return false };
            *kept = Some(key);
        }
    }
    true
}

/// Says whether the copy is as good as it was. An update that follows a missed one is applied too, so that a device
/// that is gone is not handed out while the list can't be fetched.
fn apply_device(txn: &mut Txn, head: &mut Head, user: &UserId, update: &Fields<'_>) -> Result<bool> {
    let (Some(id), Some(stream)) = (update.get::<OwnedDeviceId>("device_id"), update.get::<u64>("stream_id")) else {
        return Ok(false);
    };
    let (rows, deleted) = (DEVICES.of(user), update.get("deleted") == Some(true));
    let (old, new) = (rows.get(txn, &id)?, update.device_keys(user).filter(|_| !deleted));
    let previous = update.get::<Vec<u64>>("prev_id").and_then(|ids| ids.into_iter().max());
    // A repeated update changes nothing. If an old number comes with other keys, then either our fetched list is newer
    // or the server has started counting again, so the copy is in doubt. Conduit and its forks announce every change by
    // an update with no keys and no `prev_id`, always numbered 1.
    if stream <= head.stream {
        return Ok(old == new && (previous.is_some() || new.is_some()));
    }
    head.added = head.added.saturating_add((old.is_none() && new.is_some()).into());
    match &new {
        Some(_) if head.added > MAX_ADDED => return Ok(false),
        Some(keys) => rows.put(txn, &id, keys),
        None if deleted && planted!("copy_keeps_deleted_device") => {}
        None if deleted => rows.delete(txn, &id),
        None if old.is_some() || update.has("keys") => return Ok(false),
        None => {}
    }
    // Synapse counts across all its users, so a list's `stream_id` is often past the user's latest update.
    let follows = previous.is_some_and(|previous| previous <= head.stream);
    head.stream = stream;
    Ok(follows)
}

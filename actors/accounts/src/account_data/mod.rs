//! Account data, global and per room, and what is kept in it: tags and ignored users.
//!
//! Only the user's actor writes it. A `room` of `None` means the global data. Empty content stands for data that was
//! deleted (MSC3391), and keeps its row so that a sync can tell of that.

mod ignored;
mod inherit;
mod invites;
pub mod push_rules;
mod tags;
pub mod threads;

use ruma::{
    DeviceId, OwnedRoomId, RoomId, UserId,
    api::error::ErrorCode,
    events::{
        StaticEventContent, direct::DirectEventContent, fully_read::FullyReadEventContent,
        push_rules::PushRulesEventContent,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;
use weft_store::{
    Error, Result,
    db::{Notice, Position, Seq, Snapshot, Stamped, Table, Tracked, Txn},
    plants::planted,
};

pub use self::{
    ignored::{ignored_users, ignores},
    inherit::{inherit, owe_inheritance},
    invites::{InviteFilter, check_invitable},
    tags::{TAG, set_tag, tags},
};
use crate::{AccountLayer, quota::Quota};

pub const PUSH_RULES: &str = PushRulesEventContent::TYPE;
pub const FULLY_READ: &str = FullyReadEventContent::TYPE;
pub const DIRECT: &str = DirectEventContent::TYPE;
/// The types that decide what notifies a user.
const NOTIFYING: [&str; 4] = [PUSH_RULES, ignored::LIST, invites::CONFIG, invites::LISTS];
const DELETED: &str = "{}";
/// With a device's ID after it, the type of that device's notification settings (MSC3890).
const DEVICE_SETTINGS: &str = "org.matrix.msc3890.local_notification_settings.";
const MAX_TYPE_BYTES: usize = 255;

/// Content by room, which is empty for global data, and by type.
const DATA: Table<UserId, (String, String), Stamped<String>> = Table::new("account_data");
const CHANGES: Table<UserId, (String, Seq), String> = Table::new("account_data_changes");
/// A first sync holds all of it.
const QUOTA: Quota<(String, String), Stamped<String>> =
    Quota { name: "account data", table: DATA, size: |row| row.value.len(), max_items: 100_000, max_mib: 16 };

fn rows(user: &UserId, room: Option<&RoomId>) -> Tracked<String, String> {
    let scope = room.map_or("", RoomId::as_str);
    Tracked { rows: DATA.of(user).within(scope), log: CHANGES.of(user).within(scope) }
}

/// One piece of account data, as an event.
#[derive(Serialize)]
pub struct Item {
    #[serde(rename = "type")]
    pub kind: String,
    pub content: Box<RawValue>,
}

fn raw(json: String) -> Result<Box<RawValue>> {
    RawValue::from_string(json).map_err(Error::invariant)
}

/// Stored content as it is read. Push rules gain the defaults that are newer than they are.
fn up_to_date(user: &UserId, room: Option<&RoomId>, kind: &str, json: String) -> Result<String> {
    if room.is_none() && kind == PUSH_RULES { push_rules::with_new_defaults(user, json) } else { Ok(json) }
}

/// What is stored. `None` if nothing is, or if it is not a `T`.
pub fn get<T: DeserializeOwned>(
    read: &dyn Snapshot,
    user: &UserId,
    room: Option<&RoomId>,
    kind: &str,
) -> Result<Option<T>> {
    let Some(row) = rows(user, room).rows.get(read, kind)?.filter(|row| row.value != DELETED) else { return Ok(None) };
    Ok(serde_json::from_str(&up_to_date(user, room, kind, row.value)?).ok())
}

/// When a piece of data was last stored.
pub fn changed_at(read: &dyn Snapshot, user: &UserId, room: Option<&RoomId>, kind: &str) -> Result<Option<Position>> {
    DATA.of(user).written_at(read, (room.map_or("", RoomId::as_str), kind))
}

/// When anything that decides what notifies the user was last stored.
pub fn notifying_changed_at(read: &dyn Snapshot, user: &UserId) -> Result<Option<Position>> {
    NOTIFYING
        .iter()
        .try_fold(threads::first_used(read, user)?, |latest, kind| Ok(changed_at(read, user, None, kind)?.max(latest)))
}

/// Stores `content` and tells the user's devices. It must be called in the user's turn. The quota does not refuse this,
/// so that a user who is past it can still join rooms and mark them as read.
pub fn put(txn: &mut Txn, user: &UserId, room: Option<&RoomId>, kind: &str, content: &impl Serialize) -> Result<()> {
    store(txn, user, room, kind, content).map(drop)
}

/// As [`put`], for what a client chose to keep.
fn put_within_quota(
    txn: &mut Txn,
    user: &UserId,
    room: Option<&RoomId>,
    kind: &str,
    content: &impl Serialize,
) -> Result<()> {
    if store(txn, user, room, kind, content)? { Err(QUOTA.refusal()) } else { Ok(()) }
}

/// Says whether the user has gone further past the quota.
fn store(txn: &mut Txn, user: &UserId, room: Option<&RoomId>, kind: &str, content: &impl Serialize) -> Result<bool> {
    let json = serde_json::to_string(content).map_err(Error::bad_json)?;
    if !json.starts_with('{') {
        return Err(Error::bad_json("Account data must be a JSON object."));
    }
    if room.is_none() && kind == ignored::LIST {
        ignored::index(txn, user, &json)?;
    }
    let old = rows(user, room).rows.get(txn, kind)?;
    let is_past_quota = QUOTA.count(txn, user, old.as_ref(), json.len())?;
    if room.is_none() && NOTIFYING.contains(&kind) {
        txn.notify(Notice::PushRules(user.to_owned()));
    }
    rows(user, room).put(txn, &kind.to_owned(), &json)?;
    txn.notify(Notice::User { user: user.to_owned(), room: room.map(RoomId::to_owned) });
    Ok(is_past_quota)
}

/// The push rules of a user who has never changed them.
fn default_push_rules(user: &UserId) -> Result<Box<RawValue>> {
    raw(push_rules::default_content(user)?)
}

/// What changed after `since`, or everything. A client that `is_new` has nothing that it must be told to delete.
pub fn changed(
    read: &dyn Snapshot,
    user: &UserId,
    room: Option<&RoomId>,
    since: Option<Position>,
    is_new: bool,
) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for (kind, row) in rows(user, room).changed(read, since, usize::MAX)? {
        if !(is_new && row.value == DELETED) {
            items.push(Item { content: raw(up_to_date(user, room, &kind, row.value)?)?, kind });
        }
    }
    if room.is_none() && since.is_none() && items.iter().all(|item| item.kind != PUSH_RULES) {
        items.push(Item { kind: PUSH_RULES.to_owned(), content: default_push_rules(user)? });
    }
    Ok(items)
}

/// All that a user has stored, by room, which is empty for global data, and by type.
pub fn all(read: &dyn Snapshot, user: &UserId) -> Result<Vec<(String, Item)>> {
    let rows = DATA.of(user).all(read)?.into_iter();
    let kept = rows.filter(|((_, kind), row)| row.value != DELETED && kind != PUSH_RULES && kind != TAG);
    kept.map(|((room, kind), row)| Ok((room, Item { kind, content: raw(row.value)? }))).collect()
}

/// Reads account data for a client. Push rules have a default, and any other missing type is a 404.
pub fn fetch(reader: &dyn Snapshot, user: &UserId, room: Option<&RoomId>, kind: &str) -> Result<Box<RawValue>> {
    match get(reader, user, room, kind)? {
        Some(content) => Ok(content),
        None if room.is_none() && kind == PUSH_RULES => default_push_rules(user),
        None => Err(Error::not_found("There is no account data of that type.")),
    }
}

/// Stores account data for a client, which may not write the types that the server manages.
pub async fn set(
    hs: &AccountLayer,
    user: &UserId,
    room: Option<OwnedRoomId>,
    kind: String,
    content: &RawValue,
) -> Result<()> {
    let content = settable(&kind, content)?;
    hs.user(user, move |txn, user| put_within_quota(txn, user, room.as_deref(), &kind, &content)).await
}

/// Deletes account data for a client.
pub async fn delete(hs: &AccountLayer, user: &UserId, room: Option<OwnedRoomId>, kind: String) -> Result<()> {
    check_type(&kind)?;
    hs.user(user, move |txn, user| remove(txn, user, room.as_deref(), &kind)).await
}

fn remove(txn: &mut Txn, user: &UserId, room: Option<&RoomId>, kind: &str) -> Result<()> {
    if rows(user, room).rows.get(txn, kind)?.is_some_and(|row| row.value != DELETED) {
        put(txn, user, room, kind, &serde_json::Map::new())?;
    }
    Ok(())
}

pub(crate) fn forget_device(txn: &mut Txn, user: &UserId, device: &DeviceId) -> Result<()> {
    if planted!("device_settings_outlive_device") {
        return Ok(());
    }
    remove(txn, user, None, &format!("{DEVICE_SETTINGS}{device}"))
}

fn check_type(kind: &str) -> Result<()> {
    if [PUSH_RULES, FULLY_READ].contains(&kind) {
        let message = format!("{kind} is managed by the server, and has endpoints of its own.");
        return Err(Error::refuse(http::StatusCode::METHOD_NOT_ALLOWED, ErrorCode::BadJson, message));
    }
    if kind.len() > MAX_TYPE_BYTES {
        return Err(Error::invalid_param(format!("A type may have {MAX_TYPE_BYTES} bytes.")));
    }
    Ok(())
}

fn settable(kind: &str, content: &RawValue) -> Result<serde_json::Value> {
    check_type(kind)?;
    if kind == invites::LISTS && content.get().len() > invites::MAX_BYTES {
        return Err(Error::too_large(format!("An invite filter may have {} bytes.", invites::MAX_BYTES)));
    }
    // The content is parsed so that nothing is stored that would break a client's parser in a sync, such as endless
    // nesting.
    serde_json::from_str(content.get()).map_err(Error::bad_json)
}

weft_store::catalog!(DATA, CHANGES, ignored::TABLES, threads::TABLES);

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;
    use crate::testing::{alice, assert_refused};

    fn set(txn: &mut Txn, kind: &str, json: &str) -> Result<()> {
        put(txn, alice(), None, kind, &settable(kind, &RawValue::from_string(json.to_owned()).unwrap())?)
    }

    #[test]
    fn account_data_that_is_no_object_or_is_the_servers_to_manage_is_refused() {
        let txn = &mut Txn::in_memory();
        assert_refused(set(txn, "org.example", "[1]"), 400, "M_BAD_JSON");
        assert_refused(set(txn, "m.push_rules", "{}"), 405, "M_BAD_JSON");
        assert_refused(set(txn, "m.fully_read", "{}"), 405, "M_BAD_JSON");
        assert_refused(set(txn, &"x".repeat(256), "{}"), 400, "M_INVALID_PARAM");
        assert!(fetch(txn, alice(), None, "m.push_rules").unwrap().get().starts_with(r#"{"global":{"#));
        set(txn, "m.ignored_user_list", r#"{"ignored_users": 7}"#).unwrap();
        txn.keep(Position(1));
        assert_eq!(changed(txn, alice(), None, None, true).unwrap().len(), 2);
    }
}

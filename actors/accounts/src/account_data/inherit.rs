//! A user's own settings follow them from an upgraded room to its successor.

use ruma::{OwnedRoomId, RoomId, UserId};
use serde_json::Value;
use weft_event::CREATE;
use weft_room::{Room, predecessor, standing};
use weft_store::{
    Result,
    db::Txn,
    duty::{self, Duty},
};

use super::{DIRECT, PUSH_RULES, TAG, get, put};
use crate::AccountLayer;

fn duty_key(user: &UserId, room: &RoomId) -> String {
    format!("inherit {user} {room}")
}

/// Called in the turn in which `user` joins the room.
pub fn owe_inheritance(room: &mut Room<'_>, user: &UserId) -> Result<()> {
    let named = room.current(CREATE, "")?.and_then(|create| create.field::<Value>("predecessor"));
    if let Some(old) = named.and_then(|named| RoomId::parse(named["room_id"].as_str()?).ok())
        && standing(room.txn, user, &old)?.is_some()
    {
        let duty = Duty::Inherit { user: user.to_owned(), room: room.id.to_owned() };
        duty::owe(room.txn, &duty_key(user, room.id), room.now_ms, duty);
    }
    Ok(())
}

/// Copies the settings that are owed since `user` joined `room`, but over none that the new room has already.
pub async fn inherit(hs: &AccountLayer, user: &UserId, room: &RoomId) -> Result<()> {
    let Some(old) = predecessor(hs, room)? else { return Ok(()) };
    let (new, key) = (room.to_owned(), duty_key(user, room));
    let turn = hs.user(user, move |txn, user| {
        if duty::owed(txn, &key)?.is_none() {
            return Ok(());
        }
        duty::settle(txn, &key);
        if get::<Value>(txn, user, Some(&new), TAG)?.is_none()
            && let Some(tags) = get::<Value>(txn, user, Some(&old), TAG)?
        {
            put(txn, user, Some(&new), TAG, &tags)?;
        }
        amend(txn, user, DIRECT, |direct| mark_direct(direct, &old, &new))?;
        amend(txn, user, PUSH_RULES, |rules| copy_rules(rules, &old, &new))
    });
    turn.await
}

fn amend(txn: &mut Txn, user: &UserId, kind: &str, change: impl FnOnce(&mut Value)) -> Result<()> {
    let Some(old) = get::<Value>(txn, user, None, kind)? else { return Ok(()) };
    let mut new = old.clone();
    change(&mut new);
    if new == old { Ok(()) } else { put(txn, user, None, kind, &new) }
}

fn lists(object: &mut Value) -> impl Iterator<Item = &mut Vec<Value>> {
    object.as_object_mut().into_iter().flat_map(|object| object.values_mut()).filter_map(Value::as_array_mut)
}

fn mark_direct(direct: &mut Value, old: &OwnedRoomId, new: &OwnedRoomId) {
    for rooms in lists(direct) {
        if rooms.contains(&old.as_str().into()) && !rooms.contains(&new.as_str().into()) {
            rooms.push(new.as_str().into());
        }
    }
}

/// Clients name a rule for one room after that room, whether it is a room rule or an override.
fn copy_rules(rules: &mut Value, old: &OwnedRoomId, new: &OwnedRoomId) {
    for rules in rules.get_mut("global").into_iter().flat_map(lists) {
        let named = |room: &OwnedRoomId| rules.iter().position(|rule| rule["rule_id"] == room.as_str());
        let (Some(index), None) = (named(old), named(new)) else { continue };
        let mut copy = rules[index].clone();
        copy["rule_id"] = new.as_str().into();
        for condition in copy.get_mut("conditions").and_then(Value::as_array_mut).into_iter().flatten() {
            for key in ["pattern", "value"] {
                if condition["key"] == "room_id" && condition[key] == old.as_str() {
                    condition[key] = new.as_str().into();
                }
            }
        }
        rules.insert(index, copy);
    }
}

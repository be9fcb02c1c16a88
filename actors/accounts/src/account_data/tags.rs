//! Room tags, which are the `m.tag` account data of a room.

use std::sync::Arc;

use ruma::{OwnedRoomId, RoomId, UserId};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use weft_store::{Error, Result, db::Snapshot};

use super::{MAX_TYPE_BYTES, get, put};
use crate::AccountLayer;

const TAG: &str = "m.tag";
const MAX_TAGS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Tags {
    tags: Map<String, Value>,
}

pub fn tags_in(read: &dyn Snapshot, user: &UserId, room: &RoomId) -> Result<Map<String, Value>> {
    Ok(get::<Tags>(read, user, Some(room), TAG)?.unwrap_or_default().tags)
}

pub fn tags(hs: &Arc<AccountLayer>, user: &UserId, room: &RoomId) -> Result<Map<String, Value>> {
    tags_in(&hs.reader(), user, room)
}

/// Adds a tag, or with no `info` removes it.
pub async fn set_tag(
    hs: &Arc<AccountLayer>,
    user: &UserId,
    room: OwnedRoomId,
    tag: String,
    info: Option<Value>,
) -> Result<()> {
    let turn = hs.user(user, move |txn, user| {
        let mut content = Tags { tags: tags_in(txn, user, &room)? };
        match info {
            Some(_) if tag.len() > MAX_TYPE_BYTES || content.tags.len() >= MAX_TAGS => {
                let limits = format!("A room may have {MAX_TAGS} tags, of {MAX_TYPE_BYTES} bytes each.");
                return Err(Error::invalid_param(limits));
            }
            Some(info) => content.tags.insert(tag, info),
            None => content.tags.remove(&tag),
        };
        put(txn, user, Some(&room), TAG, &content)
    });
    turn.await
}

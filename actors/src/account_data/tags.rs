//! Room tags, which are the `m.tag` account data of a room.

use ruma::{OwnedRoomId, RoomId, UserId};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{MAX_TYPE_BYTES, get, put};
use crate::{Error, Hs, Result, db::Snapshot};

const TAG: &str = "m.tag";
const MAX_TAGS: usize = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Tags {
    tags: Map<String, Value>,
}

fn stored(read: &dyn Snapshot, user: &UserId, room: &RoomId) -> Result<Tags> {
    Ok(get(read, user, Some(room), TAG)?.unwrap_or_default())
}

pub fn tags(hs: &Hs, user: &UserId, room: &RoomId) -> Result<Map<String, Value>> {
    Ok(stored(&hs.reader(), user, room)?.tags)
}

/// Adds a tag, or with no `info` removes it.
pub async fn set_tag(hs: &Hs, user: &UserId, room: OwnedRoomId, tag: String, info: Option<Value>) -> Result<()> {
    let turn = hs.user(user, move |txn, user| {
        let mut content = stored(txn, user, &room)?;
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

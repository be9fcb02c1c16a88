//! Room tags, which are the `m.tag` account data of a room.

use ruma::{
    OwnedRoomId, RoomId, UserId,
    events::{StaticEventContent, tag::TagEventContent},
    serde::JsonObject,
};
use serde::{Deserialize, Serialize};
use weft_store::{Error, Result, db::Snapshot};

use super::{MAX_TYPE_BYTES, get, put_within_quota};
use crate::AccountLayer;

pub const TAG: &str = TagEventContent::TYPE;
const MAX_TAGS: usize = 1000;
/// A tag may hold any JSON, so the count alone does not bound what a sync must carry.
const MAX_BYTES: usize = 1 << 20;

/// ruma's type would drop the keys that it does not know, both in a tag and beside `tags`.
#[derive(Default, Serialize, Deserialize)]
struct Content {
    #[serde(default)]
    tags: JsonObject,
    #[serde(flatten)]
    others: JsonObject,
}

fn content(read: &dyn Snapshot, user: &UserId, room: &RoomId) -> Result<Content> {
    Ok(get(read, user, Some(room), TAG)?.unwrap_or_default())
}

pub fn tags(read: &dyn Snapshot, user: &UserId, room: &RoomId) -> Result<JsonObject> {
    Ok(content(read, user, room)?.tags)
}

/// Adds a tag, or with no `info` removes it.
pub async fn set_tag(
    hs: &AccountLayer,
    user: &UserId,
    room: OwnedRoomId,
    tag: String,
    info: Option<JsonObject>,
) -> Result<()> {
    let turn = hs.user(user, move |txn, user| {
        let mut content = content(txn, user, &room)?;
        if let Some(info) = info {
            if tag.len() > MAX_TYPE_BYTES || content.tags.len() >= MAX_TAGS {
                let limits = format!("A room may have {MAX_TAGS} tags, of {MAX_TYPE_BYTES} bytes each.");
                return Err(Error::invalid_param(limits));
            }
            content.tags.insert(tag, info.into());
            if serde_json::to_vec(&content).map_err(Error::bad_json)?.len() > MAX_BYTES {
                return Err(Error::too_large(format!("A room's tags may have {MAX_BYTES} bytes in all.")));
            }
        } else {
            content.tags.remove(&tag);
        }
        put_within_quota(txn, user, Some(&room), TAG, &content)
    });
    turn.await
}

//! Where an upgraded room came from.

use ruma::{OwnedRoomId, RoomId};
use serde_json::Value;
use weft_core::log::{actor::RoomLayer, record::data::RoomData};
use weft_event::CREATE;
use weft_store::Result;

/// The room that `room` says it replaces.
pub fn predecessor(hs: &RoomLayer, room: &RoomId) -> Result<Option<OwnedRoomId>> {
    let reader = hs.reader();
    let data = RoomData { read: &reader, env: &hs.env, id: room };
    let Some(head) = data.head()? else { return Ok(None) };
    let predecessor: Option<Value> = data.state_field(head.mark.state, CREATE, "predecessor")?;
    Ok(predecessor.and_then(|predecessor| predecessor["room_id"].as_str()?.try_into().ok()))
}

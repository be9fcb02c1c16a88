//! The events that move a room up in a client's list, so that the last is found however many others follow it.

use ruma::RoomId;
use weft_event::CREATE;
use weft_store::db::{Table, Txn};

use crate::log::record::event::{LogPos, StoredEvent};

/// When each was sent, but no later than when it came. A date in the future would keep its room on top.
pub const BUMPS: Table<RoomId, LogPos, u64> = Table::new("b");

const KINDS: [&str; 8] = [
    CREATE,
    "m.room.message",
    "m.room.encrypted",
    "m.sticker",
    "m.call.invite",
    "m.poll.start",
    "org.matrix.msc3381.poll.start",
    "m.beacon_info",
];

pub(crate) fn is_bump(event: &StoredEvent) -> bool {
    KINDS.contains(&event.kind.as_str()) && !event.withheld
}

/// The row outlasts a redaction, which leaves the event's type.
pub(crate) fn index_bump(txn: &mut Txn, room: &RoomId, pos: LogPos, event: &StoredEvent, came_ms: u64) {
    let is_lost = event.kind == CREATE && weft_store::plants::planted!("creation_does_not_bump");
    if is_bump(event) && !is_lost {
        BUMPS.of(room).put(txn, pos, &event.ts.min(came_ms));
    }
}

weft_store::catalog!(BUMPS);

//! Building a room offline from Synapse's record of it. Synapse's verdicts and states are taken as they are.
//!
//! - `events`: each event, in Synapse's order.
//! - `states`: Synapse's state groups, as states of the trie.
//! - `finish`: the extremities, the current state and the local users' standings.

mod events;
mod finish;
mod states;

use std::ops::ControlFlow;

use ruma::RoomId;
use weft_store::{
    Result,
    db::{Direction, Snapshot, Table},
};

pub use self::{
    events::{Imported, Judged, Logged, Order},
    finish::{ImportedStanding, Tally},
};
use super::record::event::{EventNo, LogPos};

/// The imported part of the log in Synapse's order, which its pagination tokens name places in.
const ORDER: Table<RoomId, Order, LogPos> = Table::new("imported_order");
/// The events that cite one which Synapse did not have. Their records name only the rest.
pub(crate) const UNFOUNDED: Table<RoomId, EventNo, ()> = Table::new("unfounded");

/// The place just after the events that Synapse orders up to `order`.
pub fn place_after(read: &dyn Snapshot, room: &RoomId, order: Order) -> Result<LogPos> {
    Ok(ORDER.of(room).last(read, ..=order)?.map_or(LogPos::START, |(_, pos)| pos.next()))
}

/// The place just after the last event whose stream ordering is `stream` or less. It costs the events that came later.
pub fn place_after_stream(read: &dyn Snapshot, room: &RoomId, stream: i64) -> Result<LogPos> {
    let mut place = LogPos::START;
    ORDER.of(room).scan(read, .., Direction::Backward, |(_, at), pos| {
        place = if at <= stream { pos.next() } else { pos };
        Ok(if at <= stream { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(place)
}

weft_store::catalog!(ORDER, UNFOUNDED);

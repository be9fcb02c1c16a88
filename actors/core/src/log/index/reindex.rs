//! A step of the migration from format 1, which has no index of bumps, and searches an edit by its fallback text.

use std::ops::Bound;

use ruma::{OwnedRoomId, RoomId};
use weft_store::{
    Error, Result,
    db::{Direction, Txn, owners_after},
};

use super::{Relation, bumps::index_bump, words::index_words};
use crate::log::record::{
    event::LogPos,
    tables::{EVENTS, LOG},
};

const AT_ONCE: usize = 2000;

/// A room, and the last place done there.
type Cursor = (String, Option<LogPos>);

pub fn reindex_logs(txn: &mut Txn, cursor: &[u8], now_ms: u64) -> Result<Option<Vec<u8>>> {
    let (mut name, mut last): Cursor =
        if cursor.is_empty() { Cursor::default() } else { postcard::from_bytes(cursor).map_err(Error::invariant)? };
    let mut left = AT_ONCE;
    while left > 0 {
        if last.is_none() {
            let Some(next) = owners_after::<RoomId>(txn, Some(&name), 1)?.pop() else { return Ok(None) };
            name = next;
        }
        let room = OwnedRoomId::try_from(name.as_str()).map_err(Error::invariant)?;
        let rest = (last.take().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded);
        let entries = LOG.of(&room).range(txn, rest, Direction::Forward, left)?;
        for (pos, event) in &entries {
            // A deletion that was cut short leaves entries with no event.
            let Some(stored) = EVENTS.of(&room).get(txn, event)? else { continue };
            index_bump(txn, &room, *pos, &stored, now_ms);
            if Relation::of(stored.content()?).is_some() {
                index_words(txn, &room, *pos, &stored)?;
            }
        }
        last = entries.last().filter(|_| entries.len() == left).map(|(pos, _)| *pos);
        left -= entries.len().max(1);
    }
    postcard::to_stdvec(&(name, last)).map(Some).map_err(Error::invariant)
}

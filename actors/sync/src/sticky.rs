//! Which sticky events one answer holds (MSC4354). They go oldest first over all rooms, and none is skipped.
//!
//! When more are owed than an answer holds, its token also names the last one that it had.

use std::collections::BTreeMap;

use ruma::{OwnedRoomId, RoomId};
use weft_room::{RoomView, StickyEvent};
use weft_store::{
    Result,
    db::{Position, Seq},
    plants::planted,
    token::RowToken,
};

const MAX_EVENTS: usize = 1000;
const MAX_BYTES: usize = 4 << 20;

/// The last sticky event that the client has, if `token` says that more were owed.
pub(crate) fn left_off(token: Option<&str>) -> Option<Seq> {
    token?.split('_').find_map(|part| part.parse().ok()).map(|RowToken(row)| row)
}

pub(crate) struct Backlog {
    /// The client has everything up to here, of the rooms that it had.
    pub after: Seq,
    limit: usize,
    owed: BTreeMap<Seq, (OwnedRoomId, StickyEvent)>,
}

/// What an answer holds.
#[derive(Default)]
pub(crate) struct Share {
    pub rooms: BTreeMap<OwnedRoomId, Vec<StickyEvent>>,
    /// Its last event, if more are owed.
    pub left_off: Option<Seq>,
}

impl Backlog {
    /// For a client whose `token` stands for `since`.
    pub fn new(token: Option<&str>, since: Option<Position>, limit: Option<usize>) -> Self {
        let after = since.map(|since| left_off(token).unwrap_or(Seq::after(since))).unwrap_or_default();
        Self { after, limit: limit.unwrap_or(MAX_EVENTS).clamp(1, MAX_EVENTS), owed: BTreeMap::new() }
    }

    /// Adds a room's new events, or all of them if the room itself `is_new` to the client.
    pub fn add(&mut self, view: &RoomView<'_>, is_new: bool) -> Result<()> {
        let after = if is_new && !planted!("sticky_kept_from_joiner") { Seq::default() } else { self.after };
        for event in view.sticky(after, self.limit + 1)? {
            self.owed.insert(event.row, (view.room_id().to_owned(), event));
            if self.owed.len() > self.limit + 1 {
                self.owed.pop_last();
            }
        }
        Ok(())
    }

    pub fn share(self) -> Share {
        let (mut share, mut bytes, mut last) = (Share::default(), 0, None);
        for (count, (row, (room, event))) in self.owed.into_iter().enumerate() {
            if count >= self.limit || bytes >= MAX_BYTES {
                share.left_off = last;
                break;
            }
            (bytes, last) = (bytes + event.bytes(), Some(row));
            share.rooms.entry(room).or_default().push(event);
        }
        share
    }
}

impl Share {
    pub fn of(&self, room: &RoomId) -> &[StickyEvent] {
        self.rooms.get(room).map_or(&[], Vec::as_slice)
    }

    /// What the answer's token ends with.
    pub fn suffix(&self) -> String {
        self.left_off.map(|row| format!("_{}", RowToken(row))).unwrap_or_default()
    }
}

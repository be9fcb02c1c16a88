//! All that one server is owed: its outbox and its rooms' feeds, merged in the order in which they were written.

use std::{
    collections::BTreeMap,
    ops::{Bound, ControlFlow},
};

use ruma::{OwnedUserId, RoomId, ServerName};
use weft_store::{
    Result,
    db::{Direction, Position, Reader, Seq, Txn},
    plants::planted,
};

use super::{
    feed::{self, CURSOR, EDGES, Post, Weight},
    outbox::{OUTBOX, Owed},
    refused::REFUSED,
};
use crate::{
    FederationLayer,
    intake::{MAX_EDUS, MAX_PDUS},
};

/// How many items are gathered at once, which is enough to fill any transaction.
const WINDOW: usize = MAX_PDUS + MAX_EDUS;

pub(super) struct Item {
    pub row: Seq,
    pub owed: Owed,
    pub in_outbox: bool,
    /// The user whose devices this item reports, and the `stream_id` that it brings the server up to.
    pub tells: Option<(OwnedUserId, u64)>,
}

/// The oldest items that have been found so far.
struct Window {
    items: BTreeMap<Seq, Item>,
    /// Nothing from here on is looked at.
    end: Seq,
    /// The row of each EDU about a user. Several rooms may have posted the same one, and the server is to get it once.
    words: BTreeMap<(Position, OwnedUserId, String), Seq>,
}

impl Window {
    fn add(&mut self, item: Item) {
        self.items.insert(item.row, item);
        if self.items.len() > WINDOW {
            self.end = self.items.pop_last().map_or(self.end, |(row, _)| row);
        }
    }

    /// Says whether the post is still owed.
    fn add_post(&mut self, reader: &Reader, room: &RoomId, row: Seq, post: Post) -> Result<bool> {
        let (mut tells, mut row) = (None, row);
        if let Post::UserEdu { user, topic, weight } = &post {
            if let Weight::Devices(stream) = weight {
                tells = Some((user.clone(), *stream));
            }
            // Only the last copy of the EDU is kept, so that the cursor moves past all copies together.
            let place = self.words.entry((row.position, user.clone(), topic.clone())).or_insert(row);
            if let Some(copy) = self.items.remove(place) {
                (row, tells) = (row.max(copy.row), tells.or(copy.tells));
            }
            *place = row;
        }
        let Some(owed) = post.owed(reader, room, row.position)? else { return Ok(false) };
        self.add(Item { row, owed, in_outbox: false, tells });
        Ok(true)
    }
}

/// The oldest items, and the snapshot that they were read from. The outbox is read from after `delivered`.
pub(super) async fn gather(hs: &FederationLayer, server: &ServerName, delivered: Seq) -> Result<(Reader, Vec<Item>)> {
    let ((horizon, rooms), reader) = (hs.links.unread.of(server), hs.reader());
    let (cursor, end) = (feed::cursor(&reader, server)?, Seq::after(horizon));
    let (mut window, mut passed) = (Window { items: BTreeMap::new(), end, words: BTreeMap::new() }, Vec::new());
    let rows = (Bound::Excluded(delivered), Bound::Excluded(end));
    for (row, owed) in OUTBOX.of(server).range(&reader, rows, Direction::Forward, WINDOW + 1)? {
        window.add(Item { row, owed, in_outbox: true, tells: None });
    }
    for room in rooms.into_iter().take(if planted!("cursor_passes_other_rooms") { 1 } else { usize::MAX }) {
        let mut owes = false;
        feed::scan(&reader, server, &room, (cursor, end), Direction::Forward, |row, post| {
            if row >= window.end {
                owes = true;
                return Ok(ControlFlow::Break(()));
            }
            owes |= window.add_post(&reader, &room, row, post)?;
            Ok(ControlFlow::Continue(()))
        })?;
        if !owes {
            let mut edges = EDGES.of(server).within(&room).range(&reader, ..end, Direction::Forward, usize::MAX)?;
            let follows = edges.pop_if(|(_, follows)| *follows).is_some();
            passed.extend(edges.into_iter().map(|(edge, _)| (room.clone(), edge)));
            hs.links.unread.caught_up(server, &room, horizon, follows);
        }
    }
    if !passed.is_empty() {
        let deleted = hs.db.write(|txn| {
            passed.iter().for_each(|edge| EDGES.of(server).delete(txn, edge));
            Ok(())
        });
        deleted.await?;
    }
    Ok((reader, window.items.into_values().collect()))
}

/// Takes `items`, which are the oldest, out of the backlog.
pub(super) fn remove(txn: &mut Txn, server: &ServerName, items: &[Item]) -> Result<()> {
    items.iter().filter(|item| item.in_outbox).for_each(|item| OUTBOX.of(server).delete(txn, item.row));
    if let Some(last) = items.iter().rfind(|item| !item.in_outbox) {
        let cursor = feed::cursor(txn, server)?.max(last.row);
        CURSOR.of(server).put(txn, (), &cursor);
    }
    Ok(())
}

/// How many rows wait for `server`, up to `limit`.
pub(super) fn count(reader: &Reader, server: &ServerName, limit: usize) -> Result<usize> {
    let mut count = OUTBOX.of(server).range(reader, .., Direction::Forward, limit)?.len()
        + REFUSED.of(server).range(reader, .., Direction::Forward, limit)?.len();
    let unread = (feed::cursor(reader, server)?, Seq::after(reader.position));
    for room in feed::rooms_of(reader, server)? {
        feed::scan(reader, server, &room, unread, Direction::Forward, |_, _| {
            count += 1;
            Ok(if count < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        })?;
    }
    Ok(count.min(limit))
}

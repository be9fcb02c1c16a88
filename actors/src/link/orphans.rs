//! What is still owed of a room that is being deleted. Its members' leaves must arrive though the room is gone.

use std::{
    collections::{BTreeMap, VecDeque, btree_map::Entry},
    ops::ControlFlow,
};

use ruma::{RoomId, ServerName};

use super::{
    feed::{self, EDGES, Post},
    outbox::{OUTBOX, Owed},
    servers,
    shelf::SHELF,
};
use crate::{
    Result,
    db::{Direction, Notice, Position, Seq, Snapshot, Txn},
    room::EventNo,
};

/// Copies keep the room's space in use. So each server gets only its newest, and fewer if many servers are behind.
const MAX_COPIES: usize = 1000;
const MAX_COPIES_IN_ALL: usize = 50_000;

/// The events of `room` that `server` is owed, oldest first, and whether each is in its outbox.
fn debts(read: &dyn Snapshot, server: &ServerName, room: &RoomId) -> Result<Vec<(Seq, EventNo, bool)>> {
    let mut debts = Vec::new();
    OUTBOX.of(server).scan(read, .., Direction::Forward, |row, owed| {
        if let Owed::Pdu(of, event) = owed
            && of == room
        {
            debts.push((row, event, true));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let unread = (feed::cursor(read, server)?, Seq::after(Position(u64::MAX)));
    feed::scan(read, server, room, unread, |row, post| {
        if let Post::Event { event, .. } = post {
            debts.push((row, event, false));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    debts.sort_unstable();
    Ok(debts)
}

pub(crate) fn count_owed(read: &dyn Snapshot, room: &RoomId) -> Result<usize> {
    servers(read)?.iter().map(|server| Ok(debts(read, server, room)?.len())).sum()
}

/// Puts a copy of each event that is owed in the server's outbox, in the event's own place in the order.
pub(crate) fn detach_room(
    txn: &mut Txn,
    room: &RoomId,
    json_of: impl Fn(&dyn Snapshot, EventNo) -> Result<String>,
) -> Result<()> {
    let mut debtors = Vec::new();
    for server in servers(txn)? {
        let mut newest = VecDeque::new();
        for (row, event, in_outbox) in debts(txn, &server, room)? {
            if in_outbox {
                OUTBOX.of(&server).delete(txn, row);
            }
            newest.push_front((row, event));
            newest.truncate(MAX_COPIES);
        }
        EDGES.of(&server).within(room).clear(txn)?;
        for (row, shelved) in SHELF.of(&server).all(txn)? {
            if matches!(&shelved.owed, Owed::Pdu(of, _) if of == room) {
                SHELF.of(&server).delete(txn, row);
            }
        }
        debtors.extend((!newest.is_empty()).then_some((server, newest)));
    }
    let (share, mut copies) = (MAX_COPIES_IN_ALL.div_ceil(debtors.len().max(1)), BTreeMap::new());
    for (server, newest) in debtors {
        for (row, event) in newest.into_iter().take(share) {
            let copy = match copies.entry(event) {
                Entry::Occupied(copy) => copy.into_mut(),
                Entry::Vacant(place) => place.insert(Owed::Orphan(json_of(txn, event)?)),
            };
            OUTBOX.of(&server).put(txn, row, copy);
        }
        txn.notify(Notice::Outbox(server));
    }
    Ok(())
}

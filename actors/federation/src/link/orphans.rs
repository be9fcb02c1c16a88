//! What is still owed of a room that is being deleted. Its members' leaves must arrive though the room is gone.

use std::{
    collections::{BTreeMap, VecDeque, btree_map::Entry},
    ops::ControlFlow,
};

use ruma::{RoomId, ServerName};
use weft_room::EventNo;
use weft_store::{
    Result,
    db::{Direction, Notice, Position, Seq, Snapshot, Txn},
};

use super::{
    feed::{self, EDGES, Post},
    outbox::{OUTBOX, Owed},
    shelf::SHELF,
};
use crate::contact::{next_attempt_ms, servers};

/// Copies keep the room's space in use. So each server gets only its newest, and fewer if many servers are behind.
const MAX_COPIES: usize = 1000;
const MAX_COPIES_IN_ALL: usize = 50_000;

/// The events of `room` that `server` is owed, oldest first, and whether each is in its outbox. Of the
/// room's feed, only the newest `limit` are given.
fn debts(read: &dyn Snapshot, server: &ServerName, room: &RoomId, limit: usize) -> Result<Vec<(Seq, EventNo, bool)>> {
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
    let enough = debts.len() + limit;
    feed::scan(read, server, room, unread, Direction::Backward, |row, post| {
        if let Post::Event { event, .. } = post {
            debts.push((row, event, false));
        }
        Ok(if debts.len() < enough { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    debts.sort_unstable();
    Ok(debts)
}

/// Servers that are down are not counted, since nobody waits for them.
pub fn count_owed(read: &dyn Snapshot, room: &RoomId) -> Result<usize> {
    let up = servers(read)?.into_iter().filter(|server| next_attempt_ms(read, server).is_none());
    up.map(|server| Ok(debts(read, &server, room, MAX_COPIES_IN_ALL)?.len())).sum()
}

/// Puts a copy of each event that is owed in the server's outbox, in the event's own place in the order.
pub fn detach_room(
    txn: &mut Txn,
    room: &RoomId,
    json_of: impl Fn(&dyn Snapshot, EventNo) -> Result<String>,
) -> Result<()> {
    let (servers, mut debtors, mut behind) = (servers(txn)?, Vec::new(), 0);
    for server in &servers {
        behind += usize::from(!debts(txn, server, room, 1)?.is_empty());
    }
    let share = MAX_COPIES_IN_ALL.div_ceil(behind.max(1)).min(MAX_COPIES);
    for server in servers {
        let mut newest = VecDeque::new();
        for (row, event, in_outbox) in debts(txn, &server, room, share)? {
            if in_outbox {
                OUTBOX.of(&server).delete(txn, row);
            }
            newest.push_front((row, event));
            newest.truncate(share);
        }
        EDGES.of(&server).within(room).clear(txn)?;
        for (row, shelved) in SHELF.of(&server).all(txn)? {
            if matches!(&shelved.owed, Owed::Pdu(of, _) if of == room) {
                SHELF.of(&server).delete(txn, row);
            }
        }
        debtors.extend((!newest.is_empty()).then_some((server, newest)));
    }
    let mut copies = BTreeMap::new();
    for (server, newest) in debtors {
        for (row, event) in newest {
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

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
    refused::REFUSED,
};
use crate::contact::{next_attempt_ms, servers};

/// The copies keep using space after their room is deleted. So each server gets only its newest events, and fewer of
/// them if many servers are behind.
const MAX_COPIES: usize = 1000;
const MAX_COPIES_IN_ALL: usize = 50_000;

/// The events of `room` that `server` is owed, oldest first, and whether each is in its outbox. Of the
/// room's feed, only the newest `limit` are given.
fn owed_events(
    read: &dyn Snapshot,
    server: &ServerName,
    room: &RoomId,
    limit: usize,
) -> Result<Vec<(Seq, EventNo, bool)>> {
    let mut owed_events = Vec::new();
    OUTBOX.of(server).scan(read, .., Direction::Forward, |row, owed| {
        if let Owed::Pdu(of, event) = owed
            && of == room
        {
            owed_events.push((row, event, true));
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let unread = (feed::cursor(read, server)?, Seq::after(Position(u64::MAX)));
    let enough = owed_events.len() + limit;
    feed::scan(read, server, room, unread, Direction::Backward, |row, post| {
        if let Post::Event { event, .. } = post {
            owed_events.push((row, event, false));
        }
        Ok(if owed_events.len() < enough { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
    })?;
    owed_events.sort_unstable();
    Ok(owed_events)
}

/// Servers that are down are not counted, since nobody waits for them.
pub fn count_owed(read: &dyn Snapshot, room: &RoomId) -> Result<usize> {
    let up = servers(read)?.into_iter().filter(|server| next_attempt_ms(read, server).is_none());
    up.map(|server| Ok(owed_events(read, &server, room, MAX_COPIES_IN_ALL)?.len())).sum()
}

/// Puts a copy of each event that is owed in the server's outbox, in the event's own place in the order.
pub fn detach_room(
    txn: &mut Txn,
    room: &RoomId,
    json_of: impl Fn(&dyn Snapshot, EventNo) -> Result<Option<String>>,
) -> Result<()> {
    let (servers, mut owed_servers, mut behind) = (servers(txn)?, Vec::new(), 0);
    for server in &servers {
        behind += usize::from(!owed_events(txn, server, room, 1)?.is_empty());
    }
    let share = MAX_COPIES_IN_ALL.div_ceil(behind.max(1)).min(MAX_COPIES);
    for server in servers {
        let mut newest = VecDeque::new();
        for (row, event, in_outbox) in owed_events(txn, &server, room, share)? {
            if in_outbox {
                OUTBOX.of(&server).delete(txn, row);
            }
            newest.push_front((row, event));
            newest.truncate(share);
        }
        EDGES.of(&server).within(room).clear(txn)?;
        for (row, refused) in REFUSED.of(&server).all(txn)? {
            if matches!(&refused.owed, Owed::Pdu(of, _) if of == room) {
                REFUSED.of(&server).delete(txn, row);
            }
        }
        owed_servers.extend((!newest.is_empty()).then_some((server, newest)));
    }
    let mut copies = BTreeMap::new();
    for (server, newest) in owed_servers {
        for (row, event) in newest {
            let copy = match copies.entry(event) {
                Entry::Occupied(copy) => copy.into_mut(),
                Entry::Vacant(place) => place.insert(json_of(txn, event)?.map(Owed::Orphan)),
            };
            OUTBOX.of(&server).set(txn, row, copy.as_ref());
        }
        txn.notify(Notice::Outbox(server));
    }
    Ok(())
}

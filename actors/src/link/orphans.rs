//! What is still owed of a room that is being deleted. Its members' leaves must arrive though the room is gone.

use std::ops::ControlFlow;

use ruma::{OwnedServerName, RoomId, ServerName};

use super::outbox::{OUTBOX, Owed};
use crate::{
    Result,
    db::{Direction, Seq, Snapshot, Txn, owners},
    room::EventNo,
};

/// A server that is further behind than this has long been down, and copies for it would keep the room's space in use.
const MAX_COPIES: usize = 1000;

type Debt = (OwnedServerName, Vec<(Seq, EventNo)>);

fn debts(read: &dyn Snapshot, room: &RoomId) -> Result<Vec<Debt>> {
    let mut debts = Vec::new();
    for server in owners::<ServerName>(read)?.into_iter().filter_map(|name| OwnedServerName::try_from(name).ok()) {
        let mut rows = Vec::new();
        OUTBOX.of(&server).scan(read, .., Direction::Forward, |row, owed| {
            if let Owed::Pdu(of, event) = owed
                && of == room
            {
                rows.push((row, event));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        debts.push((server, rows));
    }
    Ok(debts)
}

pub(crate) fn count_owed(read: &dyn Snapshot, room: &RoomId) -> Result<usize> {
    Ok(debts(read, room)?.iter().map(|(_, rows)| rows.len()).sum())
}

/// Puts a copy of each event that is owed in the place of its number.
pub(crate) fn detach_room(
    txn: &mut Txn,
    room: &RoomId,
    json_of: impl Fn(&dyn Snapshot, EventNo) -> Result<String>,
) -> Result<()> {
    for (server, rows) in debts(txn, room)? {
        for (row, event) in &rows {
            if rows.len() > MAX_COPIES {
                OUTBOX.of(&server).delete(txn, row);
            } else {
                let copy = Owed::Orphan(json_of(txn, *event)?);
                OUTBOX.of(&server).put(txn, row, &copy);
            }
        }
    }
    Ok(())
}

//! Rooms that nobody may enter: those that are blocked, and those that are being deleted.
//!
//! These rows are server-wide, so they outlive the room's own. The room's actor writes them, so no join slips past.

use ruma::{OwnedRoomId, OwnedUserId, RoomId};
use weft_store::{
    Error, Result,
    db::{Global, Snapshot, Table},
};

use super::{Admin, deletion::DELETIONS};

/// Who blocked each room.
pub(crate) const BLOCKED: Table<Global, OwnedRoomId, OwnedUserId> = Table::new("blocked");

/// Refuses a join, a knock or an invite to a room that is closed.
pub(crate) fn require_open(read: &dyn Snapshot, room: &RoomId) -> Result<()> {
    if BLOCKED.of(&Global).get(read, room)?.is_some() {
        return Err(Error::forbidden("This room is blocked on this server."));
    }
    if is_being_deleted(read, room)? { Err(Error::forbidden("This room is being deleted.")) } else { Ok(()) }
}

pub(crate) fn is_being_deleted(read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
    Ok(DELETIONS.of(&Global).get(read, room)?.is_some_and(|deletion| deletion.is_active()))
}

impl Admin {
    pub fn blocked_by(&self, room: &RoomId) -> Result<Option<OwnedUserId>> {
        BLOCKED.of(&Global).get(&self.hs.reader(), room)
    }

    /// Blocks or unblocks a room, which need not be known here. Users who are already in it stay.
    pub async fn block(&self, room: OwnedRoomId, block: bool) -> Result<()> {
        tracing::info!(admin = %self.user(), %room, block, "an admin sets a room's block");
        let (admin, rows) = (self.user().to_owned(), BLOCKED.of(&Global));
        let turn = self.hs.rooms.turn(room.clone(), move |txn, _| {
            if block {
                rows.put(txn, room, &admin)
            } else {
                rows.delete(txn, room)
            }
            Ok(())
        });
        turn.await
    }
}

weft_store::catalog!(BLOCKED);

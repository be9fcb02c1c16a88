//! This server's aliases for each room, which the directory writes and bridges read.

use ruma::{OwnedRoomAliasId, RoomId};
use weft_store::{
    Result,
    db::{Snapshot, Table},
};

pub(crate) const ALIASES_OF: Table<RoomId, OwnedRoomAliasId, ()> = Table::new("alias");

pub fn all_of(read: &dyn Snapshot, room: &RoomId) -> Result<Vec<OwnedRoomAliasId>> {
    Ok(ALIASES_OF.of(room).all(read)?.into_iter().map(|(alias, ())| alias).collect())
}

weft_store::catalog!(ALIASES_OF);

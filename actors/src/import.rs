//! The parts of an import that belong to the top layer.

use ruma::{RoomId, ServerName, UserId};
use weft_runtime::Store;
use weft_store::{
    Result,
    db::{Global, Position, Seq, Txn},
};

use crate::{
    admin::closure::BLOCKED,
    reports::{REPORTS, Report},
};

/// Marks an empty store as of the current format. It must come before any other write.
pub async fn begin(store: &dyn Store) -> Result<()> {
    crate::migrations::migrate(store, 0).await
}

/// Has the other servers of a room get what it sends from now on.
pub fn enrol_servers(txn: &mut Txn, room: &RoomId, ours: &ServerName) -> Result<()> {
    crate::features::audience::align(txn, room, ours).map(drop)
}

pub fn block(txn: &mut Txn, room: &RoomId, admin: &UserId) {
    BLOCKED.of(&Global).put(txn, room, &admin.to_owned());
}

/// `id` must lie before the store's own positions.
pub fn report(txn: &mut Txn, id: u64, report: &Report) {
    REPORTS.of(&Global).put(txn, Seq { position: Position(id), index: 0 }, report);
}

//! Making a restored store safe to serve from.
//!
//! Clients and peers remember what happened after the backup: the lost future. Every counter that they may have seen
//! leaps past it, and every one-time key that they may have claimed is dropped.

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId};
use weft_runtime::{BlobName, Snapshot, Store};

use crate::{
    Error, Result,
    db::{self, Global, Position, Table, offline, owners},
    e2ee, federation, hub, media, room,
};

/// Where each restore took up counting, with the last position of its backup.
const LEAPS: Table<Global, Position, Position> = Table::new("restores");
const OWNERS_PER_BATCH: usize = 200;

/// Moves counters on by the clock, so that two restores of one backup don't count alike either.
#[derive(Clone, Copy)]
pub(crate) struct Leap {
    now_ms: u64,
}

impl Leap {
    /// For a counter that moves under a million times a second. The result is still exact as a JSON number.
    pub fn fast(self, counter: u64) -> u64 {
        (counter + (1 << 32)).max(self.now_ms * 1000)
    }

    /// For one that moves under once a second.
    pub fn slow(self, counter: u64) -> u64 {
        (counter + 1000).max(self.now_ms / 1000)
    }
}

/// Whether `position` is not part of this store's history.
pub(crate) fn is_lost(reader: &db::Reader, position: Position) -> Result<bool> {
    if position >= reader.position {
        return Ok(position > reader.position);
    }
    let next = LEAPS.of(&Global).first(reader, Position(position.0 + 1)..)?;
    Ok(next.is_some_and(|(_, kept)| position > kept))
}

/// The name of the server that a store belongs to.
pub fn require_owner(read: &dyn Snapshot, name: &ServerName) -> Result<()> {
    crate::claim::is_claimed(read, name).map(drop)
}

/// `signing_key` is the key that was configured when the backup was taken. It is kept for a config that names none.
pub async fn recover(
    store: &dyn Store,
    now_ms: u64,
    signing_key: Option<&str>,
    has_blob: impl Fn(BlobName) -> bool,
) -> Result<()> {
    let (leap, kept) = (Leap { now_ms }, db::position_of(&*store.snapshot())?);
    offline::migrate(store).await?;
    let resumed = Position(leap.fast(kept.0));
    let leapt = offline::write(store, resumed, |txn| {
        LEAPS.of(&Global).put(txn, resumed, &kept);
        media::drop_missing(txn, has_blob)
    });
    leapt.await?;
    if let Some(key) = signing_key {
        federation::Signer::keep(store, key).await?;
    }
    for rooms in owners::<RoomId>(&*store.snapshot())?.chunks(OWNERS_PER_BATCH) {
        let leapt = offline::write(store, resumed, |txn| {
            let mut ids = rooms.iter().map(|id| OwnedRoomId::try_from(id.as_str()).map_err(Error::invariant));
            ids.try_for_each(|id| {
                id.and_then(|id| hub::forget_queue(txn, &id).and_then(|()| room::leap(txn, &id, leap)))
            })
        });
        leapt.await?;
    }
    for users in owners::<UserId>(&*store.snapshot())?.chunks(OWNERS_PER_BATCH) {
        let leapt = offline::write(store, resumed, |txn| {
            let mut ids = users.iter().map(|id| OwnedUserId::try_from(id.as_str()).map_err(Error::invariant));
            ids.try_for_each(|id| e2ee::recover(txn, &id?, leap))
        });
        leapt.await?;
    }
    Ok(())
}

crate::catalog!(LEAPS);

//! Making a restored store safe to serve from.
//!
//! Clients and peers remember what happened after the backup, which the code calls the lost future. Every counter that
//! they may have seen jumps past it, and every one-time key that they may have claimed is dropped.

use ruma::{OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId};
use weft_accounts::e2ee;
use weft_runtime::{BlobName, Place, Snapshot, Store};
use weft_services::hub;
use weft_store::{
    Error, Result,
    cluster::Membership,
    db::{self, Global, Position, offline, owners},
    lost_future::{CounterJump, JUMPS},
};

use crate::migrations;

const OWNERS_PER_BATCH: usize = 200;

/// The name of the server that a store belongs to.
pub fn require_owner(read: &dyn Snapshot, name: &ServerName) -> Result<()> {
    if Membership::of(read)?.is_some_and(|member| member.at.is_none()) {
        return Err(Error::invalid_param("this node has not finished copying the store; `weft serve` starts over"));
    }
    weft_store::claim::is_claimed(read, name).map(drop)
}

/// `signing_key` is the key that was configured when the backup was taken. It is kept for a config that names none.
pub async fn recover(
    store: &dyn Store,
    now_ms: u64,
    signing_key: Option<&str>,
    has_blob: impl Fn(BlobName) -> bool,
) -> Result<()> {
    let (jump, kept) = (CounterJump { now_ms }, db::position_of(&*store.snapshot())?);
    // What follows is in no cluster's log. Until it is done, the store is of a cluster that does not exist.
    let was_node = Membership::of(&*store.snapshot())?.is_some();
    if was_node {
        let adrift = Membership { cluster: String::new(), at: Some(Place { index: u64::MAX, epoch: 0 }) };
        store.write(vec![adrift.record()?]).await?;
    }
    migrations::migrate(store, now_ms).await?;
    let resumed = Position(jump.fast(kept.0));
    let leapt = offline::write(store, resumed, |txn| {
        JUMPS.of(&Global).put(txn, resumed, &kept);
        weft_media::drop_missing(txn, has_blob)
    });
    leapt.await?;
    if let Some(key) = signing_key {
        weft_event::Signer::keep(store, key).await?;
    }
    for rooms in owners::<RoomId>(&*store.snapshot())?.chunks(OWNERS_PER_BATCH) {
        let leapt = offline::write(store, resumed, |txn| {
            let mut ids = rooms.iter().map(|id| OwnedRoomId::try_from(id.as_str()).map_err(Error::invariant));
            ids.try_for_each(|id| {
                id.and_then(|id| hub::forget_queue(txn, &id).and_then(|()| weft_room::jump_log_end(txn, &id, jump)))
            })
        });
        leapt.await?;
    }
    for users in owners::<UserId>(&*store.snapshot())?.chunks(OWNERS_PER_BATCH) {
        let leapt = offline::write(store, resumed, |txn| {
            let mut ids = users.iter().map(|id| OwnedUserId::try_from(id.as_str()).map_err(Error::invariant));
            ids.try_for_each(|id| e2ee::recover(txn, &id?, jump))
        });
        leapt.await?;
    }
    if was_node {
        store.write(vec![Membership::erasure()]).await?;
    }
    Ok(())
}

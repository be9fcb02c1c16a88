//! This server's aliases for a room, and its place in the directory, pass to the room's successor.
//!
//! After another server's upgrade, that takes two things, in either order: the old room's tombstone names the new room,
//! and one of our users is in the new room, which names the old. A create event alone proves nothing, as anyone can write one.

use ruma::{
    OwnedRoomId, RoomId,
    events::{StaticEventContent, room::tombstone::RoomTombstoneEventContent},
};
use serde_json::Value;
use weft_event::CREATE;
use weft_room::{OwnView, Room, predecessor};
use weft_store::{
    Result,
    db::Snapshot,
    duty::{self, Duty},
    plants::planted,
};

use crate::{
    ServiceLayer,
    directory::{alias, public},
};

pub const TOMBSTONE: &str = RoomTombstoneEventContent::TYPE;
/// How many upgrades in a row are followed at once.
const MAX_HOPS: usize = 20;

/// Gives the successor the old room's aliases, and its place in the directory.
pub(crate) async fn redirect(hs: &ServiceLayer, old: &RoomId, new: &RoomId) -> Result<()> {
    alias::transfer(hs, old, new).await?;
    if public::is_published(hs, old)? {
        public::record(hs, new, true).await?;
        public::record(hs, old, false).await?;
    }
    Ok(())
}

fn is_advertised(read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
    Ok(public::is_listed(read, room)? || !alias::all_of(read, room)?.is_empty())
}

fn owe(room: &mut Room<'_>, old: OwnedRoomId) -> Result<()> {
    if is_advertised(room.txn, &old)? && !planted!("remote_upgrade_not_followed") {
        let key = format!("follow {old} {} {}", room.id, room.now_ms);
        duty::owe(room.txn, &key, room.now_ms, Duty::FollowUpgrade { old });
    }
    Ok(())
}

/// Called in the turn in which the room's tombstone changes.
pub fn tombstone_changed(room: &mut Room<'_>) -> Result<()> {
    let is_remote = room.current(TOMBSTONE, "")?.is_some_and(|tombstone| !room.is_local(&tombstone.sender));
    if is_remote { owe(room, room.id.to_owned()) } else { Ok(()) }
}

/// Called in the turn in which this server comes into the room.
pub fn entered(room: &mut Room<'_>) -> Result<()> {
    let create = room.current(CREATE, "")?.filter(|create| !room.is_local(&create.sender));
    let named = create.and_then(|create| create.field::<Value>("predecessor"));
    match named.and_then(|named| RoomId::parse(named["room_id"].as_str()?).ok()) {
        Some(old) => owe(room, old),
        None => Ok(()),
    }
}

/// The room that replaces `old`, if each names the other and this server is in it.
async fn successor(hs: &ServiceLayer, old: &RoomId) -> Result<Option<OwnedRoomId>> {
    let tombstone = hs.room(old, |room| room.current(TOMBSTONE, "")).await?;
    let Some(new) = tombstone.and_then(|pdu| pdu.field::<OwnedRoomId>("replacement_room")) else { return Ok(None) };
    let is_resident = OwnView::open(hs, &new)?.is_some_and(|view| view.is_resident());
    Ok((is_resident && new != old && predecessor(hs, &new)?.is_some_and(|named| named == old)).then_some(new))
}

pub async fn follow(hs: &ServiceLayer, mut old: OwnedRoomId) -> Result<()> {
    for _ in 0..MAX_HOPS {
        let Some(new) = successor(hs, &old).await? else { break };
        redirect(hs, &old, &new).await?;
        old = new;
    }
    Ok(())
}

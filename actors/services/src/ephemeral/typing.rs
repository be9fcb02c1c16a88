//! Typing.
//!
//! Who is typing is stored, so that each change has a sync position. The time-outs are only in memory, so a restart
//! stops everyone's typing, and tells the clients and servers that saw it start.

use std::{sync::Arc, time::Duration};

use ruma::{
    OwnedRoomId, OwnedUserId, RoomId, ServerName, UserId,
    api::federation::transactions::edu::TypingContent,
    events::{StaticEventContent, SyncEphemeralRoomEvent, typing::TypingEventContent},
};
use serde_json::value::RawValue;
use weft_federation::edu;
use weft_room::Room;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Direction, Global, Notice, Position, Snapshot, Stamped, Table, Txn},
};

use super::{require_member, speaks_for, tell_servers};
use crate::ServiceLayer;
use crate::alarms::Alarm;

pub const TYPING: &str = TypingEventContent::TYPE;
const USUAL: Duration = Duration::from_secs(30);
const SHORTEST: Duration = Duration::from_secs(1);
const LONGEST: Duration = Duration::from_secs(120);
/// The EDU carries no time-out. This is the one that other servers assume.
const REMOTE: Duration = Duration::from_secs(60);
const MAX_SHOWN: usize = 100;

/// Who is typing where. The table is server-wide so that a start can find them all, but each room's actor writes its
/// own rows.
const TYPISTS: Table<Global, (OwnedRoomId, OwnedUserId), ()> = Table::new("typists");
const CHANGED: Table<RoomId, (), Stamped<()>> = Table::new("typing");

/// Says whether anything changed.
pub fn record(room: &mut Room<'_>, user: &UserId, typing: bool) -> Result<bool> {
    let rows = TYPISTS.of(&Global).within(room.id);
    if rows.get(room.txn, user)?.is_some() == typing {
        return Ok(false);
    }
    if typing {
        rows.put(room.txn, user, &())
    } else {
        rows.delete(room.txn, user)
    }
    CHANGED.of(room.id).stamp(room.txn, (), &());
    room.txn.notify(Notice::Typing(room.id.to_owned()));
    crate::appservice::rooms::owe_ephemeral(room, None, |room| typists(room.txn, room.id, |_| true))?;
    Ok(true)
}

pub fn forget_room(txn: &mut Txn, room: &RoomId) -> Result<()> {
    TYPISTS.of(&Global).within(room).clear(txn)
}

/// A renewal goes to other servers too, since they time it out by themselves.
fn announce(hs: &StoreLayer, room: &mut Room<'_>, user: &UserId, typing: bool) -> Result<()> {
    if (record(room, user, typing)? || typing) && hs.is_local(user) {
        tell_servers(room, user, edu::TYPING, "", TypingContent::new(room.id.to_owned(), user.to_owned(), typing))?;
    }
    Ok(())
}

pub async fn set(
    hs: &Arc<ServiceLayer>,
    room: &RoomId,
    user: OwnedUserId,
    typing: bool,
    timeout: Option<Duration>,
) -> Result<()> {
    let this = hs.clone();
    let turn = hs.room(room, move |room| {
        if this.is_local(&user) || !room.is_partial() {
            require_member(room, &user)?;
        }
        let typing = typing && !weft_accounts::user::is_shadow_banned(room.txn, &user)?;
        announce(&this, room, &user, typing)?;
        if typing {
            let timeout = timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(USUAL).clamp(SHORTEST, LONGEST);
            this.alarms.set(Alarm::Typing(room.id.to_owned(), user), this.rt.clock.uptime() + timeout);
        }
        Ok(())
    });
    turn.await
}

pub(crate) async fn expire(hs: &Arc<ServiceLayer>, room: &RoomId, user: OwnedUserId) -> Result<()> {
    let this = hs.clone();
    let turn = hs.room(room, move |room| {
        let renewed = this.alarms.is_set(&Alarm::Typing(room.id.to_owned(), user.clone()));
        if renewed { Ok(()) } else { announce(&this, room, &user, false) }
    });
    turn.await
}

pub(crate) fn resume(hs: &ServiceLayer) -> Result<()> {
    for ((room, user), ()) in TYPISTS.of(&Global).all(&hs.reader())? {
        hs.alarms.set(Alarm::Typing(room, user), Duration::ZERO);
    }
    Ok(())
}

pub async fn receive(hs: &Arc<ServiceLayer>, origin: &ServerName, content: &RawValue) -> Result<()> {
    let TypingContent { room_id, user_id, typing, .. } =
        serde_json::from_str(content.get()).map_err(Error::bad_json)?;
    if !speaks_for(hs, origin, &user_id, &room_id)? {
        return Err(Error::forbidden(format!("{origin} may not speak for {user_id} in {room_id}.")));
    }
    set(hs, &room_id, user_id, typing, Some(REMOTE)).await
}

fn typists(read: &dyn Snapshot, room: &RoomId, shown: impl Fn(&UserId) -> bool) -> Result<TypingEventContent> {
    let rows = TYPISTS.of(&Global).within(room).range(read, .., Direction::Forward, MAX_SHOWN)?;
    Ok(TypingEventContent::new(rows.into_iter().map(|(user, ())| user).filter(|user| shown(user)).collect()))
}

/// The `m.typing` event, if a client that is up to date with `since` needs one.
pub fn changed(
    read: &dyn Snapshot,
    room: &RoomId,
    since: Option<Position>,
    shown: impl Fn(&UserId) -> bool,
) -> Result<Option<SyncEphemeralRoomEvent<TypingEventContent>>> {
    if CHANGED.of(room).get(read, ())?.is_none_or(|changed| Some(changed.at) <= since) {
        return Ok(None);
    }
    // An empty list is sent with no `since` too: a client that rejoins may still show who typed when it left.
    Ok(Some(SyncEphemeralRoomEvent::new(typists(read, room, shown)?)))
}

weft_store::catalog!(TYPISTS, CHANGED);

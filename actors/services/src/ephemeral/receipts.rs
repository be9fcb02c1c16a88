//! Read receipts. The room's actor writes them, and each only ever moves forward in the log.

use std::{collections::BTreeMap, sync::Arc};

use ruma::{
    EventId, MilliSecondsSinceUnixEpoch, OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, ServerName, UInt, UserId,
    api::federation::transactions::edu::{ReceiptContent, ReceiptData, ReceiptMap},
    events::{
        StaticEventContent,
        fully_read::FullyReadEventContent,
        receipt::{Receipt, ReceiptEventContent, ReceiptThread},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use weft_accounts::{
    AccountLayer,
    account_data::{self, FULLY_READ},
};
use weft_federation::edu;
use weft_room::{LogPos, OwnView, Room, RoomLayer};
use weft_store::{
    Error, Result,
    db::{Notice, Position, Seq, Snapshot, Stamped, Table, Tracked},
    duty::{Duty, Ticket},
    plants::planted,
};

use super::{require_member, speaks_for, tell_servers};

pub const RECEIPT: &str = ReceiptEventContent::TYPE;
pub const PUBLIC: &str = "m.read";
pub const PRIVATE: &str = "m.read.private";
const MAX_PER_EDU: usize = 1000;
/// Synapse passes on a receipt whatever it is for. If that is no event ID, it is stored behind this, which makes it one.
const NO_EVENT: &str = "$ ";
const MAX_NO_EVENT_BYTES: usize = 64;

fn stored_name(name: String) -> Option<OwnedEventId> {
    let is_word = name.len() <= MAX_NO_EVENT_BYTES && !name.is_empty() && name.chars().all(char::is_alphanumeric);
    if is_word { format!("{NO_EVENT}{name}") } else { name }.try_into().ok()
}

/// A user, the receipt's type, and its thread, which is empty for an unthreaded receipt.
type Key = (OwnedUserId, (String, String));
const RECEIPTS: Table<RoomId, Key, Stamped<Read>> = Table::new("receipts");
const CHANGES: Table<RoomId, Seq, Key> = Table::new("receipt_changes");

#[derive(Serialize, Deserialize)]
struct Read {
    event: OwnedEventId,
    ts: u64,
    /// The furthest place that the receipt has named. Another server's receipt can name an event that is not here.
    place: Option<LogPos>,
}

fn rows(room: &RoomId) -> Tracked<Key, Read> {
    Tracked { rows: RECEIPTS.of(room), log: CHANGES.of(room) }
}

/// The last event that `user` has read, publicly or not, by thread: `""` for the whole room, `"main"`, or a root's ID.
pub fn read_up_to(read: &dyn Snapshot, room: &RoomId, user: &UserId) -> Result<BTreeMap<String, LogPos>> {
    let mut furthest = BTreeMap::new();
    for ((_, thread), Stamped { value, .. }) in RECEIPTS.of(room).within(user).all(read)? {
        if let Some(place) = value.place {
            furthest.entry(thread).and_modify(|known| *known = place.max(*known)).or_insert(place);
        }
    }
    Ok(furthest)
}

/// Whether a receipt of `user` has moved after `since`.
pub fn moved(read: &dyn Snapshot, room: &RoomId, user: &UserId, since: Option<Position>) -> Result<bool> {
    Ok(RECEIPTS.of(room).within(user).all(read)?.iter().any(|(_, receipt)| Some(receipt.at) > since))
}

fn thread_name(thread: &ReceiptThread) -> Result<String> {
    match thread {
        ReceiptThread::Unthreaded | ReceiptThread::Main | ReceiptThread::Thread(_) => {
            Ok(thread.as_str().unwrap_or_default().to_owned())
        }
        _ => Err(Error::invalid_param("A thread_id is \"main\" or the ID of a thread's root.")),
    }
}

/// A stored receipt as it is sent.
fn receipt(ts: u64, thread: &str) -> Result<Receipt> {
    let mut receipt = Receipt::new(MilliSecondsSinceUnixEpoch(UInt::new_saturating(ts)));
    receipt.thread = Some(thread).filter(|thread| !thread.is_empty()).try_into().map_err(Error::invariant)?;
    Ok(receipt)
}

fn add_to(content: &mut ReceiptEventContent, (user, (kind, thread)): &Key, event: &EventId, ts: u64) -> Result<()> {
    let by_user = content.entry(event.to_owned()).or_default().entry(kind.as_str().into()).or_default();
    by_user.insert(user.clone(), receipt(ts, thread)?);
    Ok(())
}

/// Stores a local or remote receipt unless it would move backwards, and says whether it moved.
fn record(room: &mut Room<'_>, key: &Key, event: OwnedEventId, ts: u64) -> Result<bool> {
    let (user, (kind, _)) = key;
    let (place, old) = (room.place_of(&event)?, RECEIPTS.of(room.id).get(room.txn, key)?.map(|old| old.value));
    if old.as_ref().is_some_and(|old| old.event == event || (place.is_some() && place < old.place)) {
        return Ok(false);
    }
    let content = |_: &Room<'_>| {
        let mut content = ReceiptEventContent(BTreeMap::new());
        add_to(&mut content, key, &event, ts).map(|()| content)
    };
    if !event.as_str().starts_with(NO_EVENT) {
        crate::appservice::rooms::owe_ephemeral(room, (kind != PUBLIC).then_some(user), content)?;
    }
    rows(room.id).put(room.txn, key, &Read { event, ts, place: place.or(old.and_then(|old| old.place)) })?;
    if kind == PUBLIC {
        room.txn.notify(Notice::Receipt(room.id.to_owned()));
    }
    if room.is_local(user) {
        room.txn.notify(Notice::User { user: user.clone(), room: Some(room.id.to_owned()) });
    }
    Ok(true)
}

/// Moves a local user's markers, each a type (one of the two receipts, or `m.fully_read`) and an event.
pub async fn mark(
    hs: &Arc<AccountLayer>,
    user: &UserId,
    room: &RoomId,
    thread: &ReceiptThread,
    markers: Vec<(String, OwnedEventId)>,
) -> Result<()> {
    let (reader, thread, ticket) = (user.to_owned(), thread_name(thread)?, Ticket::new(hs).await);
    let held = ticket.clone();
    let turn = hs.room(room, move |room| {
        require_member(room, &reader)?;
        let mut fully_read = None;
        for (kind, event) in markers {
            if room.place_of(&event)?.is_none() {
                return Err(Error::not_found("The room has no such event."));
            }
            match kind.as_str() {
                FULLY_READ if thread.is_empty() || thread == "main" => fully_read = Some(event),
                FULLY_READ => return Err(Error::invalid_param("The fully-read marker can't be in a thread.")),
                PUBLIC | PRIVATE => {
                    let (public, ts) = (kind == PUBLIC, room.now_ms);
                    if record(room, &(reader.clone(), (kind, thread.clone())), event.clone(), ts)? && public {
                        let by_user = [(reader.clone(), ReceiptData::new(receipt(ts, &thread)?, vec![event]))];
                        let content =
                            ReceiptContent::new([(room.id.to_owned(), ReceiptMap::new(by_user.into()))].into());
                        tell_servers(room, &reader, edu::RECEIPT, &thread, content)?;
                    }
                }
                _ => return Err(Error::invalid_param(format!("{kind} is not a type of receipt."))),
            }
        }
        if let Some(event) = fully_read.clone().filter(|_| !room.txn.is_empty()) {
            held.owe(room.txn, Duty::FullyRead { user: reader, room: room.id.to_owned(), event });
        }
        Ok(fully_read)
    });
    let Some(event) = turn.await? else { return Ok(()) };
    move_marker(hs, &ticket, user, room.to_owned(), event).await
}

/// Moves the fully-read marker, unless that would be backwards, as it is for a device that is behind the user's others.
pub async fn move_marker(
    hs: &Arc<AccountLayer>,
    ticket: &Ticket,
    user: &UserId,
    room: OwnedRoomId,
    event: OwnedEventId,
) -> Result<()> {
    let (this, ticket) = (hs.clone(), ticket.clone());
    let turn = hs.user(user, move |txn, user| {
        ticket.settle(txn);
        if let Some(old) = account_data::get::<FullyReadEventContent>(txn, user, Some(&room), FULLY_READ)?
            && let Some(view) = OwnView::open(&this, &room)?
            && view.place_of(&event)? < view.place_of(&old.event_id)?
            && !planted!("read_marker_moves_back")
        {
            return Ok(());
        }
        account_data::put(txn, user, Some(&room), FULLY_READ, &FullyReadEventContent::new(event))
    });
    turn.await
}

/// Takes in an `m.receipt` EDU. A receipt that is malformed, or is not `origin`'s to give, is skipped.
pub async fn receive(hs: &RoomLayer, origin: &ServerName, content: &RawValue) -> Result<()> {
    #[derive(Deserialize)]
    struct InRoom {
        #[serde(default, rename = "m.read")]
        public: BTreeMap<OwnedUserId, Value>,
    }
    #[derive(Deserialize)]
    struct Sent {
        event_ids: Vec<String>,
        data: Data,
    }
    #[derive(Deserialize)]
    struct Data {
        #[serde(default)]
        ts: UInt,
        #[serde(default)]
        thread_id: ReceiptThread,
    }
    let rooms: BTreeMap<OwnedRoomId, InRoom> = serde_json::from_str(content.get()).map_err(Error::bad_json)?;
    let mut allowance = MAX_PER_EDU;
    for (id, InRoom { public }) in rooms {
        let mut accepted = Vec::new();
        for (user, sent) in public.into_iter().take(allowance) {
            allowance -= 1;
            if let Ok(Sent { mut event_ids, data }) = serde_json::from_value(sent)
                && let (Some(event), Ok(thread)) = (event_ids.pop().and_then(stored_name), thread_name(&data.thread_id))
                && speaks_for(hs, origin, &user, &id)?
            {
                accepted.push(((user, (PUBLIC.to_owned(), thread)), event, data.ts.into()));
            }
        }
        if !accepted.is_empty() {
            let turn = hs.room(&id, |room| {
                accepted.into_iter().try_for_each(|(key, event, ts)| record(room, &key, event, ts).map(drop))
            });
            turn.await?;
        }
    }
    Ok(())
}

/// A receipt as it stands.
pub struct Current {
    pub at: Position,
    pub user: OwnedUserId,
    pub is_public: bool,
    pub event: OwnedEventId,
    pub receipt: Receipt,
}

impl Current {
    /// What the receipt is for, if that is no event ID.
    pub fn stray_name(&self) -> Option<&str> {
        self.event.as_str().strip_prefix(NO_EVENT)
    }
}

fn current(((user, (kind, thread)), Stamped { at, value }): (Key, Stamped<Read>)) -> Result<Current> {
    Ok(Current { at, user, is_public: kind == PUBLIC, event: value.event, receipt: receipt(value.ts, &thread)? })
}

pub fn last_change(read: &dyn Snapshot, room: &RoomId) -> Result<Option<Position>> {
    rows(room).last_change(read)
}

/// The last `limit` receipts to move after `since`, oldest first. A private one may be shown only to its user.
pub fn changed(read: &dyn Snapshot, room: &RoomId, since: Position, limit: usize) -> Result<Vec<Current>> {
    rows(room).changed(read, Some(since), limit)?.into_iter().map(current).collect()
}

pub fn of_user(read: &dyn Snapshot, room: &RoomId, user: &UserId) -> Result<Vec<Current>> {
    RECEIPTS
        .of(room)
        .within(user)
        .all(read)?
        .into_iter()
        .map(|(key, row)| current(((user.to_owned(), key), row)))
        .collect()
}

/// Stores a receipt of Synapse's, which covers the events up to the stream ordering `covers`.
pub fn import(room: &mut Room<'_>, key: &Key, event: OwnedEventId, ts: u64, covers: Option<Position>) -> Result<()> {
    receipt(ts, &key.1.1).map_err(|_| Error::invalid_param("its thread is neither `main` nor an event"))?;
    let covered = covers.map(|position| room.place_at(position)).transpose()?.flatten();
    let place = room.place_of(&event)?.max(covered);
    rows(room.id).put(room.txn, key, &Read { event, ts, place })
}

weft_store::catalog!(RECEIPTS, CHANGES);

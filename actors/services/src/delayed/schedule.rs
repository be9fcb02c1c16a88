//! The events that wait: by ID, by sender, by when they are due, and by the state that they would set.

use ruma::{OwnedDeviceId, OwnedRoomId, OwnedUserId, RoomId, UserId};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use weft_event::Pdu;
use weft_room::Room;
use weft_store::{
    Error, Result,
    db::{Global, Snapshot, Table},
};

/// A sender and their device, then a request's scope and its transaction ID.
type Request = ((OwnedUserId, OwnedDeviceId), (String, String));

const EVENTS: Table<RoomId, String, Delayed> = Table::new("delayed");
const DUE: Table<RoomId, (u64, String), ()> = Table::new("delayed_due");
const SLOTS: Table<RoomId, ((String, String), String), ()> = Table::new("delayed_slots");
/// For how long those that are sticky will be so.
const STICKY: Table<RoomId, String, u64> = Table::new("delayed_sticky");
const OWNED: Table<UserId, String, OwnedRoomId> = Table::new("delayed");
pub(super) const ROOMS: Table<Global, String, OwnedRoomId> = Table::new("delayed");
/// The delay ID that each request was given.
pub(super) const ASKED: Table<RoomId, Request, String> = Table::new("delayed_asked");

#[derive(Serialize, Deserialize)]
pub(super) struct Delayed {
    pub id: String,
    pub sender: OwnedUserId,
    pub kind: String,
    pub state_key: Option<String>,
    pub content: String,
    pub delay_ms: u64,
    /// When it was scheduled or last restarted.
    pub since_ms: u64,
}

impl Delayed {
    pub fn get(room: &Room<'_>, id: &str) -> Result<Option<Self>> {
        EVENTS.of(room.id).get(room.txn, id)
    }

    pub fn due_ms(&self) -> u64 {
        self.since_ms + self.delay_ms
    }

    pub fn content(&self) -> Result<Value> {
        serde_json::from_str(&self.content).map_err(Error::invariant)
    }

    pub fn sticky_ms(&self, room: &Room<'_>) -> Result<Option<u64>> {
        STICKY.of(room.id).get(room.txn, &self.id)
    }

    pub fn insert(&self, room: &mut Room<'_>, sticky_ms: Option<u64>) {
        let (id, place) = (&self.id, room.id.to_owned());
        STICKY.of(room.id).set(room.txn, id, sticky_ms.as_ref());
        EVENTS.of(room.id).put(room.txn, id, self);
        DUE.of(room.id).put(room.txn, (self.due_ms(), id), &());
        OWNED.of(&self.sender).put(room.txn, id, &place);
        ROOMS.of(&Global).put(room.txn, id, &place);
        if let Some(key) = &self.state_key {
            SLOTS.of(room.id).put(room.txn, ((&self.kind, key), id), &());
        }
    }

    pub fn remove(&self, room: &mut Room<'_>) {
        let id = &self.id;
        EVENTS.of(room.id).delete(room.txn, id);
        STICKY.of(room.id).delete(room.txn, id);
        DUE.of(room.id).delete(room.txn, (self.due_ms(), id));
        OWNED.of(&self.sender).delete(room.txn, id);
        ROOMS.of(&Global).delete(room.txn, id);
        if let Some(key) = &self.state_key {
            SLOTS.of(room.id).delete(room.txn, ((&self.kind, key), id));
        }
    }

    pub fn shown(self, room_id: OwnedRoomId) -> Result<Scheduled> {
        let content = self.content()?;
        let Self { id: delay_id, kind, state_key, delay_ms, since_ms, .. } = self;
        Ok(Scheduled {
            delay_id,
            room_id,
            kind,
            state_key,
            content,
            delay: delay_ms,
            delay_ms,
            running_since: since_ms,
            delayed_since_ts: since_ms,
        })
    }
}

/// A delayed event as clients get it. The delay and its start each have two names, because the proposal renamed them and
/// clients know either.
#[derive(Serialize)]
pub struct Scheduled {
    pub(super) delay_id: String,
    room_id: OwnedRoomId,
    #[serde(rename = "type")]
    kind: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    state_key: Option<String>,
    content: Value,
    delay: u64,
    delay_ms: u64,
    running_since: u64,
    delayed_since_ts: u64,
}

/// When the room's next event is due, and its ID.
pub(super) fn first(room: &Room<'_>) -> Result<Option<(u64, String)>> {
    Ok(DUE.of(room.id).first(room.txn, ..)?.map(|(key, ())| key))
}

pub(super) fn of_user(read: &dyn Snapshot, user: &UserId) -> Result<Vec<(OwnedRoomId, Delayed)>> {
    let mut all = Vec::new();
    for (id, room) in OWNED.of(user).all(read)? {
        all.extend(EVENTS.of(&room).get(read, &id)?.map(|event| (room, event)));
    }
    Ok(all)
}

/// Cancels what others have scheduled for the state that `pdu` sets, so that an old intention does not undo it.
pub fn cancel_overridden(room: &mut Room<'_>, pdu: &Pdu) -> Result<()> {
    let Some(key) = &pdu.state_key else { return Ok(()) };
    for (id, ()) in SLOTS.of(room.id).within((&pdu.kind, key)).all(room.txn)? {
        if let Some(event) = Delayed::get(room, &id)?.filter(|event| event.sender != pdu.sender) {
            event.remove(room);
        }
    }
    Ok(())
}

pub fn forget_room(room: &mut Room<'_>) -> Result<()> {
    EVENTS.of(room.id).all(room.txn)?.iter().for_each(|(_, event)| event.remove(room));
    Ok(())
}

weft_store::catalog!(EVENTS, DUE, SLOTS, STICKY, OWNED, ROOMS, ASKED);

//! A room's rows.

use ruma::{OwnedDeviceId, OwnedEventId, OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, RoomVersionId, UserId};
use serde::{Deserialize, Serialize};
use weft_store::db::{Global, Seq, Stamped, Table};

use super::{
    event::{EventNo, LogPos, Mark, StoredEvent},
    state::{Node, StateId},
};

pub const HEAD: Table<RoomId, (), Stamped<Head>> = Table::new("head");
pub const EVENTS: Table<RoomId, EventNo, StoredEvent> = Table::new("e");
/// When an event that was stored already last changed. What readers have worked out from events holds until then.
pub const REVISED: Table<RoomId, (), Stamped<()>> = Table::new("revised");
pub const NUMBERS: Table<RoomId, OwnedEventId, EventNo> = Table::new("n");
/// The auth graph upside down: each event, with the state events that cite it.
pub const CITED_BY: Table<RoomId, (EventNo, EventNo), ()> = Table::new("c");
pub const LOG: Table<RoomId, LogPos, EventNo> = Table::new("l");
/// The room after each batch that changed it. This is what turns a sync token into a place in the log.
pub const MARKS: Table<RoomId, Seq, Mark> = Table::new("m");
pub const NODES: Table<RoomId, StateId, Node> = Table::new("s");
/// How many joined members each server has.
pub const SERVERS: Table<RoomId, OwnedServerName, u32> = Table::new("servers");
/// The rooms that a user, local or remote, is joined to. Each room's actor writes its own row.
pub const JOINED_ROOMS: Table<UserId, OwnedRoomId, ()> = Table::new("joined");
/// The rooms whose state has a user as invited.
pub const INVITED_ROOMS: Table<UserId, OwnedRoomId, ()> = Table::new("invited");
pub const INVITED_MEMBERS: Table<RoomId, OwnedUserId, ()> = Table::new("invited");
/// The joined members, by server.
pub const JOINED_MEMBERS: Table<RoomId, (OwnedServerName, OwnedUserId), ()> = Table::new("joined");
/// Parents of logged events that are not in the log themselves, with the segment that they belong before.
pub const WANTED: Table<RoomId, OwnedEventId, u32> = Table::new("wanted");
/// Redactions whose target has not arrived.
pub const EARLY_REDACTIONS: Table<RoomId, (OwnedEventId, EventNo), ()> = Table::new("early_redactions");
/// The event that a device's request made, by the request's path and transaction ID.
pub const SENT: Table<RoomId, SentKey, EventNo> = Table::new("t");
pub type SentKey = ((OwnedUserId, OwnedDeviceId), (String, String));
pub const ROOM_OF: Table<Global, OwnedEventId, OwnedRoomId> = Table::new("room_of");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Head {
    pub version: RoomVersionId,
    pub next: EventNo,
    pub mark: Mark,
    pub extremities: Vec<Extremity>,
    pub joined: u32,
    pub invited: u32,
    /// Joined members of this server.
    pub local: u32,
    /// Whether the current state has ever held a charter.
    pub chartered: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extremity {
    pub event: EventNo,
    pub id: OwnedEventId,
    pub depth: u64,
    pub state: StateId,
}

/// Every other event has the create event among its auth ancestors, so it is numbered first.
pub const CREATE_EVENT: EventNo = EventNo(0);

/// The log, by each event's own timestamp.
pub const TIMES: Table<RoomId, (u64, LogPos), EventNo> = Table::new("d");

weft_store::catalog!(
    TIMES,
    HEAD,
    EVENTS,
    REVISED,
    NUMBERS,
    CITED_BY,
    LOG,
    MARKS,
    NODES,
    SERVERS,
    JOINED_ROOMS,
    INVITED_ROOMS,
    INVITED_MEMBERS,
    JOINED_MEMBERS,
    WANTED,
    EARLY_REDACTIONS,
    SENT,
    ROOM_OF
);

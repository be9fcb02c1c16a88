//! What a batch tells the rest of the server once it is durable.

use ruma::{OwnedRoomId, OwnedServerName, OwnedUserId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Notice {
    /// Something changed that the room's joined members should sync.
    Room(OwnedRoomId),
    /// Who is typing in the room changed.
    Typing(OwnedRoomId),
    /// A public receipt in the room moved.
    Receipt(OwnedRoomId),
    /// A local user's membership changed.
    Standing { user: OwnedUserId, room: OwnedRoomId, joined: bool },
    /// Something changed that one user should sync, in one room or in none.
    User { user: OwnedUserId, room: Option<OwnedRoomId> },
    /// The user's presence changed.
    Presence(OwnedUserId),
    /// Only the time at which the user was last active changed, which wakes nobody.
    Activity(OwnedUserId),
    /// The room's members have begun or ceased to follow the user's presence.
    Company { user: OwnedUserId, room: OwnedRoomId },
    /// News of a local user's keys waits to be spread.
    KeyAnnouncement,
    /// Our copies of the keys of some of the server's users need looking at.
    Resync(OwnedServerName),
    /// The user with this ID, or the guests of the room with this ID, must leave.
    Departure(String),
    /// The duty with this key was stored.
    Duty(String),
    /// The application service with this ID is owed something.
    Service(String),
    /// The room is to be deleted.
    Deletion(OwnedRoomId),
    /// The room's rows are gone.
    Erased(OwnedRoomId),
    /// The purge with this ID was asked for.
    Purge(String),
    /// The room lacks something, or has got something that it lacked.
    Lacks(OwnedRoomId),
    /// Keys of the server were stored.
    Keys(OwnedServerName),
    /// What the room's log has held for some time has changed.
    HistoryChanged(OwnedRoomId),
    /// What notifies a user changed: their push rules, or whom they ignore.
    PushRules(OwnedUserId),
    /// A user's pushers changed.
    Pushers(OwnedUserId),
    /// A letter waits to be sent.
    Mail,
    /// A hub room has work to be done outside its turn.
    Hub(OwnedRoomId, Job),
    /// The server is owed something.
    Outbox(OwnedServerName),
    /// The room's feed has a new post.
    Posted(OwnedRoomId),
    /// The server began or ceased to follow the room's feed.
    Following(OwnedRoomId, OwnedServerName),
    /// The server was not answering, and has now answered or been heard from.
    Returned(OwnedServerName),
    /// A PDU from the server waits to be tried again.
    Parked(OwnedServerName),
}

/// What a hub room has to do outside its turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Job {
    /// Get the queued events ordered.
    Submit,
    /// Send the other participants what is new.
    Share,
    /// Check the messages whose keys could not be had.
    Recheck,
    /// See whether the hub is there, and take over if it is not.
    Probe,
}

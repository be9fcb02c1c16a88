//! The room probes as data. One whose user, server or event does not exist does nothing.

use serde::{Deserialize, Serialize};

use crate::{cluster::OUTSIDE, plan::Person};

/// The rogue server's users.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rogue {
    Mallory,
    Trudy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Who {
    Rogue(Rogue),
    Person(Person),
}

impl Who {
    pub fn id(self) -> String {
        match self {
            Self::Rogue(user) => format!("@{}:{OUTSIDE}", ["mallory", "trudy"][user as usize]),
            Self::Person(person) => person.id(),
        }
    }
}

/// What an event says. A number picks a target by counting back from the latest event that could be one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deed {
    Say,
    Notice,
    Mention(Who),
    MentionRoom,
    Thread(u8),
    Edit(u8),
    Refer(u8),
    React(u8),
    Redact(u8),
    Topic,
    Name,
    /// State with a user's ID for its key, which only that user may write.
    Note(Who),
    Power(Who, u8),
    /// One of the levels beside `users` and `events`, or the level of an event type.
    Threshold(String, u8),
    /// Power levels with one of several things in them that is no level. Only a client tries this.
    Garble(u8),
    /// A third-party invite, for which the rogue's policy key is the identity server's.
    Offer,
    /// An invite that rests on the last offer. Only the rogue tries this.
    Redeem(Who, Voucher),
    JoinRule(String),
    Visibility(String),
    Acl(Acl),
    /// Makes the rogue the policy server, which signs all but notices, or ends that.
    Policy(bool),
    Join,
    Knock,
    Leave,
    Rename,
    /// A join in someone else's name.
    Drag(Who),
    Invite(Who),
    Kick(Who),
    Ban(Who),
    Unban(Who),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Acl {
    Open,
    DenyRogue,
    AllowOthers,
}

/// What the identity server has signed for a third-party invite.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Voucher {
    Sound,
    OtherUser,
    OtherToken,
    OtherKey,
}

/// What is in the create event of a room that is founded on the side.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Founding {
    Unfederated,
    HalfFederated,
    Shared,
    SharedWithNobody,
}

/// Where the auth events of a pushed event come from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cites {
    #[default]
    Parents,
    Current,
    /// The state before the change of power or membership that lies this far back.
    Stale(u8),
    /// All but one.
    Fewer(u8),
    /// One that the rules don't ask for.
    Needless,
    /// Two for one slot.
    Double,
    /// Power levels of its own making, which it gives only when it is asked for the auth chain.
    Outlier,
    OtherRoom,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    #[default]
    Plain,
    Twice,
    /// After this many messages that it gives only when asked.
    Behind(u8),
    /// After this many messages in the same transaction.
    Batch(u8),
    /// It has the extremities for parents as well.
    Merging,
    /// Its redaction comes first.
    Redacted,
    /// It is dated back to when the accounts were new. An earlier invite would be for an earlier owner of the name.
    Backdated,
    /// It is signed with a key that has expired, and dated before that.
    OldKey,
    ExpiredKey,
    UnknownKey,
    BadSignature,
    AlteredContent,
    /// With altered content, and then whole.
    Refilled,
    /// Its sender is a user of another server.
    Impostor,
    /// It is a join that names an authoriser whose server has not signed it.
    Unvouched,
    Oversized,
    Malformed(u8),
}

/// What is wrong with a handshake.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Flaw {
    #[default]
    None,
    /// Nothing, but a join asks for the members to be left out.
    Partial,
    /// It asks for no template, and names an authoriser where one would help.
    SelfMade,
    OthersUser,
    WrongVersion,
    WrongId,
    WrongRoute,
    BadSignature,
    /// Another server hands the event in.
    Relayed,
}

/// What is wrong with a transaction as a whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pose {
    Unsigned,
    OthersName,
    OthersOrigin,
    OtherDestination,
    ExpiredKey,
    UnknownKey,
    ChangedBody,
    TooManyPdus,
    TooManyEdus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    Event,
    EventAuth,
    State,
    StateIds,
    Backfill,
    MissingEvents,
    Date,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum View {
    Backwards,
    Forwards,
    Filtered,
    State,
    Members,
    Event,
    Context,
    Relations,
    Descendants,
    Threads,
    Search,
    Date,
    Summary,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Style {
    Plain,
    Lazy,
    /// With `state_after`, and counts by thread.
    Modern,
    Sliding,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
#[rustfmt::skip]
pub enum RoomProbe {
    Request { user: Person, room: usize, deed: Deed },
    /// The rogue pushes an event to each server in the room. It follows the extremities, or the event that lies `back`.
    Push {
        user: Rogue, room: usize, deed: Deed,
        #[serde(default, skip_serializing_if = "is_default")] back: u8,
        #[serde(default, skip_serializing_if = "is_default")] cites: Cites,
        #[serde(default, skip_serializing_if = "is_default")] delivery: Delivery,
    },
    /// The rogue joins, knocks, leaves or invites through the routes that are made for that.
    Handshake {
        user: Rogue, server: usize, room: usize, deed: Deed,
        #[serde(default, skip_serializing_if = "is_default")] flaw: Flaw,
    },
    Pose { server: usize, room: usize, pose: Pose },
    /// The rogue, or else the visitor, reads from `server`.
    Ask { rogue: bool, server: usize, room: usize, question: Question, back: u8, limit: u8 },
    /// In these four the rogue speaks for its own users, and if `forged` for anyone.
    Receipt { user: Who, forged: bool, room: usize, back: u8, private: bool, threaded: bool },
    Type { user: Who, forged: bool, room: usize },
    Device { user: Who, forged: bool },
    Letter { user: Who },
    Forget { user: Person, room: usize },
    /// The user's client catches up. One that `stays` goes on in long polls, and is judged after every probe.
    Sync { user: Person, style: Style, stays: bool },
    /// With `ignoring`, the user ignores the sender of the event that lies `back` meanwhile.
    Look { user: Person, room: usize, view: View, back: u8, limit: u8, ignoring: bool },
    /// An operator compares the room with the other servers.
    Audit { server: usize, room: usize, repair: bool },
    /// An operator reads the room.
    Inspect { server: usize, room: usize },
    /// The rogue pushes one event of every kind that must be dropped.
    Barrage { room: usize },
    Choke { server: usize, room: usize },
    Found { founding: Founding },
    Restart { server: usize },
}

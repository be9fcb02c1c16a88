//! What can be tried. Rooms, files, devices and the like go by numbers that the plan chooses.

use serde::{Deserialize, Serialize};

use super::people::Who;

/// An enum of plain words, with a list of them to draw from.
macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $($(#[$note:meta])* $word:ident),* $(,)? })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($(#[$note])* $word),* }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$word),*];
        }
    )*};
}

choices! {
    Login { Password, WrongPassword, Refreshable, Token }
    /// What a user answers when they are asked for their password.
    Proof { Password, Fallback, Missing, Wrong, Anothers }
    Newcomer { Fresh, Taken, Invalid, Reserved }
    Restriction { Lock, Suspend, ShadowBan }
    AccountEdit { Deactivate, Erase, Reactivate, Password, Rename, DropDevice, LogInAs }
    Field { Name, Avatar, Custom, BadKey, BadType }
    Status { Offline, Unavailable, Online }
    Datum { Note, Other, DeviceSettings, Managed, NoObject }
    InviteList { AllowedUsers, IgnoredUsers, BlockedUsers, AllowedServers, IgnoredServers, BlockedServers }
    /// An automatic subscription names the thread's first reply, or its last.
    Subscribing { Manual, ByFirst, ByLast, End }
    Glance { Types, NotRooms, Fields, BadFilter, Legacy, Sliding }
    Scope { Session, Room, All }
    BackupEdit { Create, Update, ChangeAlgorithm, Delete }
    SigningKeys { All, SelfSigning, Unsigned, Anothers }
    Text { Lunch, Tea, NearMiss, Nickname, UserName, Mention, RoomInBody, RoomMention, Notice, Flagged, Encrypted, Poll, Vote }
    Setting { Topic, Public, Private, Guests, NoGuests }
    Alias { Lobby, Hall, Yard, Bridged }
    /// What a rule of the user's own looks for.
    Test { Body, Property, Contains, Msgtype, Unknown, Word, Room, Sender, Crowd, Anything }
    Place { Anywhere, BeforeLast, AfterLast, AfterUnknown }
    DefaultRule { Master, SuppressNotices, InviteForMe, IsUserMention, ContainsUserName, RoomOneToOne, Message, UnsubscribedThread, PollStart }
    Actions { Silent, Notify, Sound, Highlight, Loud }
    /// What a pusher asks for, and what its gateway does with a notification.
    Gateway { Takes, TakesIds, Refuses, RejectsKey, BadUrl }
    Outage { Plain, Read, Restart, Poison }
    BridgeAct {
        Ping, PingAnother, ActAsStranger, Register, RegisterOutside, LogIn, Protocols, Search, InviteUnknown, MakeAlias,
        Publish, Date,
    }
    DelayedAct { Cancel, Restart, Send }
    Content { Text, Image, Page, Large, TooLarge, Later }
    Thumbnail { Fitted, Narrow, Larger, Cropped, CroppedLarger, Empty }
    MediaAct { Quarantine, Release, Protect, Unprotect, Delete, QuarantineUser, DeleteLarge, PurgeCache }
    Page { Graph, Titled, Image, Missing, NoWeb }
    Reported { Event, Room, User, Nobody }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "do", rename_all = "snake_case", deny_unknown_fields)]
#[rustfmt::skip]
pub enum Probe {
    Wait { seconds: u16 },
    /// With `away`, both servers are off for two days. With `closed`, the first starts with registration closed.
    Restart { server: u8, away: bool, closed: bool },

    LogIn { user: Who, device: u8, how: Login },
    LogOut { user: Who, device: u8, all: bool },
    /// With `twice`, the first answer is taken to be lost.
    Refresh { user: Who, device: u8, twice: bool },
    ChangePassword { user: Who, device: u8, proof: Proof, log_out: bool },
    RenameDevice { user: Who, device: u8 },
    DeleteDevice { user: Who, device: u8, proof: Proof },
    Deactivate { user: Who, proof: Proof, erase: bool },
    OpenId { user: Who, owner: Who },
    Register { name: Newcomer, token: u8 },
    /// With no `uses`, the registration token is deleted.
    SetToken { user: Who, token: u8, uses: Option<u8> },

    Restrict { user: Who, target: Who, what: Restriction, on: bool, by_spec: bool },
    EditAccount { user: Who, target: Who, what: AccountEdit },
    Notice { user: Who, target: Who, room: u8 },
    Block { user: Who, room: u8, on: bool },
    DeleteRoom { user: Who, room: u8, block: bool, purge: bool, to: Option<u8> },
    ForceJoin { user: Who, target: Who, room: u8 },
    Promote { user: Who, target: Who, room: u8 },
    RedactUser { user: Who, target: Who, room: u8 },
    Report { user: Who, what: Reported, room: u8, target: Who },
    Dismiss { user: Who },

    /// A `value` of 0 deletes the field.
    SetProfile { user: Who, owner: Who, field: Field, value: u8 },
    /// Sets a name, or else an avatar, for one room.
    Dress { user: Who, room: u8, avatar: bool },
    FindPeople { user: Who, term: u8 },
    SetPresence { user: Who, device: u8, status: Status, by_sync: bool },
    SetData { user: Who, owner: Who, room: Option<u8>, what: Datum },
    DeleteData { user: Who, room: Option<u8>, what: Datum, by_put: bool },
    Tag { user: Who, room: u8, favourite: bool, on: bool },
    Ignore { user: Who, target: Who, on: bool },
    MarkDirect { user: Who, room: u8 },
    BlockInvites { user: Who, on: bool },
    /// Adds `target`, or their server, to a list. With no `list`, all are emptied.
    FilterInvites { user: Who, list: Option<InviteList>, target: Who },
    Glance { user: Who, room: u8, how: Glance },

    /// `back` counts backups from the newest that was ever made.
    EditBackup { user: Who, back: u8, what: BackupEdit },
    /// The bits of `rank` say whether the key is verified, its first index, and how often it was forwarded.
    BackUp { user: Who, back: u8, scope: Scope, session: u8, rank: u8, more: u8 },
    DropKeys { user: Who, back: u8, scope: Scope, session: u8 },
    PublishKeys { user: Who, device: u8, one_time: u8, fallback: bool },
    Claim { user: Who, target: Who, device: u8 },
    CrossSign { user: Who, keys: SigningKeys, proof: Proof },
    Sign { user: Who, target: Who, device: u8, forged: bool },
    ToDevice { user: Who, target: Who },
    /// Replaces the user's dehydrated device, or without `keep` deletes it.
    Dehydrate { user: Who, keep: bool },

    Create { user: Who, room: u8, version: u8, public: bool, space: bool, alias: Option<Alias> },
    Join { user: Who, room: u8 },
    Invite { user: Who, room: u8, target: Who },
    Leave { user: Who, room: u8 },
    Say { user: Who, room: u8, text: Text, about: Who },
    /// Replies in the room's latest thread, or with `fresh` to its latest message.
    Reply { user: Who, room: u8, text: Text, about: Who, fresh: bool },
    Subscribe { user: Who, room: u8, how: Subscribing },
    Stick { user: Who, room: u8, seconds: u16 },
    Redact { user: Who, room: u8 },
    Read { user: Who, room: u8, private: bool },
    Type { user: Who, room: u8 },
    Set { user: Who, room: u8, what: Setting },
    Upgrade { user: Who, room: u8, to: u8, version: u8 },
    Schedule { user: Who, room: u8, delayed: u8, seconds: u32, topic: bool },
    ActOnDelayed { delayed: u8, what: DelayedAct },

    AddAlias { user: Who, room: u8, alias: Alias },
    DeleteAlias { user: Who, alias: Alias },
    Advertise { user: Who, room: u8, alias: Alias },
    Publish { user: Who, room: u8, on: bool },
    ListRooms { user: Who, server: u8, named: Option<u8>, spaces: bool },
    /// With no `order`, the link is taken away.
    Link { user: Who, room: u8, child: u8, order: Option<u8>, suggested: bool },
    Hierarchy { user: Who, room: u8, depth: u8, suggested: bool },
    Summary { user: Who, room: u8 },

    /// With no `actions`, the rule is deleted.
    SetRule { user: Who, test: Test, room: u8, sender: Who, actions: Option<Actions>, place: Place },
    /// With no `actions`, the rule is switched on or off.
    EditRule { user: Who, rule: DefaultRule, actions: Option<Actions> },
    /// With no `gateway`, the pusher is deleted.
    SetPusher { user: Who, device: u8, key: u8, gateway: Option<Gateway>, append: bool },
    Notifications { user: Who, highlights: bool },
    /// The gateway and the bridge fail while `user` speaks.
    Outage { user: Who, room: u8, reader: Who, how: Outage },
    Bridge { what: BridgeAct, room: u8 },

    Upload { user: Who, file: u8, content: Content },
    Fill { user: Who, file: u8 },
    Download { user: Who, file: u8, thumbnail: Option<Thumbnail> },
    EditMedia { user: Who, file: u8, what: MediaAct },
    Preview { user: Who, page: Page },
}

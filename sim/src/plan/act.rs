//! The acts that take a server several writes, any of which a crash can fall on.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Act {
    Rename,
    /// With an alias, a place in the directory and invites.
    CreateRoom,
    Upgrade,
    /// A join to an upgraded room's successor, to which the user's tags follow.
    Follow,
    Deactivate,
    /// Of an alias that the room advertises.
    DeleteAlias,
    ReadMarkers,
    /// A pusher with a key that another user has.
    TakePushKey,
    Upload,
    AdminEdit,
    AdminJoin,
    AdminPromote,
    AdminRedact,
    /// With a new room for the members.
    AdminDeleteRoom,
    AdminDeleteMedia,
    /// The deactivation of a user with an open invite.
    AdminExpel,
    AdminPurge,
    /// A rule in a policy list, against a user with an open invite and an upload.
    PolicyBan,
    /// A purge of what the other server still has.
    PurgeShared,
    Knock,
    Decline,
    /// A join to the successor of a room that the other server has upgraded, to which an alias and a listing follow.
    FollowRemote,
}

impl Act {
    pub const LOCAL: [Self; 18] = [
        Self::Rename,
        Self::CreateRoom,
        Self::Upgrade,
        Self::Follow,
        Self::Deactivate,
        Self::DeleteAlias,
        Self::ReadMarkers,
        Self::TakePushKey,
        Self::Upload,
        Self::AdminEdit,
        Self::AdminJoin,
        Self::AdminPromote,
        Self::AdminRedact,
        Self::AdminDeleteRoom,
        Self::AdminDeleteMedia,
        Self::AdminExpel,
        Self::AdminPurge,
        Self::PolicyBan,
    ];
    /// These are in a room of the next server, and are whole only if no other fault keeps the two apart.
    pub const REMOTE: [Self; 4] = [Self::Knock, Self::Decline, Self::FollowRemote, Self::PurgeShared];
}

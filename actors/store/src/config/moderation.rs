//! The settings by which an operator keeps abuse out, and lets history expire.

use std::{fmt, num::NonZeroU32};

use ruma::{MatrixToUri, OwnedRoomOrAliasId, OwnedServerName, matrix_uri::MatrixId};
use serde::{Deserialize, Serialize};

use super::values;

const DAY_MS: u64 = 86_400_000;

/// A room's ID or alias, and the servers to join it through.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct RoomAddress {
    pub name: OwnedRoomOrAliasId,
    pub via: Vec<OwnedServerName>,
}

impl TryFrom<String> for RoomAddress {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let linked = MatrixToUri::parse(&text).ok().and_then(|link| match link.id() {
            MatrixId::Room(room) => Some(Self { name: room.clone().into(), via: link.via().to_vec() }),
            MatrixId::RoomAlias(alias) => Some(Self { name: alias.clone().into(), via: link.via().to_vec() }),
            _ => None,
        });
        linked
            .or_else(|| Some(Self { name: text.as_str().try_into().ok()?, via: Vec::new() }))
            .ok_or_else(|| format!("`{text}` must be a room's alias, its ID or a matrix.to link to it"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Moderation {
    pub policy_lists: Vec<RoomAddress>,
    pub checker: Option<Checker>,
}

/// A service that speaks the protocol of synapse-http-antispam.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Checker {
    #[serde(deserialize_with = "values::web_url")]
    pub url: url::Url,
    pub shared_secret: Option<String>,
    #[serde(default = "usual_callbacks")]
    pub callbacks: Vec<Callback>,
    #[serde(default = "usual_timeout")]
    pub timeout_ms: NonZeroU32,
    #[serde(default)]
    pub when_down: WhenDown,
}

fn usual_callbacks() -> Vec<Callback> {
    vec![Callback::UserMayInvite, Callback::UserMayJoinRoom]
}

fn usual_timeout() -> NonZeroU32 {
    const { NonZeroU32::new(5000).unwrap() }
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Callback {
    UserMayInvite,
    FederatedUserMayInvite,
    UserMayJoinRoom,
    AcceptMakeJoin,
    UserMayCreateRoom,
}

impl fmt::Display for Callback {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(out)
    }
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenDown {
    #[default]
    Refuse,
    Allow,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Publishers {
    #[default]
    Anyone,
    Admins,
}

#[derive(Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub enabled: bool,
    default_days: Option<NonZeroU32>,
    /// Anyone with power in a room can set its policy, so this is the time in which a mistake can be undone.
    shortest_days: u32,
    longest_days: Option<NonZeroU32>,
}

impl Default for Retention {
    fn default() -> Self {
        Self { enabled: false, default_days: None, shortest_days: 1, longest_days: None }
    }
}

impl Retention {
    /// How long messages are kept in a room that has `asked` for a lifetime, or has not. `None` is for ever.
    pub fn lifetime_ms(&self, asked: Option<u64>) -> Option<u64> {
        let ms = |days: NonZeroU32| u64::from(days.get()) * DAY_MS;
        let wished = asked.map(|asked| asked.max(u64::from(self.shortest_days) * DAY_MS)).or(self.default_days.map(ms));
        wished.into_iter().chain(self.longest_days.map(ms)).min().filter(|_| self.enabled)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rooms_wish_is_kept_within_the_servers_bounds() {
        let days = |settings: serde_json::Value| {
            let retention: Retention = serde_json::from_value(settings).unwrap();
            [None, Some(0), Some(50 * DAY_MS), Some(u64::MAX / DAY_MS * DAY_MS)]
                .map(|asked| retention.lifetime_ms(asked).map(|ms| (ms / DAY_MS).min(9999)))
        };
        assert_eq!(days(json!({"default_days": 30})), [None; 4]);
        assert_eq!(days(json!({"enabled": true})), [None, Some(1), Some(50), Some(9999)]);
        assert_eq!(days(json!({"enabled": true, "default_days": 30, "shortest_days": 7})), [30, 7, 50, 9999].map(Some));
        assert_eq!(days(json!({"enabled": true, "longest_days": 90})), [90, 1, 50, 90].map(Some));
    }
}

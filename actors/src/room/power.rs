//! Power levels, for the decisions that the authorization rules leave to servers.

use ruma::{OwnedUserId, UserId, room_version_rules::RoomVersionRules};
use serde_json::Value;

use super::{CREATE, POWER_LEVELS, Room, data::RoomData, event::StoredEvent, state::StateId};
use crate::Result;

pub struct Power {
    /// The content of the power levels event; null if there is none.
    pub levels: Value,
    pub creators: Vec<OwnedUserId>,
    creators_are_supreme: bool,
}

/// Rooms before version 10 may spell a level as a string.
pub(super) fn level(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.trim().parse().ok())
}

impl Power {
    pub(super) fn new(
        create: Option<StoredEvent>,
        levels_event: Option<StoredEvent>,
        rules: &RoomVersionRules,
    ) -> Result<Self> {
        let mut creators = Vec::new();
        if let Some(create) = create {
            if rules.authorization.additional_room_creators {
                creators = super::pdu::field(create.content()?, "additional_creators").unwrap_or_default();
            }
            creators.push(create.sender);
        }
        let mut levels = Value::Null;
        if let Some(event) = levels_event {
            levels = serde_json::from_str(event.content()?.get()).unwrap_or_default();
        }
        Ok(Self { levels, creators, creators_are_supreme: rules.authorization.explicitly_privilege_room_creators })
    }

    pub fn of(&self, user: &UserId) -> i64 {
        match self.creators.iter().any(|creator| creator == user) {
            true if self.creators_are_supreme => i64::MAX,
            true if self.levels.is_null() => 100,
            _ => level(&self.levels["users"][user.as_str()]).or(level(&self.levels["users_default"])).unwrap_or(0),
        }
    }

    /// Whether `user` may `invite`, `kick`, `ban` or `redact`.
    pub fn allows(&self, user: &UserId, action: &str) -> bool {
        self.of(user) >= level(&self.levels[action]).unwrap_or(if action == "invite" { 0 } else { 50 })
    }

    /// Whether `user` may notify a whole room in the way that `key` names.
    pub fn allows_notifying(&self, user: &UserId, key: &str) -> bool {
        self.of(user) >= level(&self.levels["notifications"][key]).unwrap_or(50)
    }

    pub fn allows_state(&self, user: &UserId, kind: &str) -> bool {
        let needed = level(&self.levels["events"][kind]).or(level(&self.levels["state_default"]));
        self.of(user) >= needed.unwrap_or(if self.levels.is_null() { 0 } else { 50 })
    }
}

impl RoomData<'_> {
    pub fn power(&self, state: StateId, rules: &RoomVersionRules) -> Result<Power> {
        Power::new(self.state_event(state, CREATE, "")?, self.state_event(state, POWER_LEVELS, "")?, rules)
    }
}

impl Room<'_> {
    pub fn power(&self) -> Result<Power> {
        self.data().power(self.head.mark.state, &self.rules)
    }
}

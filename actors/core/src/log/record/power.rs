//! Power levels, for the decisions that the authorization rules leave to servers.

use ruma::{OwnedUserId, UserId, room_version_rules::RoomVersionRules};
use serde_json::Value;
use weft_event::{
    CREATE, POWER_LEVELS,
    pdu::field,
    rules::{Level, TABLES, THRESHOLDS},
};
use weft_store::{
    Result,
    json::{Json, Object},
};

use super::{data::RoomData, event::StoredEvent, state::StateId};
use crate::log::turn::Room;

pub struct Power {
    /// The content of the power levels event, with every level an integer; null if there is none.
    pub levels: Value,
    pub creators: Vec<OwnedUserId>,
    creators_are_supreme: bool,
}

pub fn level(value: &Value) -> Option<i64> {
    value.as_i64()
}

/// Rooms before version 10 may spell a level in many ways. This is what the rules read there, as far as it can be sent.
fn tidy(content: Object) -> Value {
    let integer = |value: &Json| Level::read(value).map(|level| Value::from(i64::from(level.canonical())));
    let fields = content.into_iter().filter_map(|(name, value)| {
        let value = match value {
            Json::Object(table) if TABLES.contains(&name.as_str()) => {
                Some(table.into_iter().filter_map(|(key, level)| Some((key, integer(&level)?))).collect())
            }
            _ if TABLES.contains(&name.as_str()) => None,
            _ if THRESHOLDS.contains(&name.as_str()) => integer(&value),
            _ => serde_json::to_value(&value).ok().filter(|_| value.is_canonical()),
        };
        Some((name, value?))
    });
    fields.collect()
}

impl Power {
    fn new(create: Option<StoredEvent>, levels_event: Option<StoredEvent>, rules: &RoomVersionRules) -> Result<Self> {
        let mut creators = Vec::new();
        if let Some(create) = create {
            if rules.authorization.additional_room_creators {
                let listed: Vec<String> = field(create.content()?, "additional_creators").unwrap_or_default();
                creators.extend(listed.iter().filter_map(|user| UserId::parse(user).ok()));
            }
            match rules.authorization.use_room_create_sender {
                true => creators.push(create.sender),
                false => creators.extend(field::<OwnedUserId>(create.content()?, "creator")),
            }
        }
        let mut levels = Value::Null;
        if let Some(event) = levels_event {
            levels = tidy(Json::parse(event.content()?).and_then(Json::into_object).unwrap_or_default());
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
        self.of(user) >= needed.unwrap_or(50)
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

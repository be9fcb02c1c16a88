//! Writing events. They are not signed, since neither the oracle nor the room core checks signatures.

use ruma::{CanonicalJsonObject, OwnedEventId, RoomVersionId, UserId, room_version_rules::RoomVersionRules};
use ruma_state_res::auth_types_for_event;
use serde_json::{Value, json, value::to_raw_value};

use crate::{Error, State, citations};

/// What an event says, before it has a place.
#[derive(Clone, Debug)]
pub struct Act {
    pub sender: String,
    pub kind: &'static str,
    pub state_key: Option<String>,
    pub content: Value,
}

impl Act {
    pub fn message(sender: &str) -> Self {
        Self { sender: sender.to_owned(), kind: "m.room.message", state_key: None, content: json!({}) }
    }

    pub fn state(sender: &str, kind: &'static str, content: Value) -> Self {
        Self { sender: sender.to_owned(), kind, state_key: Some(String::new()), content }
    }

    pub fn member(sender: &str, target: &str, membership: &str) -> Self {
        Self::state(sender, "m.room.member", json!({"membership": membership})).keyed(target)
    }

    pub fn keyed(self, state_key: &str) -> Self {
        Self { state_key: Some(state_key.to_owned()), ..self }
    }

    pub fn slot(&self) -> Option<(String, String)> {
        Some((self.kind.to_owned(), self.state_key.clone()?))
    }
}

/// Writes the events of one room.
pub struct Author {
    pub version: RoomVersionId,
    pub rules: RoomVersionRules,
    written: u64,
}

impl Author {
    /// The user who must create the room.
    pub const CREATOR: &str = "@alice:a.test";

    pub fn new(version: &RoomVersionId) -> Result<Self, Error> {
        Ok(Self { version: version.clone(), rules: crate::rules(version)?, written: 0 })
    }

    pub fn create(&self) -> Act {
        Act::state(Self::CREATOR, "m.room.create", json!({"creator": Self::CREATOR, "room_version": self.version}))
    }

    /// Power levels that give `users` theirs, and the creator the most.
    pub fn power_levels(&self, mut users: Value, state_default: u8) -> Act {
        if !self.rules.authorization.explicitly_privilege_room_creators {
            users[Self::CREATOR] = 100.into();
        }
        Act::state(Self::CREATOR, "m.room.power_levels", json!({"users": users, "state_default": state_default}))
    }

    /// `act` as an event that follows `parents` and takes its auth events from `state`. `create` is `None` only for
    /// the create event itself.
    pub fn write(
        &mut self,
        act: &Act,
        create: Option<&OwnedEventId>,
        parents: &[&OwnedEventId],
        state: &State,
        ts: u64,
    ) -> Result<CanonicalJsonObject, Error> {
        let sender = <&UserId>::try_from(act.sender.as_str()).map_err(Error::from)?;
        let content = to_raw_value(&act.content).map_err(Error::from)?;
        let rules = &self.rules.authorization;
        let slots = auth_types_for_event(&act.kind.into(), sender, act.state_key.as_deref(), &content, rules);
        let cited = slots.map_err(Error)?.into_iter().filter_map(|(kind, key)| state.get(&(kind.to_string(), key)));
        let is_old = self.rules.event_format.require_event_id;
        self.written += 1;
        let mut event = json!({
            "type": act.kind,
            "sender": sender,
            "content": act.content,
            "origin_server_ts": ts,
            "depth": self.written,
            "prev_events": citations(parents, is_old),
            "auth_events": citations(cited, is_old),
            // An event's ID covers most content only through this hash, so it has to differ between events.
            "hashes": {"sha256": self.written.to_string()},
        });
        if is_old {
            // The time goes in so that one place in two DAGs need not have one hash, which is what breaks a tie.
            event["event_id"] = format!("${}-{ts}:{}", self.written, sender.server_name()).into();
        }
        if let Some(key) = &act.state_key {
            event["state_key"] = key.as_str().into();
        }
        if !rules.room_create_event_id_as_room_id {
            event["room_id"] = "!room:a.test".into();
        } else if let Some(create) = create {
            event["room_id"] = create.as_str().replacen('$', "!", 1).into();
        }
        serde_json::from_value(event).map_err(Error::from)
    }
}

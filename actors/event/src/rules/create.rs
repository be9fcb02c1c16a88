//! The rules for a create event, and whom it makes a creator.

use std::net::Ipv6Addr;

use ruma::room_version_rules::AuthorizationRules;
use weft_store::json::Json;

use super::{Ruling, State, level::Level, require};
use crate::pdu::{Pdu, domain, format::MAX_KEY_BYTES};

fn is_server_name(name: &str) -> bool {
    let (host, port) = name.rsplit_once(':').filter(|_| !name.ends_with(']')).unwrap_or((name, "0"));
    let is_label = |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    let address = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    Level::spelled(port).is_some()
        && address.map_or_else(|| host.split('.').all(is_label), |address| address.parse::<Ipv6Addr>().is_ok())
}

fn is_user_id(user: &Json) -> bool {
    let user = user.as_str().filter(|user| user.starts_with('@') && user.len() <= MAX_KEY_BYTES);
    user.and_then(domain).is_some_and(is_server_name)
}

pub(super) fn check(pdu: &Pdu, rules: &AuthorizationRules) -> Ruling {
    require(pdu.state_key.as_deref() == Some(""), "a create event has an empty state key")?;
    require(pdu.prev_events.is_empty(), "a create event follows no other")?;
    let at_home = rules.room_create_event_id_as_room_id || domain(pdu.room.as_str()) == domain(pdu.signed_sender());
    require(at_home, "the room's ID names another server than its creator's")?;
    let is_known = |version: Json| (1..=12).any(|known: u8| version.as_str() == Some(&known.to_string()));
    require(pdu.said("room_version").is_none_or(is_known), "the room's version is unknown")?;
    require(rules.use_room_create_sender || pdu.said("creator").is_some(), "the create event names no `creator`")?;
    match pdu.said("additional_creators").filter(|_| rules.additional_room_creators) {
        None => Ok(()),
        Some(Json::Array(users)) if users.iter().all(is_user_id) => Ok(()),
        Some(_) => Err("`additional_creators` is not a list of user IDs".to_owned()),
    }
}

impl State<'_> {
    /// Whether `user` is the one who may join first, and who rules a room that has no power levels.
    pub(super) fn is_founder(&self, user: &str) -> bool {
        match self.rules.use_room_create_sender {
            true => self.create.signed_sender() == user,
            false => self.create.said("creator").is_some_and(|creator| creator.as_str() == Some(user)),
        }
    }

    /// The users who outrank every power level.
    pub(super) fn supreme_users(&self) -> Vec<String> {
        if !self.rules.explicitly_privilege_room_creators {
            return Vec::new();
        }
        let mut users: Vec<String> = self.create.field("additional_creators").unwrap_or_default();
        users.push(self.create.signed_sender().to_owned());
        users
    }
}

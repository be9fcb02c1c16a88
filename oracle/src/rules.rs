//! ruma's authorization rules, bent to Synapse's where the two read an event differently.

use std::collections::BTreeMap;

use ruma::{UserId, events::TimelineEventType, room_version_rules::AuthorizationRules};
use ruma_state_res::check_state_dependent_auth_rules;
use serde_json::{Value, json};

use crate::event::Event;

const LEVELS: &str = "m.room.power_levels";
const THRESHOLDS: [&str; 7] = ["ban", "events_default", "invite", "kick", "redact", "state_default", "users_default"];

/// Events by type and state key.
pub type Against<'a> = BTreeMap<(String, String), &'a Event>;

fn get<'a>(against: &Against<'a>, kind: &str) -> Option<&'a Event> {
    against.get(&(kind.to_owned(), String::new())).copied()
}

fn level(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.trim().parse().ok())
}

pub fn sender_power(event: &Event, against: &Against<'_>, rules: &AuthorizationRules) -> i64 {
    let Some(create) = get(against, "m.room.create") else { return 0 };
    let (sender, founding) = (json!(event.sender), create.said());
    let listed = founding["additional_creators"].as_array().is_some_and(|users| users.contains(&sender));
    let founder =
        if rules.use_room_create_sender { create.sender == event.sender } else { founding["creator"] == sender };
    match get(against, LEVELS).map(Event::said) {
        _ if rules.explicitly_privilege_room_creators && (founder || listed) => i64::MAX,
        Some(levels) => level(&levels["users"][event.sender.as_str()]).or(level(&levels["users_default"])).unwrap_or(0),
        None => i64::from(founder) * 100,
    }
}

/// Power levels in which each key of `users` that only Synapse takes has become a user ID of its own.
fn with_tidy_users(event: &Event) -> Value {
    let mut levels = event.said();
    if let Some(users) = levels.get_mut("users").and_then(Value::as_object_mut) {
        let is_odd = |key: &str| key.starts_with('@') && key.contains(':') && UserId::parse(key).is_err();
        let tidy = |key: &str| format!("@{}:odd.invalid", key.replace([':', '\0'], "?"));
        *users = users
            .iter()
            .map(|(key, level)| (if is_odd(key) { tidy(key) } else { key.clone() }, level.clone()))
            .collect();
    }
    levels
}

pub fn allows(event: &Event, against: &Against<'_>, rules: &AuthorizationRules) -> bool {
    let old = get(against, LEVELS).map(|levels| levels.saying(&with_tidy_users(levels)));
    let mut changed = None;
    if event.kind == TimelineEventType::RoomPowerLevels {
        let mut new = with_tidy_users(event);
        // ruma reads an absent threshold as its default. Synapse asks only about the side that has one.
        if let Some(old) = old.as_ref().map(Event::said) {
            for name in THRESHOLDS {
                let ((Some(only), None) | (None, Some(only))) = (old.get(name), new.get(name)) else { continue };
                if level(only).is_none_or(|level| level > sender_power(event, against, rules)) {
                    return false;
                }
                match old.get(name) {
                    Some(level) => new[name] = level.clone(),
                    None => drop(new.as_object_mut().map(|new| new.remove(name))),
                }
            }
        }
        changed = Some(event.saying(&new));
    }
    // Where there is no join rule, ruma lets nobody in, and Synapse those who are invited.
    let ruled = get(against, "m.room.join_rules").is_some_and(|rule| rule.said().get("join_rule").is_some());
    let by_invite = (!ruled).then(|| event.saying(&json!({"join_rule": "invite"})));
    // In versions 1 and 2, Synapse asks no power of a redaction that names no target.
    let mut rules = rules.clone();
    rules.special_case_room_redaction &= event.redacts.is_some();
    let ruling = check_state_dependent_auth_rules(&rules, changed.as_ref().unwrap_or(event), |kind, key| {
        match (kind.to_string().as_str(), key) {
            (LEVELS, "") => old.as_ref(),
            ("m.room.join_rules", "") if !ruled => by_invite.as_ref(),
            (kind, key) => against.get(&(kind.to_owned(), key.to_owned())).copied(),
        }
    });
    ruling.is_ok()
}

//! The shape and the limits that an event must have before any rule is asked.

use ruma::room_version_rules::RoomVersionRules;
use weft_store::{
    Error, Result,
    json::{Json, Object},
};

use super::{MAX_EVENT_BYTES, citation, malformed};
use crate::CREATE;

pub(crate) const MAX_KEY_BYTES: usize = 255;
const MAX_PREV_EVENTS: usize = 20;
const MAX_AUTH_EVENTS: usize = 10;
/// Synapse measures an event with this in it.
const UNSIGNED: &str = r#","unsigned":{}"#;

/// Whose event it is, in order of how much is forgiven.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Source {
    Own,
    Peer,
    /// There were once no limits on how many events one may cite.
    History,
    /// Synapse has stored it, perhaps before it had its limits on size and depth.
    Imported,
}

fn all_values(value: &Json, holds: impl Fn(&Json) -> bool) -> bool {
    value.as_object().is_some_and(|fields| fields.values().all(holds))
}

/// For an event from a peer. Ours are canonical by their type.
pub(crate) fn check_numbers(event: &Object, rules: &RoomVersionRules) -> Result<()> {
    if rules.authorization.strict_canonical_json && !event.values().all(Json::is_canonical) {
        return Err(malformed("it holds a float, or an integer that is too large"));
    }
    Ok(())
}

/// Synapse takes a float, or an integer beyond 64 bits, in the place of the content. The hash then fails, so it keeps
/// the event redacted.
pub(crate) fn blank_number_content(event: &mut Object) {
    let is_taken = match event.get("content") {
        Some(Json::Float(_)) => true,
        Some(Json::Large(digits)) => digits.parse::<i64>().is_err() && digits.parse::<u64>().is_err(),
        _ => false,
    };
    if is_taken {
        event.insert("content".to_owned(), Json::Object(Object::new()));
    }
}

/// Checks what reading `event` into a [`super::Pdu`] does not. Its JSON has `bytes` bytes.
pub(crate) fn check(event: &Object, bytes: usize, rules: &RoomVersionRules, source: Source) -> Result<()> {
    let text = |name: &str| event.get(name).and_then(Json::as_str);
    // Before version 11, Synapse counted characters. The rules reject such an event, but others may follow it.
    let in_characters = source != Source::Own && !rules.authorization.use_room_create_sender;
    let length = |key: &str| if in_characters { key.chars().count() } else { key.len() };
    let mut keys = ["sender", "state_key", "type"].into_iter().filter_map(text);
    let is_large = bytes + UNSIGNED.len() > MAX_EVENT_BYTES || keys.any(|key| length(key) > MAX_KEY_BYTES);
    if is_large && source != Source::Imported {
        return Err(Error::too_large("An event may have 65,536 bytes, and its type and state key 255 each."));
    }

    let require = |holds: bool, fault: &str| if holds { Ok(()) } else { Err(malformed(fault)) };
    require(rules.event_format.require_event_id || !event.contains_key("event_id"), "it names its own ID")?;
    require(event.get("state_key") != Some(&Json::Null), "its state key is null")?;
    require(
        matches!(event.get("depth"), Some(Json::Int(_))) || source == Source::Imported,
        "its depth is no integer in range",
    )?;
    let strings = |value: &Json| all_values(value, |item| item.as_str().is_some());
    require(event.get("hashes").is_some_and(strings), "its hashes are not all strings")?;
    require(event.get("signatures").is_none_or(|all| all_values(all, strings)), "its signatures are not all strings")?;
    if text("type") == Some(CREATE) && !rules.event_format.require_room_create_room_id {
        require(!event.contains_key("room_id"), "a create event names no room in this version")?;
    } else {
        require(text("room_id").is_some(), "it names no room")?;
    }
    for (name, limit) in citation::LISTS.into_iter().zip([MAX_PREV_EVENTS, MAX_AUTH_EVENTS]) {
        let Some(Json::Array(cited)) = event.get(name) else { continue };
        let in_form = cited.iter().all(|one| matches!(one, Json::Array(_)) == citation::is_by_pairs(rules));
        require(in_form, "it cites an event in the form of another room version")?;
        if cited.len() > limit && matches!(source, Source::Own | Source::Peer) {
            return Err(malformed(format!("it has more than {limit} {name}")));
        }
    }
    Ok(())
}

//! What the power levels allow, and the rules for changing them.

use std::collections::BTreeMap;

use weft_store::json::{Json, Object};

use super::{Ruling, State, level::Level, require};
use crate::{POWER_LEVELS, pdu::Pdu};

pub const THRESHOLDS: [&str; 7] =
    ["ban", "events_default", "invite", "kick", "redact", "state_default", "users_default"];
pub const TABLES: [&str; 3] = ["events", "notifications", "users"];

fn read(value: &Json) -> Ruling<Level> {
    Level::read(value).ok_or_else(|| "a power level is no number".to_owned())
}

fn given(value: Option<&Json>) -> Option<&Json> {
    value.filter(|value| **value != Json::Null)
}

fn table<'a>(levels: &'a Object, name: &str) -> Ruling<&'a Object> {
    static EMPTY: Object = Object::new();
    levels.get(name).map_or(Some(&EMPTY), Json::as_object).ok_or_else(|| format!("`{name}` is no object"))
}

impl<'a> State<'a> {
    fn levels(&self) -> Option<&'a Object> {
        self.get(POWER_LEVELS, "").map(Pdu::parsed_content)
    }

    pub fn level_of(&self, user: &str) -> Ruling<Level> {
        if self.supreme_users().iter().any(|creator| creator == user) {
            return Ok(Level::SUPREME);
        }
        let Some(levels) = self.levels() else { return Ok(Level::Within(if self.is_founder(user) { 100 } else { 0 })) };
        given(table(levels, "users")?.get(user))
            .or(given(levels.get("users_default")))
            .map_or(Ok(Level::Within(0)), read)
    }

    /// What it takes to `invite`, `kick`, `ban` or `redact`.
    pub(super) fn level_to(&self, action: &str) -> Ruling<Level> {
        let default = Level::Within(if action == "invite" { 0 } else { 50 });
        given(self.levels().and_then(|levels| levels.get(action))).map_or(Ok(default), read)
    }

    pub(super) fn level_to_send(&self, pdu: &Pdu) -> Ruling<Level> {
        let (name, default) = if pdu.state_key.is_some() { ("state_default", 50) } else { ("events_default", 0) };
        let Some(levels) = self.levels() else { return Ok(Level::Within(default)) };
        given(table(levels, "events")?.get(&pdu.kind)).or(levels.get(name)).map_or(Ok(Level::Within(default)), read)
    }
}

fn check_shape(levels: &Object, state: &State<'_>) -> Ruling {
    let users = table(levels, "users")?;
    for (user, level) in users {
        require(user.starts_with('@') && user.contains(':'), "a key of `users` is no user ID")?;
        read(level)?;
    }
    let ranks_creator = state.supreme_users().iter().any(|creator| users.contains_key(creator));
    require(!ranks_creator, "a creator can't be given a power level")?;
    if state.rules.integer_power_levels {
        let tables = TABLES.iter().map(|name| table(levels, name)).collect::<Ruling<Vec<_>>>()?;
        let thresholds = THRESHOLDS.iter().filter_map(|name| levels.get(*name));
        let mut all = thresholds.chain(tables.into_iter().flat_map(Object::values));
        require(all.all(|level| matches!(level, Json::Int(_))), "a power level is no integer")?;
    }
    Ok(())
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Name(&'a str),
    Index(i64),
}

/// The levels in a table. Synapse looks each of its members up in it, which works too for an empty string, and for a
/// list of indexes into itself.
fn entries<'a>(levels: &'a Object, name: &str) -> Ruling<BTreeMap<Key<'a>, Level>> {
    match levels.get(name) {
        Some(Json::String(text)) if text.is_empty() => Ok(BTreeMap::new()),
        Some(Json::Array(items)) => {
            let entry = |item: &Json| {
                let index = Level::read(item).filter(|_| matches!(item, Json::Int(_) | Json::Bool(_)))?.saturated();
                let at = if index < 0 { index + i64::try_from(items.len()).ok()? } else { index };
                Some((Key::Index(index), Level::read(items.get(usize::try_from(at).ok()?)?)?))
            };
            items.iter().map(entry).collect::<Option<_>>().ok_or_else(|| format!("`{name}` is no object"))
        }
        _ => table(levels, name)?.iter().map(|(key, level)| Ok((Key::Name(key), read(level)?))).collect(),
    }
}

/// The rules for power levels from a sender whose level is `own`.
pub(super) fn check(pdu: &Pdu, own: &Level, state: &State<'_>) -> Ruling {
    let new = pdu.parsed_content();
    check_shape(new, state)?;
    let key = pdu.state_key.as_deref().ok_or("power levels need a state key")?;
    let Some(old) = state.levels().filter(|_| key.is_empty()) else { return Ok(()) };
    let within_reach = |old: Option<&Level>, new: Option<&Level>| {
        let reached = old == new || [old, new].into_iter().flatten().all(|level| level <= own);
        require(reached, "the sender lacks the power to change a level that is, or would be, above their own")
    };
    for name in THRESHOLDS {
        within_reach(old.get(name).map(read).transpose()?.as_ref(), new.get(name).map(read).transpose()?.as_ref())?;
    }
    for name in
        TABLES.into_iter().filter(|name| *name != "notifications" || state.rules.limit_notifications_power_levels)
    {
        let (before, after) = (entries(old, name)?, entries(new, name)?);
        // An empty string contains the empty key, and then can't give its level.
        let is_text = [old, new].iter().any(|levels| levels.get(name).and_then(Json::as_str).is_some());
        for key in before.keys().chain(after.keys()) {
            let (was, is) = (before.get(key), after.get(key));
            require(!(is_text && *key == Key::Name("")), "a table of levels is no object")?;
            within_reach(was, is)?;
            let of_equal = name == "users" && was == Some(own) && *key != Key::Name(pdu.signed_sender());
            require(was == is || !of_equal, "the sender lacks the power to change the level of an equal")?;
        }
    }
    Ok(())
}

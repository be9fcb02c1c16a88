//! What the rules take from other servers, but this server never writes, since a server that keeps to the spec would
//! refuse it.

use ruma::{CanonicalJsonValue, OwnedUserId, UserId, room_version_rules::AuthorizationRules};
use weft_event::{
    MEMBER, POWER_LEVELS,
    rules::{TABLES, THRESHOLDS},
};
use weft_store::{
    Error, Result,
    json::{Json, Object, from_canonical},
};

use super::{build::Draft, turn::Room};

fn is_level(value: &Json, rules: &AuthorizationRules) -> bool {
    match value {
        Json::String(text) => !rules.integer_power_levels && text.trim().parse::<ruma::Int>().is_ok(),
        _ => matches!(value, Json::Int(_)),
    }
}

/// What is odd in `old` may stay as it is. Clients send back what they read, and a sender may lack the power to mend it.
fn check_levels(new: &Object, old: &Object, rules: &AuthorizationRules) -> Result<()> {
    let changed = |name: &str| new.get(name).filter(|value| old.get(name) != Some(value));
    if let Some(name) = THRESHOLDS.iter().find(|name| changed(name).is_some_and(|level| !is_level(level, rules))) {
        return Err(Error::bad_json(format!("The power level `{name}` must be an integer.")));
    }
    for (name, table) in TABLES.into_iter().filter_map(|name| Some((name, changed(name)?))) {
        let table = table.as_object().ok_or_else(|| Error::bad_json(format!("`{name}` must be an object.")))?;
        for (key, level) in table {
            let was = old.get(name).and_then(|table| table.get(key));
            if name == "users" && was.is_none() && <&UserId>::try_from(key.as_str()).is_err() {
                return Err(Error::bad_json(format!("{key:?} is not a user ID.")));
            }
            if was != Some(level) && !is_level(level, rules) {
                return Err(Error::bad_json(format!("The power level of {key:?} must be an integer.")));
            }
        }
    }
    Ok(())
}

impl Draft {
    /// For the draft of a create event.
    pub fn check_founding(&self, rules: &AuthorizationRules) -> Result<()> {
        if self.content.get("m.federate").is_some_and(|flag| flag.as_bool().is_none()) {
            return Err(Error::bad_json("`m.federate` must be true or false."));
        }
        let creators = self.content.get("additional_creators").and_then(CanonicalJsonValue::as_array);
        let mut creators = creators.into_iter().flatten().filter(|_| rules.additional_room_creators);
        if creators.any(|user| user.as_str().is_none_or(|user| OwnedUserId::try_from(user).is_err())) {
            return Err(Error::bad_json("`additional_creators` must be a list of user IDs."));
        }
        Ok(())
    }
}

impl Room<'_> {
    pub(crate) fn check_strictly(&mut self, draft: &Draft) -> Result<()> {
        match (draft.kind.as_str(), draft.state_key.as_deref()) {
            (POWER_LEVELS, Some("")) => {
                let (current, none) = (self.current(POWER_LEVELS, "")?, Object::new());
                let old = current.as_ref().map_or(&none, |levels| levels.parsed_content());
                check_levels(&from_canonical(&draft.content), old, &self.rules.authorization)
            }
            (POWER_LEVELS, _) => Err(Error::bad_json("Power levels are state, with an empty state key.")),
            // A moderator can still put out a member whom another server let in under such a name.
            (MEMBER, Some(key)) if <&UserId>::try_from(key).is_err() && self.current(MEMBER, key)?.is_none() => {
                Err(Error::bad_json(format!("{key:?} is not a user ID.")))
            }
            _ => Ok(()),
        }
    }
}

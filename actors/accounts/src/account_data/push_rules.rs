//! The push rules of a user who has never changed them.

use std::sync::LazyLock;

use ruma::{UserId, push::Ruleset};
use serde_json::{Value, json};
use weft_store::{Error, Result};

/// The rules that find a mention in the body of an event that has no `m.mentions`.
pub const BODY_MENTIONS: [&str; 3] =
    [".m.rule.contains_display_name", ".m.rule.roomnotif", ".m.rule.contains_user_name"];

/// The spec's rules, and the [`BODY_MENTIONS`] that it has dropped but older clients and bridges rely on.
pub fn defaults(user: &UserId) -> Result<Ruleset> {
    let rule = |id: &str, loud: bool, field: &str, value: Value| {
        let sound = loud.then(|| json!({"set_tweak": "sound", "value": "default"}));
        let actions =
            Vec::from_iter([json!("notify")].into_iter().chain(sound).chain([json!({"set_tweak": "highlight"})]));
        json!({"rule_id": id, "default": true, "enabled": true, "actions": actions, field: value}).to_string()
    };
    let [name, room, localpart] = BODY_MENTIONS;
    let name = rule(name, true, "conditions", json!([{"kind": "contains_display_name"}]));
    let everyone = json!([
        {"kind": "event_match", "key": "content.body", "pattern": "@room"},
        {"kind": "sender_notification_permission", "key": "room"},
    ]);
    let mut rules = Ruleset::server_default(user);
    for (after, rule) in
        [(".m.rule.is_user_mention", name), (".m.rule.is_room_mention", rule(room, false, "conditions", everyone))]
    {
        let index = rules.override_.get_index_of(after).map_or(0, |index| index + 1);
        rules.override_.shift_insert(index, serde_json::from_str(&rule).map_err(Error::invariant)?);
    }
    let localpart = rule(localpart, true, "pattern", user.localpart().into());
    rules.content.insert(serde_json::from_str(&localpart).map_err(Error::invariant)?);
    Ok(rules)
}

/// The content of `m.push_rules`. A kind that has no rules is an empty list, not a missing one.
pub fn content(rules: &Ruleset) -> Result<Value> {
    let mut global = serde_json::to_value(rules).map_err(Error::bad_json)?;
    for kind in ["override", "content", "room", "sender", "underride"] {
        if global[kind].is_null() {
            global[kind] = json!([]);
        }
    }
    Ok(json!({"global": global}))
}

/// The JSON of [`content`] for the default rules. Those of two users differ only where they name them.
pub(crate) fn default_content(user: &UserId) -> Result<String> {
    static FORM: LazyLock<Result<String>> =
        LazyLock::new(|| Ok(content(&defaults(ruma::user_id!("@localpart:weft.invalid"))?)?.to_string()));
    let form = FORM.as_ref().map_err(Clone::clone)?;
    let form = form.replace(r#""localpart""#, &json!(user.localpart()).to_string());
    Ok(form.replace(r#""@localpart:weft.invalid""#, &json!(user).to_string()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_default_content_is_that_of_the_default_rules() {
        for id in ["@alice:a.test", "@localpart:weft.invalid", r#"@"odd\:a.test"#] {
            let user = id.try_into().unwrap();
            let expected = super::content(&super::defaults(user).unwrap()).unwrap();
            assert_eq!(super::default_content(user).unwrap(), expected.to_string());
        }
    }
}

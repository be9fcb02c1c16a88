//! A user's push rules, which are their `m.push_rules` account data.

use std::sync::LazyLock;

use ruma::{
    UserId,
    push::{
        Action, AnyPushRule, InsertPushRuleError, NewPushRule, PushCondition, RemovePushRuleError, RuleKind, Ruleset,
    },
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Error, Hs, Result,
    account_data::{self, PUSH_RULES},
    db::Snapshot,
};

const MAX_RULESET_BYTES: usize = 1 << 19;
const MAX_PATTERN_BYTES: usize = 512;
/// Each is a pass over an event's text.
const MAX_PATTERNS: usize = 500;

/// The rules that find a mention in the body of an event that has no `m.mentions`.
pub(super) const BODY_MENTIONS: [&str; 3] =
    [".m.rule.contains_display_name", ".m.rule.roomnotif", ".m.rule.contains_user_name"];

/// The spec's rules, and the [`BODY_MENTIONS`] that it has dropped but older clients and bridges rely on.
fn defaults(user: &UserId) -> Result<Ruleset> {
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
fn content(rules: &Ruleset) -> Result<Value> {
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

pub(super) fn load(read: &dyn Snapshot, user: &UserId) -> Result<Ruleset> {
    #[derive(Deserialize)]
    struct Content {
        global: Ruleset,
    }
    account_data::get(read, user, None, PUSH_RULES)?.map_or_else(|| defaults(user), |Content { global }| Ok(global))
}

pub fn all(hs: &Hs, user: &UserId) -> Result<Value> {
    content(&load(&hs.reader(), user)?)
}

fn unknown<E>(_: E) -> Error {
    Error::not_found("There is no such push rule.")
}

pub fn get(hs: &Hs, user: &UserId, kind: RuleKind, id: &str) -> Result<AnyPushRule> {
    load(&hs.reader(), user)?.get(kind, id).map(|rule| rule.to_owned()).ok_or(()).map_err(unknown)
}

fn check_patterns(rules: &Ruleset) -> Result<()> {
    let conditions = rules.override_.iter().chain(&rules.underride).flat_map(|rule| &rule.conditions);
    let matched = conditions.filter_map(|condition| match condition {
        PushCondition::EventMatch(data) => Some((data.key.as_str(), &data.pattern)),
        _ => None,
    });
    let mut costly = 0;
    for (key, pattern) in matched.chain(rules.content.iter().map(|rule| ("content.body", &rule.pattern))) {
        costly += usize::from(key != "room_id" || pattern.contains(['*', '?']));
        if pattern.len() > MAX_PATTERN_BYTES || costly > MAX_PATTERNS {
            return Err(Error::too_large(format!(
                "Rules may hold {MAX_PATTERNS} patterns of {MAX_PATTERN_BYTES} bytes."
            )));
        }
    }
    Ok(())
}

async fn edit(hs: &Hs, user: &UserId, change: impl FnOnce(&mut Ruleset) -> Result<()> + Send + 'static) -> Result<()> {
    let turn = hs.user(user, |txn, user| {
        let mut rules = load(txn, user)?;
        let size = |content: &Value| content.to_string().len();
        let before = size(&content(&rules)?);
        change(&mut rules)?;
        let content = content(&rules)?;
        if size(&content) > before.max(MAX_RULESET_BYTES) {
            return Err(Error::too_large(format!("Push rules may have {MAX_RULESET_BYTES} bytes in all.")));
        }
        account_data::put(txn, user, None, PUSH_RULES, &content)
    });
    turn.await
}

pub async fn put(
    hs: &Hs,
    user: &UserId,
    rule: NewPushRule,
    after: Option<String>,
    before: Option<String>,
) -> Result<()> {
    edit(hs, user, move |rules| {
        let (kind, id) = (rule.kind(), rule.rule_id().to_owned());
        let enabled = rules.get(kind.clone(), &id).is_none_or(|old| old.enabled());
        // ruma counts a rule that it moves among its own neighbours, so one that moves is taken out first.
        if after.is_some() || before.is_some() {
            let _ = rules.remove(kind.clone(), &id);
        }
        if [&after, &before].contains(&&Some(id.clone())) {
            return Err(Error::invalid_param("A rule can't be placed beside itself."));
        }
        rules.insert(rule, after.as_deref(), before.as_deref()).map_err(|error| match error {
            InsertPushRuleError::UnknownRuleId => Error::bad_request(ruma::api::error::ErrorCode::Unknown, error),
            error => Error::invalid_param(error),
        })?;
        rules.set_enabled(kind, id, enabled).map_err(unknown)?;
        check_patterns(rules)
    })
    .await
}

pub async fn remove(hs: &Hs, user: &UserId, kind: RuleKind, id: String) -> Result<()> {
    let refusal = |error| match error {
        RemovePushRuleError::NotFound => unknown(()),
        error => Error::invalid_param(error),
    };
    edit(hs, user, move |rules| rules.remove(kind, id).map_err(refusal)).await
}

pub async fn set_enabled(hs: &Hs, user: &UserId, kind: RuleKind, id: String, enabled: bool) -> Result<()> {
    edit(hs, user, move |rules| rules.set_enabled(kind, id, enabled).map_err(unknown)).await
}

pub async fn set_actions(hs: &Hs, user: &UserId, kind: RuleKind, id: String, actions: Vec<Action>) -> Result<()> {
    edit(hs, user, |rules| rules.set_actions(kind, id, actions).map_err(unknown)).await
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

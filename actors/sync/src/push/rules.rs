//! A user's push rules, which are their `m.push_rules` account data.
//!
//! ruma checks, orders and reads the rules. It would respell their actions and conditions, and drop the keys that it does
//! not know, so those two fields are stored and shown as the client wrote them.

use std::collections::BTreeMap;

use ruma::{
    UserId,
    push::{
        Action, ConditionalPushRule, InsertPushRuleError, NewPushRule, PushCondition, RemovePushRuleError, RuleKind,
        Ruleset,
    },
    serde::JsonObject,
};
use serde::Deserialize;
use serde_json::Value;
use weft_accounts::{
    AccountLayer,
    account_data::{
        self, PUSH_RULES,
        push_rules::{POSTCONTENT, content, defaults},
    },
};
use weft_store::{
    Error, Result,
    db::{Snapshot, Txn},
};

const MAX_RULESET_BYTES: usize = 1 << 19;
const MAX_PATTERN_BYTES: usize = 512;
/// Patterns are bounded because each one scans an event's text.
const MAX_PATTERNS: usize = 500;

const VERBATIM: [&str; 2] = ["actions", "conditions"];

#[derive(Deserialize)]
struct Content {
    global: Ruleset,
}

/// The fields of one rule that a request sets.
struct Written {
    kind: RuleKind,
    id: String,
    fields: JsonObject,
}

pub(super) fn load(read: &dyn Snapshot, user: &UserId) -> Result<Ruleset> {
    Ok(account_data::get(read, user, None, PUSH_RULES)?.map_or_else(|| defaults(user), |Content { global }| global))
}

pub fn all(read: &dyn Snapshot, user: &UserId) -> Result<Value> {
    account_data::get(read, user, None, PUSH_RULES)?.map_or_else(|| content(&defaults(user)), Ok)
}

pub(super) fn for_threads(read: &dyn Snapshot, user: &UserId) -> Result<Vec<ConditionalPushRule>> {
    serde_json::from_str(&all(read, user)?["global"][POSTCONTENT].to_string()).map_err(Error::invariant)
}

fn of_kind<'a>(content: &'a Value, kind: &str) -> impl Iterator<Item = (&'a str, &'a JsonObject)> + use<'a> {
    let rules = content["global"][kind].as_array().into_iter().flatten();
    rules.filter_map(|rule| rule["rule_id"].as_str().zip(rule.as_object()))
}

fn unknown<E>(_: E) -> Error {
    Error::not_found("There is no such push rule.")
}

pub fn get(read: &dyn Snapshot, user: &UserId, kind: &RuleKind, id: &str) -> Result<JsonObject> {
    let content = all(read, user)?;
    let found = of_kind(&content, kind.as_str()).find(|(other, _)| *other == id);
    found.map(|(_, rule)| rule.clone()).ok_or(()).map_err(unknown)
}

/// The content for `rules`, with each [`VERBATIM`] field taken from the request, or else from the `old` content.
fn verbatim_content(rules: &Ruleset, old: &Value, written: Option<&Written>) -> Result<Value> {
    let mut new = content(rules)?;
    for (kind, rules) in new["global"].as_object_mut().into_iter().flatten() {
        let old: BTreeMap<_, _> = of_kind(old, kind).collect();
        for rule in rules.as_array_mut().into_iter().flatten() {
            let id = rule["rule_id"].as_str().unwrap_or_default();
            let written = written.filter(|written| written.kind.as_str() == kind && written.id == id);
            let sources = [written.map(|written| &written.fields), old.get(id).copied()];
            for name in VERBATIM {
                let given = sources.iter().flatten().find_map(|source| source.get(name));
                if let Some((field, given)) = rule.get_mut(name).zip(given.filter(|given| given.is_array())) {
                    field.clone_from(given);
                }
            }
        }
    }
    new["global"][POSTCONTENT] = old["global"][POSTCONTENT].clone();
    Ok(new)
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

async fn edit(
    hs: &AccountLayer,
    user: &UserId,
    written: Option<Written>,
    change: impl FnOnce(&mut Ruleset) -> Result<()> + Send + 'static,
) -> Result<()> {
    let turn = hs.user(user, move |txn, user| {
        let (old, mut rules) = (all(txn, user)?, load(txn, user)?);
        change(&mut rules)?;
        store(txn, user, &old, &verbatim_content(&rules, &old, written.as_ref())?)
    });
    turn.await
}

fn store(txn: &mut Txn, user: &UserId, old: &Value, new: &Value) -> Result<()> {
    let json = new.to_string();
    if json.len() > old.to_string().len().max(MAX_RULESET_BYTES) {
        return Err(Error::too_large(format!("Push rules may have {MAX_RULESET_BYTES} bytes in all.")));
    }
    // Rules that could not be read back would give way to the defaults.
    serde_json::from_str::<Content>(&json).map_err(Error::bad_json)?;
    account_data::put(txn, user, None, PUSH_RULES, new)
}

/// Sets one field of a rule for threads.
async fn edit_for_threads(
    hs: &AccountLayer,
    user: &UserId,
    id: String,
    field: &'static str,
    value: Value,
) -> Result<()> {
    let turn = hs.user(user, move |txn, user| {
        let old = all(txn, user)?;
        let index = of_kind(&old, POSTCONTENT).position(|(other, _)| other == id).ok_or(()).map_err(unknown)?;
        let mut new = old.clone();
        new["global"][POSTCONTENT][index][field] = value;
        store(txn, user, &old, &new)
    });
    turn.await
}

/// Adds or replaces `rule`, which was parsed from `body`.
pub async fn put(
    hs: &AccountLayer,
    user: &UserId,
    rule: NewPushRule,
    body: JsonObject,
    after: Option<String>,
    before: Option<String>,
) -> Result<()> {
    let (kind, id) = (rule.kind(), rule.rule_id().to_owned());
    let written = Written { kind: kind.clone(), id: id.clone(), fields: body };
    edit(hs, user, Some(written), move |rules| {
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

pub async fn remove(hs: &AccountLayer, user: &UserId, kind: RuleKind, id: String) -> Result<()> {
    if kind.as_str() == POSTCONTENT {
        get(&hs.reader(), user, &kind, &id)?;
        return Err(Error::invalid_param(RemovePushRuleError::ServerDefault));
    }
    let refusal = |error| match error {
        RemovePushRuleError::NotFound => unknown(()),
        error => Error::invalid_param(error),
    };
    edit(hs, user, None, move |rules| rules.remove(kind, id).map_err(refusal)).await
}

pub async fn set_enabled(hs: &AccountLayer, user: &UserId, kind: RuleKind, id: String, enabled: bool) -> Result<()> {
    if kind.as_str() == POSTCONTENT {
        return edit_for_threads(hs, user, id, "enabled", enabled.into()).await;
    }
    edit(hs, user, None, move |rules| rules.set_enabled(kind, id, enabled).map_err(unknown)).await
}

/// Gives a rule `actions`, which were parsed from `body`.
pub async fn set_actions(
    hs: &AccountLayer,
    user: &UserId,
    kind: RuleKind,
    id: String,
    actions: Vec<Action>,
    mut body: JsonObject,
) -> Result<()> {
    if kind.as_str() == POSTCONTENT {
        return edit_for_threads(hs, user, id, "actions", body.remove("actions").unwrap_or_default()).await;
    }
    body.retain(|name, _| name == "actions");
    let written = Written { kind: kind.clone(), id: id.clone(), fields: body };
    edit(hs, user, Some(written), |rules| rules.set_actions(kind, id, actions).map_err(unknown)).await
}

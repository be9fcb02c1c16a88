//! A user's push rules, which are their `m.push_rules` account data.

use std::sync::Arc;

use ruma::{
    UserId,
    push::{
        Action, AnyPushRule, InsertPushRuleError, NewPushRule, PushCondition, RemovePushRuleError, RuleKind, Ruleset,
    },
};
use serde::Deserialize;
use serde_json::Value;
use weft_accounts::account_data::{
    self, PUSH_RULES,
    push_rules::{content, defaults},
};
use weft_store::{Error, Result, db::Snapshot};

use crate::SyncLayer;

const MAX_RULESET_BYTES: usize = 1 << 19;
const MAX_PATTERN_BYTES: usize = 512;
/// Each is a pass over an event's text.
const MAX_PATTERNS: usize = 500;

pub(super) fn load(read: &dyn Snapshot, user: &UserId) -> Result<Ruleset> {
    #[derive(Deserialize)]
    struct Content {
        global: Ruleset,
    }
    account_data::get(read, user, None, PUSH_RULES)?.map_or_else(|| defaults(user), |Content { global }| Ok(global))
}

pub fn all(hs: &Arc<SyncLayer>, user: &UserId) -> Result<Value> {
    content(&load(&hs.reader(), user)?)
}

fn unknown<E>(_: E) -> Error {
    Error::not_found("There is no such push rule.")
}

pub fn get(hs: &Arc<SyncLayer>, user: &UserId, kind: RuleKind, id: &str) -> Result<AnyPushRule> {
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

async fn edit(
    hs: &Arc<SyncLayer>,
    user: &UserId,
    change: impl FnOnce(&mut Ruleset) -> Result<()> + Send + 'static,
) -> Result<()> {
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
    hs: &Arc<SyncLayer>,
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

pub async fn remove(hs: &Arc<SyncLayer>, user: &UserId, kind: RuleKind, id: String) -> Result<()> {
    let refusal = |error| match error {
        RemovePushRuleError::NotFound => unknown(()),
        error => Error::invalid_param(error),
    };
    edit(hs, user, move |rules| rules.remove(kind, id).map_err(refusal)).await
}

pub async fn set_enabled(hs: &Arc<SyncLayer>, user: &UserId, kind: RuleKind, id: String, enabled: bool) -> Result<()> {
    edit(hs, user, move |rules| rules.set_enabled(kind, id, enabled).map_err(unknown)).await
}

pub async fn set_actions(
    hs: &Arc<SyncLayer>,
    user: &UserId,
    kind: RuleKind,
    id: String,
    actions: Vec<Action>,
) -> Result<()> {
    edit(hs, user, |rules| rules.set_actions(kind, id, actions).map_err(unknown)).await
}

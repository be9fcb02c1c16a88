//! Whether an event notifies a user.
//!
//! ruma's evaluator recurses once per word of a body, and copies a key once per value under it, so a room member could
//! make it exhaust the stack or the memory. This one reads the event where it lies.

use std::{
    collections::BTreeSet,
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use ruma::{
    OwnedUserId, RoomId, UInt, UserId,
    push::{Action, AnyPushRuleRef, PushCondition},
};
use serde_json::{Value, json};
use weft_accounts::account_data::{self, PUSH_RULES, push_rules::BODY_MENTIONS};
use weft_event::MEMBER;
use weft_room::{NotifiableEvent, RoomLayer, RoomView, Standing, Viewer};
use weft_store::{
    Result,
    db::{Position, Reader},
};

use super::{pattern::Pattern, rules};
use crate::SyncLayer;

pub(super) type Actions = Arc<[Action]>;
type Path = Vec<String>;

enum Test {
    Body(Pattern),
    Text(Path, Pattern),
    Is(Path, Value),
    Contains(Path, Value),
    Members((Bound<UInt>, Bound<UInt>)),
    DisplayName,
    MayNotify(String),
    NoMentions,
    Never,
}

/// One user's rules, ready to apply.
pub(super) struct Evaluator {
    /// When the rules last changed.
    changed: Option<Position>,
    ignored: BTreeSet<OwnedUserId>,
    /// In order of priority. The actions of a rule that does not notify are `None`.
    rules: Vec<(Vec<Test>, Option<Actions>)>,
}

/// What rules can ask of a room.
pub(super) struct RoomContext {
    members: u32,
    display_name: Pattern,
}

impl RoomContext {
    pub fn of(view: &RoomView<'_>) -> Result<Self> {
        let (_, user, _) = view.parts();
        let name = view.state_text(MEMBER, user.as_str(), "displayname")?.unwrap_or_default();
        Ok(Self { members: view.counts().unwrap_or_default().0, display_name: Pattern::words(&name) })
    }
}

pub(super) fn highlights(actions: &[Action]) -> bool {
    actions.iter().any(Action::is_highlight)
}

/// Splits at each dot that has no backslash before it.
fn path(key: &str) -> Path {
    let (mut path, mut part, mut chars) = (Vec::new(), String::new(), key.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '.' => path.push(std::mem::take(&mut part)),
            '\\' => part.push(chars.next_if(|next| matches!(next, '.' | '\\')).unwrap_or(c)),
            c => part.push(c),
        }
    }
    path.push(part);
    path
}

fn test(condition: &PushCondition) -> Test {
    match condition {
        PushCondition::EventMatch(data) if data.key == "content.body" => Test::Body(Pattern::glob(&data.pattern, true)),
        PushCondition::EventMatch(data) => Test::Text(path(&data.key), Pattern::glob(&data.pattern, false)),
        PushCondition::EventPropertyIs(data) => Test::Is(path(&data.key), json!(data.value)),
        PushCondition::EventPropertyContains(data) => Test::Contains(path(&data.key), json!(data.value)),
        PushCondition::RoomMemberCount(data) => {
            Test::Members((data.is.start_bound().cloned(), data.is.end_bound().cloned()))
        }
        PushCondition::SenderNotificationPermission(data) => Test::MayNotify(data.key.to_string()),
        other if other.kind() == "contains_display_name" => Test::DisplayName,
        _ => Test::Never,
    }
}

fn tests(rule: AnyPushRuleRef<'_>) -> Vec<Test> {
    let mut tests = match rule {
        AnyPushRuleRef::Override(rule) | AnyPushRuleRef::Underride(rule) => rule.conditions.iter().map(test).collect(),
        AnyPushRuleRef::Content(rule) => vec![Test::Body(Pattern::glob(&rule.pattern, true))],
        AnyPushRuleRef::Room(rule) => vec![Test::Is(path("room_id"), rule.rule_id.as_str().into())],
        AnyPushRuleRef::Sender(rule) => vec![Test::Is(path("sender"), rule.rule_id.as_str().into())],
        _ => vec![Test::Never],
    };
    if BODY_MENTIONS.contains(&rule.rule_id()) {
        tests.insert(0, Test::NoMentions);
    }
    tests
}

impl Evaluator {
    /// The same `Arc` for as long as the user's rules and ignored users stay the same.
    pub fn of(hs: &SyncLayer, reader: &Reader, user: &UserId) -> Result<Arc<Self>> {
        let changed = account_data::changed_at(reader, user, None, PUSH_RULES)?;
        let ignored = account_data::ignored_users(reader, user)?;
        if let Some(evaluator) = hs
            .push
            .evaluators
            .get(user)
            .filter(|evaluator| evaluator.changed == changed && evaluator.ignored == ignored)
        {
            return Ok(evaluator);
        }
        let ruleset = rules::load(reader, user)?;
        let rules = ruleset.iter().filter(|rule| rule.enabled());
        let rules = rules.map(|rule| (tests(rule), rule.triggers_notification().then(|| rule.actions().into())));
        let evaluator = Arc::new(Self { changed, ignored, rules: rules.collect() });
        hs.push.evaluators.insert(user.to_owned(), evaluator.clone());
        Ok(evaluator)
    }

    /// What to do about another user's event, if it notifies.
    pub fn event(&self, context: &RoomContext, notifiable: &NotifiableEvent<'_>) -> Result<Option<Actions>> {
        let Some(event) = notifiable.subject().filter(|_| !self.ignored.contains(notifiable.sender())) else {
            return Ok(None);
        };
        self.apply(context, &event, |key| Ok(notifiable.power()?.allows_notifying(notifiable.sender(), key)))
    }

    /// The event and what to do about it, if `standing` is an invite that notifies.
    pub fn invite(
        &self,
        hs: &RoomLayer,
        reader: &Reader,
        viewer: &Viewer,
        room: &RoomId,
        standing: &Standing,
    ) -> Result<Option<(Value, Actions)>> {
        if standing.membership != weft_event::Membership::Invite
            || self.ignored.contains(&standing.sender)
            || account_data::blocks_invites(reader, &viewer.user)?
        {
            return Ok(None);
        }
        let mut event =
            weft_store::json::loosely(weft_room::own_event::<Value>(standing, hs, reader, viewer, room)?.json().get());
        event["room_id"] = room.as_str().into();
        let actions = self.apply(&RoomContext { members: 0, display_name: Pattern::Never }, &event, |_| Ok(false))?;
        Ok(actions.map(|actions| (event, actions)))
    }

    fn apply(
        &self,
        context: &RoomContext,
        event: &Value,
        may_notify: impl Fn(&str) -> Result<bool>,
    ) -> Result<Option<Actions>> {
        let at = |path: &Path| path.iter().try_fold(event, |value, part| value.get(part));
        let body = event["content"]["body"].as_str().map(str::to_lowercase);
        let in_body = |pattern: &Pattern| body.as_deref().is_some_and(|body| pattern.matches(body));
        'rules: for (tests, actions) in &self.rules {
            for test in tests {
                let passes = match test {
                    Test::Body(pattern) => in_body(pattern),
                    Test::Text(path, pattern) => {
                        at(path).and_then(Value::as_str).is_some_and(|text| pattern.matches(&text.to_lowercase()))
                    }
                    Test::Is(path, value) => at(path) == Some(value),
                    Test::Contains(path, value) => {
                        at(path).and_then(Value::as_array).is_some_and(|all| all.contains(value))
                    }
                    Test::Members(range) => range.contains(&UInt::from(context.members)),
                    Test::DisplayName => in_body(&context.display_name),
                    Test::MayNotify(key) => may_notify(key)?,
                    Test::NoMentions => event["content"].get("m.mentions").is_none(),
                    Test::Never => false,
                };
                if !passes {
                    continue 'rules;
                }
            }
            return Ok(actions.clone());
        }
        Ok(None)
    }
}

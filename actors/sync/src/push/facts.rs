//! What push rules ask about an event. The answers that are the same for everyone are worked out once.

use std::sync::LazyLock;

use ruma::{push::PushCondition, user_id};
use serde_json::{Value, json};
use weft_accounts::account_data::push_rules::defaults;

use super::pattern::Pattern;

pub(super) const MENTIONED: &str = r"content.m\.mentions.user_ids";
/// The bit for an event that has no `m.mentions`.
pub(super) const NO_MENTIONS: u64 = 1 << 63;
/// The bit for an event that relates to another, as each in a thread does.
pub(super) const RELATES: u64 = 1 << 62;
/// A longer body, or list of mentions, is read from the event each time that a rule needs it.
const KEPT_BYTES: usize = 512;

/// A condition on one field of an event.
#[derive(Clone, PartialEq)]
pub(super) enum Condition {
    Matches(String, String),
    Is(String, Value),
    Contains(String, Value),
}

impl Condition {
    pub fn of(condition: &PushCondition) -> Option<Self> {
        match condition {
            PushCondition::EventMatch(data) => Some(Self::Matches(data.key.clone(), data.pattern.clone())),
            PushCondition::EventPropertyIs(data) => Some(Self::Is(data.key.clone(), json!(data.value))),
            PushCondition::EventPropertyContains(data) => Some(Self::Contains(data.key.clone(), json!(data.value))),
            _ => None,
        }
    }

    /// Its bit in [`Facts::common`], if everyone's default rules have it.
    pub fn bit(&self) -> Option<u64> {
        COMMON.iter().position(|(common, _)| common == self).map(|index| 1 << index)
    }
}

/// A [`Condition`], ready to apply to a whole event.
pub(super) struct FieldTest {
    path: Vec<String>,
    wanted: Wanted,
}

enum Wanted {
    Text(Pattern),
    Value(Value),
    Element(Value),
}

/// Splits at each dot that has no backslash before it.
fn path(key: &str) -> Vec<String> {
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

impl FieldTest {
    pub fn new(condition: Condition) -> Self {
        let (path, wanted) = match condition {
            Condition::Matches(key, glob) => (path(&key), Wanted::Text(Pattern::glob(&glob, key == "content.body"))),
            Condition::Is(key, value) => (path(&key), Wanted::Value(value)),
            Condition::Contains(key, value) => (path(&key), Wanted::Element(value)),
        };
        Self { path, wanted }
    }

    pub fn passes(&self, event: &Value) -> bool {
        self.path.iter().try_fold(event, |value, part| value.get(part)).is_some_and(|field| match &self.wanted {
            Wanted::Text(pattern) => field.as_str().is_some_and(|text| pattern.matches(&text.to_lowercase())),
            Wanted::Value(value) => field == value,
            Wanted::Element(value) => field.as_array().is_some_and(|all| all.contains(value)),
        })
    }
}

/// The conditions of the default rules that name no user.
static COMMON: LazyLock<Vec<(Condition, FieldTest)>> = LazyLock::new(|| {
    let [ones, others] = [user_id!("@one:weft.invalid"), user_id!("@other:weft.invalid")].map(|user| {
        let rules = defaults(user);
        let conditions = rules.override_.iter().chain(&rules.underride).flat_map(|rule| &rule.conditions);
        Vec::from_iter(conditions.filter_map(Condition::of))
    });
    let mut common = Vec::<(Condition, FieldTest)>::new();
    for condition in ones.into_iter().filter(|condition| others.contains(condition)) {
        if common.len() < RELATES.ilog2() as usize && common.iter().all(|(known, _)| *known != condition) {
            common.push((condition.clone(), FieldTest::new(condition)));
        }
    }
    common
});

/// A part of an event that is kept unless it is long.
pub(super) enum Kept<T> {
    Absent,
    Short(T),
    Long,
}

pub(super) struct Facts {
    /// Which of the common conditions hold.
    pub common: u64,
    /// In lower case.
    pub body: Kept<Box<str>>,
    pub mentioned: Kept<Box<[Box<str>]>>,
}

pub(super) fn body_of(event: &Value) -> Option<String> {
    event["content"]["body"].as_str().map(str::to_lowercase)
}

pub(super) fn mentioned_in(event: &Value) -> impl Iterator<Item = &str> {
    event["content"]["m.mentions"]["user_ids"].as_array().into_iter().flatten().filter_map(Value::as_str)
}

impl Facts {
    pub fn of(event: &Value) -> Self {
        let held = COMMON.iter().enumerate().filter(|(_, (_, test))| test.passes(event)).map(|(index, _)| 1 << index);
        let held = held.chain(event["content"].get("m.relates_to").map(|_| RELATES));
        Self {
            common: held.chain(event["content"].get("m.mentions").is_none().then_some(NO_MENTIONS)).sum(),
            body: match body_of(event) {
                None => Kept::Absent,
                Some(body) if body.len() <= KEPT_BYTES => Kept::Short(body.into()),
                Some(_) => Kept::Long,
            },
            mentioned: match mentioned_in(event).map(|user| size_of::<Box<str>>() + user.len()).sum() {
                0 => Kept::Absent,
                1..=KEPT_BYTES => Kept::Short(mentioned_in(event).map(Into::into).collect()),
                _ => Kept::Long,
            },
        }
    }
}

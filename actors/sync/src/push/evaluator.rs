//! Whether an event notifies a user.
//!
//! ruma's evaluator recurses once per word of a body, and copies a key once per value under it, so a room member could
//! make it exhaust the stack or the memory. This one goes by the event's [`Facts`], and reads the event only for a rule
//! that asks about something else.

use std::{
    cell::{LazyCell, OnceCell},
    collections::BTreeSet,
    ops::{Bound, RangeBounds},
    sync::Arc,
};

use ruma::{
    OwnedUserId, RoomId, UInt, UserId,
    push::{Action, AnyPushRuleRef, PushCondition},
};
use serde_json::Value;
use weft_accounts::account_data::{
    self, PUSH_RULES,
    push_rules::{BODY_MENTIONS, THREAD_SUBSCRIPTION},
    threads,
};
use weft_event::MEMBER;
use weft_room::{NotifiableEvent, RoomView, Standing, Viewer};
use weft_store::{
    Error, Result,
    db::{Position, Reader},
    effort,
};

use super::{
    facts::{Condition, Facts, FieldTest, Kept, MENTIONED, NO_MENTIONS, RELATES, body_of, mentioned_in},
    pattern::Pattern,
    rules,
};
use crate::SyncLayer;

pub(super) type Actions = Arc<[Action]>;

/// The effort of parsing an event, and of preparing a rule.
const PARSING: usize = 16;
/// Trying this many rules, or searching this many bytes for a pattern, takes as long as reading a cached row.
const RULES_PER_READ: u32 = 16;
const BYTES_PER_READ: usize = 128;

enum Test {
    Body(Pattern),
    Mentions(String),
    Room(String),
    RoomLike(Pattern),
    Sender(String),
    Field(Box<FieldTest>),
    Members((Bound<UInt>, Bound<UInt>)),
    DisplayName,
    MayNotify(String),
    Subscribed(bool),
    Never,
}

struct Rule {
    /// The bits that an event's facts must have.
    common: u64,
    tests: Box<[Test]>,
    /// `None` if it does not notify.
    actions: Option<Actions>,
}

/// One user's rules, ready to apply.
pub(super) struct Evaluator {
    /// When the rules last changed.
    changed: Option<Position>,
    ignored: BTreeSet<OwnedUserId>,
    /// Whether the user has ever subscribed to a thread, or unsubscribed from one.
    uses_threads: bool,
    /// In order of priority.
    rules: Vec<Rule>,
}

/// Which of an evaluator's rules made an event notify.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Verdict {
    rule: u32,
    pub highlights: bool,
}

/// What rules can ask of a room.
pub(super) struct RoomContext {
    pub members: u32,
    display_name: OnceCell<Pattern>,
    lower_case_id: OnceCell<String>,
}

impl RoomContext {
    pub fn of(view: &RoomView<'_>) -> Self {
        Self::with(view.counts().unwrap_or_default().0)
    }

    fn with(members: u32) -> Self {
        Self { members, display_name: OnceCell::new(), lower_case_id: OnceCell::new() }
    }
}

/// An event to judge, and how to find out what its facts don't say.
struct Subject<'a> {
    room: &'a RoomId,
    sender: &'a UserId,
    facts: &'a Facts,
    whole: &'a dyn Fn() -> Result<Value>,
    may_notify: &'a dyn Fn(&str) -> Result<bool>,
    display_name: &'a dyn Fn() -> Result<Option<String>>,
    /// `None` if the event is in no thread.
    is_subscribed: &'a dyn Fn() -> Result<Option<bool>>,
}

pub(super) fn highlights(actions: &[Action]) -> bool {
    actions.iter().any(Action::is_highlight)
}

/// The condition's bit if it is a common one, and else its test.
fn compile(condition: &PushCondition) -> Result<u64, Test> {
    let Some(on_field) = Condition::of(condition) else {
        return Err(match condition {
            PushCondition::RoomMemberCount(data) => {
                Test::Members((data.is.start_bound().cloned(), data.is.end_bound().cloned()))
            }
            PushCondition::SenderNotificationPermission(data) => Test::MayNotify(data.key.to_string()),
            other if other.kind() == "contains_display_name" => Test::DisplayName,
            other if other.kind() == THREAD_SUBSCRIPTION => {
                serde_json::json!(other)["subscribed"].as_bool().map_or(Test::Never, Test::Subscribed)
            }
            _ => Test::Never,
        });
    };
    on_field.bit().ok_or_else(|| match on_field {
        Condition::Matches(key, glob) if key == "content.body" => Test::Body(Pattern::glob(&glob, true)),
        Condition::Matches(key, glob) if key == "room_id" => Test::RoomLike(Pattern::glob(&glob, false)),
        Condition::Is(key, Value::String(room)) if key == "room_id" => Test::Room(room),
        Condition::Contains(key, Value::String(user)) if key == MENTIONED => Test::Mentions(user),
        other => Test::Field(Box::new(FieldTest::new(other))),
    })
}

impl Rule {
    fn new(rule: AnyPushRuleRef<'_>) -> Self {
        let parts = match rule {
            AnyPushRuleRef::Override(rule) | AnyPushRuleRef::Underride(rule) => {
                rule.conditions.iter().map(compile).collect()
            }
            AnyPushRuleRef::Content(rule) => vec![Err(Test::Body(Pattern::glob(&rule.pattern, true)))],
            AnyPushRuleRef::Room(rule) => vec![Err(Test::Room(rule.rule_id.to_string()))],
            AnyPushRuleRef::Sender(rule) => vec![Err(Test::Sender(rule.rule_id.to_string()))],
            _ => vec![Err(Test::Never)],
        };
        let for_old_clients = if BODY_MENTIONS.contains(&rule.rule_id()) { NO_MENTIONS } else { 0 };
        Self {
            common: parts.iter().flatten().fold(for_old_clients, |all, bit| all | bit),
            tests: parts.into_iter().filter_map(Result::err).collect(),
            actions: rule.triggers_notification().then(|| rule.actions().into()),
        }
    }
}

impl Evaluator {
    /// `known` is one that was the user's earlier, and is given back unless their rules or ignored users have changed.
    pub fn of(hs: &SyncLayer, reader: &Reader, user: &UserId, known: Option<&Arc<Self>>) -> Result<Arc<Self>> {
        let first_used = threads::first_used(reader, user)?;
        let changed = account_data::changed_at(reader, user, None, PUSH_RULES)?.max(first_used);
        let ignored = account_data::ignored_users(reader, user)?;
        let is_current = |evaluator: &Arc<Self>| evaluator.changed == changed && evaluator.ignored == ignored;
        let known = known.filter(|known| is_current(known)).cloned();
        if let Some(evaluator) = known.or_else(|| hs.push.evaluators.get(user).filter(is_current)) {
            return Ok(evaluator);
        }
        let (set, uses_threads) = (rules::load(reader, user)?, first_used.is_some());
        let for_threads = if uses_threads { rules::for_threads(reader, user)? } else { Vec::new() };
        let (mut all, place) = (Vec::from_iter(set.iter()), set.override_.len() + set.content.len());
        all.splice(place..place, for_threads.iter().map(AnyPushRuleRef::Override));
        let rules = Vec::from_iter(all.into_iter().filter(|rule| rule.enabled()).map(Rule::new));
        let evaluator = Arc::new(Self { changed, ignored, uses_threads, rules });
        hs.push.evaluators.insert(user.to_owned(), evaluator.clone());
        effort::spend(PARSING * evaluator.rules.len())?;
        Ok(evaluator)
    }

    /// When the user's subscriptions in the room of `view` last changed. Verdicts hold only until they next do.
    pub fn threads_changed_at(&self, view: &RoomView<'_>) -> Result<Option<Position>> {
        let (reader, user, room) = view.parts();
        if self.uses_threads { threads::changed_at(reader, user, room) } else { Ok(None) }
    }

    /// For two of one user's.
    pub fn judges_like(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.changed, &self.ignored) == (other.changed, &other.ignored)
    }

    /// Whether no rule tells rooms of these two sizes apart.
    pub fn counts_alike(&self, first: u32, second: u32) -> bool {
        let tells = |test: &Test| matches!(test, Test::Members(range) if range.contains(&UInt::from(first)) != range.contains(&UInt::from(second)));
        first == second || !self.rules.iter().flat_map(|rule| &rule.tests).any(tells)
    }

    pub fn actions(&self, verdict: Verdict) -> Result<Actions> {
        let actions = self.rules.get(verdict.rule as usize).and_then(|rule| rule.actions.clone());
        actions.ok_or_else(|| Error::invariant("a verdict is of other rules"))
    }

    /// The verdict on another user's event in the room of `view`, if it notifies.
    pub fn event(
        &self,
        (view, context): (&RoomView<'_>, &RoomContext),
        event: &NotifiableEvent<'_, Facts>,
    ) -> Result<Option<Verdict>> {
        let Some(facts) = event.facts().filter(|_| !self.ignored.contains(event.sender())) else { return Ok(None) };
        let (reader, user, room) = view.parts();
        let subject = Subject {
            room,
            sender: event.sender(),
            facts,
            whole: &|| effort::spend(PARSING).map_err(Error::from).and_then(|()| event.subject()),
            may_notify: &|key| Ok(event.power()?.allows_notifying(event.sender(), key)),
            display_name: &|| view.state_text(MEMBER, user.as_str(), "displayname"),
            is_subscribed: &|| event.thread().map(|root| threads::is_subscribed(reader, user, room, root)).transpose(),
        };
        self.apply(context, &subject)
    }

    /// Whether an event may notify, as far as its facts tell.
    pub fn may_notify(&self, (room, members): (&RoomId, u32), sender: &UserId, facts: &Facts) -> bool {
        fn unknown<T>() -> Result<T> {
            Err(Error::busy("The facts don't say."))
        }
        let subject = Subject {
            room,
            sender,
            facts,
            whole: &unknown,
            may_notify: &|_| unknown(),
            display_name: &unknown,
            is_subscribed: &unknown,
        };
        !matches!(self.apply(&RoomContext::with(members), &subject), Ok(None))
    }

    /// The event and what to do about it, if `standing` is an invite that notifies.
    pub fn invite(
        &self,
        hs: &weft_accounts::AccountLayer,
        reader: &Reader,
        viewer: &Viewer,
        room: &RoomId,
        standing: &Standing,
    ) -> Result<Option<(Value, Actions)>> {
        if standing.membership != weft_event::Membership::Invite
            || self.ignored.contains(&standing.sender)
            || account_data::InviteFilter::of(hs, reader, &viewer.user)?.hides(&standing.sender)?
        {
            return Ok(None);
        }
        let mut event =
            weft_store::json::loosely(weft_room::own_event::<Value>(standing, hs, reader, viewer, room)?.json().get());
        event["room_id"] = room.as_str().into();
        let subject = Subject {
            room,
            sender: &standing.sender,
            facts: &Facts::of(&event),
            whole: &|| Ok(event.clone()),
            may_notify: &|_| Ok(false),
            display_name: &|| Ok(None),
            is_subscribed: &|| Ok(None),
        };
        let verdict = self.apply(&RoomContext::with(0), &subject)?;
        verdict.map(|verdict| Ok((event, self.actions(verdict)?))).transpose()
    }

    fn apply(&self, context: &RoomContext, subject: &Subject<'_>) -> Result<Option<Verdict>> {
        let (facts, whole) = (subject.facts, LazyCell::new(subject.whole));
        let (whole, long_body) = (|| whole.as_ref().map_err(Clone::clone), OnceCell::new());
        let body = || -> Result<Option<&str>> {
            Ok(match &facts.body {
                Kept::Absent => None,
                Kept::Short(body) => Some(&**body),
                Kept::Long => whole().map(|event| long_body.get_or_init(|| body_of(event)).as_deref())?,
            })
        };
        let candidates = (0..).zip(&self.rules).filter(|(_, rule)| facts.common & rule.common == rule.common);
        'rules: for (index, rule) in candidates {
            if index % RULES_PER_READ == RULES_PER_READ - 1 {
                effort::spend(1)?;
            }
            for test in &rule.tests {
                let passes = match test {
                    Test::Body(pattern) => match body()? {
                        Some(body) => effort::spend(body.len() / BYTES_PER_READ).map(|()| pattern.matches(body))?,
                        None => false,
                    },
                    Test::Mentions(user) => match &facts.mentioned {
                        Kept::Absent => false,
                        Kept::Short(users) => users.iter().any(|mentioned| **mentioned == **user),
                        Kept::Long => mentioned_in(whole()?).any(|mentioned| mentioned == user),
                    },
                    Test::Room(room) => subject.room == room.as_str(),
                    Test::RoomLike(pattern) => {
                        pattern.matches(context.lower_case_id.get_or_init(|| subject.room.as_str().to_lowercase()))
                    }
                    Test::Sender(sender) => subject.sender == sender.as_str(),
                    Test::Field(test) => test.passes(whole()?),
                    Test::Members(range) => range.contains(&UInt::from(context.members)),
                    Test::DisplayName => match (body()?, context.display_name.get()) {
                        (None, _) => false,
                        (Some(body), Some(name)) => name.matches(body),
                        (Some(body), None) => {
                            let name = Pattern::words(&(subject.display_name)()?.unwrap_or_default());
                            context.display_name.get_or_init(|| name).matches(body)
                        }
                    },
                    Test::MayNotify(key) => (subject.may_notify)(key)?,
                    Test::Subscribed(wanted) => {
                        facts.common & RELATES != 0 && (subject.is_subscribed)()? == Some(*wanted)
                    }
                    Test::Never => false,
                };
                if !passes {
                    continue 'rules;
                }
            }
            return Ok(rule.actions.as_ref().map(|actions| Verdict { rule: index, highlights: highlights(actions) }));
        }
        Ok(None)
    }
}

//! Push rules: the defaults, the user's own, and what they make of an event.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{
    Model, Subject, Who,
    people::Open,
    probe::{
        Actions::{self, Highlight, Loud, Notify, Silent, Sound},
        DefaultRule, Place, Test,
    },
    room::{Event, MEMBER, TOMBSTONE, room_id},
    step::NOT_FOUND,
};

pub(super) const PUSH_RULES: &str = "m.push_rules";
const KINDS: [&str; 6] = ["override", "content", "postcontent", "room", "sender", "underride"];

/// In order of priority. A user's own rules of a kind come before these, but after `master`.
const DEFAULTS: [(&str, &str, Actions); 25] = [
    ("override", "master", Silent),
    ("override", "suppress_notices", Silent),
    ("override", "invite_for_me", Sound),
    ("override", "member_event", Silent),
    ("override", "is_user_mention", Loud),
    ("override", "contains_display_name", Loud),
    ("override", "is_room_mention", Highlight),
    ("override", "roomnotif", Highlight),
    ("override", "tombstone", Highlight),
    ("override", "reaction", Silent),
    ("override", "room.server_acl", Silent),
    ("override", "suppress_edits", Silent),
    ("override", "poll_response", Silent),
    ("content", "contains_user_name", Loud),
    ("postcontent", "unsubscribed_thread", Silent),
    ("postcontent", "subscribed_thread", Sound),
    ("underride", "call", Sound),
    ("underride", "encrypted_room_one_to_one", Sound),
    ("underride", "room_one_to_one", Sound),
    ("underride", "message", Notify),
    ("underride", "encrypted", Notify),
    ("underride", "poll_start_one_to_one", Sound),
    ("underride", "poll_start", Notify),
    ("underride", "poll_end_one_to_one", Sound),
    ("underride", "poll_end", Notify),
];

fn full_id(id: &str) -> String {
    match id {
        _ if id.starts_with("poll") => format!(".org.matrix.msc3930.rule.{id}"),
        _ if id.ends_with("thread") => format!(".io.element.msc4306.rule.{id}"),
        _ => format!(".m.rule.{id}"),
    }
}

impl Actions {
    pub(super) fn sounds(self) -> bool {
        matches!(self, Sound | Loud)
    }

    pub(super) fn highlights(self) -> bool {
        matches!(self, Highlight | Loud)
    }

    pub(super) fn json(self) -> Value {
        let sound = self.sounds().then(|| json!({"set_tweak": "sound"}));
        let highlight = self.highlights().then(|| json!({"set_tweak": "highlight"}));
        [(self != Silent).then(|| json!("notify")), sound, highlight].into_iter().flatten().collect()
    }

    fn written(self) -> Value {
        let mut actions = self.json();
        if self.sounds() {
            actions[1]["value"] = "default".into();
        }
        actions
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Own {
    test: Test,
    room: u8,
    sender: Who,
}

impl Own {
    pub fn new(test: Test, room: u8, sender: Who) -> Self {
        Self {
            test,
            room: if test == Test::Room { room } else { 0 },
            sender: if test == Test::Sender { sender } else { Who::Root },
        }
    }

    fn kind(self) -> &'static str {
        match self.test {
            Test::Word => "content",
            Test::Room => "room",
            Test::Sender => "sender",
            Test::Crowd | Test::Anything => "underride",
            _ => "override",
        }
    }

    fn id(self) -> String {
        match self.test {
            Test::Room => room_id(self.room),
            Test::Sender => self.sender.id(),
            test => format!("{test:?}"),
        }
    }

    fn written(self) -> Value {
        let condition = match self.test {
            Test::Word => return json!({"pattern": "lun*"}),
            Test::Room | Test::Sender => return json!({}),
            Test::Anything => return json!({"conditions": []}),
            Test::Body => json!({"kind": "event_match", "key": "content.body", "pattern": "T?a"}),
            Test::Property => json!({"kind": "event_property_is", "key": "content.x\\.flag", "value": true}),
            Test::Contains => json!({"kind": "event_property_contains", "key": "content.labels", "value": 7}),
            Test::Msgtype => json!({"kind": "event_match", "key": "content.msgtype", "pattern": "m.*ice"}),
            Test::Unknown => json!({"kind": "x.unknown"}),
            Test::Crowd => json!({"kind": "room_member_count", "is": ">2"}),
        };
        json!({"conditions": [condition]})
    }
}

#[derive(Default)]
pub(super) struct Rules {
    /// Of one kind, the first has the highest priority.
    own: Vec<(Own, Actions)>,
    /// The defaults that are switched the other way, and those that have other actions.
    switched: BTreeSet<&'static str>,
    actions: BTreeMap<&'static str, Actions>,
}

#[derive(Clone, Copy)]
enum Rule {
    Own(Own),
    Default(&'static str),
}

/// An event, and what a rule may ask about its room.
pub(super) struct Case<'a> {
    pub user: Who,
    pub room: u8,
    pub event: &'a Event,
    pub members: usize,
    pub name: Option<&'a str>,
    /// `None` if the rules for threads do not apply.
    pub subscribed: Option<bool>,
}

impl Rule {
    fn matches(self, Case { user, room, event, members, name, subscribed }: &Case<'_>) -> bool {
        let (content, kind) = (&event.content, event.kind);
        let words = || content["body"].as_str().unwrap_or_default().split([' ', '?']);
        let says = |word: &str| content["m.mentions"].is_null() && words().any(|said| said.eq_ignore_ascii_case(word));
        match self {
            Self::Own(own) => match own.test {
                Test::Body => words().any(|word| word == "tea"),
                Test::Property => content["x.flag"] == true,
                Test::Contains => content["labels"][1] == 7,
                Test::Msgtype => content["msgtype"] == "m.notice",
                Test::Unknown => false,
                Test::Word => words().any(|word| word == "Lunch"),
                Test::Room => own.room == *room,
                Test::Sender => own.sender == event.sender,
                Test::Crowd => *members > 2,
                Test::Anything => true,
            },
            Self::Default(id) => match id {
                "master" => true,
                "suppress_notices" => content["msgtype"] == "m.notice",
                "invite_for_me" => content["membership"] == "invite" && event.state_key == Some(user.id()),
                "member_event" => kind == MEMBER,
                "is_user_mention" => content["m.mentions"]["user_ids"][0].as_str().is_some_and(|id| id == user.id()),
                "contains_display_name" => name.is_some_and(says),
                "is_room_mention" => content["m.mentions"]["room"] == true && event.mighty,
                "roomnotif" => says("@room") && event.mighty,
                "tombstone" => kind == TOMBSTONE,
                "contains_user_name" => *user != Who::Guest && says(user.name()),
                "encrypted_room_one_to_one" => kind == "m.room.encrypted" && *members == 2,
                "room_one_to_one" => kind == "m.room.message" && *members == 2,
                "message" => kind == "m.room.message",
                "encrypted" => kind == "m.room.encrypted",
                "unsubscribed_thread" => *subscribed == Some(false),
                "subscribed_thread" => *subscribed == Some(true),
                "poll_response" => kind.ends_with("poll.response"),
                "poll_start_one_to_one" => kind.ends_with("poll.start") && *members == 2,
                "poll_start" => kind.ends_with("poll.start"),
                _ => false,
            },
        }
    }
}

impl Rules {
    /// Each rule of `kind`, with whether it is on and its actions.
    fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = (Rule, bool, Actions)> {
        let defaults = move |master: bool| {
            let chosen = DEFAULTS.iter().filter(move |(of, id, _)| *of == kind && (*id == "master") == master);
            chosen.map(move |(_, id, actions)| {
                (Rule::Default(id), self.switched.contains(id) == master, *self.actions.get(id).unwrap_or(actions))
            })
        };
        let own = self.own.iter().filter(move |(own, _)| own.kind() == kind);
        defaults(true).chain(own.map(|(own, actions)| (Rule::Own(*own), true, *actions))).chain(defaults(false))
    }

    /// The actions of the first rule that matches.
    pub fn apply(&self, case: &Case<'_>) -> Actions {
        let mut rules = KINDS.into_iter().flat_map(|kind| self.of_kind(kind));
        rules.find(|(rule, on, _)| *on && rule.matches(case)).map_or(Silent, |(_, _, actions)| actions)
    }

    pub fn pattern(&self) -> Value {
        let shown = |(rule, on, actions): (Rule, bool, Actions)| {
            let (mut shown, id) = match rule {
                Rule::Own(own) => (own.written(), own.id()),
                Rule::Default(id) => (json!({"default": true}), full_id(id)),
            };
            (shown["rule_id"], shown["enabled"], shown["actions"]) = (id.into(), on.into(), actions.json());
            shown
        };
        json!({"global": Value::from_iter(KINDS.map(|kind| (kind, Value::from_iter(self.of_kind(kind).map(shown)))))})
    }
}

impl Model {
    fn rules_changed(&mut self, user: Who) {
        self[user].client.data.insert((None, PUSH_RULES));
        self.stale.insert(Subject::Sync(user));
        self.touched.insert(Subject::Rules(user));
    }

    pub(super) fn set_rule(&mut self, user: Who, rule: Own, actions: Option<Actions>, place: Place) {
        let mut own = self[user].rules.own.clone();
        let old = own.iter().position(|(other, _)| *other == rule);
        own.retain(|(other, _)| *other != rule);
        let method = if actions.is_some() { "PUT" } else { "DELETE" };
        let mut ask =
            self.by(user, Open::Suspended, format!("{method} /pushrules/global/{}/{}", rule.kind(), rule.id()));
        if let Some(actions) = actions {
            ask = ask.with(rule.written());
            ask.body["actions"] = actions.written();
            let mut at = old.unwrap_or_default();
            match (place, own.iter().rposition(|(other, _)| other.kind() == rule.kind())) {
                (Place::BeforeLast, Some(last)) => (ask, at) = (ask.query("before", own[last].0.id()), last),
                (Place::AfterLast, Some(last)) => (ask, at) = (ask.query("after", own[last].0.id()), last + 1),
                (Place::AfterUnknown, _) => ask = ask.query("after", "nothing").needs(false, (400, "M_UNKNOWN")),
                _ => {}
            }
            own.insert(at, (rule, actions));
        }
        if self.ask("push_rules", ask.needs(actions.is_some() || old.is_some(), NOT_FOUND)) {
            self[user].rules.own = own;
            self.rules_changed(user);
        }
    }

    pub(super) fn edit_rule(&mut self, user: Who, rule: DefaultRule, actions: Option<Actions>) {
        let Some(&(kind, id, _)) = DEFAULTS.iter().find(|(_, id, _)| json!(rule) == *id) else { return };
        let on = self[user].rules.switched.contains(id) == (rule == DefaultRule::Master);
        let (field, value) = match actions {
            // It would notify of every change of membership, and the model does not know their order.
            Some(_) if rule == DefaultRule::Master => return,
            Some(actions) => ("actions", actions.written()),
            None => ("enabled", json!(!on)),
        };
        let line = |method| format!("{method} /pushrules/global/{kind}/{}/{field}", full_id(id));
        if self.ask("push_rules", self.by(user, Open::Suspended, line("PUT")).with(json!({field: value}))) {
            self.ask("push_rules", self.by(user, Open::Suspended, line("GET")).gives(json!({field: value})));
            let rules = &mut self[user].rules;
            rules.actions.extend(actions.map(|actions| (id, actions)));
            if actions.is_none() && !rules.switched.remove(id) {
                rules.switched.insert(id);
            }
            self.rules_changed(user);
        }
    }

    pub(super) fn inherit_rule(&mut self, user: Who, old: u8, new: u8) {
        let (own, [old, new]) = (&mut self[user].rules.own, [old, new].map(|room| Own::new(Test::Room, room, user)));
        if let Some(at) = own.iter().position(|(rule, _)| *rule == old).filter(|_| own.iter().all(|(it, _)| *it != new))
        {
            own.insert(at, (new, own[at].1));
            self.rules_changed(user);
        }
    }

    pub(super) fn look_at_rules(&mut self, user: Who) {
        self.ask("push_rules", self.by(user, Open::Suspended, "GET /pushrules/").gives(self[user].rules.pattern()));
    }
}

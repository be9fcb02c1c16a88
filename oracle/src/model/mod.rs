//! What a homeserver owes in one room, if it takes in the room's events in a known order.
//!
//! It keeps the events, the current state, and when each user came and went. All else is worked out when it is asked for.

mod derived;
mod request;
mod sight;

use std::collections::{BTreeMap, BTreeSet};

use ruma::RoomVersionId;
use serde_json::{Value, json};

pub use self::{
    derived::{MAIN, Receipt, Unread},
    request::{Owed, Route},
    sight::{Viewer, server_of},
};
use crate::{Error, Room, State, cited_ids};

pub const MEMBER: &str = "m.room.member";
pub const REDACTION: &str = "m.room.redaction";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Accepted,
    SoftFailed,
    Rejected,
}

pub struct Entry {
    pub id: String,
    pub pdu: Value,
    pub verdict: Verdict,
    pub before: State,
    pub after: State,
    /// The first redaction that had the right.
    pub redacted_by: Option<usize>,
}

impl Entry {
    /// A field that is text, or else nothing.
    pub fn text(&self, field: &str) -> &str {
        self.pdu[field].as_str().unwrap_or_default()
    }

    pub fn is_state(&self) -> bool {
        self.pdu["state_key"].is_string()
    }

    /// The model redacts only those events of which redaction keeps no content.
    pub fn content(&self) -> &Value {
        static EMPTY: std::sync::LazyLock<Value> = std::sync::LazyLock::new(|| json!({}));
        if self.redacted_by.is_some() { &EMPTY } else { &self.pdu["content"] }
    }

    /// A client finds a redaction's target in its content, in every room version.
    fn shown_content(&self) -> Value {
        let mut content = self.content().clone();
        if let Some(target) = self.redacts().filter(|_| self.redacted_by.is_none()) {
            content["redacts"] = target.into();
        }
        content
    }

    fn redacts(&self) -> Option<&str> {
        let target = self.pdu["redacts"].as_str().or(self.pdu["content"]["redacts"].as_str());
        target.filter(|_| self.text("type") == REDACTION)
    }
}

/// The room as someone last stopped being joined.
struct Departure {
    /// How many events it had.
    end: usize,
    state: State,
    forgotten: bool,
}

/// Events are named by their place in [`Self::events`].
pub struct Model {
    pub id: String,
    pub version: u32,
    pub events: Vec<Entry>,
    /// The forward extremities.
    pub tips: BTreeSet<usize>,
    pub current: State,
    pub receipts: BTreeMap<Receipt, usize>,
    oracle: Room,
    places: BTreeMap<String, usize>,
    departures: BTreeMap<String, Departure>,
    /// For each user who is joined, the event with which they became so.
    arrivals: BTreeMap<String, usize>,
}

impl Model {
    pub fn new(id: String, version: u32) -> Result<Self, Error> {
        let oracle = Room::new(&RoomVersionId::try_from(version.to_string()).map_err(Error::from)?)?;
        let (events, tips, current, receipts, places, departures, arrivals) = Default::default();
        Ok(Self { id, version, events, tips, current, receipts, oracle, places, departures, arrivals })
    }

    /// Takes in an event whose signatures are sound, after all that it cites.
    pub fn take(&mut self, id: &str, pdu: Value) -> Result<Verdict, Error> {
        let known = self.oracle.add_as(id, &serde_json::from_value(pdu.clone()).map_err(Error::from)?, true)?;
        let [before, after] = [self.oracle.state_before(&known)?, self.oracle.state_after(&known)?].map(State::clone);
        let verdict = if self.oracle.is_rejected(&known)? {
            Verdict::Rejected
        } else if self.is_unendorsed(&pdu["content"]) {
            Verdict::SoftFailed
        } else if before == self.current || self.oracle.is_allowed_by(&known, &self.current)? {
            Verdict::Accepted
        } else {
            Verdict::SoftFailed
        };
        let place = self.events.len();
        self.places.insert(id.to_owned(), place);
        self.events.push(Entry { id: id.to_owned(), pdu, verdict, before, after, redacted_by: None });
        if verdict == Verdict::Accepted {
            self.extend(place)?;
        }
        for redaction in 0..=place {
            if let Some(target) = self.redacted_with(redaction) {
                self.events[target].redacted_by.get_or_insert(redaction);
            }
        }
        Ok(verdict)
    }

    /// Makes an accepted event an extremity, in place of those that it follows directly or through refused events.
    fn extend(&mut self, place: usize) -> Result<(), Error> {
        let mut followed = self.cited(place, "prev_events");
        while let Some(parent) = followed.pop() {
            self.tips.remove(&parent);
            if self.events[parent].verdict != Verdict::Accepted {
                followed.extend(self.cited(parent, "prev_events"));
            }
        }
        self.tips.insert(place);
        let merged = self.resolve(&self.tips)?;
        let old = std::mem::replace(&mut self.current, merged);
        let joined = self.members(&self.current, &["join"]);
        for user in &self.members(&old, &["join"]) - &joined {
            // Someone whom a merge puts out was never in the room with the event that brought the merge.
            let is_cause = self.holder(&self.current, MEMBER, &user) == Some(place);
            let (end, state) = if is_cause { (place + 1, self.current.clone()) } else { (place, old.clone()) };
            self.arrivals.remove(&user);
            self.departures.insert(user, Departure { end, state, forgotten: false });
        }
        for user in joined {
            self.arrivals.entry(user).or_insert(place);
        }
        Ok(())
    }

    /// The event that `redaction` removes. A server answers for its own users' events, and others' need power.
    pub fn redacted_with(&self, redaction: usize) -> Option<usize> {
        let entry = Some(&self.events[redaction]).filter(|entry| entry.verdict == Verdict::Accepted)?;
        let place = self.place(entry.redacts()?)?;
        let (sender, target) = (entry.text("sender"), &self.events[place]);
        let may = server_of(sender) == server_of(target.text("sender")) || self.may_redact(&entry.before, sender);
        (may && place > 0).then_some(place)
    }

    /// Whether it is in the timeline. A redaction that has no right to its target is not.
    pub fn is_logged(&self, place: usize) -> bool {
        let entry = &self.events[place];
        let stands = |target| match self.place(target) {
            Some(_) => self.redacted_with(place).is_some(),
            None => self.may_redact(&entry.before, entry.text("sender")),
        };
        entry.verdict == Verdict::Accepted && entry.redacts().is_none_or(stands)
    }

    pub fn resolve(&self, places: &BTreeSet<usize>) -> Result<State, Error> {
        self.oracle.resolve(&Vec::from_iter(places.iter().map(|place| &self.events[*place].after)))
    }

    pub fn place(&self, id: &str) -> Option<usize> {
        self.places.get(id).copied()
    }

    pub fn ids(&self, places: impl IntoIterator<Item = usize>) -> Vec<String> {
        places.into_iter().map(|place| self.events[place].id.clone()).collect()
    }

    /// What an event names in `field`, which is `prev_events` or `auth_events`.
    pub fn cited(&self, place: usize, field: &str) -> Vec<usize> {
        cited_ids(&self.events[place].pdu[field]).filter_map(|id| self.place(id)).collect()
    }

    /// All that `from` lead to through `field`, without themselves unless one leads to another.
    pub fn closure(&self, from: impl IntoIterator<Item = usize>, field: &str) -> BTreeSet<usize> {
        let (mut stack, mut found) = (Vec::from_iter(from), BTreeSet::new());
        while let Some(place) = stack.pop() {
            stack.extend(self.cited(place, field).into_iter().filter(|cited| found.insert(*cited)));
        }
        found
    }

    pub fn holder(&self, state: &State, kind: &str, key: &str) -> Option<usize> {
        self.place(state.get(&(kind.to_owned(), key.to_owned()))?.as_str())
    }

    pub fn holders(&self, state: &State) -> BTreeSet<usize> {
        state.values().filter_map(|id| self.place(id.as_str())).collect()
    }

    /// The content in a slot, or null.
    pub fn said(&self, state: &State, kind: &str, key: &str) -> &Value {
        self.holder(state, kind, key).map_or(&Value::Null, |place| self.events[place].content())
    }

    pub fn membership(&self, state: &State, user: &str) -> Option<&str> {
        self.said(state, MEMBER, user)["membership"].as_str()
    }

    pub fn is_joined(&self, user: &str) -> bool {
        self.arrivals.contains_key(user)
    }

    /// Since which event `user` has been joined.
    pub fn arrival(&self, user: &str) -> Option<usize> {
        self.arrivals.get(user).copied()
    }

    pub fn members(&self, state: &State, memberships: &[&str]) -> BTreeSet<String> {
        let users = state.keys().filter(|(kind, _)| kind == MEMBER).map(|(_, user)| user);
        users.filter(|user| self.membership(state, user).is_some_and(|it| memberships.contains(&it))).cloned().collect()
    }

    pub fn forget(&mut self, user: &str) {
        self.departures.get_mut(user).into_iter().for_each(|departure| departure.forgotten = true);
    }

    /// Whether the room has a policy server that won't sign. The model's refuses notices.
    fn is_unendorsed(&self, content: &Value) -> bool {
        let server = self.said(&self.current, "m.room.policy", "")["via"].as_str();
        server.is_some_and(|server| self.has_member_on(server)) && content["msgtype"] == "m.notice"
    }

    fn level(&self, state: &State, user: &str) -> i64 {
        let levels = self.said(state, "m.room.power_levels", "");
        if self.version >= 12 && self.events[0].text("sender") == user {
            return i64::MAX;
        }
        levels["users"][user].as_i64().or(levels["users_default"].as_i64()).unwrap_or(0)
    }

    fn may_redact(&self, state: &State, user: &str) -> bool {
        self.level(state, user) >= self.said(state, "m.room.power_levels", "")["redact"].as_i64().unwrap_or(50)
    }
}

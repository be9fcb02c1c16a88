//! What each user and each server may see.

use serde_json::{Value, json};

use super::{MEMBER, Model};
use crate::State;

#[derive(Clone, Copy)]
pub struct Viewer<'a> {
    pub user: &'a str,
    pub ignored: Option<&'a str>,
}

impl<'a> Viewer<'a> {
    pub fn new(user: &'a str) -> Self {
        Self { user, ignored: None }
    }
}

pub fn server_of(user: &str) -> &str {
    user.split_once(':').unwrap_or_default().1
}

/// `*` stands for any text, and `?` for one character.
fn matches(glob: &[u8], name: &[u8]) -> bool {
    match (glob, name) {
        ([b'*', rest @ ..], _) => (0..=name.len()).any(|skipped| matches(rest, &name[skipped..])),
        ([wanted, rest @ ..], [first, more @ ..]) => (*wanted == b'?' || wanted == first) && matches(rest, more),
        _ => glob.is_empty() && name.is_empty(),
    }
}

impl Model {
    fn visibility(&self, state: &State) -> &str {
        self.said(state, "m.room.history_visibility", "")["history_visibility"].as_str().unwrap_or("shared")
    }

    /// How many of the events lie within the reach of `user`, and the state that they are given. `None` for an outsider.
    pub fn reach(&self, user: &str) -> Option<(usize, &State)> {
        match self.departures.get(user).filter(|departure| !departure.forgotten) {
            Some(departure) if !self.is_joined(user) => Some((departure.end, &departure.state)),
            _ if self.is_joined(user) || self.is_open() => Some((self.events.len(), &self.current)),
            _ => None,
        }
    }

    /// Whether outsiders may look in.
    pub fn is_open(&self) -> bool {
        self.visibility(&self.current) == "world_readable"
    }

    /// The spec's rules of history visibility. An event that changes the answer is seen if either side allows it.
    pub fn may_see(&self, user: &str, place: usize) -> bool {
        let entry = &self.events[place];
        let left_later = self.departures.get(user).is_some_and(|left| place < left.end && !left.forgotten);
        let allows = |state| match (self.visibility(state), self.membership(state, user)) {
            ("world_readable", _) | (_, Some("join")) | ("invited", Some("invite")) => true,
            ("invited" | "joined", _) => false,
            _ => self.is_joined(user) || left_later,
        };
        let ends_invite = entry.pdu["state_key"] == user
            && entry.text("type") == MEMBER
            && self.membership(&entry.before, user) == Some("invite");
        allows(&entry.before) || allows(&entry.after) || ends_invite
    }

    pub fn shows(&self, viewer: Viewer<'_>, place: usize) -> bool {
        let entry = &self.events[place];
        self.is_logged(place)
            && self.reach(viewer.user).is_some_and(|(end, _)| place < end)
            && (entry.is_state() || viewer.ignored != Some(entry.text("sender")))
            && self.may_see(viewer.user, place)
    }

    /// The events from `start` on that `viewer` pages through.
    pub fn timeline(&self, viewer: Viewer<'_>, start: usize) -> Vec<usize> {
        (start..self.events.len()).filter(|place| self.shows(viewer, *place)).collect()
    }

    /// An event as `viewer` is shown it, with other events named by their IDs.
    pub fn shown(&self, viewer: Viewer<'_>, place: usize) -> Value {
        let entry = &self.events[place];
        let replaced =
            entry.pdu["state_key"].as_str().and_then(|key| self.holder(&entry.before, entry.text("type"), key));
        json!({
            "event_id": entry.id, "type": entry.pdu["type"], "sender": entry.pdu["sender"],
            "state_key": entry.pdu["state_key"], "content": entry.shown_content(),
            "prev_content": replaced.map(|replaced| self.events[replaced].content()),
            "prev_sender": replaced.map(|replaced| self.events[replaced].text("sender")),
            "replaces_state": replaced.map(|replaced| &self.events[replaced].id),
            "redacted_because": entry.redacted_by.map(|redaction| &self.events[redaction].id),
            "membership": self.membership(&entry.after, viewer.user).unwrap_or("leave"),
            "bundle": self.bundle(viewer, place),
        })
    }

    /// Whether `user` may have the room's summary. If it is restricted, they may be `vouched` for.
    pub fn has_summary_for(&self, user: &str, vouched: bool) -> bool {
        let may_enter = match self.said(&self.current, "m.room.join_rules", "")["join_rule"].as_str() {
            Some("public") => true,
            Some("knock") => self.version >= 7,
            Some("restricted") => self.version >= 8 && vouched,
            Some("knock_restricted") => self.version >= 10,
            _ => false,
        };
        match self.membership(&self.current, user) {
            Some("join" | "invite") => true,
            Some("ban") => false,
            _ => may_enter || self.is_open(),
        }
    }

    /// Whether the room's ACL lets `server` take part.
    pub fn admits(&self, server: &str) -> bool {
        let acl = self.said(&self.current, "m.room.server_acl", "");
        let names = |list: &str| {
            let mut globs = acl[list].as_array().into_iter().flatten().filter_map(Value::as_str);
            globs.any(|glob| matches(glob.as_bytes(), server.as_bytes()))
        };
        acl.is_null() || names("allow") && !names("deny")
    }

    pub fn has_member_on(&self, server: &str) -> bool {
        self.arrivals.keys().any(|user| server_of(user) == server)
    }

    /// Whether history visibility lets a server that is in the room have an event whole.
    pub fn server_may_see(&self, server: &str, place: usize) -> bool {
        let entry = &self.events[place];
        let has = |memberships| self.members(&entry.after, memberships).iter().any(|user| server_of(user) == server);
        let allows = |state| match self.visibility(state) {
            "joined" => has(&["join"]),
            "invited" => has(&["join", "invite"]),
            _ => true,
        };
        ["sender", "state_key"].iter().any(|field| server_of(entry.text(field)) == server)
            || allows(&entry.before)
            || allows(&entry.after)
    }
}

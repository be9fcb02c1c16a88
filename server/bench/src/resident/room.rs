//! A public room with a linear history of signed events.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use ruma::signatures::reference_hash;
use serde_json::{
    Value, json,
    value::{RawValue, to_raw_value},
};

use super::signer::{RULES, Signer, VERSION, now_ms};

const CREATE: &str = "m.room.create";
const JOIN_RULES: &str = "m.room.join_rules";
const MEMBER: &str = "m.room.member";
const POWER_LEVELS: &str = "m.room.power_levels";

struct Event {
    json: Box<RawValue>,
    auth_events: Vec<String>,
}

#[derive(Default)]
pub struct Room {
    pub id: String,
    /// The newest event. It is a message, so the state before it is the current state.
    pub tip: String,
    events: BTreeMap<String, Event>,
    state: BTreeMap<(&'static str, String), String>,
}

impl Room {
    /// Every fifth member is on one of `dead`, and the rest are on `host`. The power levels are from the first of `dead`,
    /// so that nobody can join without that server's key.
    pub fn new(host: &Signer, dead: &[Signer], members: usize) -> Result<Self> {
        let mut room = Self { id: format!("!old:{}", host.name), ..Self::default() };
        let gone = dead.first().context("the room needs a dead server")?;
        let (owner, moderator) = (format!("@owner:{}", host.name), format!("@moderator:{}", gone.name));
        let users = json!({&owner: 100, &moderator: 100});
        room.add(host, &owner, CREATE, Some(""), json!({"room_version": VERSION}))?;
        room.join(host, &owner)?;
        room.add(host, &owner, POWER_LEVELS, Some(""), json!({"users": users}))?;
        room.add(host, &owner, JOIN_RULES, Some(""), json!({"join_rule": "public"}))?;
        room.add(host, &owner, "m.room.history_visibility", Some(""), json!({"history_visibility": "shared"}))?;
        room.add(host, &owner, "m.room.name", Some(""), json!({"name": "An old room"}))?;
        room.join(gone, &moderator)?;
        room.add(gone, &moderator, POWER_LEVELS, Some(""), json!({"users": users, "kick": 60}))?;
        for number in 2..members {
            let server = if number % 5 == 0 { &dead[number / 5 % dead.len()] } else { host };
            room.join(server, &format!("@user{number}:{}", server.name))?;
        }
        room.add(host, &owner, "m.room.message", None, json!({"msgtype": "m.text", "body": "Welcome"}))?;
        Ok(room)
    }

    fn join(&mut self, server: &Signer, user: &str) -> Result<()> {
        let number = self.events.len();
        let avatar = format!("mxc://{}/{number:024}", server.name);
        let content = json!({"membership": "join", "displayname": format!("User {number}"), "avatar_url": avatar});
        self.add(server, user, MEMBER, Some(user), content)
    }

    fn add(
        &mut self,
        server: &Signer,
        sender: &str,
        kind: &'static str,
        key: Option<&str>,
        content: Value,
    ) -> Result<()> {
        let event = server.seal(self.template(sender, kind, key, content))?;
        self.tip = format!("${}", reference_hash(&event, &RULES)?);
        let event = Event { json: to_raw_value(&event)?, auth_events: self.auth_events(sender, kind) };
        self.events.insert(self.tip.clone(), event);
        self.state.extend(key.map(|key| ((kind, key.to_owned()), self.tip.clone())));
        Ok(())
    }

    fn auth_events(&self, sender: &str, kind: &str) -> Vec<String> {
        let for_join = (kind == MEMBER).then_some((JOIN_RULES, ""));
        let slots = [(CREATE, ""), (POWER_LEVELS, ""), (MEMBER, sender)].into_iter().chain(for_join);
        slots.filter_map(|(kind, key)| self.state.get(&(kind, key.to_owned())).cloned()).collect()
    }

    fn template(&self, sender: &str, kind: &str, key: Option<&str>, content: Value) -> Value {
        let mut event = json!({
            "room_id": self.id,
            "sender": sender,
            "type": kind,
            "content": content,
            "origin_server_ts": now_ms(),
            "depth": self.events.len() + 1,
            "prev_events": Vec::from_iter((kind != CREATE).then_some(&self.tip)),
            "auth_events": self.auth_events(sender, kind),
        });
        if let Some(key) = key {
            event["state_key"] = key.into();
        }
        event
    }

    pub fn join_template(&self, user: &str) -> Value {
        self.template(user, MEMBER, Some(user), json!({"membership": "join"}))
    }

    pub fn members(&self) -> impl Iterator<Item = &str> {
        self.state.keys().filter(|(kind, _)| *kind == MEMBER).map(|(_, user)| user.as_str())
    }

    /// The IDs of the current state, and of its auth chain.
    pub fn state(&self, omit_members: bool) -> (Vec<&str>, Vec<&str>) {
        let kept = self.state.iter().filter(|((kind, _), _)| !omit_members || *kind != MEMBER);
        let state: Vec<&str> = kept.map(|(_, id)| id.as_str()).collect();
        let (mut chain, mut unread) = (BTreeSet::new(), state.clone());
        while let Some(id) = unread.pop() {
            unread.extend(self.events[id].auth_events.iter().map(String::as_str).filter(|id| chain.insert(*id)));
        }
        (state, chain.into_iter().collect())
    }

    /// Those of `ids` that the room has, as a JSON array.
    pub fn pdus(&self, ids: &[&str]) -> Result<Box<RawValue>> {
        Ok(to_raw_value(&Vec::from_iter(ids.iter().filter_map(|id| Some(&self.events.get(*id)?.json))))?)
    }

    pub fn has(&self, id: &str) -> bool {
        self.events.contains_key(id)
    }
}

//! Which requests a room must grant, and the events that they make.

use std::collections::BTreeSet;

use ruma::UserId;
use ruma_state_res::auth_types_for_event;
use serde_json::{Value, json, value::to_raw_value};

use super::{MEMBER, Model, REDACTION, server_of};
use crate::{Act, Error, State, event::Event, rules};

/// How an event is asked for. Kicking and unbanning have conditions beyond the room's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Plain,
    Kick,
    Unban,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owed {
    /// Success, and one new event.
    Event,
    /// Success, with or without an event, since the membership is what was asked for already.
    Repeat,
    /// Success, and no event.
    Nothing,
    /// One of these statuses, and no event.
    Refusal(&'static [u16]),
}

impl Model {
    /// The events of `state` that `act` must cite.
    pub fn grounds(&self, act: &Act, state: &State) -> Result<BTreeSet<usize>, Error> {
        let sender = <&UserId>::try_from(act.sender.as_str()).map_err(Error::from)?;
        let (content, rules) = (to_raw_value(&act.content).map_err(Error::from)?, &self.oracle.rules.authorization);
        let slots = auth_types_for_event(&act.kind.into(), sender, act.state_key.as_deref(), &content, rules);
        Ok(slots.map_err(Error)?.iter().filter_map(|(kind, key)| self.holder(state, &kind.to_string(), key)).collect())
    }

    /// `act` as an event that has yet to be signed.
    pub fn write(&self, act: &Act, parents: &BTreeSet<usize>, grounds: &BTreeSet<usize>, ts: u64) -> Value {
        let depth = parents.iter().filter_map(|parent| self.events[*parent].pdu["depth"].as_u64()).max();
        let mut event = json!({
            "type": act.kind, "room_id": self.id, "sender": act.sender, "content": act.content, "origin_server_ts": ts,
            "depth": depth.unwrap_or(0) + 1,
            "prev_events": self.ids(parents.iter().copied()), "auth_events": self.ids(grounds.iter().copied()),
        });
        if let Some(key) = &act.state_key {
            event["state_key"] = json!(key);
        }
        if act.kind == REDACTION && self.version < 11 {
            event["redacts"] = std::mem::replace(&mut event["content"], json!({}))["redacts"].take();
        }
        event
    }

    /// Whether the room's rules allow `act` now.
    pub fn allows(&self, act: &Act) -> Result<bool, Error> {
        let pdu = serde_json::from_value(self.write(act, &self.tips, &BTreeSet::new(), 0)).map_err(Error::from)?;
        let event = Event::named(&format!("$unsent:{}", server_of(&act.sender)), &pdu)?;
        Ok(rules::allows(&event, &self.oracle.read(&event, &self.current), &self.oracle.rules.authorization))
    }

    /// The rooms whose members may join, if the join of `user` needs someone to vouch for it.
    pub fn gateways(&self, user: &str) -> Option<Vec<&str>> {
        let rules = self.said(&self.current, "m.room.join_rules", "");
        let since = match rules["join_rule"].as_str()? {
            "restricted" => 8,
            "knock_restricted" => 10,
            _ => return None,
        };
        let is_let_in = matches!(self.membership(&self.current, user), Some("join" | "invite"));
        let allowed = rules["allow"].as_array().into_iter().flatten().filter_map(|entry| entry["room_id"].as_str());
        (self.version >= since && !is_let_in).then(|| allowed.collect())
    }

    /// What a client that asks for `act` is owed.
    pub fn owed(&self, act: &Act, route: Route) -> Result<Owed, Error> {
        let key = act.state_key.as_deref();
        let held = key.filter(|_| act.kind == MEMBER).and_then(|user| self.membership(&self.current, user));
        let is_out = matches!(held, None | Some("leave"));
        if act.content["membership"] == "leave" && key == Some(&act.sender) && is_out && route == Route::Plain {
            return Ok(Owed::Refusal(&[200, 403]));
        }
        let fits = match route {
            Route::Plain => true,
            Route::Kick => matches!(held, Some("join" | "invite" | "knock")),
            Route::Unban => held == Some("ban"),
        };
        if !fits || !self.allows(act)? || self.is_unendorsed(&act.content) {
            // To rank a room's creator is a mistake in the content as well.
            return Ok(Owed::Refusal(if act.kind == "m.room.power_levels" { &[400, 403] } else { &[403] }));
        }
        if let Some(target) = act.content["redacts"].as_str().and_then(|id| self.place(id)) {
            let is_own = self.events[target].text("sender") == act.sender;
            if target == 0 || !is_own && !self.may_redact(&self.current, &act.sender) {
                return Ok(Owed::Refusal(&[403]));
            }
        }
        let holder = key.and_then(|key| self.holder(&self.current, act.kind, key)).map(|place| &self.events[place]);
        Ok(match holder.filter(|holder| holder.text("sender") == act.sender) {
            _ if self.is_bad_relation(act) => Owed::Refusal(&[400]),
            Some(_) if held.is_some() && act.content == json!({"membership": held}) => Owed::Repeat,
            Some(holder) if *holder.content() == act.content => Owed::Nothing,
            _ => Owed::Event,
        })
    }

    /// A thread can't start from an event that relates to another, and nobody reacts twice in one way.
    fn is_bad_relation(&self, act: &Act) -> bool {
        let relation = &act.content["m.relates_to"];
        let Some(parent) = relation["event_id"].as_str().and_then(|id| self.place(id)) else { return false };
        let repeats = |child: usize| {
            let child = &self.events[child];
            child.text("sender") == act.sender && child.content()["m.relates_to"] == *relation
        };
        match relation["rel_type"].as_str() {
            Some("m.thread") => self.relation(parent).is_some(),
            Some("m.annotation") => self.children(parent).into_iter().any(repeats),
            _ => false,
        }
    }
}

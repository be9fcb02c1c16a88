//! A daemon's room as a [`Peer`] knows it: the whole DAG, with its states from the oracle.

use std::collections::{BTreeMap, BTreeSet};

use ruma::{EventId, state_res::auth_types_for_event};
use serde_json::{Value, json, value::to_raw_value};
use weft_oracle::{State, citations, cited_ids};
use weft_store::version;

use super::{Daemon, Event, Peer, encoded, peer::now_ms};

pub struct PeerRoom<'a> {
    pub id: String,
    pub version: String,
    /// The user who joined, and the event by which they did.
    pub user: String,
    pub join: String,
    peer: &'a Peer,
    daemon: &'a Daemon,
    oracle: weft_oracle::Room,
    events: BTreeMap<String, Value>,
}

/// The strings in a JSON list.
pub fn strings(list: &Value) -> BTreeSet<String> {
    list.as_array().unwrap().iter().map(|item| item.as_str().unwrap().to_owned()).collect()
}

impl Peer {
    /// Joins the peer's user `name` to a room of `daemon`, by `make_join` and `send_join`.
    #[track_caller]
    pub fn join<'a>(&'a self, daemon: &'a Daemon, room: &str, name: &str) -> PeerRoom<'a> {
        let (user, versions) = (self.user(name), version::SUPPORTED.map(|version| format!("ver={version}")).join("&"));
        let mut made = self.get(daemon, &format!("/v1/make_join/{}/{}?{versions}", encoded(room), encoded(&user))).ok();
        let version = made["room_version"].as_str().unwrap().to_owned();
        let join = self.sign(&version, made["event"].take());
        self.call(daemon, "PUT", &format!("/v2/send_join/{}/{}", encoded(room), encoded(&join.id)), join.json).ok();
        let oracle = weft_oracle::Room::new(&version.parse().unwrap()).unwrap();
        let events = BTreeMap::new();
        PeerRoom { id: room.to_owned(), version, user, join: join.id, peer: self, daemon, oracle, events }
    }
}

impl PeerRoom<'_> {
    /// The PDU `id`. What the peer lacks of it and its ancestors, it fetches from the daemon.
    #[track_caller]
    pub fn learn(&mut self, id: &str) -> Value {
        if !self.events.contains_key(id) {
            let pdu = self.peer.get(self.daemon, &format!("/v1/event/{}", encoded(id))).ok()["pdus"][0].take();
            for parent in cited_ids(&pdu["prev_events"]) {
                self.learn(parent);
            }
            assert_eq!(self.remember(pdu), id);
        }
        self.events[id].clone()
    }

    /// Adds a PDU whose ancestors are known, and gives its ID.
    fn remember(&mut self, pdu: Value) -> String {
        let id = self.oracle.add(&serde_json::from_value(pdu.clone()).unwrap()).unwrap().to_string();
        self.events.insert(id.clone(), pdu);
        id
    }

    /// The oracle's resolution of the states after `tips`.
    #[track_caller]
    pub fn state(&mut self, tips: &[&str]) -> State {
        tips.iter().for_each(|tip| drop(self.learn(tip)));
        let after = |tip: &&str| self.oracle.state_after(<&EventId>::try_from(*tip).unwrap()).unwrap();
        self.oracle.resolve(&tips.iter().map(after).collect::<Vec<_>>()).unwrap()
    }

    /// Signs an event after `parents`, without sending it. `fields` has its `type` and `content`, and whatever else
    /// should differ from an honest event that the joined user sends now.
    #[track_caller]
    pub fn event(&mut self, parents: &[&str], fields: Value) -> Event {
        let state = self.state(parents);
        let deepest = parents.iter().filter_map(|parent| self.events[*parent]["depth"].as_u64()).max().unwrap();
        let rules = version::rules(&self.version.parse().unwrap()).unwrap();
        let in_pairs = rules.event_format.require_event_id;
        let mut event = json!({
            "room_id": self.id,
            "sender": self.user,
            "origin_server_ts": now_ms(),
            "prev_events": citations(parents, in_pairs),
            "depth": deepest + 1,
        });
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        if event["auth_events"].is_null() {
            let slots = auth_types_for_event(
                &event["type"].as_str().unwrap().into(),
                event["sender"].as_str().unwrap().try_into().unwrap(),
                event["state_key"].as_str(),
                &to_raw_value(&event["content"]).unwrap(),
                &rules.authorization,
            );
            let cited = slots.unwrap().into_iter().filter_map(|(kind, key)| state.get(&(kind.to_string(), key)));
            event["auth_events"] = citations(cited, in_pairs);
        }
        let event = self.peer.sign(&self.version, event);
        self.remember(event.json.clone());
        event
    }

    #[track_caller]
    pub fn message(&mut self, parents: &[&str], body: &str) -> Event {
        self.event(parents, json!({"type": "m.room.message", "content": {"msgtype": "m.text", "body": body}}))
    }

    /// Pushes `events` in one transaction, whose answer must have an error for none of them.
    #[track_caller]
    pub fn push(&self, events: &[&Event]) {
        let results = self.peer.push(self.daemon, events, &[]).ok();
        events.iter().for_each(|event| assert_eq!(results["pdus"][&event.id], json!({}), "{results}"));
    }
}

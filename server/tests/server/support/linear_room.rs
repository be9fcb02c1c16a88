//! A room that a [`Peer`] hosts. Its history is a line, and it takes whatever it is given, allowed or not.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex, MutexGuard},
};

use ruma::state_res::auth_types_for_event;
use serde_json::{Value, json, value::to_raw_value};
use weft_event::Unverified;
use weft_store::version;

use super::{Event, Peer, now_ms, peer::Heard, strings};

const VERSION: &str = "10";

type State = BTreeMap<(String, String), String>;

#[derive(Default)]
pub struct Dag {
    id: String,
    /// Oldest first, each with the state before it.
    events: Vec<(Event, State)>,
    state: State,
    tips: BTreeSet<String>,
    /// Whether a join is answered without the members.
    pub omits_members: bool,
    /// Whether requests for a state fail.
    pub withholds_state: bool,
    /// Whether the events that it is sent are dropped.
    pub is_deaf: bool,
}

#[derive(Clone)]
pub struct LinearRoom {
    pub id: String,
    dag: Arc<Mutex<Dag>>,
}

fn identified(json: &Value) -> Event {
    let rules = version::rules(&VERSION.parse().unwrap()).unwrap();
    let id = Unverified::parse(&to_raw_value(json).unwrap(), &rules).unwrap().claims().id.to_string();
    Event { id, json: json.clone() }
}

impl Dag {
    fn take(&mut self, event: Event) {
        if self.find(&event.id).is_some() {
            return;
        }
        self.events.push((event.clone(), self.state.clone()));
        if let Some(key) = event.json["state_key"].as_str() {
            self.state.insert((event.json["type"].as_str().unwrap().to_owned(), key.to_owned()), event.id.clone());
        }
        self.tips = &self.tips - &strings(&event.json["prev_events"]);
        self.tips.insert(event.id);
    }

    fn find(&self, id: &str) -> Option<&(Event, State)> {
        self.events.iter().find(|(event, _)| event.id == id)
    }

    fn template(&self, sender: &str, kind: &str, key: Option<&str>, content: Value) -> Value {
        let rules = version::rules(&VERSION.parse().unwrap()).unwrap().authorization;
        let slots = auth_types_for_event(
            &kind.into(),
            sender.try_into().unwrap(),
            key,
            &to_raw_value(&content).unwrap(),
            &rules,
        );
        let cited = slots.unwrap().into_iter().filter_map(|(kind, key)| self.state.get(&(kind.to_string(), key)));
        let mut event = json!({
            "room_id": self.id, "sender": sender, "type": kind, "content": content, "origin_server_ts": now_ms(),
            "prev_events": self.tips, "auth_events": Vec::from_iter(cited), "depth": self.events.len() + 1,
        });
        key.into_iter().for_each(|key| event["state_key"] = key.into());
        event
    }

    /// `from` and all that its `links` lead to, newest first and not past `stop`.
    fn closure(&self, mut from: BTreeSet<String>, links: &str, stop: &BTreeSet<String>) -> Vec<&Event> {
        let mut found = Vec::new();
        for (event, _) in self.events.iter().rev() {
            if from.contains(&event.id) && !stop.contains(&event.id) {
                from.extend(strings(&event.json[links]));
                found.push(event);
            }
        }
        found
    }

    /// The events of `state`, and its auth chain.
    fn with_chain(&self, state: &State) -> [Vec<&Event>; 2] {
        let events = Vec::from_iter(state.values().map(|id| &self.find(id).unwrap().0));
        let cited = events.iter().flat_map(|event| strings(&event.json["auth_events"])).collect();
        [events, self.closure(cited, "auth_events", &BTreeSet::new())]
    }

    fn answer(&mut self, heard: &Heard) -> Option<Value> {
        let (path, query) = heard.path.split_once('?').unwrap_or((&heard.path, ""));
        let parts: Vec<_> = path.split('/').skip(4).collect();
        let asked = |name: &str| Vec::from_iter(query.split('&').filter_map(|pair| pair.strip_prefix(name)));
        let whole = |events: Vec<&Event>| Vec::from_iter(events.into_iter().map(|event| event.json.clone()));
        let ids = |events: Vec<&Event>| Vec::from_iter(events.into_iter().map(|event| event.id.clone()));
        let pdus = |pdus| json!({"origin": "origin.test", "origin_server_ts": 0, "pdus": pdus});
        Some(match parts[..] {
            [made @ ("make_join" | "make_leave"), _, user] => {
                let content = json!({"membership": made.strip_prefix("make_")});
                json!({"room_version": VERSION, "event": self.template(user, "m.room.member", Some(user), content)})
            }
            ["send_join", ..] => {
                let mut state = self.state.clone();
                state.retain(|(kind, _), _| !self.omits_members || kind != "m.room.member");
                self.take(identified(&heard.json));
                let [state, chain] = self.with_chain(&state).map(whole);
                let servers = [self.id.split_once(':')?.1];
                json!({"state": state, "auth_chain": chain, "members_omitted": self.omits_members, "servers_in_room": servers})
            }
            ["send", _] => {
                for pdu in heard.json["pdus"].as_array().into_iter().flatten() {
                    if !self.is_deaf && pdu["room_id"] == self.id {
                        self.take(identified(pdu));
                    }
                }
                json!({"pdus": {}})
            }
            ["state_ids", _] => {
                let [state, chain] = self.with_chain(&self.find(asked("event_id=").first()?)?.1).map(ids);
                json!({"pdu_ids": state, "auth_chain_ids": chain})
            }
            ["state", _] => {
                let [state, chain] = self.with_chain(&self.find(asked("event_id=").first()?)?.1).map(whole);
                json!({"pdus": state, "auth_chain": chain})
            }
            ["event", id] => pdus(whole(vec![&self.find(id)?.0])),
            ["event_auth", _, id] => {
                let cited = strings(&self.find(id)?.0.json["auth_events"]);
                json!({"auth_chain": whole(self.closure(cited, "auth_events", &BTreeSet::new()))})
            }
            ["backfill", _] => {
                let from = asked("v=").into_iter().map(str::to_owned).collect();
                pdus(whole(self.closure(from, "prev_events", &BTreeSet::new())))
            }
            ["get_missing_events", _] => {
                let (latest, earliest) =
                    (strings(&heard.json["latest_events"]), strings(&heard.json["earliest_events"]));
                let mut events = self.closure(latest.clone(), "prev_events", &earliest);
                events.retain(|event| !latest.contains(&event.id));
                json!({"events": whole(events)})
            }
            _ => return None,
        })
    }
}

impl LinearRoom {
    /// A public room of the user `alice` of `host`.
    pub fn create(host: &Peer) -> Self {
        let (room, alice) = (Self::serve(host, &format!("!hosted:{}", host.name), &[]), host.user("alice"));
        room.set(host, "alice", "m.room.create", "", json!({"creator": alice, "room_version": VERSION}));
        room.join(host, "alice");
        room.set(host, "alice", "m.room.power_levels", "", json!({"users": {&alice: 100}}));
        room.set(host, "alice", "m.room.join_rules", "", json!({"join_rule": "public"}));
        room
    }

    /// Has `host` answer for the room that `events` make.
    pub fn serve(host: &Peer, id: &str, events: &[Value]) -> Self {
        let room = Self { id: id.to_owned(), dag: Arc::new(Mutex::new(Dag { id: id.to_owned(), ..Dag::default() })) };
        events.iter().for_each(|json| room.dag().take(identified(json)));
        let served = room.clone();
        host.answer("/_matrix/federation/", move |heard| {
            let mut dag = served.dag();
            if dag.withholds_state && heard.path.starts_with("/_matrix/federation/v1/state") {
                return (404, json!({"errcode": "M_NOT_FOUND", "error": "Not now."}));
            }
            dag.answer(heard).map_or((404, json!({"errcode": "M_NOT_FOUND", "error": "Unknown."})), |body| (200, body))
        });
        room
    }

    pub fn dag(&self) -> MutexGuard<'_, Dag> {
        self.dag.lock().unwrap()
    }

    pub fn events(&self) -> Vec<Value> {
        self.dag().events.iter().map(|(event, _)| event.json.clone()).collect()
    }

    pub fn state(&self) -> BTreeSet<String> {
        self.dag().state.values().cloned().collect()
    }

    /// The next event, from the user `name` of `server`. It is not added.
    pub fn draft(&self, server: &Peer, name: &str, kind: &str, key: Option<&str>, content: Value) -> Event {
        server.sign_unchecked(VERSION, self.dag().template(&server.user(name), kind, key, content))
    }

    pub fn add(&self, event: Event) -> Event {
        self.dag().take(event.clone());
        event
    }

    pub fn set(&self, server: &Peer, name: &str, kind: &str, key: &str, content: Value) -> Event {
        self.add(self.draft(server, name, kind, Some(key), content))
    }

    pub fn join(&self, server: &Peer, name: &str) -> Event {
        self.set(server, name, "m.room.member", &server.user(name), json!({"membership": "join"}))
    }

    pub fn say(&self, server: &Peer, name: &str, body: &str) -> Event {
        self.add(self.draft(server, name, "m.room.message", None, json!({"msgtype": "m.text", "body": body})))
    }
}

//! A version 11 room that a [`Peer`] hosts, and serves as a resident server would. It checks nothing.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use serde_json::{Value, json};
use weft_event::Signer;
use weft_store::version;

use super::{Daemon, Event, Peer, Reply, User, encoded, now_ms, peer::Heard, strings};

const MEMBER: &str = "m.room.member";
type State = BTreeMap<(String, String), String>;

#[derive(Default)]
struct Dag {
    /// Each with the state before it, which is that after its first parent.
    events: BTreeMap<String, (Value, Arc<State>)>,
    tip: Option<String>,
    /// Whether `/state_ids` is out of order.
    withholding: bool,
}

impl Dag {
    fn after(&self, id: &str) -> Arc<State> {
        let (event, mut state) = self.events[id].clone();
        if let Some(key) = event["state_key"].as_str() {
            Arc::make_mut(&mut state).insert((event["type"].as_str().unwrap().into(), key.into()), id.into());
        }
        state
    }

    fn before(&self, event: &Value) -> Arc<State> {
        event["prev_events"][0].as_str().map(|parent| self.after(parent)).unwrap_or_default()
    }

    /// Fills in what `event` does not say, so that it follows the tip.
    fn template(&self, room: &str, fields: Value) -> Value {
        let mut event =
            json!({"room_id": room, "origin_server_ts": now_ms(), "prev_events": Vec::from_iter(&self.tip)});
        event.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let parents = strings(&event["prev_events"]);
        let depths = parents.iter().filter_map(|id| self.events.get(id)?.0["depth"].as_u64());
        event["depth"] = json!(depths.max().unwrap_or(0) + 1);
        let text = |name: &str| event[name].as_str().unwrap_or_default();
        let mut slots = BTreeSet::from([("m.room.create", ""), ("m.room.power_levels", ""), (MEMBER, text("sender"))]);
        if text("type") == MEMBER {
            slots.insert((MEMBER, text("state_key")));
            slots.extend((event["content"]["membership"] == "join").then_some(("m.room.join_rules", "")));
        }
        let state = self.before(&event);
        let cited =
            json!(Vec::from_iter(slots.iter().filter_map(|&(kind, key)| state.get(&(kind.into(), key.into())))));
        event.as_object_mut().unwrap().entry("auth_events").or_insert(cited);
        event
    }

    fn insert(&mut self, id: &str, event: Value) {
        let before = self.before(&event);
        self.events.insert(id.to_owned(), (event, before));
        self.tip = Some(id.to_owned());
    }

    /// All that `field` leads to from `ids`, the deepest first.
    fn closure(&self, ids: impl IntoIterator<Item = String>, field: &str, ends: &BTreeSet<String>) -> Vec<String> {
        let (mut stack, mut seen) = (Vec::from_iter(ids), BTreeSet::new());
        while let Some(id) = stack.pop() {
            if let Some((event, _)) = self.events.get(&id).filter(|_| !ends.contains(&id))
                && seen.insert(id)
            {
                stack.extend(strings(&event[field]));
            }
        }
        let mut found = Vec::from_iter(seen);
        found.sort_by_key(|id| std::cmp::Reverse(self.events[id].0["depth"].as_u64()));
        found
    }

    fn chain<'a>(&self, ids: impl IntoIterator<Item = &'a String>) -> Vec<String> {
        let cited = ids.into_iter().flat_map(|id| strings(&self.events[id].0["auth_events"]));
        self.closure(cited, "auth_events", &BTreeSet::new())
    }

    fn pdus<'a>(&self, ids: impl IntoIterator<Item = &'a String>) -> Vec<&Value> {
        ids.into_iter().map(|id| &self.events[id].0).collect()
    }

    fn answer(&mut self, room: &str, heard: &Heard) -> Option<Value> {
        let (path, query) = heard.path.split_once('?').unwrap_or((&heard.path, ""));
        let (route, last) = (path.split('/').nth(4)?, path.rsplit('/').next()?.to_owned());
        let asked = |name: &'static str| query.split('&').filter_map(move |pair| pair.strip_prefix(name));
        let state = |dag: &Self| Some(dag.events.get(asked("event_id=").next()?)?.1.clone());
        let transaction = |pdus: Vec<&Value>| json!({"origin": "host.test", "origin_server_ts": 0, "pdus": pdus});
        Some(match route {
            "make_join" | "make_leave" => {
                let fields =
                    json!({"type": MEMBER, "sender": last, "state_key": last, "content": {"membership": route[5..]}});
                json!({"room_version": "11", "event": self.template(room, fields)})
            }
            "send_join" | "send_leave" => {
                self.insert(&last, heard.json.clone());
                let (state, omit) = (&self.events[&last].1, query.contains("omit_members=true"));
                let sent =
                    Vec::from_iter(state.iter().filter(|((kind, _), _)| !omit || kind != MEMBER).map(|(_, id)| id));
                let members = state.keys().filter(|(kind, _)| kind == MEMBER);
                let servers = BTreeSet::from_iter(members.map(|(_, user)| user.split_once(':').unwrap().1));
                let chain = self.chain(sent.iter().copied().chain([&last]));
                json!({"state": self.pdus(sent), "auth_chain": self.pdus(&chain), "members_omitted": omit, "servers_in_room": servers})
            }
            "state_ids" => {
                let state = state(self)?;
                json!({"pdu_ids": Vec::from_iter(state.values()), "auth_chain_ids": self.chain(state.values())})
            }
            "state" => {
                let state = state(self)?;
                json!({"pdus": self.pdus(state.values()), "auth_chain": self.pdus(&self.chain(state.values()))})
            }
            "event" => transaction(vec![&self.events.get(&last)?.0]),
            "event_auth" => json!({"auth_chain": self.pdus(&self.chain([self.events.get_key_value(&last)?.0]))}),
            "backfill" => {
                let found = self.closure(asked("v=").map(str::to_owned), "prev_events", &BTreeSet::new());
                transaction(self.pdus(found.iter().take(100)))
            }
            "get_missing_events" => {
                let latest = strings(&heard.json["latest_events"]);
                let parents = latest.iter().flat_map(|id| strings(&self.events[id].0["prev_events"]));
                let found = self.closure(parents, "prev_events", &strings(&heard.json["earliest_events"]));
                json!({"events": self.pdus(found.iter().take(10).rev())})
            }
            _ => return None,
        })
    }
}

pub struct Hosted {
    pub host: Peer,
    pub id: String,
    pub admin: String,
    dag: Arc<Mutex<Dag>>,
}

impl Hosted {
    /// A public room in which any member may set any state.
    pub fn start() -> Self {
        let host = Peer::start();
        let room = Self { id: format!("!room:{}", host.name), admin: host.user("admin"), host, dag: Arc::default() };
        room.serve_from(&room.host);
        room.set("m.room.create", json!({"room_version": "11"}));
        room.member(&room.host.signer, "admin");
        room.set("m.room.power_levels", json!({"users": {&room.admin: 100}, "state_default": 0}));
        room.set("m.room.join_rules", json!({"join_rule": "public"}));
        room
    }

    pub fn serve_from(&self, peer: &Peer) {
        let (dag, room, is_host) = (self.dag.clone(), self.id.clone(), peer.name == self.host.name);
        peer.answer("/_matrix/federation/", move |heard| {
            let mut dag = dag.lock().unwrap();
            if heard.path.contains("/v1/send/") {
                return (200, json!({"pdus": {}}));
            }
            if dag.withholding && is_host && heard.path.contains("/state_ids/") {
                return (500, json!({"errcode": "M_UNKNOWN"}));
            }
            dag.answer(&room, heard).map_or((404, json!({"errcode": "M_NOT_FOUND"})), |answer| (200, answer))
        });
    }

    /// Whether the host fails to give the state at an event.
    pub fn withhold_state(&self, withholding: bool) {
        self.dag.lock().unwrap().withholding = withholding;
    }

    /// Adds an event of the user `name` of `server`. It follows the last one, unless `fields` has `prev_events`.
    pub fn add(&self, server: &Signer, name: &str, mut fields: Value) -> Event {
        let mut dag = self.dag.lock().unwrap();
        fields["sender"] = json!(format!("@{name}:{}", server.name()));
        let (event, rules) = (dag.template(&self.id, fields), version::rules(&"11".parse().unwrap()).unwrap());
        let pdu = server.sign_new_event(serde_json::from_value(event).unwrap(), &rules).unwrap();
        let event = Event { id: pdu.id.to_string(), json: serde_json::from_str(pdu.json.get()).unwrap() };
        dag.insert(&event.id, event.json.clone());
        event
    }

    /// What `add` adds is served, but later events don't follow it.
    pub fn aside(&self, add: impl FnOnce() -> Event) -> Event {
        let tip = self.dag.lock().unwrap().tip.clone();
        let event = add();
        self.dag.lock().unwrap().tip = tip;
        event
    }

    pub fn set(&self, kind: &str, content: Value) -> Event {
        self.add(&self.host.signer, "admin", json!({"type": kind, "state_key": "", "content": content}))
    }

    pub fn member(&self, server: &Signer, name: &str) -> Event {
        let user = format!("@{name}:{}", server.name());
        self.add(server, name, json!({"type": MEMBER, "state_key": user, "content": {"membership": "join"}}))
    }

    /// The admin gives `user` a membership.
    pub fn moderate(&self, user: &str, membership: &str) -> Event {
        self.add(
            &self.host.signer,
            "admin",
            json!({"type": MEMBER, "state_key": user, "content": {"membership": membership}}),
        )
    }

    pub fn say_as(&self, server: &Signer, name: &str, body: &str) -> Event {
        self.add(server, name, json!({"type": "m.room.message", "content": {"msgtype": "m.text", "body": body}}))
    }

    pub fn say(&self, body: &str) -> Event {
        self.say_as(&self.host.signer, "admin", body)
    }

    /// How `user` stands in the host's own state.
    pub fn membership(&self, user: &str) -> Value {
        let dag = self.dag.lock().unwrap();
        let id = dag.after(dag.tip.as_ref().unwrap()).get(&(MEMBER.into(), user.into())).cloned();
        id.map_or(Value::Null, |id| dag.events[&id].0["content"]["membership"].clone())
    }

    pub fn join(&self, user: &User) -> Reply {
        user.post(&format!("/join/{}?via={}", encoded(&self.id), encoded(&self.host.name)), json!({}))
    }

    #[track_caller]
    pub fn push(&self, daemon: &Daemon, events: &[&Event]) {
        let results = self.host.push(daemon, events, &[]).ok();
        assert!(!results.to_string().contains("error"), "{results}");
    }

    /// The joined members, as `user` is told them.
    #[track_caller]
    pub fn members(&self, user: &User) -> BTreeSet<String> {
        let joined = user.get(&format!("/rooms/{}/joined_members", self.id)).ok();
        joined["joined"].as_object().unwrap().keys().cloned().collect()
    }
}

//! A peer that has only the first routes, and its room of version 1.

use serde_json::{Value, json};
use weft_oracle::citations;

use crate::support::{Event, Peer, User, now_ms};

pub const FIRST: &str = "/_matrix/federation/v1";

/// A room as the oldest servers made them: its create event names no version, and its levels are strings.
pub struct Ancient<'a> {
    host: &'a Peer,
    pub id: String,
    pub events: Vec<Event>,
}

impl<'a> Ancient<'a> {
    pub fn new(host: &'a Peer) -> Self {
        let (mut room, admin) =
            (Self { host, id: format!("!old:{}", host.name), events: Vec::new() }, host.user("admin"));
        let levels = json!({"users": {&admin: "100"}, "state_default": "50"});
        crate::support::record::supplied(&levels);
        for (kind, key, content) in [
            ("m.room.create", "", json!({"creator": admin})),
            ("m.room.member", &admin, json!({"membership": "join"})),
            ("m.room.power_levels", "", levels),
            ("m.room.join_rules", "", json!({"join_rule": "public"})),
            ("m.room.aliases", &host.name, json!({"aliases": [format!("#old:{}", host.name)]})),
        ] {
            room.events.push(host.sign("1", room.draft(&admin, kind, key, content)));
        }
        room
    }

    pub fn draft(&self, sender: &str, kind: &str, key: &str, content: Value) -> Value {
        let is_cited = |event: &&Event| match event.json["type"].as_str().unwrap() {
            "m.room.member" => event.json["sender"] == sender,
            "m.room.join_rules" => matches!(content["membership"].as_str(), Some("join" | "invite")),
            other => other != "m.room.aliases",
        };
        json!({
            "room_id": self.id, "sender": sender, "type": kind, "state_key": key, "content": content, "prev_state": [],
            "origin": self.host.name, "origin_server_ts": now_ms(), "depth": self.events.len() + 1,
            "prev_events": citations(self.events.last().map(|event| &event.id), true),
            "auth_events": citations(self.events.iter().filter(is_cited).map(|event| &event.id), true),
        })
    }

    /// Its template names no version either, and has an ID that is not the asker's to use.
    pub fn offer(&self, verb: &str, user: &User) {
        let mut template = self.draft(&user.id, "m.room.member", &user.id, json!({"membership": verb}));
        template["event_id"] = json!(format!("$template:{}", self.host.name));
        self.host.answer(&format!("{FIRST}/make_{verb}"), move |_| (200, json!({"event": template})));
    }

    /// Has `user` join, by the first route.
    pub fn admit(&self, user: &User) {
        self.offer("join", user);
        let state = Vec::from_iter(self.events.iter().map(|event| event.json.clone()));
        let answer = json!([200, {"state": state, "auth_chain": state}]);
        self.host.answer(&format!("{FIRST}/send_join"), move |_| (200, answer.clone()));
        user.post(&format!("/join/{}?via={}", self.id, self.host.name), json!({})).ok();
    }
}

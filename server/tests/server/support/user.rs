//! A client of one daemon.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use super::{Reply, encoded, eventually, request};

#[derive(Clone, Debug, Default)]
pub struct User {
    pub url: String,
    pub id: String,
    pub device: String,
    pub token: String,
}

/// The `body` of each of `events` that has one.
pub fn bodies(events: &Value) -> Vec<String> {
    events
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|event| Some(event["content"]["body"].as_str()?.to_owned()))
        .collect()
}

#[track_caller]
fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string")).to_owned()
}

impl User {
    /// The user that a login or a registration answered with.
    pub fn with_session(&self, session: &Value) -> Self {
        let (id, device, token) =
            (text(&session["user_id"]), text(&session["device_id"]), text(&session["access_token"]));
        Self { url: self.url.clone(), id, device, token }
    }

    /// A `path` that does not start with `/_` or `/.` follows `/_matrix/client/v3`.
    pub fn try_call(&self, method: &str, path: &str, body: &[u8]) -> Result<Reply, ureq::Error> {
        let prefix = if path.starts_with("/_") || path.starts_with("/.") { "" } else { "/_matrix/client/v3" };
        let bearer = format!("Bearer {}", self.token);
        let headers = Vec::from_iter((!self.token.is_empty()).then_some(("authorization", bearer.as_str())));
        request(method, &format!("{}{prefix}{path}", self.url), &headers, body)
    }

    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Reply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.try_call(method, path, body.as_bytes()).unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.call("GET", path, Value::Null)
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, body)
    }

    #[track_caller]
    pub fn put(&self, path: &str, body: Value) -> Reply {
        self.call("PUT", path, body)
    }

    /// Gives the room's ID.
    #[track_caller]
    pub fn create_room(&self, options: Value) -> String {
        text(&self.post("/createRoom", options).ok()["room_id"])
    }

    /// Joins through the server of `member`.
    #[track_caller]
    pub fn join(&self, room: &str, member: &User) {
        let via = member.id.split_once(':').unwrap().1;
        self.post(&format!("/join/{}?via={}", encoded(room), encoded(via)), json!({})).ok();
    }

    #[track_caller]
    pub fn send(&self, room: &str, kind: &str, content: Value) -> Reply {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        self.put(&format!("/rooms/{room}/send/{kind}/t{}", NEXT.fetch_add(1, Ordering::Relaxed)), content)
    }

    /// Gives the event's ID.
    #[track_caller]
    pub fn say(&self, room: &str, body: &str) -> String {
        text(&self.send(room, "m.room.message", json!({"msgtype": "m.text", "body": body})).ok()["event_id"])
    }

    /// What is new since the sync response `since`, or everything if that is null.
    #[track_caller]
    pub fn sync(&self, since: &Value) -> Value {
        self.get(&since["next_batch"].as_str().map_or("/sync".to_owned(), |token| format!("/sync?since={token}"))).ok()
    }

    /// Every event that the user can page back to, oldest first.
    #[track_caller]
    pub fn history(&self, room: &str) -> Value {
        let (mut events, mut from) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("/rooms/{room}/messages?dir=b&limit=100{from}")).ok();
            events.extend(page["chunk"].as_array().unwrap().clone());
            let Some(end) = page["end"].as_str() else { return events.into_iter().rev().collect() };
            from = format!("&from={end}");
        }
    }

    #[track_caller]
    pub fn await_message(&self, room: &str, body: &str) {
        eventually(
            &format!("{} sees {body:?}", self.id),
            || bodies(&self.history(room)),
            |seen| seen.iter().any(|seen| seen == body),
        );
    }
}

//! The one host that the servers call, beside each other: a push gateway, a bridge, and a web site.

use std::{collections::BTreeSet, mem};

use serde_json::{Value, json};

use super::{
    Who,
    media::IMAGE,
    room::{MEMBER, TALK},
};

pub const PORT: u16 = 8080;
pub(super) const SERVER_TOKEN: &str = "server";

const GRAPH: &str = r#"<title>Not this</title><meta property="og:title" content="A &amp; B">
<meta name="description" content="Two   words"><meta property="og:image" content="/image">"#;
const TITLED: &[u8] = b"<meta charset='latin1'><script>'<title>no</title>'</script><TITLE>Caf\xe9</TITLE>";

pub(super) fn url(path: &str) -> String {
    format!("http://rogue.test:{PORT}{path}")
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Health {
    #[default]
    Up,
    Down,
    Poisoned,
}

pub struct Request<'a> {
    /// With its escapes undone.
    pub path: &'a str,
    pub query: &'a str,
    pub authorization: &'a str,
    pub body: Value,
}

#[derive(Default)]
pub struct Outside {
    pub health: Health,
    /// By pusher, the notifications that it sent, and its last badge.
    gateway: Value,
    bridge: Value,
    /// The IDs of the transactions that the bridge took, and of the events in them.
    taken: BTreeSet<String>,
    /// The transaction that the bridge has failed, and not taken since.
    failed: Option<(String, Value)>,
    /// The ID of the event whose pushes fail while the gateway is poisoned, and are refused afterwards.
    pub poison: Option<String>,
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn add(list: &mut Value, item: Value) {
    match list {
        Value::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

impl Outside {
    /// What the gateway and the bridge were sent since the last call.
    pub fn take(&mut self) -> [Value; 2] {
        [mem::take(&mut self.gateway), mem::take(&mut self.bridge)]
    }

    /// A status, a type and a body.
    pub fn answer(&mut self, request: &Request<'_>) -> (u16, &'static str, Vec<u8>) {
        let (status, body) = match request.path {
            "/graph" => return (200, "text/html; charset=utf-8", GRAPH.into()),
            "/titled" => return (200, "text/html", TITLED.into()),
            "/image" => return (200, "image/png", IMAGE.into()),
            "/_matrix/push/v1/notify" => self.notify(&request.body["notification"]),
            path => path.strip_prefix("/_matrix/app/v1").map_or((404, json!({})), |path| self.call(path, request)),
        };
        (status, "application/json", body.to_string().into())
    }

    fn notify(&mut self, notification: &Value) -> (u16, Value) {
        let (device, event) = (&notification["devices"][0], notification["event_id"].as_str());
        let is_poison = event.is_some() && event == self.poison.as_deref();
        if self.health == Health::Down || is_poison {
            return (if self.health == Health::Up { 400 } else { 500 }, json!({}));
        }
        let heard = &mut self.gateway[device["data"]["pusher"].as_str().unwrap_or_default()];
        if event.is_some() {
            add(&mut heard["alerts"], notification.clone());
            match device["data"]["gateway"].as_str() {
                Some("refuses") => return (400, json!({})),
                Some("rejects_key") => return (200, json!({"rejected": [device["pushkey"]]})),
                _ => {}
            }
        }
        heard["badge"] = notification["counts"]["unread"].clone();
        (200, json!({"rejected": []}))
    }

    fn call(&mut self, path: &str, request: &Request<'_>) -> (u16, Value) {
        if request.authorization.strip_prefix("Bearer ") != Some(SERVER_TOKEN) {
            add(&mut self.bridge["faults"], json!(format!("{path} came without the server's token")));
        }
        if let Some(id) = path.strip_prefix("/transactions/") {
            return (self.transact(id, &request.body), json!({}));
        }
        add(&mut self.bridge["questions"], path.into());
        let found =
            |id: &str| json!([{id: "x", "protocol": "irc", "fields": {"query": request.query}}, {id: "unsound"}]);
        match path {
            "/ping" => (200, json!({})),
            "/thirdparty/protocol/irc" => (200, json!({"instances": [{"network_id": "net"}]})),
            "/thirdparty/user/irc" => (200, found("userid")),
            "/thirdparty/location/irc" => (200, found("alias")),
            _ => (404, json!({"errcode": "M_NOT_FOUND"})),
        }
    }

    fn transact(&mut self, id: &str, body: &Value) -> u16 {
        if self.failed.take().is_some_and(|(failed, was)| failed != id || was != *body) {
            add(&mut self.bridge["faults"], json!(format!("{id} is not the transaction that failed, or has changed")));
        }
        if self.health == Health::Down {
            self.failed = Some((id.to_owned(), body.clone()));
            return 500;
        }
        if !self.taken.insert(id.to_owned()) {
            add(&mut self.bridge["faults"], json!(format!("{id} was sent again after it was taken")));
        }
        let is_judged = |event: &&Value| event["type"] == MEMBER || TALK.iter().any(|kind| event["type"] == *kind);
        for event in items(&body["events"]).filter(is_judged) {
            // The membership of one of its own users comes again when a gap makes it current.
            if self.taken.insert(event["event_id"].to_string()) || event["state_key"] != Who::Ghost.id() {
                add(&mut self.bridge["events"], event.clone());
            }
        }
        for event in items(&body["ephemeral"]) {
            add(&mut self.bridge[if event["type"] == "m.presence" { "presence" } else { "ephemeral" }], event.clone());
        }
        let lists = &body["org.matrix.msc3202.device_lists"];
        for (name, list) in [
            ("to_device", &body["de.sorunome.msc2409.to_device"]),
            ("changed", &lists["changed"]),
            ("left", &lists["left"]),
        ] {
            items(list).for_each(|item| add(&mut self.bridge[name], item.clone()));
        }
        if let Some(counts) = body.get("org.matrix.msc3202.device_one_time_keys_count") {
            self.bridge["counts"] = counts.clone();
        }
        200
    }
}

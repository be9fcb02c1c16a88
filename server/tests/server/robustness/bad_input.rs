//! Every route answers malformed, mistyped and oversized input with a success or a Matrix error, and never fails.
//!
//! The routes come from the server's own table, and each body's fields from the server's own complaints, so a new
//! route needs nothing here. Every odd string has a character that no host name may have, so that no input can send
//! the daemon anywhere but to itself or to the test's peer.

use std::{
    collections::BTreeSet,
    io::ErrorKind::{BrokenPipe, ConnectionReset},
};

use serde_json::{Map, Value, json};

use crate::support::{Daemon, Peer, Reply, User, encoded, request};

/// Optional fields, about which no complaint tells.
const FIELDS: &str = "auth reason user_id name topic invite initial_state creation_content room_version filter limit \
    since content device_id devices device_keys one_time_keys displayname avatar_url actions conditions pdus edus";
const NUMERIC_PARAMETERS: [&str; 6] = ["limit", "ts", "width", "height", "max_depth", "min_depth"];
const TEXT_PARAMETERS: [&str; 9] = ["from", "to", "since", "pos", "at", "filter", "dir", "event_id", "version"];

fn odd_strings() -> [String; 5] {
    ["", "\0", "@ü :\u{202e}\n", "{\"room\": 1}", &" x".repeat(2000)].map(str::to_owned)
}

fn odd_values() -> Vec<Value> {
    let deep = (0..124).fold(json!(1), |inner, _| json!({"a ": inner}));
    let others =
        json!([null, true, -1, 1.5, 9_007_199_254_740_991_u64, u64::MAX, [], [null], [{}], {}, {"": {"": 0}}, deep]);
    let strings = odd_strings().into_iter().chain([" x".repeat(35_000)]).map(Value::from);
    others.as_array().unwrap().iter().cloned().chain(strings).collect()
}

/// One route's turn, with a user and a room of its own, since it may end the session or leave the room.
struct Probe<'a> {
    daemon: &'a Daemon,
    peer: &'a Peer,
    method: &'a str,
    template: &'a str,
    user: User,
    room: String,
    event: String,
    faults: &'a mut BTreeSet<String>,
    sent: usize,
}

impl Probe<'_> {
    fn federates(&self) -> bool {
        self.template.starts_with("/_matrix/federation")
    }

    /// A value that fits the parameter or field `name`, as far as its name tells.
    fn plausible(&self, name: &str) -> String {
        let name = name.to_lowercase().replace('_', "");
        match name.as_str() {
            _ if name.contains("server") || name == "origin" => self.daemon.name.clone(),
            _ if name.contains("roomid") => self.room.clone(),
            _ if name.contains("alias") => format!("#alias:{}", self.daemon.name),
            _ if name.contains("eventid") => self.event.clone(),
            _ if name.contains("userid") && self.federates() => self.peer.user("bob"),
            _ if name.contains("userid") => self.user.id.clone(),
            "deviceid" => self.user.device.clone(),
            "receipttype" => "m.read".to_owned(),
            "kind" => "override".to_owned(),
            "mediaid" | "version" => "1".to_owned(),
            _ => format!("a_{}", self.sent),
        }
    }

    /// The path, with `odd` in place of the parameter that it names.
    fn path(&self, odd: Option<(&str, &str)>) -> String {
        let parts = self.template.split('/').map(|part| match odd {
            Some((parameter, value)) if parameter == part => value.to_owned(),
            _ if part.starts_with('{') => encoded(&self.plausible(part.trim_matches(['{', '}']))),
            _ => part.to_owned(),
        });
        parts.collect::<Vec<_>>().join("/")
    }

    /// A query that most routes accept, with `odd` in place of the parameter that it names.
    fn query(&self, odd: Option<(&str, &str)>) -> String {
        let event = encoded(&self.event);
        let usual = [
            ("timeout", "0"),
            ("dir", "b"),
            ("ts", "1"),
            ("limit", "5"),
            ("ver", "12"),
            ("event_id", &event),
            ("v", &event),
        ];
        let pairs = usual.into_iter().filter(|(name, _)| odd.is_none_or(|(odd, _)| odd != *name)).chain(odd);
        pairs.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
    }

    fn send(&mut self, target: &str, body: &[u8]) -> Option<Reply> {
        self.sent += 1;
        let authorization = if self.federates() {
            let signed = serde_json::from_slice(body).unwrap_or_default();
            self.peer.authorization(&self.daemon.name, self.method, target, &signed)
        } else {
            format!("Bearer {}", self.user.token)
        };
        let reply =
            request(self.method, &format!("{}{target}", self.daemon.url), &[("authorization", &authorization)], body);
        let fault = match &reply {
            Ok(reply) if reply.json.is_null() && reply.bytes.starts_with(b"{\"") => {
                Some("JSON that a client can't parse".to_owned())
            }
            Ok(reply) if reply.status < 400 || (reply.status == 401 && reply.json["flows"].is_array()) => None,
            // 502 is about another server, as when the peer has no answer to what the route asks of it.
            Ok(reply) if (reply.status < 500 || reply.status == 502) && reply.json["errcode"].is_string() => None,
            // Pages and OAuth 2.0 word their refusals in their own ways.
            Ok(reply) if reply.status < 500 && target.starts_with(weft_store::config::PAGES) => None,
            Ok(reply) => Some(format!("{} {}", reply.status, reply.json)),
            // A server may hang up on an upload that it has already answered.
            Err(ureq::Error::Io(error))
                if body.len() > 65_536 && matches!(error.kind(), BrokenPipe | ConnectionReset) =>
            {
                None
            }
            Err(error) => Some(error.to_string()),
        };
        let body = String::from_utf8_lossy(body);
        self.faults.extend(fault.map(|fault| format!("{} {target:.300} {body:.200} gave {fault:.300}", self.method)));
        reply.ok()
    }

    fn send_body(&mut self, body: &[u8]) -> Option<Reply> {
        self.send(&format!("{}?{}", self.path(None), self.query(None)), body)
    }

    fn send_json(&mut self, body: &Map<String, Value>) -> Option<Reply> {
        self.send_body(&serde_json::to_vec(body).unwrap())
    }

    /// Grows a body that parses, by adding each field that the server says is missing.
    fn required_fields(&mut self) -> Map<String, Value> {
        let mut body = Map::new();
        let missing = |reply: &Reply| {
            Some(reply.json["error"].as_str()?.split_once("missing field `")?.1.split_once('`')?.0.to_owned())
        };
        let mut reply = self.send_json(&body);
        while let Some(field) = reply.as_ref().and_then(missing).filter(|field| !body.contains_key(field)) {
            let text = if field == "origin" { self.peer.name.clone() } else { self.plausible(&field) };
            for guess in [json!(text), json!({}), json!([]), json!(1), json!(true)] {
                body.insert(field.clone(), guess);
                reply = self.send_json(&body);
                if reply.as_ref().is_some_and(|reply| missing(reply).is_some() || reply.json["errcode"] != "M_BAD_JSON")
                {
                    break;
                }
            }
        }
        body
    }

    fn try_bodies(&mut self) -> Vec<u8> {
        let too_deep = "[".repeat(10_000);
        for body in
            [&b""[..], b"{", b"\xff\xfe{}", b"null", b"[]", b"1", b"\"x\"", br#"{"a":"\ud800"}"#, too_deep.as_bytes()]
        {
            self.send_body(body);
        }
        self.send_body(&vec![b' '; (1 << 20) + 1]);
        let sound = self.required_fields();
        for value in odd_values() {
            for field in sound.keys() {
                self.send_json(&sound.clone().into_iter().chain([(field.clone(), value.clone())]).collect());
            }
            // One long string is enough to make an event too large, and many would make the body so.
            let fields = FIELDS.split(' ').take(if value.as_str().is_some_and(|text| text.len() > 65_536) {
                2
            } else {
                usize::MAX
            });
            self.send_json(&fields.map(|field| (field.to_owned(), value.clone())).chain(sound.clone()).collect());
        }
        serde_json::to_vec(&sound).unwrap()
    }

    fn try_all(&mut self) {
        let body = if matches!(self.method, "GET" | "HEAD") { Vec::new() } else { self.try_bodies() };
        let unknown = ["!none", "@none", "#none"].map(|id| format!("{id}:{}", self.daemon.name));
        let texts = odd_strings().into_iter().chain(unknown).chain(["$none".to_owned()]).map(|text| encoded(&text));
        let texts: Vec<_> = texts.chain(["%FF".to_owned(), "%".to_owned()]).collect();
        for parameter in self.template.split('/').filter(|part| part.starts_with('{')) {
            for text in &texts {
                self.send(&format!("{}?{}", self.path(Some((parameter, text))), self.query(None)), &body);
            }
        }
        self.send(&self.path(None), &body);
        // Most routes take no query, which one request with a bad value in every parameter shows.
        let all_bad = NUMERIC_PARAMETERS.iter().chain(&TEXT_PARAMETERS).map(|name| format!("{name}=%00"));
        let bad = self.send(&format!("{}?{}", self.path(None), all_bad.collect::<Vec<_>>().join("&")), &body);
        let verdict = |reply: Option<Reply>| reply.map(|reply| (reply.status, reply.json["error"].clone()));
        if verdict(bad) == verdict(self.send_body(&body)) {
            return;
        }
        let numbers = ["-1", "0", "1.5", "9007199254740991", "18446744073709551616", "x"];
        let numeric = NUMERIC_PARAMETERS.into_iter().flat_map(|name| numbers.map(|number| (name, number)));
        let textual = TEXT_PARAMETERS.into_iter().flat_map(|name| texts.iter().map(move |text| (name, text.as_str())));
        for odd in numeric.chain(textual).chain([("timeout", "-1"), ("timeout", "x")]) {
            self.send(&format!("{}?{}", self.path(None), self.query(Some(odd))), &body);
        }
    }
}

fn sweep(chosen: impl Fn(&str) -> bool) {
    let (daemon, peer, mut faults) =
        (Daemon::with("discovery.base_url = 'http://127.0.0.1:1'"), Peer::start(), BTreeSet::new());
    let routes = weft_server::routes();
    // An old name for a route has the same handler.
    let renamed =
        |path: &str| path.contains("/r0/") && routes.iter().any(|(_, other, _)| *other == path.replace("/r0/", "/v3/"));
    let (mut swept, mut sent) = (0, 0);
    for (method, template, _) in routes.iter().filter(|(method, path, _)| !renamed(path) && chosen(method.as_str())) {
        swept += 1;
        let user = daemon.register(&format!("user{swept}"));
        let room = user.create_room(json!({"preset": "public_chat"}));
        if template.starts_with("/_matrix/federation") {
            peer.join(&daemon, &room, "bob");
        }
        let (event, method, faults) = (user.say(&room, "hello"), method.as_str(), &mut faults);
        let mut probe = Probe { daemon: &daemon, peer: &peer, method, template, user, room, event, faults, sent: 0 };
        probe.try_all();
        // Whatever the route let in must not break the sync of whoever can see it.
        (probe.method, probe.template) = ("GET", "/_matrix/client/v3/sync");
        probe.send(probe.template, &[]);
        sent += probe.sent;
    }
    println!("{sent} requests to {swept} routes");
    assert!(swept > 0 && faults.is_empty(), "{} of {sent} requests to {swept} routes: {faults:#?}", faults.len());
}

#[test]
fn no_route_that_reads_fails_on_bad_input() {
    sweep(|method| method == "GET");
}

#[test]
fn no_route_that_writes_fails_on_bad_input() {
    sweep(|method| method != "GET");
}

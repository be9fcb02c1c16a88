//! Mixed load on two federating daemons, and a ledger of all that they acknowledged or showed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::{Daemon, Reply, User, eventually};

const SENDERS: usize = 3;
const PATIENCE: Duration = Duration::from_secs(180);

#[derive(Default)]
struct Ledger {
    /// Each event that was acknowledged or synced, by room.
    events: BTreeMap<String, BTreeSet<String>>,
    whispered: BTreeSet<String>,
    heard: BTreeSet<String>,
    claimed: BTreeSet<String>,
    /// The side that took each upload, its URI and its content.
    uploads: Vec<(usize, String, String)>,
}

pub struct Crowd {
    /// One on each daemon.
    users: [User; 2],
    rooms: [String; 2],
    ledger: Mutex<Ledger>,
    /// Whether a balancer answers for a server that is away.
    has_balancer: bool,
    pub acknowledged: AtomicUsize,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Lowers a flag on the way out, so that a failure ends the other threads too.
struct Lower<'a>(&'a AtomicBool);

impl Drop for Lower<'_> {
    fn drop(&mut self) {
        self.0.store(false, Relaxed);
    }
}

impl Crowd {
    pub fn gather(daemons: &[Daemon; 2]) -> Self {
        Self::of([daemons[0].register("alice"), daemons[1].register("bob")], false)
    }

    pub fn of(users: [User; 2], has_balancer: bool) -> Self {
        let rooms = [0, 1].map(|side| {
            let levels = json!({"events": {}, "state_default": 0});
            let room =
                users[side].create_room(json!({"preset": "public_chat", "power_level_content_override": levels}));
            users[1 - side].join(&room, &users[side]);
            room
        });
        Self { users, rooms, ledger: Mutex::default(), has_balancer, acknowledged: AtomicUsize::new(0) }
    }

    /// Repeats a request until the daemon is there to answer it.
    fn insist(&self, user: &User, method: &str, path: &str, body: &str) -> Reply {
        let started = Instant::now();
        loop {
            let failure = match user.try_call(method, path, body.as_bytes()) {
                Ok(reply) if self.has_balancer && matches!(reply.status, 502 | 503) => reply.json.to_string(),
                Ok(reply) => return reply,
                Err(error) => error.to_string(),
            };
            assert!(started.elapsed() < PATIENCE, "{method} {path}: {failure}");
            thread::sleep(Duration::from_millis(50));
        }
    }

    /// Runs the load, with `pause` between each sender's requests, for as long as `meanwhile` takes. Then holds both
    /// daemons to the ledger.
    pub fn run(&self, pause: Duration, meanwhile: impl FnOnce()) {
        let (sending, listening) = (&AtomicBool::new(true), &AtomicBool::new(true));
        thread::scope(|scope| {
            let _listening = Lower(listening);
            for side in 0..2 {
                scope.spawn(move || self.listen(side, pause, listening));
            }
            thread::scope(|scope| {
                let _sending = Lower(sending);
                for sender in 0..2 * SENDERS {
                    scope.spawn(move || {
                        for turn in (0..).take_while(|_| sending.load(Relaxed)) {
                            self.act(sender % 2, turn, &format!("s{sender}t{turn}"));
                            self.acknowledged.fetch_add(1, Relaxed);
                            thread::sleep(pause);
                        }
                    });
                }
                meanwhile();
            });
            let unheard = || {
                let ledger = self.ledger.lock().unwrap();
                ledger.whispered.difference(&ledger.heard).cloned().collect::<Vec<_>>()
            };
            while let left @ 1.. = unheard().len() {
                eventually("another to-device message arrives", unheard, |unheard| unheard.len() < left);
            }
        });
        self.audit();
    }

    fn act(&self, side: usize, turn: usize, name: &str) {
        let (user, other, room) = (&self.users[side], &self.users[1 - side], &self.rooms[turn % 2]);
        let call = |method, path: &str, body: Value| self.insist(user, method, path, &body.to_string()).ok();
        let ledger = || self.ledger.lock().unwrap();
        let keep = |answer: Value| ledger().events.entry(room.clone()).or_default().insert(text(&answer["event_id"]));
        match turn % 13 {
            0 => drop(keep(call("PUT", &format!("/rooms/{room}/state/m.room.topic"), json!({"topic": name})))),
            3 | 9 => {
                let messages = json!({&other.id: {&other.device: {"name": name}}});
                call("PUT", &format!("/sendToDevice/weft.whisper/{name}"), json!({"messages": messages}));
                ledger().whispered.insert(name.to_owned());
            }
            5 => {
                call("POST", "/keys/upload", json!({"one_time_keys": {format!("curve25519:{name}"): name}}));
                let answer =
                    call("POST", "/keys/claim", json!({"one_time_keys": {&user.id: {&user.device: "curve25519"}}}));
                // A claim whose answer was lost has used up a key, so its retry may find none.
                let keys = answer["one_time_keys"][&user.id][&user.device].as_object();
                for (key, _) in keys.into_iter().flatten() {
                    assert!(ledger().claimed.insert(key.clone()), "{key} was handed out twice");
                }
            }
            7 => {
                let uri = text(&self.insist(user, "POST", "/_matrix/media/v3/upload", name).ok()["content_uri"]);
                ledger().uploads.push((side, uri, name.to_owned()));
            }
            11 => drop(call("PUT", &format!("/rooms/{room}/typing/{}", user.id), json!({"typing": true}))),
            _ => {
                let content = json!({"msgtype": "m.text", "body": name, "padding": "warp and weft ".repeat(40)});
                keep(call("PUT", &format!("/rooms/{room}/send/m.room.message/{name}"), content));
            }
        }
    }

    fn listen(&self, side: usize, pause: Duration, listening: &AtomicBool) {
        let mut since = String::new();
        while listening.load(Relaxed) {
            let sync = self.insist(&self.users[side], "GET", &format!("/sync?timeout=1000{since}"), "").ok();
            since = format!("&since={}", text(&sync["next_batch"]));
            let mut ledger = self.ledger.lock().unwrap();
            for event in list(&sync["to_device"]["events"]) {
                assert!(ledger.heard.insert(text(&event["content"]["name"])), "{event} came twice");
            }
            for room in &self.rooms {
                let timeline = list(&sync["rooms"]["join"][room]["timeline"]["events"]);
                let shown = timeline.filter(|event| event["type"] == "m.room.message");
                ledger.events.entry(room.clone()).or_default().extend(shown.map(|event| text(&event["event_id"])));
            }
            drop(ledger);
            thread::sleep(pause);
        }
    }

    fn audit(&self) {
        let ledger = self.ledger.lock().unwrap();
        for (room, promised) in &ledger.events {
            for user in &self.users {
                let lost = || {
                    let history = user.history(room);
                    let mut seen = BTreeSet::new();
                    for body in list(&history).filter_map(|event| event["content"]["body"].as_str()) {
                        assert!(seen.insert(body), "{} sees {body} twice", user.id);
                    }
                    let held = list(&history).map(|event| text(&event["event_id"])).collect();
                    promised.difference(&held).cloned().collect::<Vec<_>>()
                };
                eventually(&format!("{} has every event", user.id), lost, Vec::is_empty);
            }
            let state = |user: &User| -> BTreeSet<String> {
                list(&user.get(&format!("/rooms/{room}/state")).ok()).map(|event| text(&event["event_id"])).collect()
            };
            eventually("the daemons agree on the state", || self.users.each_ref().map(state), |[a, b]| a == b);
        }
        for (side, uri, content) in &ledger.uploads {
            let reply = self.users[*side].get(&uri.replace("mxc:/", "/_matrix/client/v1/media/download"));
            assert_eq!(reply.bytes, content.as_bytes(), "{uri}");
        }
        println!(
            "on both daemons, once each: {} events; also {} to-device messages, {} one-time keys and {} uploads",
            ledger.events.values().map(BTreeSet::len).sum::<usize>(),
            ledger.heard.len(),
            ledger.claimed.len(),
            ledger.uploads.len(),
        );
    }
}

//! What operations cost as things grow tenfold, in counts and never in time. The row cache is off, so every read counts.

use std::thread;

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, User, bodies, eventually, free_port, request};

pub const READS: &str = "weft_store_reads_total";
pub const BYTES: &str = "weft_store_written_bytes_total";
pub const LOOKS: &str = "weft_sync_looks_total";

pub struct Meter {
    pub daemon: Daemon,
    port: u16,
}

impl Meter {
    pub fn start() -> Self {
        Self::with("cache.rows_mib = 0\npresence.enabled = false")
    }

    pub fn with(settings: &str) -> Self {
        let port = free_port();
        Self { daemon: Daemon::with(&format!("metrics.address = '127.0.0.1:{port}'\n{settings}")), port }
    }

    /// Waits until no worker has anything to do, and nothing was read meanwhile.
    pub fn settle(&self) {
        let mut last = None;
        let look = || {
            let now = (self.read("weft_busy_senders"), self.read(READS));
            now.0 == 0 && last.replace(now) == Some(now)
        };
        eventually("the server is at rest", look, |is_at_rest| *is_at_rest);
    }

    pub fn read(&self, name: &str) -> u64 {
        let text = request("GET", &format!("http://127.0.0.1:{}/metrics", self.port), &[], b"").unwrap().bytes;
        String::from_utf8(text).unwrap().lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    /// The least of a few tries, which leaves out what the server does in the background.
    pub fn cost<T>(&self, name: &str, mut operation: impl FnMut() -> T) -> u64 {
        let mut once = || {
            let before = self.read(name);
            operation();
            self.read(name) - before
        };
        (0..5).map(|_| once()).min().unwrap()
    }

    fn costs(&self, user: &User, room: &str) -> [(&str, u64); 5] {
        let send = || user.say(room, "hello");
        let sent = [self.cost(READS, send), self.cost(BYTES, send)];
        let since = user.get("/sync").ok()["next_batch"].as_str().unwrap().to_owned();
        send();
        let window = json!({"lists": {"all": {"ranges": [[0, 4]], "timeline_limit": 1,
            "required_state": [["m.room.name", ""], ["m.room.member", "$LAZY"]]}}});
        let slide = || user.post("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync", window.clone()).ok();
        [
            ("a send's reads", sent[0]),
            ("a send's bytes", sent[1]),
            ("a page's reads", self.cost(READS, || user.get(&format!("/rooms/{room}/messages?dir=b&limit=10")).ok())),
            ("an incremental sync's reads", self.cost(READS, || user.get(&format!("/sync?since={since}")).ok())),
            ("a sliding window's reads", self.cost(READS, slide)),
        ]
    }
}

fn assert_flat(grow: impl Fn(&Daemon, &User, &str, usize)) {
    let meter = Meter::start();
    let user = meter.daemon.register("alice");
    let rooms: Vec<_> = (0..5).map(|_| user.create_room(json!({"preset": "public_chat", "name": "Room"}))).collect();
    let [small, large] = [0..15, 15..150].map(|numbers| {
        numbers.for_each(|number| grow(&meter.daemon, &user, &rooms[0], number));
        rooms.iter().for_each(|room| drop(user.say(room, "to the top")));
        meter.costs(&user, &rooms[0])
    });
    for ((what, small), (_, large)) in small.into_iter().zip(large) {
        assert!(small > 0 && large * 10 <= small * 13, "{what} went from {small} to {large}");
    }
}

#[test]
fn ten_times_the_history_costs_no_more() {
    assert_flat(|_, user, room, _| drop(user.say(room, "history")));
}

#[test]
fn ten_times_the_members_cost_no_more() {
    assert_flat(|daemon, user, room, number| daemon.register(&format!("member{number}")).join(room, user));
}

#[test]
fn ten_times_the_rooms_cost_no_more() {
    assert_flat(|_, user, _, _| drop(user.create_room(json!({}))));
}

#[test]
fn a_message_wakes_each_listener_in_its_room_once_and_no_other() {
    let meter = Meter::start();
    let alice = meter.daemon.register("alice");
    let rooms = [(); 2].map(|()| alice.create_room(json!({"preset": "public_chat"})));
    let listeners: Vec<_> =
        (0..20).map(|number| (meter.daemon.register(&format!("u{number}")), &rooms[number % 2])).collect();
    listeners.iter().for_each(|(listener, room)| listener.join(room, &alice));
    let tokens: Vec<Value> =
        listeners.iter().map(|(listener, _)| listener.get("/sync").ok()["next_batch"].take()).collect();
    let before = meter.read(LOOKS);
    thread::scope(|scope| {
        let polls = listeners.iter().zip(&tokens).map(|((listener, room), since)| {
            let path = format!("/sync?timeout=50000&since={}", since.as_str().unwrap());
            scope.spawn(move || bodies(&listener.get(&path).ok()["rooms"]["join"][room]["timeline"]["events"]))
        });
        let (first, second): (Vec<_>, Vec<_>) = polls.enumerate().partition(|(number, _)| number % 2 == 0);
        eventually("every listener waits", || meter.read(LOOKS) - before, |looks| *looks == 20);
        for (room, polls, looks) in [(&rooms[0], first, 30), (&rooms[1], second, 40)] {
            alice.say(room, "wake up");
            polls.into_iter().for_each(|(_, poll)| assert_eq!(poll.join().unwrap(), ["wake up"]));
            assert_eq!(meter.read(LOOKS) - before, looks);
        }
    });
}

#[test]
fn ten_times_the_servers_cost_ten_times_as_much_at_most() {
    let most = std::env::var("WEFT_SERVERS").map_or(30, |count| count.parse().unwrap());
    let meter = Meter::start();
    let alice = meter.daemon.register("alice");
    let (room, mut peers, mut sent) = (alice.create_room(json!({"preset": "public_chat"})), Vec::new(), 0);
    let [few, many] = [most / 10, most].map(|count| {
        while peers.len() < count {
            let peer = Peer::start();
            peer.join(&meter.daemon, &room, "bob");
            peers.push(peer);
        }
        let mut deliver = || {
            sent += 1;
            let body = format!("number {sent}");
            alice.say(&room, &body);
            peers.iter().for_each(|peer| drop(peer.await_received("pdus", |pdu| pdu["content"]["body"] == body)));
        };
        [READS, BYTES].map(|name| {
            // The mean, since a link may note one delivery while the next is under way.
            deliver();
            let before = meter.read(name);
            (0..5).for_each(|_| deliver());
            (meter.read(name) - before) / 5
        })
    });
    println!("reads and bytes of one message: {few:?} to {} servers, {many:?} to {most}", most / 10);
    assert!(few.iter().zip(many).all(|(few, many)| many <= few * 10), "{few:?} became {many:?}");
}

#[test]
fn a_long_poll_that_times_out_has_the_count_of_one_time_keys_as_it_is_then() {
    let meter = Meter::start();
    let (alice, bob) = (meter.daemon.register("alice"), meter.daemon.register("bob"));
    let keys = json!({"signed_curve25519:a": {"key": "a", "signatures": {}}, "signed_curve25519:b": {"key": "b", "signatures": {}}});
    alice.post("/keys/upload", json!({"one_time_keys": keys})).ok();
    let sliding = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";
    let slide = |query: String| {
        alice.post(&format!("{sliding}?{query}"), json!({"extensions": {"e2ee": {"enabled": true}}})).ok()
    };
    let (since, pos) = (alice.sync(&Value::Null)["next_batch"].take(), slide(String::new())["pos"].take());
    let before = meter.read(LOOKS);
    thread::scope(|scope| {
        let classic = scope.spawn(|| alice.get(&format!("/sync?timeout=5000&since={}", since.as_str().unwrap())).ok());
        let sliding =
            scope.spawn(|| slide(format!("timeout=5000&pos={}", pos.as_str().unwrap()))["extensions"]["e2ee"].take());
        eventually("both wait", || meter.read(LOOKS) - before, |looks| *looks >= 2);
        bob.post("/keys/claim", json!({"one_time_keys": {&alice.id: {&alice.device: "signed_curve25519"}}})).ok();
        for poll in [classic, sliding] {
            assert_eq!(poll.join().unwrap()["device_one_time_keys_count"]["signed_curve25519"], 1);
        }
    });
}

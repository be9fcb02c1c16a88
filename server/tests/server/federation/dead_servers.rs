//! Servers that are gone: what they cost, the back-off that all requests share, and their return.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use http::Response;
use serde_json::{Value, json};

use crate::support::{Daemon, Peer, User, bodies, encoded, eventually, free_port, now_ms, request};

const SEND: &str = "/_matrix/federation/v1/send/";

struct Rig {
    daemon: Daemon,
    alice: User,
    room: String,
    metrics: u16,
}

impl Rig {
    fn start() -> Self {
        let metrics = free_port();
        let daemon = Daemon::with(&format!(
            "metrics.address = '127.0.0.1:{metrics}'\nfederation.device_names = true\ncache.rows_mib = 0\nregistration.shared_secret = 'shared'"
        ));
        let alice = daemon.register_admin("alice");
        let room = alice.create_room(json!({"preset": "public_chat"}));
        Self { daemon, alice, room, metrics }
    }

    /// A peer in the room, which is owed nothing.
    fn peer(&self) -> Peer {
        let peer = Peer::start();
        peer.join(&self.daemon, &self.room, "bob");
        self.alice.say(&self.room, "welcome");
        peer.await_received("pdus", |pdu| pdu["content"]["body"] == "welcome");
        self.await_destination(&peer.name, |it| it["queued"] == 0);
        peer
    }

    /// Kills the daemon once the records that it writes behind are on disk.
    fn restart(&mut self) {
        self.alice.put(&format!("/user/{}/account_data/a.note", self.alice.id), json!({"at": now_ms()})).ok();
        self.daemon.restart();
    }

    fn metric(&self, name: &str) -> u64 {
        let text = request("GET", &format!("http://127.0.0.1:{}/metrics", self.metrics), &[], b"").unwrap().bytes;
        String::from_utf8(text).unwrap().lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap()
    }

    #[track_caller]
    fn await_destination(&self, name: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let path = format!("/_synapse/admin/v1/federation/destinations/{name}");
        eventually("the destination is as it should be", || self.alice.get(&path).ok(), fits)
    }

    fn set_typing(&self, typing: bool) {
        self.alice.put(&format!("/rooms/{}/typing/{}", self.room, self.alice.id), json!({"typing": typing})).ok();
    }

    fn rename_device(&self, name: &str) {
        self.alice.put(&format!("/devices/{}", self.alice.device), json!({"display_name": name})).ok();
    }

    fn set_presence(&self, message: &str) {
        let status = json!({"presence": "online", "status_msg": message});
        self.alice.put(&format!("/presence/{}/status", self.alice.id), status).ok();
    }

    fn send_key(&self, peer: &Peer, number: usize) {
        let messages = json!({"messages": {peer.user("bob"): {"*": {"number": number}}}});
        self.alice.put(&format!("/sendToDevice/m.room.encrypted/{number}"), messages).ok();
    }
}

fn ask_for_a_pause(peer: &Peer, seconds: &'static str) {
    peer.answer_raw(SEND, move |_| {
        Response::builder().status(429).header("retry-after", seconds).body(Vec::new()).unwrap()
    });
}

fn contents(peer: &Peer, kind: &str) -> Vec<Value> {
    peer.received("edus")
        .into_iter()
        .filter(|edu| edu["edu_type"] == kind)
        .map(|mut edu| edu["content"].take())
        .collect()
}

#[test]
fn what_a_user_does_costs_the_same_with_ten_times_the_servers_away() {
    let (rig, mut peers, mut serial) = (Rig::start(), Vec::new(), 0);
    let [few, many] = [3, 27].map(|more| {
        for _ in 0..more {
            let peer = rig.peer();
            ask_for_a_pause(&peer, "3600");
            peers.push(peer);
        }
        rig.alice.say(&rig.room, "anyone?");
        peers.iter().for_each(|peer| {
            drop(rig.await_destination(&peer.name, |it| it["retry_interval"].as_u64() > Some(60_000)))
        });
        ["weft_store_written_bytes_total", "weft_store_reads_total"].map(|name| {
            let once = |_| {
                serial += 1;
                let before = rig.metric(name);
                let event = rig.alice.say(&rig.room, "hello");
                rig.alice.post(&format!("/rooms/{}/receipt/m.read/{}", rig.room, encoded(&event)), json!({})).ok();
                [true, false].into_iter().for_each(|typing| rig.set_typing(typing));
                rig.set_presence(&serial.to_string());
                rig.rename_device(&serial.to_string());
                eventually(
                    "only links are busy",
                    || rig.metric("weft_busy_senders"),
                    |busy| *busy == peers.len() as u64,
                );
                rig.metric(name) - before
            };
            (0..5).map(once).min().unwrap()
        })
    });
    assert!(few.iter().zip(many).all(|(few, many)| many < few + few / 4), "bytes and reads: {few:?}, then {many:?}");
}

#[test]
fn a_server_that_is_down_is_spared_every_request_across_a_restart_until_it_speaks() {
    let (mut rig, peer) = (Rig::start(), Peer::start());
    // All that answers is its proxy, and it has never been up.
    peer.answer_raw("/_matrix/federation/", |_| Response::builder().status(502).body(b"<html>".to_vec()).unwrap());
    let reset = format!("/_synapse/admin/v1/federation/destinations/{}/reset_connection", peer.name);
    rig.send_key(&peer, 0);
    let down = rig.await_destination(&peer.name, |it| it["retry_interval"].as_u64() > Some(60_000));
    rig.restart();
    let (tried, bob) = (peer.heard("/").len(), peer.user("bob"));
    assert_eq!(rig.await_destination(&peer.name, |_| true), down);
    rig.alice.get(&format!("/_matrix/client/v1/media/download/{}/picture", peer.name)).refused(502, "M_UNKNOWN");
    let claimed = rig.alice.post("/keys/claim", json!({"one_time_keys": {&bob: {"A": "signed_curve25519"}}})).ok();
    assert!(claimed["failures"][&peer.name].is_object(), "{claimed}");
    assert_eq!((peer.heard("/").len(), rig.metric("weft_link_failures_total")), (tried, 0));

    // A user who asks for it by name, and an admin, get an attempt each.
    rig.alice.get(&format!("/profile/{bob}"));
    assert_eq!(peer.heard("/").len(), tried + 1);
    rig.alice.post(&reset, json!({})).ok();
    eventually("the link tries", || rig.metric("weft_link_failures_total"), |failures| *failures == 2);

    peer.answer(SEND, |_| (200, json!({})));
    peer.push(&rig.daemon, &[], &[]).ok();
    rig.await_destination(&peer.name, |it| it["queued"] == 0 && it["failure_ts"].is_null());
}

#[test]
fn a_refusal_is_no_sign_of_death() {
    let (rig, peer) = (Rig::start(), Peer::start());
    peer.answer("/_matrix/federation/", |_| (404, json!({"errcode": "M_NOT_FOUND"})));
    rig.send_key(&peer, 0);
    rig.await_destination(&peer.name, |it| !it["failure_ts"].is_null());
    for number in 0..3 {
        rig.alice.get(&format!("/_matrix/client/v1/media/download/{}/{number}", peer.name)).refused(404, "M_NOT_FOUND");
    }
    assert_eq!(peer.heard("/_matrix/federation/v1/media/").len(), 3);
}

#[test]
fn a_pause_that_was_asked_for_outlasts_a_restart_and_the_server_s_own_requests() {
    let mut rig = Rig::start();
    let (peer, witness) = (rig.peer(), rig.peer());
    rig.await_destination(&peer.name, |it| it["queued"] == 0);
    ask_for_a_pause(&peer, "3600");
    rig.alice.say(&rig.room, "too much");
    rig.await_destination(&peer.name, |it| it["retry_interval"].as_u64() > Some(3_500_000));
    let tried = peer.heard(SEND).len();
    rig.restart();
    peer.push(&rig.daemon, &[], &[]).ok();
    rig.alice.say(&rig.room, "later");
    witness.await_received("pdus", |pdu| pdu["content"]["body"] == "later");
    assert_eq!(peer.heard(SEND).len(), tried);
}

#[test]
fn a_server_that_returns_gets_what_it_missed_in_order_and_nothing_from_while_it_was_out_of_a_room() {
    let mut rig = Rig::start();
    let (peer, other) = (rig.peer(), rig.alice.create_room(json!({"preset": "public_chat"})));
    peer.join(&rig.daemon, &other, "bob");
    ask_for_a_pause(&peer, "3600");
    rig.alice.say(&rig.room, "refused");
    rig.await_destination(&peer.name, |it| it["retry_interval"].as_u64() > Some(60_000));
    let mut owed = vec!["welcome".to_owned(), "refused".to_owned()];
    for number in 0..180 {
        let (room, body) = ([&rig.room, &other][number % 2], number.to_string());
        match number {
            60 => drop(rig.alice.post(&format!("/rooms/{other}/kick"), json!({"user_id": peer.user("bob")})).ok()),
            120 => drop(peer.join(&rig.daemon, &other, "bob")),
            _ => {}
        }
        rig.alice.say(room, &body);
        rig.rename_device(&body);
        rig.set_presence(&body);
        owed.extend((*room != other || !(60..120).contains(&number)).then_some(body));
    }
    eventually("the announcer is done", || rig.metric("weft_busy_senders"), |busy| *busy == 1);
    rig.restart();
    peer.answer(SEND, |_| (200, json!({})));
    let reset = format!("/_synapse/admin/v1/federation/destinations/{}/reset_connection", peer.name);
    rig.alice.post(&reset, json!({})).ok();
    rig.await_destination(&peer.name, |it| it["queued"] == 0);

    let mut got = bodies(&json!(peer.received("pdus")));
    got.dedup();
    assert_eq!(got, owed);
    assert!(peer.received("pdus").iter().any(|pdu| pdu["content"]["membership"] == "leave"));
    let presence = contents(&peer, "m.presence");
    assert_eq!(presence.last().unwrap()["push"][0]["status_msg"], "179");
    assert!(presence.len() <= 3, "{presence:?}");
    // The oldest of the updates that were kept follows one that the peer never saw, so it fetches the whole list.
    let updates = contents(&peer, "m.device_list_update");
    let chained: Vec<_> = updates.iter().filter(|update| update["prev_id"] != json!([])).collect();
    let last = &chained[chained.len() - 64..];
    assert!(chained.len() < 70 && last.windows(2).all(|pair| pair[1]["prev_id"] == json!([pair[0]["stream_id"]])));
    assert_eq!(last[63]["device_display_name"], "179");
}

#[test]
fn room_keys_and_events_outlast_any_refusal() {
    let mut rig = Rig::start();
    let peer = rig.peer();
    for (round, status) in [400, 401, 403, 404, 413].into_iter().enumerate() {
        let before = peer.heard(SEND).len();
        peer.answer(SEND, move |heard| {
            let is_empty = ["pdus", "edus"].iter().all(|list| heard.json[list].as_array().is_none_or(Vec::is_empty));
            (if is_empty { 200 } else { status }, json!({}))
        });
        (0..3).for_each(|number| rig.send_key(&peer, round * 3 + number));
        rig.alice.say(&rig.room, "event");
        eventually("it is refused", || peer.heard(SEND).len(), |tried| *tried >= before + 3);
        rig.restart();

        let (taken, bob) = (Arc::new(Mutex::new(BTreeSet::new())), peer.user("bob"));
        let record = taken.clone();
        peer.answer(SEND, move |heard| {
            let edus = heard.json["edus"].as_array().into_iter().flatten();
            let keys = edus.filter_map(|edu| edu["content"]["messages"][&bob]["*"]["number"].as_u64());
            record.lock().unwrap().extend(keys.map(|key| key.to_string()).chain(bodies(&heard.json["pdus"])));
            (200, json!({}))
        });
        rig.await_destination(&peer.name, |it| it["queued"] == 0);
        let wanted = (0..3).map(|number| (round * 3 + number).to_string()).chain(["event".to_owned()]);
        assert_eq!(*taken.lock().unwrap(), wanted.collect(), "{status}");
    }
}

#[test]
fn a_pause_in_one_kind_of_request_holds_back_no_other() {
    let rig = Rig::start();
    let (peer, alice) = (rig.peer(), &rig.alice);
    for path in ["/_matrix/federation/v2/invite", "/_matrix/federation/v1/media"] {
        let body = json!({"errcode": "M_LIMIT_EXCEEDED", "retry_after_ms": 3_600_000, "junk": vec![0; 1000]});
        peer.answer(path, move |_| (429, body.clone()));
    }
    let invite = alice.post(&format!("/rooms/{}/invite", rig.room), json!({"user_id": peer.user("carol")}));
    let refusal = invite.refused(429, "M_LIMIT_EXCEEDED");
    assert!(refusal["retry_after_ms"] == 3_600_000 && refusal["junk"].is_null(), "{refusal}");
    for file in ["one", "two"] {
        assert_ne!(alice.get(&format!("/_matrix/client/v1/media/download/{}/{file}", peer.name)).status, 200);
    }
    assert_eq!(peer.heard("/_matrix/federation/v1/media").len(), 1);
    alice.say(&rig.room, "still here");
    peer.await_received("pdus", |pdu| pdu["content"]["body"] == "still here");
}

#[test]
fn what_is_new_goes_between_the_items_that_a_server_refuses() {
    let rig = Rig::start();
    let peer = rig.peer();
    let holds = |transaction: &Value, text: &str| transaction.to_string().contains(text);
    peer.answer(SEND, move |heard| {
        std::thread::sleep(std::time::Duration::from_millis(20));
        (if holds(&heard.json, "m.direct_to_device") { 400 } else { 200 }, json!({}))
    });
    (0..40).for_each(|number| rig.send_key(&peer, number));
    rig.alice.say(&rig.room, "behind them");
    peer.await_received("pdus", |pdu| pdu["content"]["body"] == "behind them");
    rig.await_destination(&peer.name, |it| it["queued"].as_u64() <= Some(40));
    for round in 0..10 {
        let (body, sent) = (format!("fresh {round}."), || peer.heard(SEND));
        rig.alice.say(&rig.room, &body);
        let before = sent().len();
        let all = eventually("it is sent", sent, |all| all.iter().any(|heard| holds(&heard.json, &body)));
        let place = all.iter().position(|heard| holds(&heard.json, &body)).unwrap();
        assert!(round == 0 || place <= before + 3, "{place} {before}");
    }
}

#[test]
fn cross_signing_keys_that_were_refused_are_offered_as_they_are_now() {
    let rig = Rig::start();
    let (peer, alice) = (rig.peer(), &rig.alice);
    let upload = |name: &str| {
        let master = json!({"user_id": alice.id, "usage": ["master"], "keys": {format!("ed25519:{name}"): name}});
        let auth = json!({"type": "m.login.password", "identifier": {"type": "m.id.user", "user": "alice"}, "password": "secret"});
        alice.post("/keys/device_signing/upload", json!({"master_key": master, "auth": auth})).ok();
    };
    let [old, new] = ["A", "Q"].map(|digit| digit.repeat(43));
    let refused = old.clone();
    peer.answer(SEND, move |heard| (if heard.json.to_string().contains(&refused) { 400 } else { 200 }, json!({})));
    upload(&old);
    let offers =
        |key: &str| contents(&peer, "m.signing_key_update").iter().filter(|it| it.to_string().contains(key)).count();
    eventually("the old key is set aside and offered again", || offers(&old), |count| *count >= 2);
    upload(&new);
    eventually("the refused items give the new key too", || offers(&new), |count| *count >= 2);
}

#[test]
fn a_new_rooms_invite_waits_for_a_server_that_is_down() {
    let (daemon, mut other) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (daemon.register("alice"), other.register("bob"));
    other.stop();
    let room = alice.create_room(json!({"invite": [bob.id]}));
    other.restart();
    bob.get(&format!("/profile/{}", alice.id)).ok();
    eventually("bob is invited", || bob.sync(&json!(null)), |sync| sync["rooms"]["invite"][&room].is_object());
}

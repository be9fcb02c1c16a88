//! One greedy party of each kind beside ordinary users, under the default limits and with memory capped.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::{
    scaled,
    wire::{Wire, executor},
};
use crate::support::{Daemon, Peer, User, bodies, encoded, request};

const CAP_MIB: usize = 1024;
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const BACKUP: &str = "/room_keys/keys?version=1";
const SLIDE: &str = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";

fn head(method: &str, path: &str, authorization: &str, length: usize) -> String {
    format!(
        "{method} {path} HTTP/1.1\r\nhost: weft\r\nauthorization: {authorization}\r\ncontent-length: {length}\r\n\r\n"
    )
}

fn fill_backup(user: &User, mib: usize) {
    user.post("/room_keys/version", json!({"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": {}}))
        .ok();
    let data = json!({"ciphertext": "x".repeat(10_000), "ephemeral": "e", "mac": "m"});
    let key = json!({"first_message_index": 0, "forwarded_count": 0, "is_verified": true, "session_data": data});
    for room in 0..mib {
        let sessions: Value = (0..100).map(|session| (session.to_string(), key.clone())).collect();
        user.put(BACKUP, json!({"rooms": {format!("!{room}:a.test"): {"sessions": sessions}}})).ok();
    }
}

/// Parties that send something on many connections and then leave them be: how many, and what.
fn holders(daemon: &Daemon, peer: &Peer) -> Vec<(usize, String)> {
    let bearer = |user: &User| format!("Bearer {}", user.token);
    let unfinished = |method, path, proof: &str, bytes| head(method, path, proof, bytes) + &" ".repeat(bytes - 1);
    let [sender, poller, downloader, syncer] =
        ["sender", "poller", "downloader", "syncer"].map(|name| daemon.register(name));
    fill_backup(&downloader, 40);
    for number in 0..15 {
        syncer.put(&format!("/user/{}/account_data/{number}", syncer.id), json!({"text": "x".repeat(1_000_000)})).ok();
    }
    let since = poller.sync(&poller.sync(&Value::Null))["next_batch"].take();
    let poll = format!("/_matrix/client/v3/sync?timeout=300000&since={}", since.as_str().unwrap());
    let transaction = "/_matrix/federation/v1/send/1";
    vec![
        (2500, format!("GET /health HTTP/1.1\r\nx: {}", "x".repeat(30_000))),
        (150, unfinished("POST", "/_matrix/client/v3/login", "none", 1 << 20)),
        (
            12,
            unfinished("PUT", transaction, &peer.authorization(&daemon.name, "PUT", transaction, &json!({})), 12 << 20),
        ),
        (150, unfinished("POST", "/_matrix/client/v3/createRoom", &bearer(&sender), 1 << 20)),
        (1500, head("GET", &poll, &bearer(&poller), 0)),
        (40, head("GET", &format!("/_matrix/client/v3{BACKUP}"), &bearer(&downloader), 0)),
        (80, head("GET", "/_matrix/client/v3/sync", &bearer(&syncer), 0)),
    ]
}

/// A party that asks again as soon as it is answered, or a moment after it is refused.
struct Flooder {
    name: &'static str,
    user: User,
    method: &'static str,
    /// `#` stands for a number that is new each time.
    path: String,
    body: Value,
}

fn flooders(daemon: &Daemon, victim: &User, room: &str) -> Vec<Flooder> {
    let to_device = json!({"messages": {&victim.id: {"*": {"text": "x".repeat(60_000)}}}});
    let search = json!({"search_categories": {"room_events": {"search_term": "noise"}}});
    let kinds = [
        (
            "writer",
            "PUT",
            format!("/rooms/{room}/send/m.room.message/#"),
            json!({"msgtype": "m.text", "body": "noise"}),
        ),
        ("inviter", "POST", "/createRoom".to_owned(), json!({"invite": [victim.id]})),
        ("guesser", "POST", "/login".to_owned(), victim.password("wrong")),
        ("messenger", "PUT", "/sendToDevice/noise/#".to_owned(), to_device),
        ("reader", "GET", format!("/rooms/{room}/messages?limit=1000"), Value::Null),
        ("searcher", "POST", "/search".to_owned(), search),
    ];
    let flooder = |(name, method, path, body)| {
        let user = daemon.register(name);
        user.join(room, victim);
        Flooder { name, user, method, path, body }
    };
    kinds.into_iter().map(flooder).collect()
}

/// Gives how often each party got each status.
async fn flood(flooders: &[Flooder], time: Duration) -> BTreeMap<(&'static str, u16), u32> {
    let (statuses, started) = (RefCell::new(BTreeMap::new()), Instant::now());
    let lanes = flooders.iter().zip(100..).flat_map(|party| (0..16).map(move |lane| (party, lane)));
    join_all(lanes.map(async |((flooder, source), lane)| {
        let (mut wire, Flooder { name, user, method, path, body }) =
            (Wire::open_from(&flooder.user, source).await, flooder);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        for number in (0..).take_while(|_| started.elapsed() < time) {
            wire.ask(user, method, &path.replace('#', &format!("{lane}-{number}")), &body).await;
            let (status, ..) = wire.answer().await;
            *statuses.borrow_mut().entry((*name, status)).or_default() += 1;
            if status != 200 {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        }
    }))
    .await;
    statuses.into_inner()
}

#[test]
#[ignore = "run by `./x torture`"]
fn greedy_parties_go_unnoticed_by_ordinary_users() {
    let (mut daemon, peer, friend) = (Daemon::start(), Peer::start(), Peer::start());
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let [room, crowded] = [0; 2].map(|_| alice.create_room(json!({"preset": "public_chat"})));
    bob.join(&room, &alice);
    fill_backup(&bob, 3);
    let backfill = format!(
        "/v1/backfill/{}?limit=100&v={}",
        encoded(&crowded),
        encoded(&peer.join(&daemon, &crowded, "pest").join)
    );
    let (holders, flooders) = (holders(&daemon, &peer), flooders(&daemon, &alice, &crowded));
    daemon.environment.push(("WEFT__RATE_LIMITS__ENABLED", "true".into()));
    daemon.launcher = vec!["prlimit".to_owned(), format!("--data={}", CAP_MIB << 20)];
    daemon.restart();

    let greed = async || {
        let mut held = Vec::new();
        for ((count, text), source) in holders.iter().zip(10..) {
            for _ in 0..*count {
                let mut wire = Wire::open_from(&alice, source).await;
                wire.send(text).await;
                held.push(wire);
            }
        }
        flood(&flooders, Duration::from_secs(scaled(20, 100))).await
    };
    let mut waits = Vec::new();
    let statuses = thread::scope(|scope| {
        let greed = Arc::new(scope.spawn(|| executor().block_on(greed())));
        let (running, daemon, peer, backfill) = (greed.clone(), &daemon, &peer, &backfill);
        let greedy_server = scope.spawn(move || {
            while !running.is_finished() {
                if peer.get(daemon, backfill).status != 200 {
                    thread::sleep(Duration::from_millis(200));
                }
            }
        });
        let mut timed = |name: &'static str, act: &mut dyn FnMut()| {
            let asked = Instant::now();
            act();
            waits.push((asked.elapsed(), name));
        };
        let (mut since, mut login) = (bob.sync(&Value::Null), alice.password("secret"));
        login["device_id"] = "PHONE".into();
        for round in (0..).take_while(|_| !greed.is_finished()) {
            let text = format!("round {round}");
            timed("a send", &mut || drop(alice.say(&room, &text)));
            timed("a sync", &mut || since = bob.sync(&since));
            assert_eq!(bodies(&since["rooms"]["join"][&room]["timeline"]["events"]), [text]);
            timed("a sliding sync", &mut || drop(bob.post(SLIDE, json!({})).ok()));
            let messages = json!({"messages": {&alice.id: {&alice.device: {}}}});
            timed("a room key", &mut || drop(bob.put(&format!("/sendToDevice/key/{round}"), messages.clone()).ok()));
            timed("a transaction", &mut || drop(friend.push(daemon, &[], &[]).ok()));
            timed("health", &mut || drop(request("GET", &format!("{}/health", daemon.url), &[], b"").unwrap().ok()));
            if round % 20 == 10 {
                timed("a login", &mut || drop(daemon.anonymous().post("/login", login.clone()).ok()));
                timed("an invite", &mut || drop(bob.create_room(json!({"invite": [alice.id]}))));
                timed("a key backup", &mut || assert!(bob.get(BACKUP).ok()["rooms"]["!2:a.test"].is_object()));
            }
            thread::sleep(Duration::from_millis(500));
        }
        greedy_server.join().unwrap();
        Arc::into_inner(greed).unwrap().join().unwrap()
    });
    waits.sort();
    let (median, worst, peak) = (waits[waits.len() / 2].0, waits[waits.len() - 1], daemon.memory_mib("VmHWM"));
    println!("the flooders got {statuses:?}; peak memory {peak:.0} MiB of {CAP_MIB}");
    println!("{} ordinary requests: median {median:.0?}, worst {worst:.0?}", waits.len());
    assert!(worst.0 < LONGEST_WAIT && waits.iter().any(|(_, name)| *name == "a login"));
    assert!(statuses.keys().all(|(_, status)| *status < 500), "a flooder got another's refusal");
    assert!(["inviter", "guesser", "messenger"].iter().all(|name| statuses.contains_key(&(*name, 429))));
}

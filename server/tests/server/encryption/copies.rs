//! Copies of remote room mates' keys, and queries while other servers misbehave.

use std::{
    net::TcpListener,
    time::{Duration, Instant},
};

use serde_json::{Map, Value, json};

use super::{await_listed, device_keys, query, upload};
use crate::support::{Daemon, Peer, User, eventually};

const LIST: &str = "/_matrix/federation/v1/user/devices/";
const QUERY: &str = "/_matrix/federation/v1/user/keys/query";

fn keys(user: &str, device: &str) -> Value {
    json!({"user_id": user, "device_id": device, "algorithms": [], "keys": {}, "signatures": {}})
}

/// From now on, each of the peer's users has `devices`.
fn publish(peer: &Peer, stream: u64, devices: &'static [&str]) {
    peer.answer(LIST, move |heard| {
        let user = &heard.path[LIST.len()..];
        let devices = Vec::from_iter(devices.iter().map(|id| json!({"device_id": id, "keys": keys(user, id)})));
        (200, json!({"user_id": user, "stream_id": stream, "devices": devices}))
    });
    peer.answer(QUERY, move |heard| {
        let list = |user: &String| Map::from_iter(devices.iter().map(|id| (id.to_string(), keys(user, id))));
        let users = heard.json["device_keys"].as_object().unwrap().keys();
        (200, json!({"device_keys": Map::from_iter(users.map(|user| (user.clone(), list(user).into())))}))
    });
}

/// A device that starts with `-` is deleted.
fn update(peer: &Peer, daemon: &Daemon, user: &str, device: &str, previous: u64, stream: u64) {
    let mut content = match device.strip_prefix('-') {
        Some(device) => json!({"device_id": device, "deleted": true}),
        None => json!({"device_id": device, "keys": keys(user, device)}),
    };
    (content["user_id"], content["prev_id"], content["stream_id"]) = (json!(user), json!([previous]), json!(stream));
    peer.push(daemon, &[], &[json!({"edu_type": "m.device_list_update", "content": content})]).ok();
}

fn devices(viewer: &User, user: &str) -> Vec<String> {
    query(viewer, user)["device_keys"][user].as_object().into_iter().flat_map(Map::keys).cloned().collect()
}

fn scene() -> (Daemon, Peer, User, String, String) {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let bob = peer.join(&daemon, &room, "bob").user;
    publish(&peer, 10, &["A"]);
    (daemon, peer, alice, room, bob)
}

#[test]
fn a_list_is_fetched_once_and_then_follows_its_updates_across_a_restart() {
    let (mut daemon, peer, alice, _, bob) = scene();
    assert_eq!(devices(&alice, &bob), ["A"]);
    update(&peer, &daemon, &bob, "B", 7, 15);
    daemon.restart();
    assert_eq!(devices(&alice, &bob), ["A", "B"]);
    update(&peer, &daemon, &bob, "-A", 15, 16);
    update(&peer, &daemon, &bob, "-A", 15, 16);
    let master = json!({"user_id": bob, "usage": ["master"], "keys": {"ed25519:m": "m"}});
    let content = json!({"user_id": bob, "master_key": master});
    peer.push(&daemon, &[], &[json!({"edu_type": "m.signing_key_update", "content": content})]).ok();
    assert_eq!((devices(&alice, &bob), &query(&alice, &bob)["master_keys"][&bob]), (vec!["B".to_owned()], &master));
    assert_eq!(alice.post("/keys/query", json!({"device_keys": {&bob: ["X"]}})).ok()["device_keys"][&bob], json!({}));
    assert_eq!((peer.heard(LIST).len(), peer.heard(QUERY).len()), (1, 0));
}

#[test]
fn a_missed_update_is_made_good_after_an_outage_and_a_restart_and_clients_are_told() {
    let (mut daemon, peer, alice, _, bob) = scene();
    assert_eq!(devices(&alice, &bob), ["A"]);
    [LIST, QUERY].iter().for_each(|path| peer.answer(path, |_| (500, json!({"errcode": "M_UNKNOWN"}))));
    update(&peer, &daemon, &bob, "C", 11, 12);
    assert!(query(&alice, &bob)["failures"][&peer.name].is_object());
    assert_eq!(devices(&alice, &bob), ["A", "C"]);
    let before = alice.sync(&Value::Null);

    daemon.kill();
    publish(&peer, 12, &["B", "C"]);
    daemon.restart();
    await_listed(&alice, &before, "changed", &bob);
    let asked = peer.heard("/_matrix/federation/v1/user/").len();
    assert_eq!(devices(&alice, &bob), ["B", "C"]);
    assert_eq!(peer.heard("/_matrix/federation/v1/user/").len(), asked);
}

#[test]
fn an_update_that_overtakes_the_list_is_not_lost() {
    let (daemon, peer, alice, _, bob) = scene();
    let (release, held) = std::sync::mpsc::channel::<()>();
    let (held, old) = (std::sync::Mutex::new(held), json!({"stream_id": 10, "devices": []}));
    peer.answer(LIST, move |_| (held.lock().unwrap().recv().map_or(200, |()| 200), old.clone()));
    std::thread::scope(|scope| {
        scope.spawn(|| query(&alice, &bob));
        eventually("the list is asked for", || peer.heard(LIST).len(), |asked| *asked == 1);
        publish(&peer, 11, &["B"]);
        update(&peer, &daemon, &bob, "B", 10, 11);
        drop(release);
    });
    assert_eq!(devices(&alice, &bob), ["B"]);
}

#[test]
fn no_copy_is_believed_of_a_stranger_or_across_a_time_apart() {
    let (daemon, peer, alice, room, bob) = scene();
    let stranger = peer.user("stranger");
    assert_eq!([devices(&alice, &bob), devices(&alice, &stranger)], [["A"]; 2]);
    publish(&peer, 11, &["B"]);
    assert_eq!([devices(&alice, &bob), devices(&alice, &stranger)], [["A"], ["B"]]);

    alice.post(&format!("/rooms/{room}/kick"), json!({"user_id": bob})).ok();
    assert_eq!(devices(&alice, &bob), ["B"]);
    publish(&peer, 12, &["C"]);
    peer.join(&daemon, &room, "bob");
    assert_eq!(devices(&alice, &bob), ["C"]);

    publish(&peer, 13, &["D"]);
    assert_eq!(devices(&alice, &bob), ["C"]);
    alice.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    assert_eq!(devices(&alice, &bob), ["D"]);
}

#[test]
fn a_crowd_on_one_server_takes_one_query_and_is_copied_afterwards() {
    let (daemon, peer, alice, room, _) = scene();
    let crowd = Map::from_iter((0..12).map(|n| (peer.join(&daemon, &room, &format!("u{n}")).user, json!([]))));
    let found = alice.post("/keys/query", json!({"device_keys": crowd})).ok();
    assert!(crowd.keys().all(|user| found["device_keys"][user]["A"] == keys(user, "A")), "{found}");
    eventually("each list is fetched", || peer.heard(LIST).len(), |asked| *asked == 12);
    assert_eq!(alice.post("/keys/query", json!({"device_keys": crowd})).ok(), found);
    assert_eq!((peer.heard(LIST).len(), peer.heard(QUERY).len()), (12, 1));
}

#[test]
fn a_room_mates_keys_outlast_their_server() {
    let (mut one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    upload(&alice, "public");
    bob.join(&alice.create_room(json!({"preset": "public_chat"})), &alice);
    let found = query(&bob, &alice.id);
    assert_eq!(found["device_keys"][&alice.id][&alice.device], device_keys(&alice, "public"));
    one.kill();
    assert_eq!(query(&bob, &alice.id)["device_keys"], found["device_keys"]);
}

#[test]
fn an_odd_item_in_an_answer_costs_only_itself() {
    let (_daemon, peer, alice, _, bob) = scene();
    let (carol, dave) = (peer.user("carol"), peer.user("dave"));
    let list = json!({"stream_id": "x", "master_key": 7, "devices": [
        null, {"device_id": "NONE"}, {"device_id": 7}, {"device_id": "ALIEN", "keys": keys(&carol, "ALIEN")},
        {"device_id": "A", "keys": keys(&bob, "A"), "device_display_name": []},
    ]});
    peer.answer(LIST, move |_| (200, list.clone()));
    let by_user = json!({"no ID": {}, &dave: null, &carol: {"C": keys(&carol, "C"), "BAD": null}});
    peer.answer(QUERY, move |_| (200, json!({"device_keys": by_user, "master_keys": null})));
    let found = alice.post("/keys/query", json!({"device_keys": {&bob: [], &carol: [], &dave: []}})).ok();
    assert_eq!(found["device_keys"], json!({&bob: {"A": keys(&bob, "A")}, &carol: {"C": keys(&carol, "C")}}));

    let by_user =
        json!({"no ID": 1, &dave: [], &bob: {"A": {"odd": "k", "curve25519:1": "k", "curve25519:2": 7}, "B": 7}});
    peer.answer("/_matrix/federation/v1/user/keys/claim", move |_| (200, json!({"one_time_keys": by_user})));
    let claims = json!({&bob: {"A": "curve25519", "B": "curve25519"}, &dave: {"D": "curve25519"}});
    let claimed = alice.post("/keys/claim", json!({"one_time_keys": claims})).ok();
    assert_eq!(claimed, json!({"one_time_keys": {&bob: {"A": {"curve25519:1": "k"}}}, "failures": {}}));
}

#[test]
fn silent_servers_share_one_timeout_and_hide_no_live_one() {
    let (_daemon, peer, alice, ..) = scene();
    let silent = Vec::from_iter((0..200).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
    let users = || silent.iter().map(|socket| format!("@u:{}", socket.local_addr().unwrap()));
    let live = peer.user("live");
    for (path, field, question) in [("query", "device_keys", json!([])), ("claim", "one_time_keys", json!({"D": "k"}))]
    {
        let wanted = Map::from_iter(users().chain([live.clone()]).map(|user| (user, question.clone())));
        let began = Instant::now();
        let answer = alice.post(&format!("/keys/{path}"), json!({"timeout": 4000, field: wanted})).ok();
        assert!(began.elapsed() < Duration::from_secs(16), "{:?}", began.elapsed());
        assert!(answer["failures"].as_object().unwrap().len() >= 200);
        assert!(path == "claim" || answer[field][&live]["A"].is_object(), "{answer}");
    }
}

#[test]
fn an_update_that_says_nothing_as_conduit_sends_it_has_the_list_fetched() {
    let (daemon, peer, alice, _, bob) = scene();
    assert_eq!(devices(&alice, &bob), ["A"]);
    let before = alice.sync(&Value::Null);
    publish(&peer, 11, &["B"]);
    let content = json!({"user_id": bob, "device_id": "placeholder", "stream_id": 1, "prev_id": []});
    peer.push(&daemon, &[], &[json!({"edu_type": "m.device_list_update", "content": content})]).ok();
    assert_eq!(devices(&alice, &bob), ["B"]);
    await_listed(&alice, &before, "changed", &bob);
}

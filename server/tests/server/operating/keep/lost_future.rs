//! After a restore, clients and peers remember what the server has forgotten.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Daemon, Peer, Reply, User, bodies, eventually};

fn slide(user: &User, query: &str, since: &Value) -> Reply {
    let path = format!("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync?{query}");
    user.post(&path, json!({"extensions": {"to_device": {"enabled": true, "since": since}}}))
}

#[test]
fn tokens_recover_however_far_the_restored_server_has_counted() {
    let mut daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    alice.say(&room, "kept");
    let sound = bob.sync(&Value::Null);
    daemon.back_up();

    // The second round's lost future is that of a restored server.
    for _ in 0..2 {
        alice.say(&room, "lost");
        let (classic, sliding) = (bob.sync(&Value::Null), slide(&bob, "", &Value::Null).ok());
        let page = bob.get(&format!("/rooms/{room}/messages?dir=b&limit=1")).ok();
        daemon.roll_back();
        alice.put("/sendToDevice/weft.whisper/1", json!({"messages": {&bob.id: {"*": {"body": "psst"}}}})).ok();
        let new: Vec<_> = (0..8).map(|number| format!("new {number}")).collect();
        new.iter().for_each(|body| drop(alice.say(&room, body)));

        let pos = format!("pos={}", sliding["pos"].as_str().unwrap());
        slide(&bob, &pos, &Value::Null).refused(400, "M_UNKNOWN_POS");
        let afresh = slide(&bob, "", &sliding["extensions"]["to_device"]["next_batch"]).ok();
        assert_eq!(bodies(&afresh["extensions"]["to_device"]["events"]), ["psst"]);

        let sync = bob.sync(&classic);
        let story = &sync["rooms"]["join"][&room];
        assert_eq!(bodies(&story["timeline"]["events"]), [&["kept".to_owned()], &new[..]].concat());
        assert!(story["timeline"]["limited"] == true && story["state"].to_string().contains("m.room.create"));
        assert_eq!(bodies(&sync["to_device"]["events"]), ["psst"]);
        assert!(sync["device_lists"]["changed"].as_array().unwrap().contains(&json!(alice.id)));
        assert_eq!(bodies(&bob.sync(&sound)["rooms"]["join"][&room]["timeline"]["events"]), new);

        for token in [&page["start"], &classic["next_batch"]] {
            let path = format!("/rooms/{room}/messages?limit=100&from={}", token.as_str().unwrap());
            assert_eq!(bodies(&bob.get(&format!("{path}&dir=f")).ok()["chunk"]), new);
            assert_eq!(bodies(&bob.get(&format!("{path}&dir=b")).ok()["chunk"]), ["kept"]);
        }
    }
}

#[test]
fn no_one_time_key_or_backup_version_is_handed_out_again() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let keys = json!({"one_time_keys": {"curve25519:a": "a"}, "fallback_keys": {"curve25519:spare": "spare"}});
    let claim = || {
        let answer = alice.post("/keys/claim", json!({"one_time_keys": {&alice.id: {&alice.device: "curve25519"}}}));
        answer.ok()["one_time_keys"][&alice.id][&alice.device].take()
    };
    let version = || alice.post("/room_keys/version", json!({"algorithm": "weft.test", "auth_data": {}})).ok();
    alice.post("/keys/upload", keys.clone()).ok();
    daemon.back_up();
    assert_eq!(claim(), json!({"curve25519:a": "a"}));
    let lost = version();
    daemon.roll_back();

    let sync = alice.sync(&Value::Null);
    assert_eq!(sync["device_one_time_keys_count"]["curve25519"], 0);
    assert_eq!(sync["device_unused_fallback_key_types"], json!([]));
    alice.post("/keys/upload", keys).ok();
    assert_eq!(claim(), json!({"curve25519:spare": "spare"}));
    assert_ne!(version(), lost);
}

#[test]
fn a_peer_sees_no_transaction_or_stream_id_twice() {
    let (mut daemon, peer) = (Daemon::with("federation.device_names = true"), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    peer.join(&daemon, &room, "bob");
    let rename = |name: &str| {
        alice.put(&format!("/devices/{}", alice.device), json!({"display_name": name})).ok();
        let update = peer.await_received("edus", |edu| edu["content"]["device_display_name"] == name);
        update["content"]["stream_id"].as_u64().unwrap()
    };
    let transactions = || peer.heard("/_matrix/federation/v1/send/").into_iter().map(|heard| heard.path);
    rename("kept");
    daemon.back_up();
    let lost = ["lost", "lost too", "and lost"].map(rename)[2];
    daemon.lose_data();
    let before: BTreeSet<_> = transactions().collect();
    daemon.outcome(&daemon.restoring());
    let heard = transactions().count();
    daemon.restart();

    // Unasked, the peer hears an update that follows none that it knows, and so fetches the list again.
    peer.await_received("edus", |edu| edu["content"]["prev_id"][0].as_u64() > Some(lost));
    assert!(rename("new") > lost);
    assert!(transactions().skip(heard).all(|path| !before.contains(&path)));
}

#[test]
fn a_shared_room_gets_its_lost_events_back_from_the_other_server() {
    let (mut daemon, other) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (daemon.register("alice"), other.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    daemon.back_up();
    alice.say(&room, "lost");
    bob.await_message(&room, "lost");
    daemon.roll_back();
    alice.say(&room, "forked");
    bob.await_message(&room, "forked");
    bob.say(&room, "merged");
    eventually("the history is whole", || bodies(&alice.history(&room)), |seen| *seen == ["forked", "lost", "merged"]);
    daemon.stop();
    daemon.outcome("check");
}

#[test]
fn an_event_that_waited_for_a_hub_at_the_backup_is_not_sent_again() {
    const SUBMIT: &str = "/_matrix/federation/unstable/org.weft.hub/submit/";
    let (mut daemon, hub) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    hub.join(&daemon, &room, "hub");
    let charter = format!("/rooms/{room}/state/org.weft.hub");
    alice.put(&charter, json!({"hub": hub.name})).ok();
    hub.answer(SUBMIT, |_| (429, json!({})));
    std::thread::scope(|scope| {
        scope.spawn(|| alice.say(&room, "once"));
        eventually("the event is submitted", || hub.heard(SUBMIT), |heard| !heard.is_empty());
        daemon.back_up();
        hub.answer(SUBMIT, |_| (200, json!({"outcome": "accepted"})));
    });
    daemon.roll_back();
    alice.say(&room, "later");
    assert_eq!(bodies(&alice.history(&room)), ["later"]);
}

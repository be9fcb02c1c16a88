//! Creating such rooms, the form of our events in them, redactions, forks and upgrades.

use ruma::{
    CanonicalJsonObject,
    signatures::{PublicKeyMap, Verified, reference_hash, verify_event},
};
use serde_json::{Value, json};
use weft_store::version;

use super::{VERSIONS, check, public_room};
use crate::support::{Daemon, Peer, bodies, encoded, eventually, now_ms};

/// Complement's "POST /createRoom creates a room with the given version" is the case of version 2.
#[test]
fn a_room_is_created_with_the_given_version() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let offered = alice.get("/capabilities").ok()["capabilities"]["m.room_versions"]["available"].take();
    for version in VERSIONS {
        let room = public_room(&alice, version);
        assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.create/")).ok()["room_version"], version);
        assert_eq!(offered[version], "stable");
    }
}

#[test]
fn our_events_name_their_ids_and_cite_others_by_id_and_hash() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let published = peer.get(&daemon, "/_matrix/key/v2/server").ok()["verify_keys"].take();
    let keys = Value::from_iter(published.as_object().unwrap().iter().map(|(id, key)| (id, key["key"].clone())));
    let keys: PublicKeyMap = serde_json::from_value(json!({&daemon.name: keys})).unwrap();
    let canonical = |pdu: Value| serde_json::from_value::<CanonicalJsonObject>(pdu).unwrap();
    for version in VERSIONS {
        let (id, rules) = (public_room(&alice, version), version::rules(&version.parse().unwrap()).unwrap());
        let mut room = peer.join(&daemon, &id, "bob");
        let said = [alice.say(&id, "same"), alice.say(&id, "same")];
        assert!(said[0] != said[1] && said[1].ends_with(&format!(":{}", daemon.name)), "{said:?}");
        let pdu = room.learn(&said[1]);
        assert_eq!(verify_event(&keys, &canonical(pdu.clone()), &rules).unwrap(), Verified::All);
        let pairs = ["prev_events", "auth_events"].map(|field| pdu[field].as_array().unwrap().clone()).concat();
        assert_eq!((&pdu["event_id"], &pairs[0][0], pairs.len()), (&json!(said[1]), &json!(said[0]), 4));
        for pair in pairs {
            let hash = reference_hash(&canonical(room.learn(pair[0].as_str().unwrap())), &rules).unwrap();
            assert_eq!(pair[1], json!({"sha256": hash}));
        }
    }
    check(daemon);
}

#[test]
fn two_servers_invite_join_backfill_redact_and_leave() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    for version in VERSIONS {
        let room = alice.create_room(json!({"room_version": version, "invite": [bob.id]}));
        let membership = || alice.get(&format!("/rooms/{room}/state/m.room.member/{}", bob.id)).ok();
        bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
        assert_eq!(membership()["membership"], "leave");
        alice.say(&room, "early");
        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
        bob.join(&room, &alice);
        let [regretted, rude, _] = ["regretted", "rude", "fine"].map(|body| bob.say(&room, body));
        alice.await_message(&room, "fine");
        bob.put(&format!("/rooms/{room}/redact/{}/1", encoded(&regretted)), json!({})).ok();
        alice.put(&format!("/rooms/{room}/redact/{}/1", encoded(&rude)), json!({})).ok();
        for user in [&alice, &bob] {
            eventually("both are redacted", || bodies(&user.history(&room)), |said| *said == ["early", "fine"]);
        }
        bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
        eventually("the leave arrives", membership, |member| member["membership"] == "leave");
    }
    [one, two].into_iter().for_each(check);
}

#[test]
fn a_redaction_without_power_is_rejected_unless_its_id_and_its_targets_name_one_server() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    for version in VERSIONS {
        let id = public_room(&alice, version);
        let mut room = peer.join(&daemon, &id, "bob");
        let hers = alice.say(&id, "hers");
        let his = room.message(&[&hers], "his");
        let redaction = |target: &str| json!({"type": "m.room.redaction", "content": {}, "redacts": target});
        let [foreign, own] = [&hers, &his.id].map(|target| room.event(&[&his.id], redaction(target)));
        room.push(&[&his, &foreign, &own]);
        let status = |id: &str| peer.get(&daemon, &format!("/v1/event/{}", encoded(id))).status;
        assert_eq!([status(&foreign.id), status(&own.id)], [404, 200]);
        assert_eq!(bodies(&alice.history(&id)), ["hers"]);

        // Redacted itself, it names no target and so passes. The target that comes later must not take effect.
        let whole = room.event(&[&own.id], redaction(&hers));
        let mut blank = whole.clone();
        blank.json.as_object_mut().unwrap().remove("redacts");
        room.push(&[&blank]);
        room.push(&[&whole]);
        assert_eq!((status(&whole.id), bodies(&alice.history(&id))), (200, vec!["hers".to_owned()]));
    }
}

#[test]
fn a_fork_goes_to_the_deeper_write_in_version_1_and_to_the_later_in_version_2() {
    let (mut daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let rooms = [("1", "deeper"), ("2", "later")].map(|(version, winner)| {
        let levels = json!({"state_default": 0});
        let id = alice
            .create_room(json!({"preset": "public_chat", "room_version": version, "power_level_content_override": levels}));
        let mut room = peer.join(&daemon, &id, "bob");
        let topic = |text: &str, ts: u64| {
            json!({"type": "m.room.topic", "state_key": "", "content": {"topic": text}, "origin_server_ts": ts})
        };
        let (root, now) = (room.join.clone(), now_ms());
        let pause = room.message(&[&root], "pause");
        let (deeper, later) = (room.event(&[&pause.id], topic("deeper", now)), room.event(&[&root], topic("later", now + 9)));
        room.push(&[&pause, &deeper, &later]);
        assert_eq!(alice.get(&format!("/rooms/{id}/state/m.room.topic")).ok()["topic"], winner);
        id
    });
    daemon.stop();
    let explanation = daemon.outcome(&format!("room explain {} m.room.topic", rooms[0]));
    assert!(explanation.contains("the winner is deeper"), "{explanation}");
    daemon.outcome("check");
}

#[test]
fn an_upgrade_turns_levels_that_are_strings_into_integers() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    for version in VERSIONS {
        let old = public_room(&alice, version);
        let levels = json!({"users": {&alice.id: "100", "@bob:b.test": "25"}, "ban": "75"});
        alice.put(&format!("/rooms/{old}/state/m.room.power_levels"), levels).ok();
        let last = alice.say(&old, "last");
        let new = alice.post(&format!("/rooms/{old}/upgrade"), json!({"new_version": "11"})).ok();
        let state =
            |kind: &str| alice.get(&format!("/rooms/{}/state/{kind}", new["replacement_room"].as_str().unwrap())).ok();
        assert_eq!(state("m.room.create")["predecessor"], json!({"room_id": old, "event_id": last}));
        let levels = state("m.room.power_levels");
        assert_eq!([&levels["ban"], &levels["users"]["@bob:b.test"]], [75, 25]);
    }
}

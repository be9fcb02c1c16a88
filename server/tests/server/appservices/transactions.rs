//! What a service is sent, and that it gets all of it in order.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Bridged, TRANSACTIONS};
use crate::support::{Daemon, bodies, encoded, eventually};

#[test]
fn a_service_gets_the_events_of_its_rooms_and_no_others() {
    let one = Bridged::start("", "");
    let (alice, ghost) = (one.daemon.register("alice"), one.ghost("irc_bob"));
    let [room, watched, private] = [(); 3].map(|()| alice.create_room(json!({"name": "Plans"})));
    alice.say(&room, "before the invite");
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": ghost})).ok();
    alice.say(&room, "before the join");
    one.call_as(&ghost, "POST", &format!("/rooms/{room}/join"), json!({})).ok();
    alice.say(&room, "joined");
    alice.say(&private, "elsewhere");
    alice.post(&format!("/rooms/{room}/kick"), json!({"user_id": ghost})).ok();
    alice.say(&room, "after the kick");
    let alias = encoded(&format!("#irc_plans:{}", one.daemon.name));
    one.bot.put(&format!("/directory/room/{alias}"), json!({"room_id": watched})).ok();
    alice.say(&watched, "by alias");

    let last = one.await_received("events", |event| event["content"]["body"] == "by alias");
    assert_eq!((&last["room_id"], &last["unsigned"]["transaction_id"]), (&json!(watched), &Value::Null));
    let events = one.received("events");
    let gist = |event: &Value| event["content"].get("body").unwrap_or(&event["content"]["membership"]).clone();
    assert_eq!(Value::from_iter(events.iter().map(gist)), json!(["invite", "join", "joined", "leave", "by alias"]));
    assert!(events[0]["unsigned"]["invite_room_state"].to_string().contains("Plans"));
    assert_eq!(one.bridge.heard(TRANSACTIONS)[0].headers["authorization"], "Bearer to-bridge");
}

#[test]
fn a_transaction_is_the_same_after_a_kill_and_nothing_is_missed() {
    let mut one = Bridged::start("", "");
    let alice = one.daemon.register("alice");
    let room = one.portal(&alice);
    one.await_received("events", |event| event["type"] == "m.room.member");
    one.bridge.answer(TRANSACTIONS, |_| (503, json!({})));
    let said: Vec<String> = (0..130).map(|number| format!("missed {number}")).collect();
    alice.say(&room, &said[0]);
    one.await_received("events", |event| event["content"]["body"] == said[0]);
    said[1..].iter().for_each(|body| drop(alice.say(&room, body)));
    let regretted = alice.say(&room, "regretted");
    alice.put(&format!("/rooms/{room}/redact/{regretted}/1"), json!({})).ok();
    one.daemon.kill();
    let failed = one.bridge.heard(TRANSACTIONS);
    one.bridge.answer(TRANSACTIONS, |_| (200, json!({})));
    one.daemon.restart();
    one.await_received("events", |event| event["type"] == "m.room.redaction");

    let (heard, mut seen, mut handled) = (one.bridge.heard(TRANSACTIONS), BTreeMap::new(), Vec::new());
    assert_eq!(heard[failed.len()].path, failed.last().unwrap().path);
    for transaction in heard {
        match seen.insert(transaction.path, transaction.json.clone()) {
            Some(earlier) => assert_eq!(earlier, transaction.json),
            None => handled.extend(bodies(&transaction.json["events"])),
        }
    }
    assert_eq!(handled, said);
}

#[test]
fn an_invite_from_another_server_comes_once_and_the_room_follows() {
    let (one, two) = (Bridged::start("", ""), Daemon::start());
    let carol = two.register("irc_carol");
    let room = carol.create_room(json!({"name": "Far"}));
    for name in ["irc_first", "irc_second"] {
        let ghost = format!("@{name}:{}", one.daemon.name);
        carol.post(&format!("/rooms/{room}/invite"), json!({"user_id": ghost})).ok();
        let invite = one.await_received("events", |event| event["state_key"] == ghost);
        assert!(invite["unsigned"]["invite_room_state"].to_string().contains("Far"));
        one.call_as(&one.ghost(name), "POST", &format!("/rooms/{room}/join"), json!({})).ok();
    }
    carol.say(&room, "hello");
    one.await_received("events", |event| event["content"]["body"] == "hello");
    assert_eq!(one.received("events").iter().filter(|event| event["content"]["membership"] == "invite").count(), 2);
}

#[test]
fn ephemeral_events_go_to_a_service_that_asks_for_them() {
    for (setting, asks) in
        [("receive_ephemeral: true", true), ("de.sorunome.msc2409.push_ephemeral: true", true), ("", false)]
    {
        let one = Bridged::start(setting, "");
        let (alice, stranger) = (one.daemon.register("alice"), one.daemon.register("stranger"));
        let (room, private) = (one.portal(&alice), alice.create_room(json!({})));
        for room in [&private, &room] {
            let event = alice.say(room, "hello");
            alice.put(&format!("/rooms/{room}/typing/{}", alice.id), json!({"typing": true, "timeout": 120_000})).ok();
            for kind in ["m.read.private", "m.read"] {
                alice.post(&format!("/rooms/{room}/receipt/{kind}/{event}"), json!({})).ok();
            }
        }
        for user in [&stranger, &alice] {
            user.put(&format!("/presence/{}/status", user.id), json!({"presence": "online"})).ok();
        }
        alice.say(&room, "done");
        one.await_received("events", |event| event["content"]["body"] == "done");
        let got = one.received("ephemeral");
        if !asks {
            assert_eq!(got, [] as [Value; 0]);
            continue;
        }
        let [typing, receipt, presence] = &got[..] else { panic!("{got:?}") };
        assert_eq!(*typing, json!({"type": "m.typing", "room_id": room, "content": {"user_ids": [alice.id]}}));
        let read = receipt["content"].as_object().unwrap().values().next().unwrap();
        assert!(receipt["room_id"] == room && read["m.read"][&alice.id]["ts"].is_u64(), "{receipt}");
        assert_eq!((&presence["sender"], &presence["content"]["presence"]), (&json!(alice.id), &json!("online")));
        assert_eq!(one.received("de.sorunome.msc2409.ephemeral"), got);
    }
}

#[test]
fn a_service_with_only_the_legacy_routes_gets_its_transactions() {
    let one = Bridged::start("", "");
    one.bridge.answer(TRANSACTIONS, |_| (404, json!({"errcode": "M_UNRECOGNIZED"})));
    one.bridge.answer("/transactions/", |_| (200, json!({})));
    let alice = one.daemon.register("alice");
    alice.say(&one.portal(&alice), "hello");
    let said = || one.bridge.heard("/transactions/").iter().flat_map(|heard| bodies(&heard.json["events"])).collect();
    eventually("the message arrives", said, |said: &Vec<String>| said == &["hello"]);
}

#[test]
fn an_invite_with_a_huge_preview_still_fits_in_a_transaction() {
    let (one, peer) = (Bridged::start("", ""), crate::support::Peer::start());
    let (room, sender) = (format!("!large:{}", peer.name), peer.user("bob"));
    let invite = peer.sign("10", json!({"type": "m.room.member", "room_id": room, "sender": sender, "state_key": one.bot.id,
        "content": {"membership": "invite"}, "depth": 9, "prev_events": [], "auth_events": [], "origin_server_ts": crate::support::now_ms()}));
    let large = |key: usize| json!({"type": "m.room.topic", "state_key": key.to_string(), "sender": sender, "content": {"topic": "x".repeat(60_000)}});
    let body =
        json!({"room_version": "10", "event": invite.json, "invite_room_state": Vec::from_iter((0..20).map(large))});
    let path = format!("/v2/invite/{}/{}", super::encoded(&room), super::encoded(&invite.id));
    peer.call(&one.daemon, "PUT", &path, body).ok();
    let shown = one.await_received("events", |event| event["event_id"] == invite.id);
    assert!((60_000..200_000).contains(&shown.to_string().len()));
}

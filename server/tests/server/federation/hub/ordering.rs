//! One order under a healthy hub, and what a hub makes of bad submissions.

use std::{collections::BTreeSet, thread};

use serde_json::{Value, json};

use super::{SUBMIT, charter, status, three, timeline, under_a_peer};
use crate::support::{Daemon, Peer, bodies, encoded, eventually};

#[test]
fn servers_that_write_at_once_get_one_chain() {
    let (daemons, users, room) = three();
    thread::scope(|scope| {
        for (index, user) in users.iter().chain(&users).enumerate() {
            let room = &room;
            scope.spawn(move || {
                (0..10).for_each(|number| drop(user.say(room, &format!("{index} {number}"))));
                let path = format!("/rooms/{room}/state/m.room.member/{}", user.id);
                user.put(&path, json!({"membership": "join", "displayname": index.to_string()})).ok();
            });
        }
    });
    let all = || users.each_ref().map(|user| timeline(user, &room));
    let [first, second, third] = eventually("all have all", all, |all| all.iter().all(|one| one.len() == 67));
    assert!(first == second && first == third, "{first:#?} {second:#?} {third:#?}");

    let peer = Peer::start();
    peer.join(&daemons[0], &room, "auditor");
    for pair in first.windows(2) {
        let event = peer.get(&daemons[0], &format!("/v1/event/{}", encoded(&pair[1]))).ok();
        assert_eq!(event["pdus"][0]["prev_events"], json!([pair[0]]));
    }
}

#[test]
fn a_participants_clients_see_no_difference() {
    let (daemons, [alice, bob, carol], room) = three();
    let path = format!("/rooms/{room}/send/m.room.message/once");
    let send = || bob.put(&path, json!({"body": "once"})).ok()["event_id"].to_string();
    let ids: BTreeSet<_> =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(send)).map(|one| one.join().unwrap())).into();
    assert_eq!(ids, [send()].into());
    let history = bob.history(&room);
    assert_eq!(bodies(&history), ["once"]);
    assert_eq!(history.as_array().unwrap().last().unwrap()["unsigned"]["transaction_id"], "once");
    bob.put(&format!("/rooms/{room}/state/m.room.topic"), json!({"topic": "x"})).refused(403, "M_FORBIDDEN");

    let like = json!({"m.relates_to": {"rel_type": "m.annotation", "event_id": bob.say(&room, "like"), "key": "+"}});
    let react = || bob.send(&room, "m.reaction", like.clone()).status;
    let statuses = thread::scope(|scope| [(); 4].map(|()| scope.spawn(react)).map(|one| one.join().unwrap()));
    assert_eq!(statuses.iter().filter(|status| **status == 200).count(), 1, "{statuses:?}");

    let dave = daemons[2].register("dave");
    dave.get(&format!("/_matrix/client/unstable/org.weft.hub/rooms/{room}")).refused(403, "M_FORBIDDEN");
    let nobody = format!("@nobody:{}", daemons[2].name);
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": nobody})).refused(403, "M_FORBIDDEN");
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": dave.id})).ok();
    eventually("dave is invited", || dave.sync(&Value::Null), |sync| sync["rooms"]["invite"][&room].is_object());
    dave.post(&format!("/rooms/{room}/join"), json!({})).ok();
    dave.say(&room, "joined");
    carol.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.member/{}", carol.id)).ok()["membership"], "leave");

    alice.put(&format!("/rooms/{room}/state/org.weft.hub"), json!({})).ok();
    eventually("hub mode ends", || status(&bob, &room), |status| status["hub"].is_null());
}

#[test]
fn a_server_that_takes_no_part_and_a_room_with_no_charter_send_nothing_of_hubs() {
    for (settings, chartered) in [("hub.enabled = false", true), ("", false)] {
        let daemon = Daemon::with(settings);
        let (alice, peer) = (daemon.register("alice"), Peer::start());
        let room = alice.create_room(json!({"preset": "public_chat"}));
        peer.join(&daemon, &room, "hub");
        if chartered {
            charter(&alice, &room, &peer.name, &[]);
        }
        peer.push(&daemon, &[], &[json!({"edu_type": "org.weft.hub", "content": {"room_id": room}})]).ok();
        alice.say(&room, "plain");
        peer.await_received("pdus", |pdu| pdu["content"]["body"] == "plain");
        assert!(
            peer.heard(SUBMIT).is_empty() && peer.received("edus").iter().all(|edu| edu["edu_type"] != "org.weft.hub")
        );
    }
}

#[test]
fn an_event_whose_answer_is_lost_is_never_signed_again() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let (peer, room, _) = under_a_peer(&daemon, &alice);
    peer.answer(SUBMIT, |_| (500, json!({})));
    let (client, path) = (alice.clone(), format!("/rooms/{room}/send/m.room.message/1"));
    thread::scope(|scope| {
        scope.spawn(|| client.try_call("PUT", &path, br#"{"body": "once"}"#));
        eventually("the event is submitted", || peer.heard(SUBMIT), |heard| !heard.is_empty());
        daemon.restart();
    });
    alice.put(&path, json!({"body": "once"})).ok();
    let federated = peer.await_received("pdus", |pdu| pdu["content"]["body"] == "once");
    assert!(peer.heard(SUBMIT).iter().all(|heard| heard.json["pdus"] == json!([federated])));
    assert_eq!(bodies(&alice.history(&room)), ["once"]);
}

#[test]
fn a_hub_takes_only_a_members_own_events_on_its_head_and_in_its_epoch() {
    let (daemon, peer, stranger) = (Daemon::start(), Peer::start(), Peer::start());
    let alice = daemon.register("alice");
    let id = alice.create_room(json!({"preset": "public_chat"}));
    charter(&alice, &id, &daemon.name, &[]);
    let mut room = peer.join(&daemon, &id, "bob");
    let path = format!("{SUBMIT}{}", encoded(&id));
    let attestation = peer.call(&daemon, "POST", &path, json!({"pdus": []})).ok()["attestation"].take();
    let submit =
        |by: &Peer, pdus: Value| by.call(&daemon, "POST", &path, json!({"pdus": pdus, "attestation": attestation}));
    let [first, rival] =
        ["first", "rival"].map(|body| room.message(&[attestation["event_id"].as_str().unwrap()], body));

    submit(&stranger, json!([first.json])).refused(403, "M_FORBIDDEN");
    submit(&peer, json!([first.json, rival.json])).refused(400, "M_BAD_JSON");
    submit(&peer, json!([7])).refused(400, "M_BAD_JSON");
    let mut altered = first.json.clone();
    altered["depth"] = 99.into();
    submit(&peer, json!([altered])).refused(403, "M_FORBIDDEN");
    assert_eq!(peer.call(&daemon, "POST", &path, json!({"pdus": [first.json]})).ok()["outcome"], "stale");

    for _ in 0..2 {
        let answer = submit(&peer, json!([first.json])).ok();
        assert_eq!((&answer["outcome"], &answer["attestation"]["event_id"]), (&json!("accepted"), &json!(first.id)));
    }
    let answer = submit(&peer, json!([rival.json])).ok();
    assert_eq!((&answer["outcome"], &answer["pdus"]), (&json!("stale"), &json!([first.json])));
    // The peer never uses the turn that is now kept for it.
    alice.say(&id, "not held up");
    assert_eq!(bodies(&alice.history(&id)), ["first", "not held up"]);
}

#[test]
fn an_event_that_waited_for_the_hub_is_still_sticky() {
    let (_daemons, users, room) = three();
    let path = format!("/rooms/{room}/send/x.member/1?org.matrix.msc4354.sticky_duration_ms=60000");
    let id = users[1].put(&path, json!({})).ok()["event_id"].take();
    let event = users[1].get(&format!("/rooms/{room}/event/{}", crate::support::encoded(id.as_str().unwrap()))).ok();
    assert_eq!(event["msc4354_sticky"], json!({"duration_ms": 60_000}));
}

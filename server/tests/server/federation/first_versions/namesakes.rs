//! A peer that uses an ID twice, takes another server's, or lies about what an ID stands for.

use serde_json::{Value, json};
use weft_oracle::citations;

use super::{VERSIONS, ancient::Ancient, check, public_room};
use crate::support::{Daemon, Event, Peer, bodies, encoded, eventually, now_ms};

const KEYS: &str = "/_matrix/key/v2/server";

/// `event` with other `fields`, signed again by `signer` alone.
fn changed(signer: &Peer, event: &Event, fields: Value) -> Event {
    let mut json = event.json.clone();
    json.as_object_mut().unwrap().retain(|name, _| name != "signatures" && name != "hashes");
    json.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    signer.sign("1", json)
}

fn saying(body: &str) -> Value {
    json!({"msgtype": "m.text", "body": body})
}

#[test]
fn an_event_needs_the_signature_of_the_server_that_its_id_names() {
    let (daemon, peer, third) = (Daemon::start(), Peer::start(), Peer::start());
    let alice = daemon.register("alice");
    for version in VERSIONS {
        let id = public_room(&alice, version);
        let mut room = peer.join(&daemon, &id, "bob");
        let hers = alice.say(&id, "hers");
        let honest = room.message(&[&hers], "his");
        let lent = format!("$lent{version}:{}", third.name);
        for taken in [&hers, &format!("$next:{}", daemon.name), &lent] {
            let event = changed(&peer, &honest, json!({"event_id": taken}));
            assert!(peer.push(&daemon, &[&event], &[]).ok()["pdus"][taken]["error"].is_string(), "{taken}");
        }
        assert_eq!(bodies(&alice.history(&id)), ["hers"]);
        room.push(&[&third.sign(version, changed(&peer, &honest, json!({"event_id": lent})).json)]);
        assert_eq!(bodies(&alice.history(&id)), ["hers", "his"]);
    }
}

#[test]
fn a_second_event_under_an_id_changes_nothing_in_its_room_or_in_another() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    for version in VERSIONS {
        let ids = [public_room(&alice, version), public_room(&alice, version)];
        let [mut room, mut other] = [&ids[0], &ids[1]].map(|id| peer.join(&daemon, id, "bob"));
        let first = room.message(&[&room.join.clone()], "first");
        let mut blank = first.clone();
        blank.json["content"] = json!({});
        room.push(&[&blank]);
        // The content of a redacted copy may come later, but only that of the same event.
        room.push(&[&changed(&peer, &first, json!({"content": saying("second")}))]);
        assert_eq!(bodies(&alice.history(&room.id)), [""; 0]);
        room.push(&[&first]);
        assert_eq!(bodies(&alice.history(&room.id)), ["first"]);

        let elsewhere = other.message(&[&other.join.clone()], "elsewhere");
        other.push(&[&changed(&peer, &elsewhere, json!({"event_id": first.id}))]);
        assert_eq!(bodies(&alice.history(&other.id)), [""; 0]);
        let held = peer.get(&daemon, &format!("/v1/event/{}", encoded(&first.id))).ok();
        assert_eq!(held["pdus"][0], first.json);

        let eve = peer.user("eve");
        let join = json!({"type": "m.room.member", "sender": eve, "state_key": eve, "content": {"membership": "join"}});
        let join = changed(&peer, &room.event(&[&first.id], join), json!({"event_id": room.join}));
        let path = format!("/v2/send_join/{}/{}", encoded(&room.id), encoded(&join.id));
        peer.call(&daemon, "PUT", &path, join.json).refused(403, "M_FORBIDDEN");
    }
    check(daemon);
}

#[test]
fn an_event_that_is_held_beside_the_log_is_not_logged_as_another() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let id = public_room(&alice, "1");
    let mut room = peer.join(&daemon, &id, "bob");
    let (root, bob) = (room.join.clone(), room.user.clone());
    let rename =
        json!({"type": "m.room.member", "state_key": bob, "content": {"membership": "join", "displayname": "B"}});
    let rename = room.event(&[&root], rename);
    let (citing, chain) = (room.message(&[&rename.id], "citing"), json!({"auth_chain": [rename.json]}));
    peer.answer("/_matrix/federation/v1/event_auth", move |_| (200, chain.clone()));
    room.push(&[&changed(&peer, &citing, json!({"prev_events": citations([&root], true)}))]);
    assert_eq!(bodies(&alice.history(&id)), ["citing"]);

    let message = room.message(&[&root], "impostor");
    room.push(&[&changed(&peer, &message, json!({"event_id": rename.id}))]);
    let shown = || alice.get(&format!("/rooms/{id}/event/{}", encoded(&rename.id)));
    assert_eq!(shown().status, 404);
    room.push(&[&rename]);
    assert_eq!(shown().ok()["content"]["displayname"], "B");
    check(daemon);
}

#[test]
fn an_unsigned_claim_that_an_id_is_of_another_room_does_not_keep_its_event_out() {
    let (daemon, peer, liar) = (Daemon::start(), Peer::start(), Peer::start());
    let alice = daemon.register("alice");
    let id = public_room(&alice, "1");
    let (mut room, mut theirs) = (peer.join(&daemon, &id, "bob"), liar.join(&daemon, &id, "eve"));
    let parent = room.message(&[&theirs.join], "parent");
    let child = room.message(&[&parent.id], "child");

    let lie = json!({"auth_chain": [changed(&liar, &parent, json!({"room_id": "!other:a.test"})).json]});
    liar.answer("/_matrix/federation/v1/event_auth", move |_| (200, lie.clone()));
    let bait = theirs.message(&[&theirs.join.clone()], "bait");
    theirs.push(&[&changed(&liar, &bait, json!({"auth_events": citations([&parent.id], true)}))]);
    assert_eq!(liar.heard("/_matrix/federation/v1/event_auth").len(), 1);

    peer.answer("/_matrix/federation/v1/get_missing_events", move |_| (200, json!({"events": [parent.json]})));
    room.push(&[&child]);
    eventually("both are in", || bodies(&alice.history(&id)), |said| *said == ["parent", "child"]);
}

#[test]
fn what_was_judged_past_a_false_copy_is_worked_out_again_when_the_event_comes() {
    let (daemon, peer, quiet) = (Daemon::start(), Peer::start(), Peer::start());
    quiet.answer(KEYS, |_| (500, json!({"errcode": "M_UNKNOWN"})));
    let alice = daemon.register("alice");
    let id = public_room(&alice, "1");
    let mut room = peer.join(&daemon, &id, "bob");
    let topic = alice.put(&format!("/rooms/{id}/state/m.room.topic"), json!({"topic": "set"})).ok()["event_id"].take();
    let fields =
        json!({"type": "m.room.message", "content": saying("true"), "event_id": format!("$late:{}", quiet.name)});
    let late = quiet.sign("1", room.event(&[topic.as_str().unwrap()], fields).json);
    let child = room.message(&[&late.id], "child");

    let mut lie =
        changed(&peer, &late, json!({"prev_events": citations([&room.join], true), "content": saying("false")}));
    lie.json["signatures"][&quiet.name] = late.json["signatures"][&quiet.name].clone();
    room.push(&[&lie, &child]);
    alice.await_message(&id, "child");

    let signer = quiet.signer.clone();
    quiet.answer(KEYS, move |_| (200, json!(signer.published(now_ms()).unwrap())));
    let has_topic = || {
        peer.push(&daemon, &[&late], &[]).ok();
        let state = peer.get(&daemon, &format!("/v1/state_ids/{}?event_id={}", encoded(&id), encoded(&child.id)));
        state.json["pdu_ids"].as_array().is_some_and(|ids| ids.contains(&topic))
    };
    eventually("the child follows the topic", has_topic, |has| *has);
    assert_eq!(bodies(&alice.history(&id)), ["child", "true"]);
    check(daemon);
}

#[test]
fn a_redaction_of_itself_is_not_shown() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let id = public_room(&alice, "1");
    let (mut room, own) = (peer.join(&daemon, &id, "bob"), format!("$own:{}", peer.name));
    let fields = json!({"type": "m.room.redaction", "content": {"reason": "me"}, "event_id": own, "redacts": own});
    let redaction = room.event(&[&room.join.clone()], fields);
    let after = room.message(&[&own], "after");
    room.push(&[&redaction, &after]);
    assert_eq!(alice.get(&format!("/rooms/{id}/event/{}", encoded(&own))).status, 404);
    assert_eq!(bodies(&alice.history(&id)), ["after"]);
    check(daemon);
}

#[test]
fn backfill_logs_the_event_that_is_held_and_not_the_one_that_is_sent_under_its_id() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, room) = (daemon.register("alice"), Ancient::new(&peer));
    room.admit(&alice);
    let mut history = room.events.clone();
    let last = history.pop().unwrap();
    history.push(changed(
        &peer,
        &last,
        json!({"type": "m.room.topic", "state_key": "", "content": {"topic": "false"}}),
    ));
    let pdus = Vec::from_iter(history.into_iter().map(|event| event.json));
    let answer = json!({"origin": peer.name, "origin_server_ts": 1, "pdus": pdus});
    peer.answer("/_matrix/federation/v1/backfill", move |_| (200, answer.clone()));
    let page = alice.get(&format!("/rooms/{}/messages?dir=b", room.id)).ok();
    let (count, second) = (page["chunk"].as_array().unwrap().len(), &page["chunk"][1]);
    assert_eq!((count, &second["event_id"], &second["type"]), (6, &json!(last.id), &last.json["type"]));
    check(daemon);
}

#[test]
fn events_that_cite_each_other_in_a_circle_hold_nothing_up() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let id = public_room(&alice, "1");
    let mut room = peer.join(&daemon, &id, "bob");
    let honest = room.message(&[&room.join.clone()], "honest");
    peer.answer("/_matrix/federation/v1/event_auth", |_| (200, json!({"auth_chain": []})));
    for field in ["prev_events", "auth_events"] {
        for length in 1..=3 {
            let name = |index: usize| format!("${field}{length}-{}:{}", index % length, peer.name);
            let link = |index| {
                let fields = json!({"event_id": name(index), field: citations([name(index + 1)], true), "content": saying("round")});
                changed(&peer, &honest, fields)
            };
            let circle = Vec::from_iter((0..length).map(link));
            let answer = json!({"events": Vec::from_iter(circle.iter().map(|event| &event.json))});
            peer.answer("/_matrix/federation/v1/get_missing_events", move |_| (200, answer.clone()));
            peer.push(&daemon, &Vec::from_iter(&circle), &[]).ok();
        }
    }
    room.push(&[&honest]);
    assert_eq!(bodies(&alice.history(&id)), ["honest"]);
    // A sync token is the number of the last write.
    let writes = || {
        let before = alice.sync(&Value::Null)["next_batch"].take();
        std::thread::sleep(std::time::Duration::from_millis(300));
        [before, alice.sync(&Value::Null)["next_batch"].take()]
    };
    eventually("the room comes to rest", writes, |[before, after]| before == after);
    check(daemon);
}

#[test]
fn an_event_with_other_parents_than_its_waiting_copy_costs_the_room_no_state() {
    let (daemon, peer, quiet) = (Daemon::start(), Peer::start(), Peer::start());
    quiet.answer(KEYS, |_| (500, json!({"errcode": "M_UNKNOWN"})));
    let alice = daemon.register("alice");
    for (version, follows_its_child) in [("1", true), ("1", false), ("2", true), ("2", false)] {
        let id = public_room(&alice, version);
        let (mut room, path) = (peer.join(&daemon, &id, "bob"), format!("/rooms/{id}/state/m.room.topic"));
        let topic = alice.put(&path, json!({"topic": "set"})).ok()["event_id"].take();
        let copy = room.message(&[topic.as_str().unwrap()], "late");
        let child = room.message(&[&copy.id], "child");
        let mut keyless = changed(&quiet, &copy, json!({"sender": quiet.user("nobody")}));
        keyless = peer.sign(version, keyless.json);
        room.push(&[&keyless, &child]);
        alice.await_message(&id, "child");

        let parent = if follows_its_child { &child.id } else { &room.join };
        room.push(&[&changed(&peer, &copy, json!({"prev_events": citations([parent], true)}))]);
        alice.await_message(&id, "late");
        // A server is refused the state for as long as it is worked out again.
        let state = || peer.get(&daemon, &format!("/v1/state_ids/{}?event_id={}", encoded(&id), encoded(&child.id)));
        eventually("the room has caught up", || state().status, |status| *status == 200);
        alice.say(&id, "still here");
        assert_eq!(alice.get(&path).ok()["topic"], "set", "{version} {follows_its_child}");
    }
    check(daemon);
}

#[test]
fn a_copy_that_the_server_of_its_id_has_not_signed_does_not_wait_for_its_senders_key() {
    let (daemon, peer, liar, quiet) = (Daemon::start(), Peer::start(), Peer::start(), Peer::start());
    quiet.answer(KEYS, |_| (500, json!({"errcode": "M_UNKNOWN"})));
    let alice = daemon.register("alice");
    let id = public_room(&alice, "1");
    let (mut room, theirs) = (peer.join(&daemon, &id, "bob"), liar.join(&daemon, &id, "eve"));
    let missed = room.message(&[&theirs.join], "missed");
    let child = room.message(&[&missed.id], "child");
    liar.push(&daemon, &[&changed(&quiet, &missed, json!({"sender": quiet.user("nobody")}))], &[]).ok();

    peer.answer("/_matrix/federation/v1/get_missing_events", move |_| (200, json!({"events": [missed.json]})));
    room.push(&[&child]);
    eventually("both are in", || bodies(&alice.history(&id)), |said| *said == ["missed", "child"]);
}

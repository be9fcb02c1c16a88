//! Living in a room on one server.

use serde_json::{Value, json};

use crate::support::{Daemon, bodies, encoded};

#[test]
fn a_limited_sync_pages_back_and_forth_with_no_hole_or_repeat() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    let filter = alice.post(&format!("/user/{}/filter", alice.id), json!({"room": {"timeline": {"limit": 2}}})).ok();
    let filter = filter["filter_id"].as_str().unwrap();
    assert_eq!(alice.get(&format!("/user/{}/filter/{filter}", alice.id)).ok()["room"]["timeline"]["limit"], 2);
    let since = alice.sync(&Value::Null)["next_batch"].as_str().unwrap().to_owned();
    alice.put(&format!("/rooms/{room}/state/m.room.topic"), json!({"topic": "skipped"})).ok();
    ["1", "2", "3", "4", "5"].iter().for_each(|body| drop(alice.say(&room, body)));

    let joined = alice.get(&format!("/sync?since={since}&filter={filter}")).ok()["rooms"]["join"][&room].take();
    assert_eq!(bodies(&joined["timeline"]["events"]), ["4", "5"]);
    assert_eq!(joined["timeline"]["limited"], true);
    assert_eq!(joined["state"]["events"][0]["content"]["topic"], "skipped");
    let before = joined["timeline"]["prev_batch"].as_str().unwrap();
    let page = |query: String| bodies(&alice.get(&format!("/rooms/{room}/messages?{query}")).ok()["chunk"]);
    assert_eq!(page(format!("dir=b&from={before}&to={since}")), ["3", "2", "1"]);
    assert_eq!(page(format!("dir=f&from={since}&to={before}")), ["1", "2", "3"]);
    assert_eq!(page(format!("dir=f&from={before}")), ["4", "5"]);
}

#[test]
fn a_long_poll_returns_when_a_message_comes_and_only_its_sender_sees_the_transaction_id() {
    let daemon = Daemon::start();
    let (alice, other_device) = (daemon.register("alice"), daemon.log_in("alice"));
    let room = alice.create_room(json!({}));
    let before = alice.sync(&Value::Null);
    let path = format!("/sync?since={}&timeout=60000", before["next_batch"].as_str().unwrap());
    let woken = std::thread::scope(|scope| {
        let poll = scope.spawn(|| other_device.get(&format!("{path}&set_presence=offline")).ok());
        std::thread::sleep(std::time::Duration::from_millis(200));
        alice
            .put(&format!("/rooms/{room}/send/m.room.message/mine"), json!({"msgtype": "m.text", "body": "wake"}))
            .ok();
        poll.join().unwrap()
    });
    let event = |sync: &Value| sync["rooms"]["join"][&room]["timeline"]["events"][0].clone();
    assert_eq!(event(&woken)["content"]["body"], "wake");
    assert_eq!(event(&woken)["unsigned"]["transaction_id"], Value::Null);
    assert_eq!(event(&alice.sync(&before))["unsigned"]["transaction_id"], "mine");
}

#[test]
fn each_history_visibility_shows_a_member_what_it_should_and_nothing_after_they_leave() {
    let daemon = Daemon::start();
    let (alice, bob, eve) = (daemon.register("alice"), daemon.register("bob"), daemon.register("eve"));
    let all = ["early", "invited", "joined"];
    for (visibility, expected) in
        [("world_readable", &all[..]), ("shared", &all), ("invited", &all[1..]), ("joined", &all[2..])]
    {
        let state = json!([{"type": "m.room.history_visibility", "content": {"history_visibility": visibility}}]);
        let room = alice.create_room(json!({"initial_state": state, "topic": "old"}));
        alice.say(&room, "early");
        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
        alice.say(&room, "invited");
        bob.join(&room, &alice);
        alice.say(&room, "joined");
        bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
        let late = alice.say(&room, "late");
        alice.put(&format!("/rooms/{room}/state/m.room.topic/"), json!({"topic": "new"})).ok();

        assert_eq!(bodies(&bob.history(&room)), expected, "{visibility}");
        assert_eq!(bob.get(&format!("/rooms/{room}/state/m.room.topic")).ok()["topic"], "old");
        let public = visibility == "world_readable";
        assert_eq!(bob.get(&format!("/rooms/{room}/event/{}", encoded(&late))).status, if public { 200 } else { 404 });
        for path in ["messages?dir=b", "state", "members"] {
            assert_eq!(
                eve.get(&format!("/rooms/{room}/{path}")).status,
                if public { 200 } else { 403 },
                "{visibility}"
            );
        }
    }
}

#[test]
fn moderators_kick_ban_unban_and_redact_and_others_cannot() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    for version in ["6", "12"] {
        let room = alice.create_room(json!({"preset": "public_chat", "room_version": version}));
        let act = |verb: &str| alice.post(&format!("/rooms/{room}/{verb}"), json!({"user_id": bob.id}));
        bob.join(&room, &alice);
        let (hers, his) = (encoded(&alice.say(&room, "rules")), encoded(&bob.say(&room, "spam")));
        bob.put(&format!("/rooms/{room}/redact/{hers}/1"), json!({})).refused(403, "M_FORBIDDEN");
        bob.post(&format!("/rooms/{room}/ban"), json!({"user_id": alice.id})).refused(403, "M_FORBIDDEN");
        alice.put(&format!("/rooms/{room}/redact/{his}/1"), json!({"reason": "spam"})).ok();
        let redacted = bob.get(&format!("/rooms/{room}/event/{his}")).ok();
        assert_eq!(redacted["content"], json!({}));
        assert_eq!(redacted["unsigned"]["redacted_because"]["content"]["reason"], "spam");

        act("unban").refused(403, "M_FORBIDDEN");
        act("kick").ok();
        bob.send(&room, "m.room.message", json!({"msgtype": "m.text", "body": "out"})).refused(403, "M_FORBIDDEN");
        act("ban").ok();
        bob.post(&format!("/rooms/{room}/join"), json!({})).refused(403, "M_FORBIDDEN");
        assert_eq!(alice.get(&format!("/rooms/{room}/members?membership=ban")).ok()["chunk"][0]["state_key"], bob.id);
        act("unban").ok();
        bob.join(&room, &alice);
        assert_eq!(bodies(&bob.history(&room)), ["rules"]);
    }
}

#[test]
fn no_way_of_reading_an_event_shows_its_transaction_id_to_another_user_or_device() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let root = alice.say(&room, "root");
    let thread = json!({"rel_type": "m.thread", "event_id": root});
    let root = crate::support::encoded(&root);
    let reply = json!({"msgtype": "m.text", "body": "needle", "m.relates_to": thread});
    alice.put(&format!("/rooms/{room}/send/m.room.message/private-txn"), reply).ok();
    for (user, sees) in [(&alice, true), (&daemon.log_in("alice"), false), (&bob, false)] {
        let paths = [
            "/sync".to_owned(),
            format!("/rooms/{room}/messages?dir=b"),
            format!("/rooms/{room}/event/{root}"),
            format!("/rooms/{room}/context/{root}"),
            format!("/_matrix/client/v1/rooms/{room}/relations/{root}"),
            format!("/_matrix/client/v1/rooms/{room}/threads"),
        ];
        let sliding = json!({"room_subscriptions": {&room: {"timeline_limit": 5}}});
        let posted = [
            user.post("/search", json!({"search_categories": {"room_events": {"search_term": "needle"}}})),
            user.post("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync", sliding),
        ];
        for answer in paths.iter().map(|path| user.get(path)).chain(posted).map(|reply| reply.ok().to_string()) {
            assert_eq!((answer.contains("needle"), answer.contains("private-txn")), (true, sees), "{answer}");
        }
    }
}

#[test]
fn the_timeline_of_a_declined_invite_pages_back_after_a_later_join() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat", "invite": [bob.id]}));
    alice.say(&room, "before");
    let invited = bob.sync(&Value::Null);
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    let left = bob.sync(&invited);
    let token = left["rooms"]["leave"][&room]["timeline"]["prev_batch"].as_str().unwrap();
    alice.say(&room, "after");
    bob.join(&room, &alice);
    let page = bob.get(&format!("/rooms/{room}/messages?dir=b&from={token}")).ok();
    assert_eq!(bodies(&page["chunk"]), ["before"]);
    // The new timeline must not lead into the old one.
    let joined = bob.sync(&left)["rooms"]["join"][&room]["timeline"].take();
    assert_eq!((&joined["limited"], &joined["events"][0]["content"]["body"]), (&json!(true), &json!("after")));
}

#[test]
fn a_redaction_is_refused_in_the_wrong_room_and_named_by_its_target_in_the_right_one() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let [one, other] = [(); 2].map(|()| alice.create_room(json!({})));
    let (id, before) = (crate::support::encoded(&alice.say(&one, "kept")), alice.history(&other));
    alice.put(&format!("/rooms/{other}/redact/{id}/t"), json!({})).refused(400, "M_INVALID_PARAM");
    assert_eq!(alice.history(&other).as_array().unwrap().len(), before.as_array().unwrap().len());
    let redaction = alice.put(&format!("/rooms/{one}/redact/{id}/t"), json!({})).ok();
    assert_eq!(alice.get(&format!("/rooms/{one}/event/{id}")).ok()["unsigned"]["redacted_by"], redaction["event_id"]);
}

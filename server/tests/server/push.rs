//! Push rules, unread counts, the list of notifications, and pushers.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use serde_json::{Value, json};

use crate::support::{Daemon, Site, User, encoded, eventually, free_port, request};

/// Alice's public room, with Bob in it.
fn room_of_two(daemon: &Daemon) -> (User, User, String) {
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat", "name": "Lounge"}));
    alice.say(&room, "before bob came");
    bob.join(&room, &alice);
    (alice, bob, room)
}

fn pair(counts: &Value) -> (u64, u64) {
    (counts["notification_count"].as_u64().unwrap(), counts["highlight_count"].as_u64().unwrap())
}

fn counts(user: &User, room: &str) -> (u64, u64) {
    pair(&user.sync(&Value::Null)["rooms"]["join"][room]["unread_notifications"])
}

fn send(user: &User, room: &str, content: Value) -> String {
    user.send(room, "m.room.message", content).ok()["event_id"].as_str().unwrap().to_owned()
}

fn read(user: &User, room: &str, event: &str, body: Value) {
    user.post(&format!("/rooms/{room}/receipt/m.read/{}", encoded(event)), body).ok();
}

fn redact(user: &User, room: &str, event: &str) {
    user.put(&format!("/rooms/{room}/redact/{0}/{0}", encoded(event)), json!({})).ok();
}

fn pusher(gateway: &Site, key: &str) -> Value {
    json!({
        "kind": "http", "app_id": "app", "pushkey": key, "app_display_name": "App", "device_display_name": "Phone",
        "lang": "en", "data": {"url": format!("{}/_matrix/push/v1/notify", gateway.url), "extra": 1},
    })
}

fn gateway() -> Site {
    Site::start(|_| Site::json(200, json!({"rejected": []})))
}

/// What the gateway has taken, once that is `count` pushes.
#[track_caller]
fn pushes(gateway: &Site, count: usize) -> Vec<Value> {
    let taken = || {
        gateway.asked().into_iter().filter(|asked| asked.status == 200).map(|asked| asked.json["notification"].clone())
    };
    eventually(&format!("{count} pushes arrive"), || taken().collect::<Vec<_>>(), |pushes| pushes.len() >= count)
}

fn texts(items: &[Value], pointer: &str) -> Vec<String> {
    items.iter().map(|item| item.pointer(pointer).and_then(Value::as_str).unwrap_or("-").to_owned()).collect()
}

#[test]
fn rules_can_be_added_ordered_changed_and_removed_and_reach_sync() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let first = alice.sync(&Value::Null);
    assert_eq!(first["account_data"]["events"][0]["content"], alice.get("/pushrules/").ok());
    assert_eq!(alice.get("/pushrules/global/").ok()["room"], json!([]));
    let path = |rest: &str| format!("/pushrules/global/content/{rest}");
    let put = |rest: &str| alice.put(&path(rest), json!({"pattern": "x", "actions": ["notify"]}));
    ["a", "b", "c?after=b"].iter().for_each(|rest| drop(put(rest).ok()));
    alice.put(&path("b/enabled"), json!({"enabled": false})).ok();
    put("b?after=a").ok();
    alice.put(&path("b/actions"), json!({"actions": []})).ok();
    assert_eq!(alice.get(&path("b/enabled")).ok(), json!({"enabled": false}));
    assert_eq!(alice.get(&path("b/actions")).ok(), json!({"actions": []}));
    assert_eq!(alice.get(&path("b")).ok()["pattern"], "x");
    let synced = &alice.sync(&first)["account_data"]["events"][0]["content"]["global"]["content"];
    assert_eq!(texts(synced.as_array().unwrap(), "/rule_id"), ["c", "a", "b", ".m.rule.contains_user_name"]);

    put("b?after=b").refused(400, "M_INVALID_PARAM");
    put("b?before=nothing").refused(400, "M_UNKNOWN");
    put(".m.mine").refused(400, "M_INVALID_PARAM");
    alice.put(&path("long"), json!({"pattern": "x".repeat(600), "actions": []})).refused(413, "M_TOO_LARGE");
    let deep = (0..122).fold(json!(1), |inner, _| json!([inner]));
    alice.put(&path("b/actions"), json!({"actions": [{"set_tweak": "x", "value": deep}]})).refused(400, "M_BAD_JSON");
    alice.call("DELETE", &path(".m.rule.contains_user_name"), Value::Null).refused(400, "M_INVALID_PARAM");
    alice.call("DELETE", &path("b"), Value::Null).ok();
    alice.get(&path("b")).refused(404, "M_NOT_FOUND");
}

#[test]
fn counts_follow_messages_mentions_receipts_redactions_and_rejoins() {
    let mut daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    assert_eq!(counts(&bob, &room), (0, 0));
    let first = alice.say(&room, "one");
    let mention = send(&alice, &room, json!({"body": "you", "m.mentions": {"user_ids": [bob.id]}}));
    send(&alice, &room, json!({"body": "bob is not meant", "m.mentions": {}}));
    send(&alice, &room, json!({"msgtype": "m.notice", "body": "quiet"}));
    alice.say(&room, "Hello, BOB!");
    assert_eq!((counts(&bob, &room), counts(&alice, &room)), ((4, 2), (0, 0)));
    redact(&alice, &room, &mention);
    assert_eq!(counts(&bob, &room), (3, 1));
    read(&bob, &room, &first, json!({}));
    assert_eq!(counts(&bob, &room), (2, 1));
    daemon.restart();
    assert_eq!(counts(&bob, &room), (2, 1), "the log gives what the cache held");

    send(&bob, &room, json!({"body": "all", "m.mentions": {"room": true}}));
    assert_eq!((counts(&bob, &room), counts(&alice, &room)), ((0, 0), (1, 0)), "Bob may not call the room");
    send(&alice, &room, json!({"body": "all", "m.mentions": {"room": true}}));
    assert_eq!(counts(&bob, &room), (1, 1));
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    bob.join(&room, &alice);
    alice.say(&room, "welcome back");
    assert_eq!(counts(&bob, &room), (1, 0));
    bob.put(&format!("/pushrules/global/room/{room}"), json!({"actions": []})).ok();
    assert_eq!(counts(&bob, &room), (0, 0));
    alice.say(&room, "bob?");
    assert_eq!(counts(&bob, &room), (1, 1));
    bob.put(&format!("/user/{}/account_data/m.ignored_user_list", bob.id), json!({"ignored_users": {&alice.id: {}}}))
        .ok();
    assert_eq!(counts(&bob, &room), (0, 0));
}

#[test]
fn each_thread_has_its_own_count_and_its_own_receipt() {
    let daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    let root = alice.say(&room, "root");
    let related = |kind: &str, to: &str| {
        send(&alice, &room, json!({"body": "x", "m.relates_to": {"rel_type": kind, "event_id": to}}))
    };
    let reply = related("m.thread", &root);
    related("m.reference", &reply);
    let threaded = || {
        let filter = encoded(r#"{"room":{"timeline":{"unread_thread_notifications":true}}}"#);
        let room = &bob.get(&format!("/sync?filter={filter}")).ok()["rooms"]["join"][&room];
        (pair(&room["unread_notifications"]).0, pair(&room["unread_thread_notifications"][&root]).0)
    };
    assert_eq!((counts(&bob, &room).0, threaded()), (3, (1, 2)));
    read(&bob, &room, &reply, json!({"thread_id": root}));
    assert_eq!(threaded(), (1, 1));
    let before = bob.sync(&Value::Null);
    read(&bob, &room, &root, json!({"thread_id": "main"}));
    assert_eq!(threaded(), (0, 1));
    let filter = encoded(r#"{"room":{"ephemeral":{"types":[]}}}"#);
    let next = bob.get(&format!("/sync?filter={filter}&since={}", before["next_batch"].as_str().unwrap())).ok();
    assert_eq!(pair(&next["rooms"]["join"][&room]["unread_notifications"]), (1, 0), "even with receipts filtered out");
}

#[test]
fn notifications_page_back_across_rooms_and_drop_what_was_redacted_or_left() {
    let daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    let other = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&other, &alice);
    let [one, _, three, _] =
        [(&room, "1"), (&other, "2 bob"), (&room, "3"), (&other, "4")].map(|(room, body)| alice.say(room, body));
    alice.create_room(json!({"invite": [bob.id]}));
    read(&bob, &room, &one, json!({}));
    let all = |query: &str| {
        let (mut all, mut from) = (Vec::new(), String::new());
        loop {
            let page = bob.get(&format!("/notifications?{query}{from}")).ok();
            all.extend(page["notifications"].as_array().unwrap().clone());
            let Some(token) = page["next_token"].as_str() else { return all };
            from = format!("&from={token}");
        }
    };
    let bodies = |query: &str| texts(&all(query), "/event/content/body");
    for query in ["limit=1", "limit=2", ""] {
        assert_eq!(bodies(query), ["-", "4", "3", "2 bob", "1"]);
    }
    assert_eq!(Vec::from_iter(all("").iter().map(|item| item["read"] == true)), [false, false, false, false, true]);
    assert_eq!(bodies("only=highlight"), ["2 bob"]);
    redact(&alice, &room, &three);
    bob.post(&format!("/rooms/{other}/leave"), json!({})).ok();
    assert_eq!(bodies(""), ["-", "1"]);
    bob.get("/notifications?from=nonsense").refused(400, "M_INVALID_PARAM");
}

#[test]
fn a_push_describes_its_event_and_the_badge_drops_after_a_leave() {
    let (daemon, gateway) = (Daemon::start(), gateway());
    let (alice, bob, room) = room_of_two(&daemon);
    let old = alice.say(&room, "before the pusher");
    bob.post("/pushers/set", pusher(&gateway, "key")).ok();
    assert_eq!(bob.get("/pushers").ok()["pushers"], json!([pusher(&gateway, "key")]));
    let event = alice.say(&room, "hi bob");
    let push = &pushes(&gateway, 1)[0];
    assert_eq!([&push["event_id"], &push["room_id"], &push["sender"]], [&event, &room, &alice.id]);
    assert_eq!([&push["room_name"], &push["content"]["body"], &push["prio"]], ["Lounge", "hi bob", "high"]);
    assert_eq!(push["devices"][0]["tweaks"], json!({"sound": "default", "highlight": true}));
    assert_eq!(push["devices"][0]["data"], json!({"extra": 1}));
    read(&bob, &room, &old, json!({}));
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    pushes(&gateway, 2);
    alice.say(&room, "after bob left");
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
    let all = pushes(&gateway, 3);
    assert_eq!(Vec::from_iter(all.iter().map(|push| push["counts"]["unread"].clone())), [1, 0, 1]);
    assert_eq!((&all[2]["user_is_target"], &all[2]["room_name"]), (&json!(true), &json!("Lounge")));
}

#[test]
fn the_badge_is_the_number_of_rooms_that_sync_shows_as_unread_whatever_changes_that() {
    let (daemon, gateway) = (Daemon::start(), gateway());
    let (alice, bob, room) = room_of_two(&daemon);
    let other = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&other, &alice);
    bob.post("/pushers/set", pusher(&gateway, "key")).ok();
    let (mut synced, mut unread) = (Value::Null, std::collections::BTreeMap::new());
    let mut agree = |expected: usize| {
        synced = bob.sync(&synced);
        for (id, room) in synced["rooms"]["join"].as_object().into_iter().flatten() {
            unread.insert(id.clone(), pair(&room["unread_notifications"]).0);
        }
        let invites = bob.sync(&Value::Null)["rooms"]["invite"].as_object().map_or(0, |invites| invites.len());
        assert_eq!(unread.values().filter(|count| **count > 0).count() + invites, expected);
        let badge = || gateway.asked().pop().map(|asked| asked.json["notification"]["counts"]["unread"].clone());
        eventually(&format!("the badge is {expected}"), badge, |badge| *badge == Some(expected.into()));
    };
    let [_, last] = ["one", "two"].map(|body| alice.say(&room, body));
    agree(1);
    let regret = alice.say(&other, "regret");
    agree(2);
    let mute = format!("/pushrules/global/room/{room}");
    bob.put(&mute, json!({"actions": []})).ok();
    agree(1);
    bob.call("DELETE", &mute, Value::Null).ok();
    agree(2);
    alice.create_room(json!({"invite": [bob.id]}));
    agree(3);
    let set = |kind: &str, content| bob.put(&format!("/user/{}/account_data/{kind}", bob.id), content).ok();
    set("m.ignored_user_list", json!({"ignored_users": {&alice.id: {}}}));
    agree(0);
    set("m.ignored_user_list", json!({"ignored_users": {}}));
    agree(3);
    set("m.invite_permission_config", json!({"default_action": "block"}));
    agree(2);
    redact(&alice, &other, &regret);
    agree(1);
    read(&bob, &room, &last, json!({}));
    agree(0);
}

#[test]
fn a_push_that_always_fails_holds_up_no_other_and_is_given_up() {
    let gateway = Site::start(|asked| match asked.json["notification"]["content"]["body"].as_str() {
        // Some gateways also fail every push that only sets the badge.
        None | Some("poison") => Site::json(502, json!({})),
        _ => Site::json(200, json!({})),
    });
    let daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    let other = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&other, &alice);
    bob.post("/pushers/set", pusher(&gateway, "key")).ok();
    alice.say(&room, "poison");
    alice.say(&other, "elsewhere");
    pushes(&gateway, 1);
    let [_, _, _, last] = ["one", "poison", "two", "three"].map(|body| alice.say(&room, body));
    pushes(&gateway, 4);
    eventually("the push is given up", || daemon.log(), |log| log.contains("gave up a notification"));
    read(&bob, &room, &last, json!({}));
    let is_badge =
        |asked: &Value| asked["notification"]["event_id"].is_null() && asked["notification"]["counts"]["unread"] == 1;
    eventually("the badge is tried", || gateway.asked().pop().unwrap().json, is_badge);
    alice.say(&room, "four");
    assert_eq!(texts(&pushes(&gateway, 5), "/content/body"), ["elsewhere", "one", "two", "three", "four"]);
}

fn flood(user: &User, room: &str, count: usize, msgtype: &str) {
    std::thread::scope(|scope| {
        for _ in 0..10 {
            scope.spawn(|| {
                (0..count / 10).for_each(|_| drop(send(user, room, json!({"msgtype": msgtype, "body": "x"}))))
            });
        }
    });
}

#[test]
fn a_mention_stays_until_it_is_read_and_costs_no_more_for_what_follows_it() {
    let port = free_port();
    let mut daemon = Daemon::with(&format!("metrics.address = '127.0.0.1:{port}'\ncache.rows_mib = 0"));
    let (alice, bob, room) = room_of_two(&daemon);
    let mention = send(&alice, &room, json!({"body": "you", "m.mentions": {"user_ids": [bob.id]}}));
    flood(&alice, &room, 1100, "m.text");
    flood(&alice, &room, 4400, "m.notice");
    // One request does not get as far as the mention. The client is told of it with no further event.
    let mut synced = bob.sync(&Value::Null);
    assert_eq!(pair(&synced["rooms"]["join"][&room]["unread_notifications"]), (600, 0));
    synced = bob.get(&format!("/sync?timeout=50000&since={}", synced["next_batch"].as_str().unwrap())).ok();
    assert_eq!(pair(&synced["rooms"]["join"][&room]["unread_notifications"]), (1001, 1));

    daemon.restart();
    let reads = || {
        let text =
            String::from_utf8(request("GET", &format!("http://127.0.0.1:{port}/metrics"), &[], b"").unwrap().bytes);
        text.unwrap()
            .lines()
            .find_map(|line| line.strip_prefix("weft_store_reads_total ")?.parse::<u64>().ok())
            .unwrap()
    };
    assert_eq!(counts(&bob, &room), (1001, 1), "the first request after a restart has it");
    let before = reads();
    assert_eq!(counts(&bob, &room), (1001, 1));
    assert!(reads() - before < 1000, "{} reads", reads() - before);
    bob.put(&format!("/pushrules/global/room/{room}"), json!({"actions": []})).ok();
    assert_eq!(counts(&bob, &room), (1, 1), "a muted room keeps its mention");
    read(&bob, &room, &mention, json!({}));
    assert_eq!(counts(&bob, &room), (0, 0));
}

#[test]
fn a_pusher_catches_up_after_a_kill_without_what_was_redacted_or_refused() {
    let up = Arc::new(AtomicBool::new(false));
    let is_up = up.clone();
    let gateway = Site::start(move |asked| match asked.json["notification"]["content"]["body"].as_str() {
        _ if !is_up.load(Ordering::SeqCst) => Site::json(503, json!({})),
        Some("poison") => Site::json(413, json!({})),
        _ => Site::json(200, json!({})),
    });
    let mut daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    bob.post("/pushers/set", pusher(&gateway, "key")).ok();
    let [_, regret, ..] = ["one", "regret", "poison", "two"].map(|body| alice.say(&room, body));
    redact(&alice, &room, &regret);
    eventually("the pusher tries again", || gateway.asked().len(), |tries| *tries > 1);
    daemon.kill();
    up.store(true, Ordering::SeqCst);
    daemon.restart();
    pushes(&gateway, 2);
    alice.say(&room, "three");
    assert_eq!(texts(&pushes(&gateway, 3), "/content/body"), ["one", "two", "three"]);
}

#[test]
fn a_pusher_ends_with_its_device_its_key_or_a_new_owner() {
    let (daemon, gateway) = (Daemon::start(), Site::start(|_| Site::json(200, json!({"rejected": ["dead"]}))));
    let (alice, bob, room) = room_of_two(&daemon);
    let keys = |user: &User| texts(user.get("/pushers").ok()["pushers"].as_array().unwrap(), "/pushkey");
    let phone = daemon.log_in("bob");
    phone.post("/pushers/set", pusher(&gateway, "phone")).ok();
    for key in ["moved", "removed", "dead"] {
        let mut pusher = pusher(&gateway, key);
        pusher["data"]["format"] = "event_id_only".into();
        bob.post("/pushers/set", pusher).ok();
    }
    phone.post("/logout", json!({})).ok();
    alice.post("/pushers/set", pusher(&gateway, "moved")).ok();
    bob.post("/pushers/set", json!({"kind": null, "app_id": "app", "pushkey": "removed"})).ok();
    assert_eq!(keys(&bob), ["dead"]);
    let event = alice.say(&room, "private");
    eventually("the rejected pusher is gone", || keys(&bob), Vec::is_empty);
    let [push] = &pushes(&gateway, 1)[..] else { panic!("{:?}", gateway.asked()) };
    assert_eq!([&push["event_id"], &push["content"], &push["sender"]], [&json!(event), &Value::Null, &Value::Null]);
    let mut astray = pusher(&gateway, "key");
    astray["data"]["url"] = gateway.url.clone().into();
    bob.post("/pushers/set", astray).refused(400, "M_INVALID_PARAM");
}

#[test]
fn a_gateway_at_a_private_address_is_not_called() {
    let (daemon, gateway) = (Daemon::with("federation.allow_networks = []"), gateway());
    let (alice, bob, room) = room_of_two(&daemon);
    bob.post("/pushers/set", pusher(&gateway, "secret-key")).ok();
    alice.say(&room, "hi");
    let log = eventually("the refusal is logged", || daemon.log(), |log| log.contains("is private"));
    assert!(gateway.asked().is_empty() && !log.contains("secret-key"));
}

#[test]
fn a_poll_notifies_when_it_starts_and_ends_and_a_vote_never_does() {
    let daemon = Daemon::start();
    let (alice, bob, room) = room_of_two(&daemon);
    bob.put(&format!("/pushrules/global/room/{room}"), json!({"actions": ["notify"]})).ok();
    alice.send(&room, "org.matrix.msc3381.poll.response", json!({})).ok();
    assert_eq!(counts(&bob, &room), (0, 0));
    bob.call("DELETE", &format!("/pushrules/global/room/{room}"), Value::Null).ok();
    for step in ["start", "end"] {
        alice.send(&room, &format!("org.matrix.msc3381.poll.{step}"), json!({})).ok();
    }
    assert_eq!(counts(&bob, &room), (2, 0));
    let rule = bob.get("/pushrules/global/underride/.org.matrix.msc3930.rule.poll_end_one_to_one").ok();
    let kind = json!({"kind": "event_match", "key": "type", "pattern": "org.matrix.msc3381.poll.end"});
    assert_eq!(rule["conditions"], json!([{"kind": "room_member_count", "is": "2"}, kind]));
    assert_eq!(rule["actions"], json!(["notify", {"set_tweak": "sound", "value": "default"}]));
}

#[test]
fn the_rules_of_one_kind_can_be_read_and_a_malformed_path_is_explained() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    assert_eq!(alice.get("/pushrules/global/override/").ok(), alice.get("/pushrules/global/").ok()["override"]);
    alice.get("/pushrules/global/other/").refused(400, "M_INVALID_PARAM");
    for path in ["global", "global/room", "device/room/x", "global/override/.m.rule.master/pattern"] {
        for method in ["GET", "PUT", "DELETE"] {
            alice.call(method, &format!("/pushrules/{path}"), Value::Null).refused(400, "M_UNRECOGNIZED");
        }
    }
    alice.put("/pushrules/global/room/", json!({"actions": []})).refused(400, "M_UNRECOGNIZED");
}

//! Sliding sync: lists, subscriptions and connections.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{content, items, members, pair, set_state, woken_by};
use crate::support::{Daemon, Reply, User, bodies};

/// One connection.
#[derive(Clone)]
pub struct Slider<'a> {
    user: &'a User,
    id: String,
    pub pos: String,
}

impl<'a> Slider<'a> {
    pub fn new(user: &'a User, id: &str) -> Self {
        Self { user, id: id.to_owned(), pos: String::new() }
    }

    /// Asks without moving on.
    pub fn ask(&self, mut body: Value, timeout: u64) -> Reply {
        body["conn_id"] = json!(self.id);
        let pos = if self.pos.is_empty() { String::new() } else { format!("&pos={}", self.pos) };
        self.user
            .post(&format!("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync?timeout={timeout}{pos}"), body)
    }

    #[track_caller]
    pub fn poll(&mut self, body: Value, timeout: u64) -> Value {
        let answer = self.ask(body, timeout).ok();
        self.pos = answer["pos"].as_str().unwrap().to_owned();
        answer
    }

    #[track_caller]
    pub fn next(&mut self, body: Value) -> Value {
        self.poll(body, 0)
    }
}

/// A list of the first `count` rooms.
pub fn window(count: usize) -> Value {
    let state = json!([["m.room.name", ""], ["m.room.member", "$LAZY"], ["m.room.member", "$ME"]]);
    json!({"lists": {"all": {"ranges": [[0, count - 1]], "timeline_limit": 1, "required_state": state}}})
}

fn rooms(answer: &Value) -> BTreeSet<&String> {
    answer["rooms"].as_object().unwrap().keys().collect()
}

#[test]
fn a_window_holds_the_most_active_rooms_and_then_only_what_changed() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    assert_eq!(alice.get("/_matrix/client/versions").ok()["unstable_features"]["org.matrix.simplified_msc3575"], true);
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| alice.create_room(json!({"name": name})));
    alice.say(&a, "bump");
    let mut slider = Slider::new(&alice, "list");
    let first = slider.next(window(2));
    assert_eq!((rooms(&first), &first["lists"]["all"]["count"]), (BTreeSet::from([&a, &d]), &json!(4)));
    let room = &first["rooms"][&a];
    assert_eq!(
        [&room["initial"], &room["limited"], &room["name"], &room["num_live"]],
        [&json!(true), &json!(true), &json!("a"), &json!(0)]
    );
    assert!(room["bump_stamp"].as_u64() >= first["rooms"][&d]["bump_stamp"].as_u64());
    assert_eq!(rooms(&slider.next(window(3))), BTreeSet::from([&c]));
    assert_eq!(slider.next(window(3))["rooms"], json!({}));

    let woken = woken_by(|| slider.poll(window(3), 60_000), || drop(alice.say(&b, "up")));
    assert_eq!((rooms(&woken), &woken["rooms"][&b]["initial"]), (BTreeSet::from([&b]), &json!(true)));
    // What a room missed while it was out of the window comes with it when it is back.
    set_state(&alice, &c, "m.room.name", json!({"name": "renamed"}));
    alice.say(&c, "back");
    let room = slider.next(window(3))["rooms"][&c].take();
    assert_eq!(
        [&room["initial"], &room["limited"], &room["name"], &room["num_live"]],
        [&Value::Null, &json!(true), &json!("renamed"), &json!(1)]
    );
    assert_eq!(content(&room["required_state"], "m.room.name")["name"], "renamed");
}

#[test]
fn required_state_takes_lazy_me_and_wildcards_and_sends_what_is_newly_asked_for() {
    let daemon = Daemon::start();
    let ((alice, bob, room), carol) = (pair(&daemon, &daemon), daemon.register("carol"));
    carol.join(&room, &alice);
    set_state(&alice, &room, "org.example/one", json!({}));
    set_state(&alice, &room, "org.example/two", json!({}));
    bob.say(&room, "hello");
    let mut slider = Slider::new(&alice, "");
    let first = slider.next(window(1))["rooms"][&room].take();
    assert_eq!(items(&first["required_state"]).count(), 2);
    assert_eq!(members(&first["required_state"]), BTreeSet::from([&*alice.id, &*bob.id]));
    assert_eq!((&first["heroes"][0]["user_id"], &first["joined_count"]), (&json!(bob.id), &json!(3)));

    let mut more = |state: Value| {
        let mut request = window(1);
        request["room_subscriptions"] = json!({&room: {"required_state": state, "timeline_limit": 1}});
        slider.next(request)["rooms"][&room]["required_state"].take()
    };
    assert_eq!(items(&more(json!([["org.example", "*"]]))).count(), 2);
    let rest = more(json!([["*", "*"]]));
    assert!(
        content(&rest, "m.room.create").is_object()
            && content(&rest, "org.example").is_null()
            && members(&rest).is_empty()
    );
    assert!(members(&more(json!([["m.room.member", "*"]]))).contains(&*carol.id));
}

#[test]
fn raising_a_known_rooms_timeline_limit_brings_more_history_at_once() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    ["one", "two", "three", "four"].iter().for_each(|body| drop(alice.say(&room, body)));
    let mut slider = Slider::new(&alice, "list");
    slider.next(window(1));
    let mut request = window(1);
    request["room_subscriptions"] = json!({&room: {"timeline_limit": 3}});
    let got = slider.poll(request.clone(), 60_000)["rooms"][&room].take();
    assert_eq!(bodies(&got["timeline"]), ["two", "three", "four"]);
    assert_eq!([&got["unstable_expanded_timeline"], &got["limited"]], [true, true]);
    for (from, body) in [(got["prev_batch"].as_str().unwrap(), "one"), (&slider.pos, "four")] {
        assert_eq!(
            bodies(&alice.get(&format!("/rooms/{room}/messages?dir=b&limit=1&from={from}")).ok()["chunk"]),
            [body]
        );
    }
    assert_eq!(slider.next(request)["rooms"], json!({}));
}

#[test]
fn a_pos_can_be_retried_outlives_a_restart_and_belongs_to_one_connection() {
    let mut daemon = Daemon::start();
    let ((alice, bob, room), desk) = (pair(&daemon, &daemon), daemon.log_in("alice"));
    let left = alice.create_room(json!({}));
    let mut sliders = ["list", "notifications", "encryption"].map(|id| Slider::new(&alice, id));
    sliders.iter_mut().for_each(|slider| assert_eq!(rooms(&slider.next(window(5))).len(), 2));
    bob.say(&room, "once");
    for slider in &mut sliders {
        for answer in [slider.ask(window(5), 0).ok(), slider.next(window(5))] {
            assert_eq!(
                (bodies(&answer["rooms"][&room]["timeline"]), rooms(&answer).len()),
                (vec!["once".to_owned()], 1)
            );
        }
    }
    let [slider, ..] = &mut sliders;
    for (user, id, pos) in [
        (&bob, "list", &*slider.pos),
        (&desk, "list", &slider.pos),
        (&alice, "other", &slider.pos),
        (&alice, "list", "5"),
    ] {
        Slider { pos: pos.to_owned(), ..Slider::new(user, id) }.ask(window(5), 0).refused(400, "M_UNKNOWN_POS");
    }

    alice.post(&format!("/rooms/{left}/leave"), json!({})).ok();
    bob.say(&room, "missed");
    daemon.restart();
    let resumed = slider.next(window(5));
    assert_eq!(bodies(&resumed["rooms"][&room]["timeline"]), ["missed"]);
    assert_eq!(content(&resumed["rooms"][&left]["required_state"], "m.room.member")["membership"], "leave");
    assert_eq!(slider.next(window(5))["rooms"], json!({}));
}

#[test]
fn invites_joins_leaves_and_kicks_each_reach_the_list() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let [kept, rejected] =
        ["Kept", "Rejected"].map(|name| alice.create_room(json!({"name": name, "invite": [bob.id]})));
    alice.say(&kept, "secret for now");
    let mut slider = Slider::new(&bob, "list");
    let invited = slider.next(window(5))["rooms"][&kept].take();
    assert_eq!(
        (content(&invited["invite_state"], "m.room.name"), &invited["timeline"]),
        (json!({"name": "Kept"}), &json!([]))
    );

    bob.join(&kept, &alice);
    bob.post(&format!("/rooms/{rejected}/leave"), json!({})).ok();
    let next = slider.next(window(5));
    assert_eq!((&next["rooms"][&kept]["initial"], &next["lists"]["all"]["count"]), (&json!(true), &json!(1)));
    assert_eq!(content(&next["rooms"][&rejected]["required_state"], "m.room.member")["membership"], "leave");

    alice.post(&format!("/rooms/{kept}/kick"), json!({"user_id": bob.id})).ok();
    alice.say(&kept, "after");
    for answer in [slider.next(window(5)), Slider::new(&bob, "fresh").next(window(5))] {
        assert_eq!(rooms(&answer), BTreeSet::from([&kept]));
        assert_eq!(answer["rooms"][&kept]["timeline"][0]["content"]["membership"], "leave");
    }
    let foreign = json!({"room_subscriptions": {alice.create_room(json!({})): {"timeline_limit": 1}}});
    assert_eq!(slider.next(foreign)["rooms"], json!({}));
}

#[test]
fn list_filters_pick_their_rooms() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let [direct, encrypted, tagged] = [(); 3].map(|()| alice.create_room(json!({})));
    let space = alice.create_room(json!({"creation_content": {"type": "m.space"}}));
    let invite = bob.create_room(json!({"invite": [alice.id]}));
    alice.put(&format!("/user/{}/account_data/m.direct", alice.id), json!({&bob.id: [direct]})).ok();
    alice.put(&format!("/user/{}/rooms/{tagged}/tags/m.favourite", alice.id), json!({})).ok();
    set_state(&alice, &encrypted, "m.room.encryption", json!({"algorithm": "m.megolm.v1.aes-sha2"}));
    set_state(&alice, &space, &format!("m.space.child/{tagged}"), json!({"via": [daemon.name]}));
    for (filters, expected) in [
        (json!({"is_dm": true}), vec![&direct]),
        (json!({"is_encrypted": true}), vec![&encrypted]),
        (json!({"is_invite": true}), vec![&invite]),
        (json!({"room_types": ["m.space"]}), vec![&space]),
        (json!({"tags": ["m.favourite"]}), vec![&tagged]),
        (json!({"spaces": [space]}), vec![&tagged]),
        (
            json!({"not_room_types": ["m.space"], "not_tags": ["m.favourite"], "is_invite": false}),
            vec![&direct, &encrypted],
        ),
    ] {
        let answer =
            Slider::new(&alice, "").next(json!({"lists": {"some": {"filters": filters, "timeline_limit": 0}}}));
        assert_eq!(answer["lists"]["some"]["count"], expected.len(), "{filters}");
        assert_eq!(rooms(&answer), BTreeSet::from_iter(expected), "{filters}");
    }
    let slider = Slider::new(&alice, "");
    slider.ask(json!({"lists": {"bad": {"ranges": [[3, 1]]}}}), 0).refused(400, "M_INVALID_PARAM");
    slider.ask(json!({"lists": {"bad": {"timeline_limit": -1}}}), 0).refused(400, "M_BAD_JSON");
}

#[test]
fn a_room_carries_its_unread_counts_and_comes_again_when_a_receipt_changes_them() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let root = alice.say(&room, "root");
    let reply = json!({"body": "bob?", "m.relates_to": {"rel_type": "m.thread", "event_id": root}});
    let reply = alice.send(&room, "m.room.message", reply).ok()["event_id"].as_str().unwrap().to_owned();
    let mut slider = Slider::new(&bob, "list");
    let counts = |answer: Value| {
        let room = &answer["rooms"][&room];
        let thread = &room["unread_thread_notifications"][&root];
        json!([room["notification_count"], room["highlight_count"], thread["notification_count"]])
    };
    assert_eq!(counts(slider.next(window(1))), json!([2, 1, 1]));
    let read = |event: &str, thread: &str| {
        let path = format!("/rooms/{room}/receipt/m.read.private/{}", crate::support::encoded(event));
        bob.post(&path, json!({"thread_id": thread})).ok();
    };
    read(&reply, &root);
    assert_eq!(counts(slider.next(window(1))), json!([1, 0, null]));
    assert!(rooms(&slider.next(window(1))).is_empty());
    read(&root, "main");
    assert_eq!(counts(slider.next(window(1))), json!([0, 0, null]));
}

#[test]
fn a_room_whose_invite_was_declined_is_not_sent_again_when_it_is_forgotten() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let (room, mut slider) = (alice.create_room(json!({"invite": [bob.id]})), Slider::new(&bob, "main"));
    slider.next(window(5));
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    assert_eq!(slider.next(window(5))["rooms"][&room]["membership"], "leave");
    bob.post(&format!("/rooms/{room}/forget"), json!({})).ok();
    assert_eq!(slider.next(window(5))["rooms"][&room], Value::Null);
}

#[test]
fn a_bump_stamp_is_that_of_the_last_message_whatever_follows_it() {
    let mut daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let message = alice.say(&room, "news");
    let sent = alice.get(&format!("/rooms/{room}/event/{message}")).ok()["origin_server_ts"].take();
    let stamp = |slider: &mut Slider<'_>| slider.next(window(1))["rooms"][&room]["bump_stamp"].take();
    let mut following = Slider::new(&alice, "following");
    assert_eq!(stamp(&mut following), sent);
    let chatter = |count| (0..count).for_each(|_| drop(bob.send(&room, "org.example.quiet", json!({})).ok()));
    chatter(250);
    alice
        .put(&format!("/user/{}/account_data/m.ignored_user_list", alice.id), json!({"ignored_users": {&bob.id: {}}}))
        .ok();
    let later = bob.say(&room, "ignored");
    let later = bob.get(&format!("/rooms/{room}/event/{later}")).ok()["origin_server_ts"].take();
    chatter(250);
    daemon.restart();
    assert_eq!([stamp(&mut Slider::new(&alice, "new")), stamp(&mut Slider::new(&bob, "new"))], [sent, later]);
}

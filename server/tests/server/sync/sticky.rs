//! Sticky events reach every member for as long as they last.

use serde_json::{Value, json};

use super::{filter, items, pair, set_state, sliding::Slider, sync_with, woken_by};
use crate::support::{Daemon, Peer, User, bodies, encoded, eventually, now_ms};

const PARAMETER: &str = "org.matrix.msc4354.sticky_duration_ms";
const EXTENSION: &str = "org.matrix.msc4354.sticky_events";
const TTL: &str = "msc4354_sticky_duration_ttl_ms";
const LONG_MS: u64 = 600_000;

#[track_caller]
fn stick(user: &User, room: &str, body: &str, duration_ms: u64) -> String {
    let sent =
        user.put(&format!("/rooms/{room}/send/x.member/{body}?{PARAMETER}={duration_ms}"), json!({"body": body}));
    sent.ok()["event_id"].as_str().unwrap().to_owned()
}

/// A sync whose timelines have only messages, so that sticky events come in their own section.
fn sync(user: &User, since: &Value) -> Value {
    sync_with(user, since, &filter(json!({"room": {"timeline": {"types": ["m.room.message"]}}})))
}

fn section<'a>(sync: &'a Value, room: &str) -> &'a Value {
    &sync["rooms"]["join"][room]["msc4354_sticky"]["events"]
}

fn all(user: &User, room: &str) -> Vec<String> {
    bodies(section(&sync(user, &Value::Null), room))
}

#[test]
fn a_sticky_event_comes_once_beside_the_timeline_or_in_it_until_it_ends() {
    let mut daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let first = bob.sync(&Value::Null);
    stick(&alice, &room, "buried", u64::MAX);
    let regretted = stick(&alice, &room, "regretted", LONG_MS);
    alice.put(&format!("/rooms/{room}/redact/{}/1", encoded(&regretted)), json!({})).ok();
    stick(&alice, &room, "instant", 0);
    stick(&alice, &room, "last", LONG_MS);
    daemon.restart();

    let second = sync_with(&bob, &first, &filter(json!({"room": {"timeline": {"limit": 1}}})));
    let (timeline, sticky) = (&second["rooms"]["join"][&room]["timeline"]["events"], section(&second, &room));
    assert_eq!([bodies(timeline), bodies(sticky)], [["last"], ["buried"]]);
    for (event, duration_ms) in [(&timeline[0], LONG_MS), (&sticky[0], 3_600_000)] {
        assert_eq!(event["msc4354_sticky"], json!({"duration_ms": duration_ms}));
        assert!((duration_ms - 120_000..=duration_ms).contains(&event["unsigned"][TTL].as_u64().unwrap()), "{event}");
    }
    assert_eq!(sync(&bob, &second)["rooms"], json!({}));
    stick(&alice, &room, "brief", 1500);
    eventually("the brief one has ended", || all(&bob, &room), |seen| *seen == ["buried", "last"]);
    bob.put(&format!("/user/{}/account_data/m.ignored_user_list", bob.id), json!({"ignored_users": {&alice.id: {}}}))
        .ok();
    assert_eq!(all(&bob, &room), [""; 0]);
    assert_eq!(alice.put(&format!("/rooms/{room}/send/x.member/bad?{PARAMETER}=-1"), json!({})).status, 400);
    daemon.stop();
    daemon.outcome("check");
}

#[test]
fn whoever_joins_gets_them_whatever_the_history_visibility_and_from_any_server() {
    for visibility in ["shared", "joined"] {
        let (one, two) = (Daemon::start(), Daemon::start());
        let alice = one.register("alice");
        let room = alice.create_room(json!({"preset": "public_chat"}));
        set_state(&alice, &room, "m.room.history_visibility", json!({"history_visibility": visibility}));
        for name in ["early", "later"] {
            stick(&alice, &room, name, LONG_MS);
            (0..30).for_each(|_| drop(alice.say(&room, "chatter")));
        }
        for user in [one.register("bob"), two.register("carol")] {
            let (mut last, mut seen) = (sync(&user, &Value::Null), Vec::new());
            user.join(&room, &alice);
            let look = || {
                last = sync(&user, &last);
                seen.extend(bodies(section(&last, &room)));
                seen.clone()
            };
            eventually(&format!("{} has them with {visibility}", user.id), look, |seen| *seen == ["early", "later"]);
            alice.say(&room, "welcome");
            user.await_message(&room, "welcome");
            let mut history = bodies(&user.history(&room));
            history.dedup();
            let past = if visibility == "shared" { &["early", "chatter", "later", "chatter"][..] } else { &[] };
            assert_eq!(history, [past, &["welcome"]].concat(), "for {}", user.id);
        }
    }
}

#[test]
fn more_than_an_answer_holds_come_in_the_next_ones() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let (mut last, names) = (sync(&bob, &Value::Null), Vec::from_iter((0..80).map(|number| number.to_string())));
    for name in &names {
        let content = json!({"body": name, "padding": "x".repeat(60_000)});
        alice.put(&format!("/rooms/{room}/send/x.member/{name}?{PARAMETER}={LONG_MS}"), content).ok();
    }
    let pages = [(); 3].map(|()| {
        last = sync(&bob, &last);
        bodies(section(&last, &room))
    });
    assert_eq!((pages.concat(), pages.each_ref().map(Vec::is_empty)), (names, [false, false, true]));
}

#[test]
fn sliding_sync_has_those_of_all_listed_rooms_oldest_first() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let space = bob.create_room(json!({"creation_content": {"type": "m.space"}}));
    stick(&bob, &space, "unlisted", LONG_MS);
    ["a", "b", "c"].iter().for_each(|name| drop(stick(&alice, &room, name, LONG_MS)));
    let top = bob.create_room(json!({}));
    let (mut slider, mut since) = (Slider::new(&bob, "a"), Value::Null);
    let mut next = |subscriptions: Value, timeout: u64| {
        let list = json!({"ranges": [[0, 0]], "timeline_limit": 1, "filters": {"not_room_types": ["m.space"]}});
        let extensions = json!({EXTENSION: {"enabled": true, "limit": 2, "since": since}});
        let answer = slider.poll(
            json!({"lists": {"all": list}, "room_subscriptions": subscriptions, "extensions": extensions}),
            timeout,
        );
        since = answer["extensions"][EXTENSION]["next_batch"].clone();
        answer
    };
    let sticky = |answer: &Value| {
        Vec::from_iter(
            answer["extensions"][EXTENSION]["rooms"]
                .as_object()
                .unwrap()
                .values()
                .flat_map(|room| bodies(&room["events"])),
        )
    };
    assert_eq!([(); 3].map(|()| sticky(&next(json!({}), 0))), [&["a", "b"][..], &["c"], &[]]);
    let woken = woken_by(|| next(json!({}), 60_000), || drop(stick(&bob, &top, "shown", LONG_MS)));
    assert_eq!((bodies(&woken["rooms"][&top]["timeline"]), sticky(&woken).len()), (vec!["shown".to_owned()], 0));
    assert_eq!([(); 2].map(|()| sticky(&next(json!({&space: {}}), 0))), [&["unlisted"][..], &[]]);
    stick(&bob, &space, "meanwhile", LONG_MS);
    bob.say(&space, "buries it");
    assert_eq!(sticky(&next(json!({}), 0)), [""; 0]);
    assert_eq!(sticky(&next(json!({&space: {"timeline_limit": 0}}), 0)), ["unlisted", "meanwhile"]);
}

#[test]
fn state_and_delayed_events_can_stick() {
    let mut daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let state = format!("/rooms/{room}/state/x.member/key?{PARAMETER}={LONG_MS}");
    let [once, again] = [(); 2].map(|()| alice.put(&state, json!({"body": "state"})).ok());
    assert_ne!(once, again, "a repeat renews it");
    let path = format!("/rooms/{room}/send/x.member/1?{PARAMETER}={LONG_MS}&org.matrix.msc4140.delay={LONG_MS}");
    let id = alice.put(&path, json!({"body": "delayed"})).ok()["delay_id"].take();
    daemon.restart();
    for action in ["restart", "send"] {
        let path =
            format!("/_matrix/client/unstable/org.matrix.msc4140/delayed_events/{}/{action}", id.as_str().unwrap());
        alice.post(&path, json!({})).ok();
    }
    assert_eq!(all(&bob, &room), ["state", "state", "delayed"]);
}

#[test]
fn a_peer_cannot_make_one_last_and_a_soft_failed_one_comes_once_it_is_allowed() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let mut remote = peer.join(&daemon, &room, "bob");
    let join = remote.join.clone();
    let mut event = |body: &str, mark: Value, ts: u64| {
        remote.event(
            &[&join],
            json!({"type": "x.member", "content": {"body": body}, "msc4354_sticky": mark, "origin_server_ts": ts}),
        )
    };
    let ahead = event("ahead", json!({"duration_ms": 1_u64 << 50}), now_ms() + 86_400_000);
    let ended = event("ended", json!({"duration_ms": 1000}), now_ms() - 2000);
    let malformed = event("malformed", json!({"duration_ms": "long"}), now_ms());
    let muted = event("muted", json!({"duration_ms": LONG_MS}), now_ms());
    remote.push(&[&ahead, &ended, &malformed]);
    let mut levels = alice.get(&format!("/rooms/{room}/state/m.room.power_levels")).ok();
    let mut require = |level: u8| {
        levels["events_default"] = level.into();
        set_state(&alice, &room, "m.room.power_levels", levels.clone());
    };
    require(50);
    peer.push(&daemon, &[&muted], &[]).ok();
    require(40);
    let first = sync(&alice, &Value::Null);
    assert_eq!(bodies(section(&first, &room)), ["ahead"]);
    assert!(items(section(&first, &room)).all(|event| event["unsigned"][TTL].as_u64().unwrap() <= 3_600_000));
    require(0);
    assert_eq!(bodies(section(&sync(&alice, &first), &room)), ["muted"]);
}

#[test]
fn one_user_has_at_most_200_in_a_room() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    stick(&alice, &room, "ended", 0);
    (0..200).for_each(|number| drop(stick(&alice, &room, &number.to_string(), LONG_MS)));
    let more = alice.put(&format!("/rooms/{room}/send/x.member/more?{PARAMETER}={LONG_MS}"), json!({}));
    more.refused(429, "M_LIMIT_EXCEEDED");
    stick(&bob, &room, "his", LONG_MS);
    assert_eq!(all(&bob, &room).len(), 201);
}

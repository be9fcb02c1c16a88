//! What a service may do through the client API, and what its namespaces keep from others.

use serde_json::{Value, json};

use super::{Bridged, register};
use crate::support::{User, encoded};

#[test]
fn a_service_acts_only_as_the_users_that_it_has_registered() {
    let one = Bridged::start("", "");
    let (alice, ghost) = (one.daemon.register("alice"), one.ghost("irc_Bob"));
    let whoami = |user: &str| one.call_as(user, "GET", "/account/whoami", Value::Null);
    one.bot.get("/_matrix/client/versions").ok();
    assert_eq!(one.bot.get("/account/whoami").ok(), json!({"user_id": one.bot.id}));
    assert_eq!(whoami(&ghost).ok()["user_id"], ghost);
    for other in [&alice.id, &format!("@irc_nobody:{}", one.daemon.name), "@irc_Bob:elsewhere.test"] {
        whoami(other).refused(403, "M_FORBIDDEN");
    }
    whoami("nonsense").refused(400, "M_INVALID_PARAM");
    assert_eq!(alice.get(&format!("/account/whoami?user_id={}", encoded(&ghost))).ok()["user_id"], alice.id);

    let log_in = |client: &User, name: &str| {
        let identifier = json!({"type": "m.id.user", "user": name});
        client.post("/login", json!({"type": "m.login.application_service", "identifier": identifier}))
    };
    assert_eq!(one.bot.with_session(&log_in(&one.bot, "irc_Bob").ok()).get("/account/whoami").ok()["user_id"], ghost);
    log_in(&one.bot, "alice").refused(400, "M_EXCLUSIVE");
    log_in(&alice, "irc_Bob").refused(401, "M_UNKNOWN_TOKEN");
    log_in(&one.daemon.anonymous(), "irc_Bob").refused(401, "M_MISSING_TOKEN");

    one.call_as(&ghost, "POST", "/account/deactivate", json!({})).ok();
    whoami(&ghost).refused(403, "M_FORBIDDEN");
}

#[test]
fn only_exclusive_namespaces_exclude_others() {
    let one = Bridged::start("", "");
    let alice = one.daemon.register("shared_alice");
    for name in ["irc_carol", "ircbot"] {
        let body = json!({"username": name, "password": "secret", "auth": {"type": "m.login.dummy"}});
        one.daemon.anonymous().post("/register", body).refused(400, "M_EXCLUSIVE");
    }
    register(&one.bot, "carol").refused(400, "M_EXCLUSIVE");
    register(&one.bot, "irc_a:b").refused(400, "M_INVALID_USERNAME");
    register(&one.bot, "ircbot").refused(400, "M_USER_IN_USE");
    register(&alice, "irc_carol").refused(401, "M_UNKNOWN_TOKEN");

    let room = alice.create_room(json!({}));
    let path = |name: &str| format!("/directory/room/{}", encoded(&format!("#{name}:{}", one.daemon.name)));
    alice.put(&path("irc_rust"), json!({"room_id": room})).refused(400, "M_EXCLUSIVE");
    alice.post("/createRoom", json!({"room_alias_name": "irc_rust"})).refused(400, "M_EXCLUSIVE");
    one.bot.put(&path("rust"), json!({"room_id": room})).refused(400, "M_EXCLUSIVE");
    one.bot.put(&path("irc_rust"), json!({"room_id": room})).ok();
    alice.call("DELETE", &path("irc_rust"), Value::Null).refused(400, "M_EXCLUSIVE");
    one.call_as(&one.ghost("irc_bob"), "DELETE", &path("irc_rust"), Value::Null).ok();
}

#[test]
fn only_a_service_dates_its_events() {
    let one = Bridged::start("", "");
    let alice = one.daemon.register("alice");
    let room = one.bot.create_room(json!({"preset": "public_chat"}));
    alice.join(&room, &one.bot);
    let sent_at = |user: &User, path: &str| {
        let sent = user.put(&format!("/rooms/{room}/{path}?ts=1234"), json!({"topic": "x"})).ok();
        let event = alice.get(&format!("/rooms/{room}/event/{}", sent["event_id"].as_str().unwrap())).ok();
        (event["origin_server_ts"].clone(), sent)
    };
    let first = sent_at(&one.bot, "send/m.test/1");
    assert_eq!((&first.0, &first), (&json!(1234), &sent_at(&one.bot, "send/m.test/1")));
    assert_eq!(sent_at(&one.bot, "state/m.room.topic").0, 1234);
    assert_ne!(sent_at(&alice, "send/m.test/1").0, 1234);
    one.bot.put(&format!("/rooms/{room}/send/m.test/2?ts=soon"), json!({})).refused(400, "M_INVALID_PARAM");

    let again =
        one.bot.post(&format!("/rooms/{room}/invite"), json!({"user_id": alice.id})).refused(403, "M_FORBIDDEN");
    assert!(again["error"].as_str().unwrap().contains("is already in the room"));
}

#[test]
fn a_service_lists_the_members_of_a_room_that_any_of_its_users_is_in() {
    let one = Bridged::start("", "");
    let (alice, ghost) = (one.daemon.register("alice"), one.ghost("irc_bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    one.bot.get(&format!("/rooms/{room}/joined_members")).refused(403, "M_FORBIDDEN");
    one.call_as(&ghost, "POST", &format!("/rooms/{room}/join"), json!({})).ok();
    assert!(one.bot.get(&format!("/rooms/{room}/joined_members")).ok()["joined"][&alice.id].is_object());
}

#[test]
fn the_registration_says_whether_its_users_are_rate_limited() {
    let limits = "rate_limits = { enabled = true, user = { per_minute = 1, burst = 2 }, \
                  anonymous = { per_minute = 1, burst = 1 }, address = { per_minute = 1, burst = 1 } }";
    for (setting, expected) in [("rate_limited: false", 200), ("", 429)] {
        let one = Bridged::start(setting, limits);
        let ghosts = ["irc_a", "irc_b", "irc_c"].map(|name| one.ghost(name));
        let third = |user: &str| [(); 3].map(|()| one.call_as(user, "POST", "/createRoom", json!({})).status)[2];
        assert_eq!((third(&one.bot.id), third(&ghosts[0])), (200, expected), "{setting}");
    }
}

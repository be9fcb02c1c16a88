//! Sync in all its forms, and what travels beside a room's events.

mod account_data;
mod filters;
mod folding;
mod legacy;
mod presence;
mod receipts;
mod sliding;
mod sliding_extensions;
mod sticky;
mod threads;
mod typing;

use std::{
    collections::BTreeSet,
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::support::{Daemon, User, encoded};

/// Alice and Bob, both joined to a public room of Alice's.
fn pair(one: &Daemon, two: &Daemon) -> (User, User, String) {
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    (alice, bob, room)
}

/// A sync after the response `since`, or a first one if that is null, with more parameters in `query`.
#[track_caller]
fn sync_with(user: &User, since: &Value, query: &str) -> Value {
    let since = since["next_batch"].as_str().map(|token| format!("&since={}", encoded(token))).unwrap_or_default();
    user.get(&format!("/sync?{query}{since}")).ok()
}

fn filter(filter: Value) -> String {
    format!("filter={}", encoded(&filter.to_string()))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// The content of the event of type `kind` in `events`, or null.
fn content(events: &Value, kind: &str) -> Value {
    items(events).find(|event| event["type"] == kind).map_or(Value::Null, |event| event["content"].clone())
}

fn ephemeral(sync: &Value, room: &str, kind: &str) -> Value {
    content(&sync["rooms"]["join"][room]["ephemeral"]["events"], kind)
}

/// The users that `events` has a membership event of.
fn members(events: &Value) -> BTreeSet<&str> {
    items(events)
        .filter(|event| event["type"] == "m.room.member")
        .filter_map(|event| event["state_key"].as_str())
        .collect()
}

#[track_caller]
fn set_state(user: &User, room: &str, kind: &str, content: Value) -> String {
    user.put(&format!("/rooms/{room}/state/{kind}"), content).ok()["event_id"].as_str().unwrap().to_owned()
}

#[track_caller]
fn set_typing(user: &User, room: &str, body: Value) {
    user.put(&format!("/rooms/{room}/typing/{}", user.id), body).ok();
}

/// The answer to `poll`, which waits for a minute, and which `act` must end well before that.
#[track_caller]
fn woken_by(poll: impl FnOnce() -> Value + Send, act: impl FnOnce()) -> Value {
    thread::scope(|scope| {
        let (started, poll) = (Instant::now(), scope.spawn(poll));
        thread::sleep(Duration::from_millis(200));
        act();
        let answer = poll.join().unwrap();
        assert!(started.elapsed() < Duration::from_secs(30), "the poll was not woken: {answer}");
        answer
    })
}

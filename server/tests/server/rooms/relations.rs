//! Relations, threads, bundled aggregations and context.

use serde_json::{Value, json};

use crate::support::{Daemon, User, bodies, encoded, eventually};

fn relate(user: &User, room: &str, rel_type: &str, parent: &str, body: &str) -> String {
    let relation = json!({"rel_type": rel_type, "event_id": parent});
    let content = json!({"msgtype": "m.text", "body": body, "m.new_content": {"body": body}, "m.relates_to": relation});
    user.send(room, "m.room.message", content).ok()["event_id"].as_str().unwrap().to_owned()
}

fn redact(user: &User, room: &str, event: &str) {
    user.put(&format!("/rooms/{room}/redact/{}/r", encoded(event)), json!({})).ok();
}

fn bundle(user: &User, room: &str, event: &str) -> Value {
    user.get(&format!("/rooms/{room}/event/{event}")).ok()["unsigned"]["m.relations"].clone()
}

#[test]
fn a_bundle_holds_the_last_valid_edit_on_every_path_until_it_is_redacted() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let root = alice.say(&room, "original");
    let first = relate(&alice, &room, "m.replace", &root, "first");
    std::thread::sleep(std::time::Duration::from_millis(2));
    let second = relate(&alice, &room, "m.replace", &root, "second");
    relate(&bob, &room, "m.replace", &root, "forged");
    let reference = relate(&bob, &room, "m.reference", &root, "see above");
    alice.await_message(&room, "see above");

    let expected = |event: &Value| {
        let relations = &event["unsigned"]["m.relations"];
        assert_eq!(relations["m.replace"]["event_id"], second, "{event}");
        assert_eq!(relations["m.reference"]["chunk"], json!([{"event_id": reference}]), "{event}");
    };
    let find =
        |events: &Value| events.as_array().unwrap().iter().find(|event| event["event_id"] == root).unwrap().clone();
    expected(&alice.get(&format!("/rooms/{room}/event/{root}")).ok());
    expected(&alice.get(&format!("/rooms/{room}/context/{root}")).ok()["event"]);
    expected(&find(&alice.history(&room)));
    expected(&find(&alice.sync(&Value::Null)["rooms"]["join"][&room]["timeline"]["events"]));
    let found = alice.post("/search", json!({"search_categories": {"room_events": {"search_term": "second"}}})).ok();
    expected(&found["search_categories"]["room_events"]["results"][0]["result"]);

    redact(&alice, &room, &second);
    redact(&alice, &room, &reference);
    let only_first = |bundle: &Value| bundle["m.replace"]["event_id"] == first && bundle["m.reference"].is_null();
    eventually("the redactions reach the other server", || bundle(&bob, &room, &root), only_first);
    redact(&alice, &room, &root);
    assert_eq!(bundle(&alice, &room, &root), Value::Null);
}

#[test]
fn threads_follow_replies_redactions_ignoring_and_leaving() {
    let one = Daemon::start();
    let (alice, bob) = (one.register("alice"), one.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let (a, b) = (alice.say(&room, "a"), alice.say(&room, "b"));
    let reply = relate(&bob, &room, "m.thread", &a, "a1");
    relate(&alice, &room, "m.thread", &b, "b1");
    let late = relate(&alice, &room, "m.thread", &a, "a2");
    let threads = |user: &User, query: &str| user.get(&format!("/_matrix/client/v1/rooms/{room}/threads?{query}")).ok();
    let page = threads(&bob, "limit=1");
    assert_eq!(bodies(&page["chunk"]), ["a"]);
    assert_eq!(bodies(&threads(&bob, &format!("from={}", page["next_batch"].as_str().unwrap()))["chunk"]), ["b"]);
    assert_eq!(bodies(&threads(&bob, "include=participated")["chunk"]), ["a"]);
    assert_eq!(bundle(&bob, &room, &a)["m.thread"]["count"], 2);
    let nested = json!({"m.relates_to": {"rel_type": "m.thread", "event_id": reply}});
    bob.send(&room, "m.room.message", nested).refused(400, "M_UNKNOWN");

    redact(&alice, &room, &late);
    assert_eq!(bodies(&threads(&bob, "")["chunk"]), ["b", "a"]);
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    relate(&alice, &room, "m.thread", &a, "secret");
    let thread = &bundle(&bob, &room, &a)["m.thread"];
    assert_eq!((&thread["count"], &thread["latest_event"]["event_id"]), (&json!(1), &json!(reply)));
    assert_eq!(bodies(&bob.get(&format!("/_matrix/client/v1/rooms/{room}/relations/{a}")).ok()["chunk"]), ["a1"]);

    let ignored = json!({"ignored_users": {&bob.id: {}}});
    alice.put(&format!("/user/{}/account_data/m.ignored_user_list", alice.id), ignored).ok();
    assert_eq!(bundle(&alice, &room, &a)["m.thread"]["count"], 1);
}

#[test]
fn relations_are_filtered_paged_and_followed_down() {
    let one = Daemon::start();
    let (alice, eve) = (one.register("alice"), one.register("eve"));
    let room = alice.create_room(json!({}));
    let root = alice.say(&room, "root");
    let replies = ["1", "2", "3"].map(|body| relate(&alice, &room, "m.thread", &root, body));
    relate(&alice, &room, "m.replace", &replies[0], "edit");
    let like = json!({"m.relates_to": {"rel_type": "m.annotation", "event_id": root, "key": "👍"}});
    let liked = alice.send(&room, "m.reaction", like.clone()).ok();
    alice.send(&room, "m.reaction", like.clone()).refused(400, "M_DUPLICATE_ANNOTATION");
    redact(&alice, &room, liked["event_id"].as_str().unwrap());
    alice.send(&room, "m.reaction", like).ok();

    let path = format!("/_matrix/client/v1/rooms/{room}/relations/{root}");
    let get = |rest: &str| alice.get(&format!("{path}{rest}")).ok();
    for (dir, first, second) in [("b", ["3", "2"], "1"), ("f", ["1", "2"], "3")] {
        let page = get(&format!("/m.thread?limit=2&dir={dir}"));
        assert_eq!(bodies(&page["chunk"]), first);
        let page = get(&format!("/m.thread/m.room.message?dir={dir}&from={}", page["next_batch"].as_str().unwrap()));
        assert_eq!((bodies(&page["chunk"]), &page["next_batch"]), (vec![second.to_owned()], &Value::Null));
    }
    assert_eq!(get("")["chunk"].as_array().unwrap().len(), 4);
    assert_eq!(bodies(&get("?recurse=true")["chunk"]), ["edit", "3", "2", "1"]);
    eve.get(&path).refused(404, "M_NOT_FOUND");
}

#[test]
fn context_gives_the_neighbours_their_state_and_tokens_to_go_on_from() {
    let one = Daemon::start();
    let (alice, bob, eve) = (one.register("alice"), one.register("bob"), one.register("eve"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let events = ["1", "2", "3", "4", "5"].map(|body| alice.say(&room, body));
    alice.put(&format!("/rooms/{room}/state/m.room.name"), json!({"name": "later"})).ok();
    let path = format!("/rooms/{room}/context/{}?limit=2", events[2]);
    let context = bob.get(&format!("{path}&filter={}", encoded(r#"{"lazy_load_members":true}"#))).ok();
    assert_eq!([bodies(&context["events_before"]), bodies(&context["events_after"])], [["2"], ["4"]]);
    let state = context["state"].to_string();
    assert!(state.contains(&alice.id) && !state.contains(&bob.id) && !state.contains("later"), "{state}");
    for (dir, token, next) in [("b", "start", "1"), ("f", "end", "5")] {
        let from = context[token].as_str().unwrap();
        assert_eq!(
            bodies(&bob.get(&format!("/rooms/{room}/messages?limit=1&dir={dir}&from={from}")).ok()["chunk"]),
            [next]
        );
    }
    eve.get(&path).refused(403, "M_FORBIDDEN");

    let peek = format!("/rooms/{room}/initialSync");
    eve.get(&peek).refused(403, "M_FORBIDDEN");
    alice
        .put(&format!("/rooms/{room}/state/m.room.history_visibility"), json!({"history_visibility": "world_readable"}))
        .ok();
    alice.say(&room, "6");
    alice.say(&room, "7");
    assert_eq!(bodies(&eve.get(&peek).ok()["messages"]["chunk"]), ["6", "7"]);
    assert_eq!(bob.get(&peek).ok()["membership"], "join");
    assert_eq!(bodies(&bob.get(&format!("/rooms/{room}/messages?limit=1")).ok()["chunk"]), ["7"]);
}

#[test]
fn backfilled_events_are_searched_and_gather_the_replies_that_came_first() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let root = alice.say(&room, "ancient");
    relate(&alice, &room, "m.thread", &root, "old reply");
    bob.join(&room, &alice);
    let latest = relate(&bob, &room, "m.thread", &root, "new reply");
    bob.await_message(&room, "ancient");
    let found = bob.post("/search", json!({"search_categories": {"room_events": {"search_term": "ancient"}}})).ok();
    let thread =
        &found["search_categories"]["room_events"]["results"][0]["result"]["unsigned"]["m.relations"]["m.thread"];
    assert_eq!((&thread["count"], &thread["latest_event"]["event_id"]), (&json!(2), &json!(latest)), "{found}");
}

#[test]
fn pages_are_filtered_by_the_type_of_relation() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    let root = alice.say(&room, "root");
    for kind in ["m.thread", "m.reference"] {
        let content = json!({"msgtype": "m.text", "body": kind, "m.relates_to": {"rel_type": kind, "event_id": root}});
        alice.send(&room, "m.room.message", content).ok();
    }
    let page = |only: Value, not: Value| {
        let filter = json!({"org.matrix.msc3874.rel_types": only, "org.matrix.msc3874.not_rel_types": not});
        alice.get(&format!("/rooms/{room}/messages?dir=b&filter={}", encoded(&filter.to_string())))
    };
    for (only, not, expected) in [
        (json!(["m.thread"]), Value::Null, &["m.thread"][..]),
        (Value::Null, json!(["m.thread"]), &["m.reference", "root"]),
        (json!(["m.thread", "m.reference"]), json!(["m.thread"]), &["m.reference"]),
        (json!([]), Value::Null, &[]),
    ] {
        assert_eq!(bodies(&page(only, not).ok()["chunk"]), expected);
    }
    assert_eq!(page(json!("m.thread"), Value::Null).status, 400);
}

//! Finding messages and people.

use serde_json::{Value, json};

use crate::support::{Daemon, User, encoded, eventually};

fn search(user: &User, criteria: &Value, from: &Value) -> Value {
    let path = from.as_str().map_or("/search".to_owned(), |token| format!("/search?next_batch={token}"));
    user.post(&path, json!({"search_categories": {"room_events": criteria}})).ok()["search_categories"]["room_events"]
        .clone()
}

fn texts(found: &Value) -> Vec<String> {
    let results = found["results"].as_array().unwrap().iter();
    results.map(|result| result["result"]["content"]["body"].as_str().unwrap().to_owned()).collect()
}

fn find(user: &User, term: &str) -> Vec<String> {
    texts(&search(user, &json!({"search_term": term, "order_by": "recent"}), &Value::Null))
}

#[test]
fn search_finds_only_what_the_user_may_still_see() {
    let one = Daemon::start();
    let (alice, bob, eve) = (one.register("alice"), one.register("bob"), one.register("eve"));
    let joined = json!({"type": "m.room.history_visibility", "content": {"history_visibility": "joined"}});
    let room = alice.create_room(json!({"preset": "public_chat", "initial_state": [joined]}));
    alice.say(&room, "之前去北京");
    bob.join(&room, &alice);
    alice.say(&room, "明天去北京大学");
    let regret = alice.say(&room, "北京不好");
    alice.put(&format!("/rooms/{room}/redact/{}/r", encoded(&regret)), json!({})).ok();
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    alice.say(&room, "以后去北京");
    assert_eq!(find(&alice, "北京"), ["以后去北京", "明天去北京大学", "之前去北京"]);
    assert_eq!(find(&bob, "北京"), ["明天去北京大学"]);
    assert_eq!(search(&bob, &json!({"search_term": "北京"}), &Value::Null)["count"], 1);
    assert!(find(&eve, "北京").is_empty() && find(&alice, " ! ").is_empty());
    bob.post(&format!("/rooms/{room}/forget"), json!({})).ok();
    assert!(find(&bob, "北京").is_empty());
}

#[test]
fn search_ranks_groups_and_gives_context() {
    let one = Daemon::start();
    let alice = one.register("alice");
    let room = alice.create_room(json!({"topic": "All about Cafés"}));
    let best = alice.say(&room, "Café");
    alice.say(&room, "a long talk that only mentions a cafeteria");
    let criteria = json!({
        "search_term": "cafe",
        "keys": ["content.body"],
        "event_context": {"before_limit": 0, "include_profile": true},
        "groupings": {"group_by": [{"key": "room_id"}]},
        "include_state": true,
    });
    let found = search(&alice, &criteria, &Value::Null);
    assert_eq!((texts(&found)[0].as_str(), &found["count"]), ("Café", &json!(2)));
    assert_eq!(found["highlights"], json!(["cafe", "cafeteria", "café"]));
    assert_eq!(found["groups"]["room_id"][&room]["results"][0], best);
    let context = &found["results"][0]["context"];
    assert_eq!(context["events_after"][0]["event_id"], found["results"][1]["result"]["event_id"]);
    assert_eq!(context["profile_info"][&alice.id], json!({"displayname": "alice"}));
    assert!(found["state"][&room].to_string().contains("m.room.create"));
    assert_eq!(search(&alice, &json!({"search_term": "cafes", "keys": ["content.topic"]}), &Value::Null)["count"], 1);
}

#[test]
fn paging_reaches_every_match_once_while_more_arrive() {
    let one = Daemon::start();
    let alice = one.register("alice");
    // Names are searched too, and one request can set more of them than a search reads at once.
    let names =
        (0..1030).map(|number| json!({"type": "m.room.name", "content": {"name": "note", "body": number.to_string()}}));
    let room = alice.create_room(json!({"initial_state": names.collect::<Vec<_>>()}));
    let criteria = json!({"search_term": "note", "order_by": "recent", "filter": {"limit": 90}});
    let (mut seen, mut from) = (Vec::new(), Value::Null);
    loop {
        let found = search(&alice, &criteria, &from);
        assert_eq!(found["count"], 1030);
        seen.extend(texts(&found));
        alice.say(&room, "note");
        from = found["next_batch"].clone();
        if from.is_null() {
            break;
        }
    }
    assert_eq!(seen, (0..1030).rev().map(|number| number.to_string()).collect::<Vec<_>>());
}

#[test]
fn people_are_found_through_open_and_shared_rooms_by_the_names_shown_there() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, eve, bob) = (one.register("alice"), one.register("eve"), two.register("bob"));
    let people = |user: &User, term: &str| {
        user.post("/user_directory/search", json!({"search_term": term})).ok()["results"].clone()
    };
    let private = alice.create_room(json!({"invite": [bob.id]}));
    bob.join(&private, &alice);
    let member = format!("/rooms/{private}/state/m.room.member/{}", bob.id);
    let named = bob.put(&member, json!({"membership": "join", "displayname": "田中さん"})).ok();
    let privately = json!([{"user_id": bob.id, "display_name": "田中さん"}]);
    eventually("the name arrives", || people(&alice, "田中"), |found| *found == privately);
    assert_eq!((people(&eve, "bob"), people(&eve, "alice")), (json!([]), json!([])));

    let public = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&public, &alice);
    assert_eq!(people(&eve, "BO"), json!([{"user_id": bob.id, "display_name": "bob"}]));
    assert_eq!((people(&eve, "田中"), &people(&eve, &alice.id)[0]["user_id"]), (json!([]), &json!(alice.id)));
    let mutual = |user: &User| user.get(&format!("/_matrix/client/v1/mutual_rooms?user_id={}", encoded(&bob.id))).ok();
    assert_eq!((&mutual(&alice)["count"], mutual(&eve)), (&json!(2), json!({"count": 0, "joined": []})));

    alice.put(&format!("/rooms/{private}/redact/{}/r", named["event_id"].as_str().unwrap()), json!({})).ok();
    assert_eq!(people(&alice, "田中"), json!([]));
    alice.post(&format!("/rooms/{public}/kick"), json!({"user_id": bob.id})).ok();
    assert_eq!(people(&eve, "bob"), json!([]));
}

#[test]
fn an_edited_message_is_found_once_and_by_its_present_text() {
    let one = Daemon::start();
    let (alice, bob) = (one.register("alice"), one.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let message = alice.say(&room, "picnic on monday");
    let edit = |user: &User, body: &str| {
        // Of two edits with one timestamp, either may be the latest.
        std::thread::sleep(std::time::Duration::from_millis(2));
        let content = json!({
            "body": "* shortened", "m.new_content": {"body": body},
            "m.relates_to": {"rel_type": "m.replace", "event_id": message},
        });
        user.send(&room, "m.room.message", content).ok()["event_id"].as_str().unwrap().to_owned()
    };
    let redact = |event: &str| alice.put(&format!("/rooms/{room}/redact/{}/r", encoded(event)), json!({})).ok();
    let counts = || ["picnic", "monday", "tuesday", "friday", "never"].map(|term| find(&bob, term).len());
    edit(&alice, "picnic on tuesday");
    let last = edit(&alice, "picnic on friday");
    edit(&bob, "picnic never");
    assert_eq!(counts(), [1, 0, 0, 1, 0]);
    let found = search(&bob, &json!({"search_term": "friday"}), &Value::Null);
    let result = &found["results"][0]["result"];
    assert_eq!([&result["event_id"], &result["unsigned"]["m.relations"]["m.replace"]["event_id"]], [&message, &last]);
    assert_eq!(found["count"], 1);
    redact(&last);
    assert_eq!(counts(), [1, 0, 1, 0, 0]);
    redact(&message);
    assert_eq!(counts(), [0; 5]);
}

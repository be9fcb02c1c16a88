//! `/events` and `/initialSync`.

use serde_json::{Value, json};

use super::{content, items, pair, set_state, woken_by};
use crate::support::{Daemon, User, bodies, encoded};

fn events(user: &User, after: &Value, query: &str) -> Value {
    user.get(&format!("/events?from={}&{query}", after["end"].as_str().unwrap())).ok()
}

#[test]
fn the_event_stream_goes_on_from_an_initial_sync_with_no_hole() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let id = alice.say(&room, "before");
    let mut last = bob.get("/initialSync?limit=1").ok();
    assert_eq!(bodies(&last["rooms"][0]["messages"]["chunk"]), ["before"]);
    assert!(content(&last["rooms"][0]["state"], "m.room.create").is_object());
    assert_eq!(bob.get(&format!("/events/{}", encoded(&id))).ok()["content"]["body"], "before");
    daemon.register("carol").get(&format!("/events/{}", encoded(&id))).refused(404, "M_NOT_FOUND");

    let (sent, mut seen): (Vec<_>, _) = ((0..30).map(|number| number.to_string()).collect(), Vec::new());
    sent.iter().for_each(|body| drop(alice.say(&room, body)));
    for _ in 0..3 {
        last = events(&bob, &last, "");
        seen.extend(bodies(&last["chunk"]));
    }
    assert_eq!(seen, sent);
    let other = alice.create_room(json!({"invite": [bob.id]}));
    let invited = events(&bob, &last, "");
    assert_eq!(Vec::from_iter(items(&invited["chunk"]).map(|event| &event["room_id"])), [&json!(other)]);
}

#[test]
fn an_outsider_peeks_only_into_a_world_readable_room() {
    let daemon = Daemon::start();
    let ((alice, _, room), carol) = (pair(&daemon, &daemon), daemon.register("carol"));
    let (path, query) = (format!("/rooms/{room}/initialSync"), format!("room_id={}&timeout=60000", encoded(&room)));
    alice.say(&room, "private");
    carol.get(&path).refused(403, "M_FORBIDDEN");
    carol.get(&format!("/events?{query}")).refused(403, "M_FORBIDDEN");
    set_state(&alice, &room, "m.room.history_visibility", json!({"history_visibility": "world_readable"}));
    alice.say(&room, "public");
    let first = carol.get(&path).ok();
    assert_eq!(bodies(&first["messages"]["chunk"]), ["public"]);
    let next = woken_by(|| events(&carol, &first["messages"], &query), || drop(alice.say(&room, "live")));
    assert_eq!(bodies(&next["chunk"]), ["live"]);
}

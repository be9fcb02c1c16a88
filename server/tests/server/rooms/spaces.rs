//! The published directory, spaces and summaries.

use serde_json::{Value, json};

use crate::support::{Daemon, User, encoded};

fn names(rooms: &Value) -> Vec<&str> {
    rooms.as_array().unwrap().iter().map(|room| room["name"].as_str().unwrap()).collect()
}

fn room(user: &User, name: &str, preset: &str, kind: Option<&str>) -> String {
    let content = kind.map_or(json!({}), |kind| json!({"type": kind}));
    user.create_room(json!({"name": name, "preset": preset, "creation_content": content}))
}

#[test]
fn the_directory_is_paged_both_ways_and_searched_from_another_server() {
    let (one, two) =
        (Daemon::with("rooms = { directory_over_federation = true, directory_without_token = true }"), Daemon::start());
    let (alice, eve, bob) = (one.register("alice"), one.register("eve"), two.register("bob"));
    let big = alice.create_room(json!({"visibility": "public", "name": "big", "topic": "Thé"}));
    eve.join(&big, &alice);
    let small = room(&alice, "small", "public_chat", Some("m.space"));
    alice.create_room(json!({"visibility": "public", "preset": "private_chat", "name": "closed"}));
    let listing = format!("/directory/list/room/{small}");
    eve.put(&listing, json!({"visibility": "public"})).refused(403, "M_FORBIDDEN");
    assert_eq!(eve.get(&listing).ok()["visibility"], "private");
    alice.put(&listing, json!({"visibility": "public"})).ok();

    let page = |since: &str| bob.get(&format!("/publicRooms?limit=1&server={}{since}", one.name)).ok();
    let first = page("");
    let second = page(&format!("&since={}", first["next_batch"].as_str().unwrap()));
    let back = page(&format!("&since={}", second["prev_batch"].as_str().unwrap()));
    assert_eq!([&first, &second, &back].map(|page| names(&page["chunk"])), [["big"], ["small"], ["big"]]);
    assert_eq!((&second["next_batch"], &first["chunk"][0]["join_rule"]), (&Value::Null, &json!("public")));
    for (filter, name) in
        [(json!({"generic_search_term": "THE"}), "big"), (json!({"room_types": ["m.space"]}), "small")]
    {
        let found = bob.post(&format!("/publicRooms?server={}", one.name), json!({"filter": filter})).ok();
        assert_eq!(names(&found["chunk"]), [name]);
    }
    alice.put(&listing, json!({"visibility": "private"})).ok();
    assert_eq!(names(&one.anonymous().get("/publicRooms").ok()["chunk"]), ["big"]);
    alice.get("/publicRooms?since=x").refused(400, "M_INVALID_PARAM");
}

#[test]
fn a_space_is_walked_depth_first_across_servers_without_its_hidden_rooms() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let (root, near) =
        (room(&alice, "root", "private_chat", Some("m.space")), room(&alice, "near", "public_chat", None));
    let far = room(&bob, "far", "public_chat", Some("m.space"));
    let (leaf, hidden) = (room(&bob, "leaf", "public_chat", None), room(&bob, "hidden", "private_chat", None));
    for (user, space, child, content) in [
        (&alice, &root, &near, json!({"via": [one.name], "suggested": true})),
        (&alice, &root, &far, json!({"via": [two.name], "order": "a"})),
        (&alice, &root, &hidden, json!({"via": "odd"})),
        (&bob, &far, &leaf, json!({"via": [two.name]})),
        (&bob, &far, &hidden, json!({"via": [two.name]})),
        (&bob, &far, &root, json!({"via": [one.name]})),
    ] {
        user.put(&format!("/rooms/{space}/state/m.space.child/{child}"), content).ok();
    }
    let walk = |user: &User, query: &str| user.get(&format!("/_matrix/client/v1/rooms/{root}/hierarchy?{query}"));
    let whole = walk(&alice, "").ok();
    assert_eq!(names(&whole["rooms"]), ["root", "far", "leaf", "near"]);
    assert_eq!(whole["rooms"][0]["children_state"].as_array().unwrap().len(), 2);
    assert_eq!(names(&walk(&alice, "max_depth=1").ok()["rooms"]), ["root", "far", "near"]);
    assert_eq!(names(&walk(&alice, "suggested_only=true").ok()["rooms"]), ["root", "near"]);
    let from = format!("from={}", walk(&alice, "limit=2").ok()["next_batch"].as_str().unwrap());
    assert_eq!(names(&walk(&alice, &from).ok()["rooms"]), ["leaf", "near"]);
    walk(&alice, &format!("{from}&max_depth=1")).refused(400, "M_INVALID_PARAM");
    let eve = one.register("eve");
    walk(&eve, &from).refused(400, "M_INVALID_PARAM");
    walk(&eve, "").refused(403, "M_FORBIDDEN");
}

#[test]
fn a_summary_is_shown_to_those_who_could_join() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob, eve) = (one.register("alice"), two.register("bob"), two.register("eve"));
    let space = alice.create_room(json!({"preset": "public_chat", "room_alias_name": "space"}));
    let rule = json!({"join_rule": "restricted", "allow": [{"type": "m.room_membership", "room_id": space}]});
    let inner = alice.create_room(json!({"initial_state": [{"type": "m.room.join_rules", "content": rule}]}));
    let alias = encoded(&format!("#space:{}", one.name));
    for path in [format!("summary/{alias}"), format!("rooms/{alias}/summary")] {
        let summary = two.anonymous().get(&format!("/_matrix/client/unstable/im.nheko.summary/{path}")).ok();
        assert_eq!(
            [&summary["room_id"], &summary["join_rule"], &summary["membership"]],
            [&json!(space), &json!("public"), &Value::Null]
        );
    }
    let path = format!("/_matrix/client/v1/room_summary/{inner}?via={}", one.name);
    bob.get(&path).refused(404, "M_NOT_FOUND");
    bob.join(&space, &alice);
    let summary = bob.get(&path).ok();
    assert_eq!((&summary["allowed_room_ids"], &summary["membership"]), (&json!([space]), &json!("leave")));
    eve.get(&path).refused(404, "M_NOT_FOUND");
}

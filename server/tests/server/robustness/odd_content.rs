//! Nothing that one user stores makes an answer fail, or unreadable, for anyone. Clients parse a whole answer or none.

use std::collections::BTreeMap;

use ruma::api::client::sync::sync_events::{v3, v5};
use serde_json::{Value, json};

use crate::support::{Daemon, User, bodies, encoded};

const SLIDING: &str = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";

fn both_syncs(user: &User) -> (Value, Value) {
    let on = json!({"enabled": true});
    let request = json!({
        "lists": {"all": {"ranges": [[0, 9]], "timeline_limit": 50, "required_state": [["*", "*"]]}},
        "extensions": {"to_device": on, "e2ee": on, "account_data": on, "receipts": on, "typing": on},
    });
    (user.sync(&Value::Null), user.post(SLIDING, request).ok())
}

fn holds_null(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(holds_null),
        Value::Object(fields) => fields.values().any(holds_null),
        other => other.is_null(),
    }
}

#[test]
fn neither_sync_holds_a_null_of_the_servers_own() {
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let rooms = [(); 3].map(|()| alice.create_room(json!({"invite": [bob.id]})));
    rooms[1..].iter().for_each(|room| bob.join(room, &alice));
    bob.post(&format!("/rooms/{}/leave", rooms[2]), json!({})).ok();
    let (classic, sliding) = both_syncs(&bob);
    assert!(classic["rooms"]["invite"][&rooms[0]].is_object() && sliding["rooms"][&rooms[1]].is_object());
    assert!(!holds_null(&classic) && !holds_null(&sliding), "{classic}\n{sliding}");
}

#[test]
fn mistyped_content_never_reaches_a_field_that_has_a_type() {
    let daemon = Daemon::start();
    let [alice, bob, carol] = ["alice", "bob", "carol"].map(|name| daemon.register(name));
    for odd in [json!(7), json!(null), json!(["x"]), json!({"a": 1}), json!(""), json!("\u{0}*")] {
        let room = alice.create_room(json!({"preset": "public_chat", "visibility": "public"}));
        bob.join(&room, &alice);
        let first = alice.say(&room, "first");
        let fields = "name url topic m.topic algorithm guest_access history_visibility displayname avatar_url body \
            msgtype m.mentions m.new_content via order replacement_room pinned";
        let mut content: Value = fields.split_whitespace().map(|field| (field, odd.clone())).collect();
        for kind in ["name", "avatar", "topic", "encryption", "guest_access", "history_visibility", "tombstone"] {
            alice.put(&format!("/rooms/{room}/state/m.room.{kind}"), content.clone()).ok();
        }
        alice.put(&format!("/rooms/{room}/state/m.space.child/{}", encoded(&room)), content.clone()).ok();
        content["membership"] = "join".into();
        alice.put(&format!("/rooms/{room}/state/m.room.member/{}", alice.id), content.clone()).ok();
        for relation in [odd.clone(), json!({"rel_type": "m.replace", "event_id": first})] {
            content["m.relates_to"] = relation;
            alice.send(&room, "m.room.message", content.clone()).ok();
        }
        alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": carol.id})).ok();
        alice.say(&room, "last");

        assert_eq!(bodies(&bob.history(&room)).last().unwrap(), "last");
        for path in ["state", "members", &format!("context/{}", encoded(&first))] {
            bob.get(&format!("/rooms/{room}/{path}")).ok();
        }
        for path in [format!("rooms/{room}/hierarchy"), format!("rooms/{room}/threads"), format!("room_summary/{room}")]
        {
            let answer = bob.get(&format!("/_matrix/client/v1/{path}")).ok();
            for summary in [&answer, &answer["rooms"][0]] {
                assert!(summary["avatar_url"].is_null() && summary["encryption"].is_null(), "{summary}");
            }
        }
        let member = &bob.get(&format!("/rooms/{room}/joined_members")).ok()["joined"][&alice.id];
        assert!(member["avatar_url"].is_null() && member["display_name"].is_string(), "{member}");
    }
    let listed = bob.get("/publicRooms").ok()["chunk"].to_string();
    assert_eq!(serde_json::from_str::<Vec<ruma::directory::PublicRoomsChunk>>(&listed).unwrap().len(), 6);
    bob.post("/search", json!({"search_categories": {"room_events": {"search_term": "last", "event_context": {"include_profile": true}}}})).ok();
    bob.post("/user_directory/search", json!({"search_term": "alice"})).ok();
    for user in [&bob, &carol] {
        assert!(user.get("/notifications").ok()["notifications"].as_array().unwrap().len() >= 6);
        let (classic, sliding) = both_syncs(user);
        let classic: v3::Rooms = serde_json::from_str(&classic["rooms"].to_string()).unwrap();
        let sliding: BTreeMap<String, v5::response::Room> =
            serde_json::from_str(&sliding["rooms"].to_string()).unwrap();
        assert_eq!((classic.join.len() + classic.invite.len(), sliding.len()), (6, 6));
    }
}

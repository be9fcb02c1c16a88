//! Device lists and EDUs in a room whose members are still being fetched.

use serde_json::{Value, json};

use super::{await_listed, upload};
use crate::support::{Daemon, LinearRoom, Peer, User, encoded, eventually};

const UPDATE: &str = "m.device_list_update";

fn hosted() -> (Daemon, User, Peer, LinearRoom) {
    let (daemon, host) = (Daemon::start(), Peer::start());
    let (bob, room) = (daemon.register("bob"), LinearRoom::create(&host));
    room.join(&host, "derek");
    room.dag().omits_members = true;
    room.dag().withholds_state = true;
    (daemon, bob, host, room)
}

fn join(user: &User, room: &LinearRoom, host: &Peer) {
    user.post(&format!("/join/{}?via={}", encoded(&room.id), encoded(&host.name)), json!({})).ok();
}

fn lazy_sync(user: &User) -> Value {
    user.get(&format!("/sync?filter={}", encoded(r#"{"room":{"state":{"lazy_load_members":true}}}"#))).ok()
}

fn updated_users(peer: &Peer) -> Vec<Value> {
    let updates = peer.received("edus").into_iter().filter(|edu| edu["edu_type"] == UPDATE);
    updates.map(|edu| edu["content"]["user_id"].clone()).collect()
}

#[test]
fn a_server_in_the_room_is_believed_about_members_whom_we_have_not_heard_of() {
    let (daemon, bob, host, room) = hosted();
    join(&bob, &room, &host);
    let (outsider, derek, banned) = (Peer::start(), host.user("derek"), host.user("banned"));
    let ban = room.set(&host, "alice", "m.room.member", &banned, json!({"membership": "ban"}));
    host.push(&daemon, &[&ban], &[]).ok();
    let before = lazy_sync(&bob);
    for (peer, user) in [(&outsider, outsider.user("olga")), (&host, banned), (&host, derek.clone())] {
        let receipt = json!({&room.id: {"m.read": {&user: {"event_ids": [ban.id], "data": {"ts": 5}}}}});
        let edus = [
            json!({"edu_type": "m.typing", "content": {"room_id": room.id, "user_id": user, "typing": true}}),
            json!({"edu_type": "m.receipt", "content": receipt}),
            json!({"edu_type": "m.presence", "content": {"push": [{"user_id": user, "presence": "online"}]}}),
            json!({"edu_type": UPDATE, "content": {"user_id": user, "device_id": "A", "stream_id": 2, "prev_id": [1]}}),
        ];
        peer.push(&daemon, &[], &edus).ok();
    }
    let shown = lazy_sync(&bob)["rooms"]["join"][&room.id]["ephemeral"]["events"].take();
    let content =
        |kind: &str| &shown.as_array().unwrap().iter().find(|event| event["type"] == kind).unwrap()["content"];
    assert_eq!(content("m.typing"), &json!({"user_ids": [derek]}));
    assert_eq!(content("m.receipt"), &json!({&ban.id: {"m.read": {&derek: {"ts": 5}}}}));
    let changed = await_listed(&bob, &before, "changed", &derek)["device_lists"].to_string();
    assert!(!changed.contains("olga"), "{changed}");

    room.dag().withholds_state = false;
    bob.get(&format!("/rooms/{}/joined_members", room.id)).ok();
    assert_eq!(bob.get(&format!("/presence/{}/status", encoded(&derek))).ok()["presence"], "online");
}

#[test]
fn a_join_introduces_only_a_user_who_has_keys() {
    let (daemon, bob, host, room) = hosted();
    let carol = daemon.register("carol");
    upload(&carol, "key");
    join(&bob, &room, &host);
    join(&carol, &room, &host);
    assert_eq!(
        eventually("a user is introduced", || updated_users(&host), |users| !users.is_empty()),
        [json!(carol.id)]
    );
}

#[test]
fn a_server_that_the_host_did_not_name_is_sent_the_keys_that_it_missed() {
    let (daemon, bob, host, room) = hosted();
    let (found, met) = (Peer::start(), Peer::start());
    room.join(&found, "fay");
    // More members come in at once than the room's latest news has room for.
    (0..210).for_each(|number| drop(room.join(&host, &format!("member{number}"))));
    join(&bob, &room, &host);
    upload(&bob, "key");
    host.await_received("edus", |edu| edu["content"]["keys"].is_object());

    let other = bob.create_room(json!({"preset": "public_chat"}));
    met.join(&daemon, &other, "max");
    met.await_received("edus", |edu| edu["content"]["keys"]["user_id"] == bob.id);
    assert!(updated_users(&found).is_empty());
    room.dag().withholds_state = false;
    found.await_received("edus", |edu| edu["content"]["keys"]["user_id"] == bob.id);
}

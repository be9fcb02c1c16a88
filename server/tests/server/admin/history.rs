//! Reading a room as an admin, purging its history, and retention.

use serde_json::{Value, json};

use super::{column, start, start_with};
use crate::support::{Daemon, Event, Peer, User, bodies, eventually, now_ms};

fn sorted(events: &Value) -> Vec<String> {
    let mut found = bodies(events);
    found.sort();
    found
}

fn hits(user: &User, term: &str) -> Value {
    let search = json!({"search_categories": {"room_events": {"search_term": term}}});
    user.post("/search", search).ok()["search_categories"]["room_events"]["count"].take()
}

/// Gives how many messages it removed.
fn purge(admin: &User, room: &str, request: Value) -> Value {
    let id = admin.admin("POST", &format!("v1/purge_history/{room}"), request).ok()["purge_id"].take();
    let status = || admin.look(&format!("v1/purge_history_status/{}", id.as_str().unwrap()));
    let mut ended = eventually("the purge ends", status, |status| status["status"] != "active");
    assert_eq!(ended["status"], "complete", "{ended}");
    ended["messages"].take()
}

/// Whether any file of the store has `text`. Random text is not changed by compression.
fn is_on_disk(folder: &std::path::Path, text: &str) -> bool {
    std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).any(|path| match path.is_dir() {
        true => is_on_disk(&path, text),
        false => std::fs::read(path).unwrap().windows(text.len()).any(|window| window == text.as_bytes()),
    })
}

#[test]
fn an_admin_reads_a_room_that_they_are_not_in() {
    let (daemon, admin) = start();
    let alice = daemon.register("alice");
    let hidden = json!({"type": "m.room.history_visibility", "content": {"history_visibility": "joined"}});
    let room = alice.create_room(json!({"initial_state": [hidden]}));
    let [_, reported, last] = ["before", "reported", "after"].map(|body| alice.say(&room, body));
    let context = admin.look(&format!("v1/rooms/{room}/context/{reported}?limit=2"));
    assert_eq!([bodies(&context["events_before"]), bodies(&context["events_after"])], [["before"], ["after"]]);
    assert_eq!(bodies(&admin.look(&format!("v1/rooms/{room}/messages?dir=b&limit=2"))["chunk"]), ["after", "reported"]);
    assert_eq!(admin.look(&format!("v1/fetch_event/{reported}"))["event"]["content"]["body"], "reported");
    assert_eq!(admin.look(&format!("v1/rooms/{room}/timestamp_to_event?dir=b&ts={}", now_ms()))["event_id"], last);
    assert_eq!(
        column(&admin.look(&format!("v1/rooms/{room}/forward_extremities"))["results"], "event_id"),
        json!([last])
    );
    assert_eq!(
        column(&admin.look(&format!("v1/rooms/{room}/state?type=m.room.member"))["state"], "sender"),
        json!([alice.id])
    );
    admin.get(&format!("/rooms/{room}/messages")).refused(403, "M_FORBIDDEN");
}

#[test]
fn a_purge_takes_old_messages_out_of_everything_and_backfill_does_not_bring_them_back() {
    let ((mut home, admin), other) = (start(), Daemon::start());
    let (alice, bob) = (home.register("alice"), other.register("bob"));
    let room = bob.create_room(json!({"preset": "public_chat"}));
    bob.say(&room, "old before we came");
    alice.join(&room, &bob);
    let root = alice.say(&room, "old ours");
    bob.await_message(&room, "old ours");
    bob.put(&format!("/rooms/{room}/state/m.room.topic"), json!({"topic": "kept"})).ok();
    let theirs = bob.say(&room, "old theirs");
    alice.await_message(&room, "old theirs");
    let reply = json!({"msgtype": "m.text", "body": "new", "m.relates_to": {"rel_type": "m.thread", "event_id": root}});
    let new = alice.send(&room, "m.room.message", reply).ok()["event_id"].take();
    let since = alice.sync(&Value::Null);

    let counted =
        admin.admin("POST", &format!("v1/purge_history/{room}"), json!({"purge_up_to_event_id": new, "dry_run": true}));
    let counted = counted.ok()["messages"].take();
    alice.get(&format!("/rooms/{room}/event/{theirs}")).ok();
    assert_eq!(purge(&admin, &room, json!({"purge_up_to_event_id": new})), counted);
    assert_eq!(sorted(&alice.history(&room)), ["new", "old ours"]);
    assert_eq!(purge(&admin, &room, json!({"purge_up_to_event_id": new, "delete_local_events": true})), 1);
    home.restart();
    assert_eq!(sorted(&alice.history(&room)), ["new"]);
    assert_eq!([hits(&alice, "old"), hits(&alice, "new")], [0, 1]);
    alice.get(&format!("/rooms/{room}/event/{theirs}")).refused(404, "M_NOT_FOUND");
    assert_eq!(alice.get(&format!("/_matrix/client/v1/rooms/{room}/threads")).ok()["chunk"], json!([]));
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.topic")).ok()["topic"], "kept");

    bob.await_message(&room, "new");
    bob.say(&room, "later");
    alice.await_message(&room, "later");
    assert_eq!(bodies(&alice.sync(&since)["rooms"]["join"][&room]["timeline"]["events"]), ["later"]);
    assert_eq!(bodies(&bob.history(&room)).len(), 5);
    let carol = Daemon::start();
    carol.register("carol").join(&room, &alice);
    home.stop();
    home.outcome("check");
}

#[test]
fn what_is_purged_leaves_the_disk_and_the_unread_count() {
    let (mut daemon, admin) = start();
    let (alice, bob, secret) = (daemon.register("alice"), daemon.register("bob"), "zq7xk2vw9jf4");
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    (0..600).for_each(|number| drop(alice.say(&room, if number == 300 { secret } else { "filler" })));
    let unread = || bob.sync(&Value::Null)["rooms"]["join"][&room]["unread_notifications"]["notification_count"].take();
    assert!(is_on_disk(&daemon.path("data"), secret) && unread() == 600);
    assert_eq!(purge(&admin, &room, json!({"purge_up_to_ts": u64::MAX, "delete_local_events": true})), 600);
    assert_eq!(unread(), 0);
    alice.say(&room, "new");
    assert_eq!((sorted(&bob.history(&room)), unread()), (vec!["new".to_owned()], json!(1)));
    daemon.stop();
    assert!(!is_on_disk(&daemon.path("data"), secret));
    daemon.outcome("check");
}

#[test]
fn a_purge_refuses_what_names_no_point_in_the_room() {
    let (_daemon, admin) = start();
    let (room, other) = (admin.create_room(json!({})), admin.create_room(json!({})));
    let (path, elsewhere) = (format!("v1/purge_history/{room}"), admin.say(&other, "kept"));
    admin.admin("POST", &path, json!({})).refused(400, "M_BAD_JSON");
    admin.admin("POST", &path, json!({"purge_up_to_ts": "yesterday"})).refused(400, "M_BAD_JSON");
    admin.admin("POST", &format!("{path}/{elsewhere}"), json!({})).refused(404, "M_NOT_FOUND");
    admin.admin("POST", "v1/purge_history/!none:example.org", json!({"purge_up_to_ts": 1})).refused(404, "M_NOT_FOUND");
}

#[test]
fn a_rooms_policy_counts_only_once_retention_is_on_and_within_the_servers_bounds() {
    let (mut daemon, alice) = start_with("retention.shortest_days = 0");
    let (brief, lasting) = (alice.create_room(json!({})), alice.create_room(json!({})));
    alice.put(&format!("/rooms/{brief}/state/m.room.retention"), json!({"max_lifetime": 1})).ok();
    [&brief, &lasting].iter().for_each(|room| drop(alice.say(room, "old")));
    for settings in ["", "retention = { enabled = true, shortest_days = 1 }"] {
        daemon.reload(settings);
        daemon.restart();
        assert_eq!(hits(&alice, "old"), 2);
    }
    daemon.reload("retention.shortest_days = 0");
    eventually("the message expires", || hits(&alice, "old"), |count| *count == 1);
    assert_eq!([bodies(&alice.history(&brief)).len(), bodies(&alice.history(&lasting)).len()], [0, 1]);
    daemon.stop();
    daemon.outcome("check");
}

#[test]
fn after_a_purge_no_member_redacts_anothers_message_and_no_peer_brings_it_back() {
    let ((mut daemon, admin), peer) = (start(), Peer::start());
    let (alice, mallory) = (daemon.register("alice"), daemon.register("mallory"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    mallory.join(&room, &alice);
    let mut theirs = peer.join(&daemon, &room, "bob");
    let old = alice.say(&room, "old");
    let copy = peer.await_received("pdus", |pdu| pdu["content"]["body"] == "old");
    // This one is rejected for citing a message.
    let mut odd = theirs.message(&[&old], "odd").json;
    odd["auth_events"].as_array_mut().unwrap().push(json!(old));
    peer.push(&daemon, &[&peer.sign_unchecked("12", odd)], &[]).ok();
    let new = alice.say(&room, "new");
    assert_eq!(purge(&admin, &room, json!({"purge_up_to_event_id": new, "delete_local_events": true})), 1);

    mallory.put(&format!("/rooms/{room}/redact/{old}/1"), json!({})).refused(403, "M_FORBIDDEN");
    peer.push(&daemon, &[&Event { id: old, json: copy }], &[]).ok();
    assert_eq!(bodies(&alice.history(&room)), ["new"]);
    daemon.stop();
    daemon.outcome("check");
}

//! Blocks, reports and destinations.

use serde_json::{Value, json};

use super::{column, start};
use crate::support::{Daemon, eventually};

#[test]
fn nobody_gets_into_a_blocked_room_by_any_door_even_after_a_restart() {
    let ((mut daemon, admin), other) = (start(), Daemon::start());
    let (alice, bob, remote) = (daemon.register("alice"), daemon.register("bob"), other.register("remote"));
    let knockable = json!({"initial_state": [{"type": "m.room.join_rules", "content": {"join_rule": "knock"}}]});
    let public = json!({"preset": "public_chat"});
    let (ours, theirs) = (alice.create_room(public.clone()), remote.create_room(public));
    let knocks = [alice.create_room(knockable.clone()), remote.create_room(knockable)];
    let block = |room: &str, block| admin.admin("PUT", &format!("v1/rooms/{room}/block"), json!({"block": block})).ok();
    knocks.iter().chain([&ours, &theirs]).for_each(|room| drop(block(room, true)));
    daemon.restart();

    assert_eq!(admin.look(&format!("v1/rooms/{theirs}/block")), json!({"block": true, "user_id": admin.id}));
    let via = format!("via={}&via={}", daemon.name, other.name);
    for refused in [
        bob.post(&format!("/join/{ours}"), json!({})),
        bob.put(&format!("/rooms/{ours}/state/m.room.member/{}", bob.id), json!({"membership": "join"})),
        bob.post(&format!("/join/{theirs}?{via}"), json!({})),
        remote.post(&format!("/join/{ours}?{via}"), json!({})),
        bob.post(&format!("/knock/{}?{via}", knocks[0]), json!({})),
        bob.post(&format!("/knock/{}?{via}", knocks[1]), json!({})),
        alice.post(&format!("/rooms/{ours}/invite"), json!({"user_id": bob.id})),
        alice.post(&format!("/rooms/{ours}/invite"), json!({"user_id": remote.id})),
        remote.post(&format!("/rooms/{theirs}/invite"), json!({"user_id": bob.id})),
    ] {
        assert_eq!(refused.refused(403, "M_FORBIDDEN")["error"], "This room is blocked on this server.");
    }
    alice.say(&ours, "those inside may stay");
    block(&theirs, false);
    bob.join(&theirs, &remote);
}

#[test]
fn a_report_keeps_its_event_and_the_edit_through_a_redaction_and_the_rooms_deletion() {
    let (daemon, admin) = start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let event = bob.say(&room, "rude");
    let relation = json!({"rel_type": "m.replace", "event_id": event});
    bob.send(
        &room,
        "m.room.message",
        json!({"body": "*", "m.new_content": {"body": "ruder"}, "m.relates_to": relation}),
    )
    .ok();
    let event = crate::support::encoded(&event);
    alice.post(&format!("/rooms/{room}/report/{event}"), json!({})).ok();
    bob.put(&format!("/rooms/{room}/redact/{event}/1"), json!({})).ok();
    assert_eq!(alice.get(&format!("/rooms/{room}/event/{event}")).ok()["content"], json!({}));
    let path = format!("v1/event_reports/{}", admin.look("v1/event_reports")["event_reports"][0]["id"]);
    let copy = admin.look(&path)["event_json"].take();
    assert_eq!(copy["content"]["body"], "rude");
    assert_eq!(copy["unsigned"]["m.relations"]["m.replace"]["content"]["m.new_content"]["body"], "ruder");
    admin.admin("DELETE", &format!("v1/rooms/{room}"), json!({})).ok();
    assert_eq!((&admin.look(&path)["event_json"], &admin.look(&path)["sender"]), (&copy, &json!(bob.id)));
}

#[test]
fn reports_are_listed_newest_first_read_and_dismissed() {
    let (daemon, admin) = start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat", "name": "Lobby"}));
    bob.join(&room, &alice);
    for body in ["one", "two"] {
        let event = crate::support::encoded(&bob.say(&room, body));
        alice.post(&format!("/rooms/{room}/report/{event}"), json!({"reason": body})).ok();
    }
    alice.post(&format!("/rooms/{room}/report"), json!({"reason": "the room"})).ok();
    alice.post(&format!("/users/{}/report", bob.id), json!({"reason": "the user"})).ok();

    let page = admin.look("v1/event_reports?limit=1");
    let newest = &page["event_reports"][0];
    assert_eq!((&page["total"], &page["next_token"]), (&json!(2), &json!(1)));
    assert_eq!(
        [&newest["reason"], &newest["name"], &newest["sender"], &newest["user_id"]],
        ["two", "Lobby", &bob.id, &alice.id]
    );
    let path = format!("v1/event_reports/{}", newest["id"]);
    assert_eq!(admin.look(&path)["event_json"]["content"]["body"], "two");
    admin.admin("DELETE", &path, Value::Null).ok();
    admin.admin("GET", &path, Value::Null).refused(404, "M_NOT_FOUND");

    admin.admin("DELETE", &format!("v1/rooms/{room}"), json!({})).ok();
    for (listing, reason) in [("event_reports", "one"), ("room_reports", "the room"), ("user_reports", "the user")] {
        assert_eq!(column(&admin.look(&format!("v1/{listing}"))[listing], "reason"), json!([reason]));
    }
    assert_eq!(admin.look("v1/event_reports?user_id=bob")["total"], 0);
}

#[test]
fn a_destination_shows_its_outage_and_its_recovery() {
    let ((daemon, admin), mut other) = (start(), Daemon::start());
    let (alice, bob) = (daemon.register("alice"), other.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    let path = format!("v1/federation/destinations/{}", other.name);
    assert_eq!(column(&admin.look("v1/federation/destinations")["destinations"], "destination"), json!([other.name]));
    assert_eq!(admin.look(&format!("{path}/rooms"))["rooms"], json!([{"room_id": room}]));

    other.stop();
    alice.say(&room, "anyone there?");
    let failing = eventually("the link fails", || admin.look(&path), |link| link["failure_ts"].is_u64());
    assert!(failing["queued"].as_u64() > Some(0) && failing["retry_interval"].as_u64() > Some(0), "{failing}");
    assert!(failing["last_error"].as_str().unwrap().contains("can't be reached"), "{failing}");
    other.restart();
    admin.admin("POST", &format!("{path}/reset_connection"), json!({})).ok();
    eventually("the link recovers", || admin.look(&path), |link| link["failure_ts"].is_null() && link["queued"] == 0);
    admin.admin("GET", "v1/federation/destinations/unknown.test", Value::Null).refused(404, "M_NOT_FOUND");
}

#[test]
fn an_admin_may_publish_and_withdraw_any_room() {
    let (daemon, admin) = start();
    let listing = format!("/directory/list/room/{}", daemon.register("alice").create_room(json!({})));
    for visibility in ["public", "private"] {
        admin.put(&listing, json!({"visibility": visibility})).ok();
        assert_eq!(admin.get(&listing).ok()["visibility"], visibility);
    }
}

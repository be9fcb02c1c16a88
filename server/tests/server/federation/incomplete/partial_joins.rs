//! A join does not wait for the members, and nothing is answered as if they were all in.

use std::{
    sync::{Mutex, mpsc},
    thread,
};

use serde_json::json;

use super::{KEYS, check};
use crate::support::{Daemon, Hosted, Peer, User, bodies, encoded, eventually, now_ms};

const LAZY: &str = r#"{"room":{"state":{"lazy_load_members":true}}}"#;

#[test]
fn a_user_talks_before_the_members_are_in_and_they_come_across_a_crash() {
    let (room, mut daemon) = (Hosted::start(), Daemon::start());
    let bob = daemon.register("bob");
    (0..60).for_each(|number| drop(room.member(&room.host.signer, &format!("user{number}"))));
    room.set("m.room.encryption", json!({"algorithm": "m.megolm.v1.aes-sha2"}));
    room.withhold_state(true);
    room.join(&bob).ok();
    room.push(&daemon, &[&room.say_as(&room.host.signer, "user7", "welcome")]);
    bob.say(&room.id, "at once");
    room.host.await_received("pdus", |pdu| pdu["content"]["body"] == "at once");

    let lazy = bob.get(&format!("/sync?filter={}", encoded(LAZY))).ok()["rooms"]["join"][&room.id].take();
    assert_eq!(bodies(&lazy["timeline"]["events"]), ["welcome", "at once"]);
    let state = lazy["state"]["events"].as_array().unwrap();
    assert!(state.iter().any(|event| event["type"] == "m.room.encryption"), "{lazy}");
    assert!(state.iter().any(|event| event["state_key"] == room.host.user("user7")), "{lazy}");
    assert!(lazy["summary"]["m.joined_member_count"].is_null(), "{lazy}");
    let eager = bob.sync(&json!(null));
    assert!(eager["rooms"]["join"][&room.id].is_null(), "{eager}");
    let other = Peer::start();
    let make_join = format!("/v1/make_join/{}/{}?ver=11", encoded(&room.id), encoded(&other.user("carol")));
    other.get(&daemon, &make_join).refused(404, "M_NOT_FOUND");

    daemon.restart();
    thread::scope(|scope| {
        let (members, asked) =
            (scope.spawn(|| room.members(&bob)), || room.host.heard("/_matrix/federation/v1/state_ids").len());
        let before = asked();
        eventually("the members are asked for again", asked, |now| *now > before);
        assert!(!members.is_finished());
        room.withhold_state(false);
        assert_eq!(members.join().unwrap().len(), 62);
    });
    let whole = bob.sync(&eager)["rooms"]["join"][&room.id].take();
    assert_eq!(whole["summary"]["m.joined_member_count"], 62);
    assert!(whole.to_string().contains(&room.host.user("user59")));
    other.get(&daemon, &make_join).ok();
    check(daemon);
}

#[test]
fn members_that_go_in_a_share_at_a_time_all_arrive() {
    let (room, daemon) = (Hosted::start(), Daemon::start());
    let bob = daemon.register("bob");
    (0..600).for_each(|number| drop(room.member(&room.host.signer, &format!("user{number}"))));
    // The join's parent, which the state before it does not hold.
    room.moderate(&room.host.user("user0"), "ban");
    room.withhold_state(true);
    room.join(&bob).ok();
    let said = Vec::from_iter((1..20).map(|number| format!("user{number}")));
    said.iter().for_each(|name| room.push(&daemon, &[&room.say_as(&room.host.signer, name, name)]));

    room.withhold_state(false);
    assert_eq!(room.members(&bob).len(), 601);
    let banned = bob.get(&format!("/rooms/{}/state/m.room.member/{}", room.id, room.host.user("user0")));
    assert_eq!(banned.ok()["membership"], "ban");
    assert_eq!(bodies(&bob.history(&room.id)), said);
    check(daemon);
}

#[test]
fn what_a_banned_user_slipped_in_is_taken_out_once_the_members_are_in() {
    let (room, daemon) = (Hosted::start(), Daemon::start());
    let (bob, eve) = (daemon.register("bob"), room.member(&room.host.signer, "eve"));
    let cited = room.say_as(&room.host.signer, "eve", "before the ban").json["auth_events"].take();
    room.moderate(eve.json["sender"].as_str().unwrap(), "ban");
    room.withhold_state(true);
    room.join(&bob).ok();
    let fields = json!({"type": "m.room.topic", "state_key": "", "content": {"topic": "Eve's"}, "auth_events": cited});
    let slipped = room.add(&room.host.signer, "eve", fields);
    room.push(&daemon, &[&slipped, &room.say("after")]);
    let topic = || bob.get(&format!("/rooms/{}/state/m.room.topic", room.id));
    topic().ok();

    room.withhold_state(false);
    room.members(&bob);
    topic().refused(404, "M_NOT_FOUND");
    let history = bob.history(&room.id);
    assert_eq!(bodies(&history), ["before the ban", "after"]);
    assert!(!history.to_string().contains("Eve's"));
    check(daemon);
}

#[test]
fn the_members_come_from_another_server_if_the_host_fails() {
    let (room, other, daemon) = (Hosted::start(), Peer::start(), Daemon::start());
    room.member(&other.signer, "carol");
    room.serve_from(&other);
    room.withhold_state(true);
    let bob = daemon.register("bob");
    room.join(&bob).ok();
    assert_eq!(room.members(&bob), [room.admin.clone(), bob.id, other.user("carol")].into());
}

#[test]
fn a_second_local_user_is_not_let_into_a_room_that_may_ban_them() {
    let (room, daemon) = (Hosted::start(), Daemon::start());
    let (bob, carol) = (daemon.register("bob"), daemon.register("carol"));
    room.moderate(&carol.id, "ban");
    room.withhold_state(true);
    room.join(&bob).ok();
    room.join(&carol).refused(403, "M_FORBIDDEN");
    assert_eq!(carol.get("/joined_rooms").ok()["joined_rooms"], json!([]));
}

#[test]
fn a_user_who_left_a_partial_room_is_not_let_back_in_past_a_later_ban() {
    let (room, daemon) = (Hosted::start(), Daemon::start());
    let (bob, carol) = (daemon.register("bob"), daemon.register("carol"));
    room.withhold_state(true);
    room.join(&carol).ok();
    carol.post(&format!("/rooms/{}/leave", room.id), json!({})).ok();
    room.moderate(&carol.id, "ban");
    (0..30).for_each(|_| drop(room.say("secret")));
    room.host.answer("/_matrix/federation/v1/get_missing_events/", |_| (200, json!({"events": []})));
    room.join(&bob).ok();
    let asked = || room.host.heard("/_matrix/federation/v1/make_join/").len();
    let before = asked();
    assert_ne!(room.join(&carol).status, 200);
    assert_eq!((asked(), carol.get("/joined_rooms").ok()["joined_rooms"].take()), (before + 1, json!([])));
}

#[test]
fn the_hosts_transactions_do_not_wait_for_a_join() {
    let (room, slow, daemon) = (Hosted::start(), Peer::start(), Daemon::with("federation.join_key_wait_seconds = 60"));
    room.member(&slow.signer, "carol");
    room.add(&slow.signer, "carol", json!({"type": "m.room.history_visibility", "state_key": "", "content": {}}));
    let (release, released) = mpsc::channel::<()>();
    let (released, signer) = (Mutex::new(released), slow.signer.clone());
    slow.answer(KEYS, move |_| {
        let _ = released.lock().unwrap().recv();
        (200, json!(signer.published(now_ms()).unwrap()))
    });
    let bob = daemon.register("bob");
    thread::scope(|scope| {
        let joining = scope.spawn(|| room.join(&bob).ok());
        eventually("the join waits for a key", || slow.heard(KEYS).len(), |asked| *asked > 0);
        let content =
            json!({"sender": room.admin, "type": "m.test", "message_id": "1", "messages": {&bob.id: {"*": {}}}});
        room.host
            .push(&daemon, &[&room.say("meanwhile")], &[json!({"edu_type": "m.direct_to_device", "content": content})])
            .ok();
        assert_eq!(bob.sync(&json!(null))["to_device"]["events"][0]["type"], "m.test");
        assert!(!joining.is_finished());
        drop(release);
    });
    bob.await_message(&room.id, "meanwhile");
}

#[test]
fn a_redaction_waits_until_its_sender_is_known_to_be_in_the_room() {
    let (room, daemon) = (Hosted::start(), Daemon::start());
    let (bob, signer) = (daemon.register("bob"), room.host.signer.clone());
    let moderators = json!({&room.admin: 100, room.host.user("eve"): 50, room.host.user("mod"): 50});
    room.set("m.room.power_levels", json!({"users": moderators}));
    ["eve", "mod"].iter().for_each(|name| drop(room.member(&signer, name)));
    let cited = room.say_as(&signer, "eve", "old").json["auth_events"].take();
    room.moderate(&room.host.user("eve"), "ban");
    room.withhold_state(true);
    room.join(&bob).ok();
    let [kept, struck] = ["kept", "struck"].map(|body| bob.say(&room.id, body));
    let redaction = |target: &str| json!({"type": "m.room.redaction", "content": {"redacts": target}});
    let mut false_one = redaction(&kept);
    false_one["auth_events"] = cited;
    room.push(&daemon, &[&room.add(&signer, "eve", false_one), &room.add(&signer, "mod", redaction(&struck))]);
    let synced = bob.get(&format!("/sync?filter={}", encoded(LAZY))).ok();
    room.withhold_state(false);
    room.members(&bob);
    assert_eq!(bodies(&bob.history(&room.id)), ["old", "kept"]);
    assert!(!synced.to_string().contains("m.room.redaction"));
    check(daemon);
}

#[test]
fn an_upgrade_waits_for_the_bans_and_the_named_servers_get_our_events_whole() {
    let (room, daemon) = (Hosted::start(), Daemon::start());
    let (bob, eve) = (daemon.register("bob"), room.host.user("eve"));
    room.set("m.room.power_levels", json!({"users": {&room.admin: 100, &bob.id: 100}}));
    room.set("m.room.history_visibility", json!({"history_visibility": "joined"}));
    room.moderate(&eve, "ban");
    room.withhold_state(true);
    room.join(&bob).ok();
    let own = room.host.get(&daemon, &format!("/v1/event/{}", encoded(&bob.say(&room.id, "whole")))).ok();
    assert_eq!(own["pdus"][0]["content"]["body"], "whole");
    let successor = thread::scope(|scope| {
        let upgrading =
            scope.spawn(|| bob.post(&format!("/rooms/{}/upgrade", room.id), json!({"new_version": "11"})).ok());
        let asked = || room.host.heard("/_matrix/federation/v1/state_ids").len();
        let before = asked();
        eventually("the members are asked for again", asked, |now| *now > before);
        room.withhold_state(false);
        upgrading.join().unwrap()["replacement_room"].take()
    });
    let path = format!("/rooms/{}/state/m.room.member/{eve}", successor.as_str().unwrap());
    assert_eq!(bob.get(&path).ok()["membership"], "ban");
}

#[test]
fn a_second_join_does_not_hide_that_the_first_user_was_banned() {
    for (missed, withheld) in [(1, true), (30, false)] {
        let (room, daemon) = (Hosted::start(), Daemon::start());
        let (bob, carol) = (daemon.register("bob"), daemon.register("carol"));
        room.withhold_state(true);
        room.join(&bob).ok();
        room.moderate(&bob.id, "ban");
        (0..missed).for_each(|_| drop(room.say("secret")));
        room.withhold_state(withheld);
        room.join(&carol).ok();
        room.push(&daemon, &[&room.say("secret")]);

        let lazy = |user: &User| user.get(&format!("/sync?filter={}", encoded(LAZY))).ok();
        assert!(lazy(&carol).to_string().contains("secret"));
        let told = lazy(&bob);
        assert!(told["rooms"]["leave"][&room.id].is_object() && !told.to_string().contains("secret"), "{told}");
        check(daemon);
    }
}

//! What happens between a partial-state join and the coming of the members.

use std::{thread, time::Duration};

use serde_json::{Value, json};

use super::check;
use crate::support::{Daemon, LinearRoom, Peer, Reply, User, bodies, encoded, eventually};

const V1: &str = "/_matrix/federation/v1";
const MEMBER: &str = "m.room.member";

fn join(user: &User, room: &LinearRoom, host: &Peer) -> Reply {
    user.post(&format!("/join/{}?via={}", encoded(&room.id), encoded(&host.name)), json!({}))
}

fn partial(past: impl FnOnce(&LinearRoom, &Peer)) -> (Daemon, User, Peer, LinearRoom) {
    let (daemon, host) = (Daemon::start(), Peer::start());
    let (bob, room) = (daemon.register("bob"), LinearRoom::create(&host));
    past(&room, &host);
    room.dag().omits_members = true;
    room.dag().withholds_state = true;
    join(&bob, &room, &host).ok();
    (daemon, bob, host, room)
}

/// Lets the members come, and gives them.
fn complete(user: &User, room: &LinearRoom) -> Value {
    room.dag().withholds_state = false;
    user.get(&format!("/rooms/{}/joined_members", room.id)).ok()["joined"].take()
}

#[test]
fn the_sync_that_the_members_wake_shows_the_room() {
    let (_daemon, bob, host, room) = partial(|_, _| {});
    let since = bob.sync(&Value::Null)["next_batch"].take();
    thread::scope(|scope| {
        let woken = scope.spawn(|| {
            let path = format!("/sync?timeout=50000&set_presence=offline&since={}", since.as_str().unwrap());
            bob.get(&format!("{path}&filter={}", encoded(r#"{"presence":{"types":[]}}"#))).ok()
        });
        assert!(complete(&bob, &room)[host.user("alice")].is_object());
        let woken = woken.join().unwrap();
        assert!(woken["rooms"]["join"][&room.id].is_object(), "{woken}");
    });
}

#[test]
fn what_follows_a_gap_stands_when_the_events_of_the_gap_are_pushed() {
    let (daemon, bob, host, room) = partial(|_, _| {});
    let gap = ["first", "second"].map(|body| room.say(&host, "alice", body));
    let (third, fourth) = (room.say(&host, "alice", "third"), room.say(&host, "alice", "fourth"));
    host.answer(&format!("{V1}/get_missing_events"), move |_| (200, json!({"events": [third.json]})));
    let state = json!({"pdu_ids": room.state(), "auth_chain_ids": []});
    let at_gap = format!("{V1}/state_ids/{}?event_id={}", room.id, gap[1].id);
    host.answer(&at_gap, move |_| (200, state.clone()));
    host.push(&daemon, &[&fourth], &[]).ok();
    host.push(&daemon, &gap.each_ref(), &[]).ok();
    complete(&bob, &room);
    assert_eq!(bodies(&bob.history(&room.id)), ["third", "fourth", "first", "second"]);
    check(daemon);
}

#[test]
fn a_leave_after_a_kick_that_will_not_stand_is_shown_at_once() {
    let mut stale = None;
    let (daemon, bob, host, room) = partial(|room, host| {
        let derek = host.user("derek");
        room.set(host, "alice", "m.room.power_levels", "", json!({"users": {host.user("alice"): 100, &derek: 100}}));
        room.join(host, "derek");
        stale = Some(room.draft(host, "derek", "a.type", None, json!({})).json["auth_events"].take());
        room.set(host, "derek", MEMBER, &derek, json!({"membership": "leave"}));
    });
    let (elsie, joined) = (host.user("elsie"), room.join(&host, "elsie"));
    let [mut kick, mut leave] = ["derek", "elsie"]
        .map(|name| room.draft(&host, name, MEMBER, Some(&elsie), json!({"membership": "leave"})).json);
    kick["auth_events"] = stale.unwrap();
    let kick = room.add(host.sign_unchecked("10", kick));
    leave["prev_events"] = json!([kick.id]);
    let leave = host.sign_unchecked("10", leave);
    host.push(&daemon, &[&joined, &kick, &leave], &[]).ok();
    let shown = || [&kick, &leave].map(|it| bob.get(&format!("/rooms/{}/event/{}", room.id, encoded(&it.id))).status);
    assert_eq!(shown(), [200, 200]);
    assert!(complete(&bob, &room).get(&elsie).is_none());
    assert_eq!(shown(), [404, 200]);
    check(daemon);
}

#[test]
fn a_server_that_is_found_among_the_members_is_not_sent_our_join() {
    let found = Peer::start();
    let (_daemon, bob, _host, room) = partial(|room, _| drop(room.join(&found, "fay")));
    complete(&bob, &room);
    bob.say(&room.id, "hello");
    assert_eq!(found.await_received("pdus", |_| true)["content"]["body"], "hello");
}

#[test]
fn a_rejoin_that_follows_known_events_needs_no_second_state() {
    let (daemon, bob, host, room) = partial(|_, _| {});
    bob.post(&format!("/rooms/{}/leave", room.id), json!({})).ok();
    eventually(
        "the host has the leave",
        || room.events().pop().unwrap(),
        |last| last["content"]["membership"] == "leave",
    );
    // One more refusal ends the asking, now that nobody here is in the room.
    let states = || host.heard(&format!("{V1}/state_ids")).len();
    let before = states();
    for _ in 0..100 {
        if states() == before {
            thread::sleep(Duration::from_millis(50));
        }
    }
    join(&bob, &room, &host).ok();
    let asked = host.heard(&format!("{V1}/state_ids")).len();
    assert_eq!(complete(&bob, &room).as_object().unwrap().len(), 2);
    let asked = host.heard(&format!("{V1}/state_ids")).split_off(asked);
    let first_parent = host.sign_unchecked("10", room.events()[3].clone()).id;
    let first_join = host.sign_unchecked("10", room.events()[4].clone());
    let for_first = |path: &str| path.ends_with(&first_parent) || path.ends_with(&first_join.id);
    assert!(asked.iter().all(|heard| for_first(&heard.path)), "{asked:#?}");
    check(daemon);
}

#[test]
fn a_join_that_cites_the_users_ban_is_not_sent() {
    let (daemon, bob, host, room) = partial(|_, _| {});
    host.push(&daemon, &[&room.set(&host, "alice", MEMBER, &bob.id, json!({"membership": "ban"}))], &[]).ok();
    assert_eq!(join(&bob, &room, &host).status, 403);
    assert_eq!(host.heard("/_matrix/federation/v2/send_join").len(), 1);
}

#[test]
fn events_past_a_gap_wait_for_an_auth_event_that_their_server_does_not_give_yet() {
    let (daemon, bob, host, room) = partial(|_, _| {});
    complete(&bob, &room);
    let rename = |name| {
        room.set(&host, "alice", MEMBER, &host.user("alice"), json!({"membership": "join", "displayname": name}))
    };
    let [withheld, _] = ["A", "B"].map(rename);
    let [_, missing, pushed] = ["in the gap", "missing", "pushed"].map(|body| room.say(&host, "alice", body));
    let path = format!("{V1}/event/{}", withheld.id);
    host.answer(&path, |_| (404, json!({"errcode": "M_NOT_FOUND"})));
    host.answer(&format!("{V1}/get_missing_events"), move |_| (200, json!({"events": [missing.json]})));
    let states = || host.heard(&format!("{V1}/state_ids")).len();
    let before = states();
    host.push(&daemon, &[&pushed], &[]).ok();
    assert_eq!(states(), before + 1);
    host.answer(&path, move |_| {
        (200, json!({"origin": "origin.test", "origin_server_ts": 0, "pdus": [withheld.json]}))
    });
    bob.await_message(&room.id, "pushed");
    check(daemon);
}

#[test]
fn a_published_room_is_listed_before_its_members_are_in() {
    let (daemon, bob, host, room) = partial(|_, _| {});
    let levels = json!({"users": {host.user("alice"): 100, &bob.id: 50}});
    host.push(&daemon, &[&room.set(&host, "alice", "m.room.power_levels", "", levels)], &[]).ok();
    bob.put(&format!("/directory/list/room/{}", room.id), json!({"visibility": "public"})).ok();
    let listed = || bob.get("/publicRooms").ok()["chunk"][0].take();
    assert_eq!(listed()["room_id"], room.id);
    complete(&bob, &room);
    assert_eq!(listed()["num_joined_members"], 2);
}

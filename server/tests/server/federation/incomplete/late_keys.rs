//! An event that can't be verified yet holds nothing up, and is taken in when its key comes.

use serde_json::{Value, json};

use super::{absent_server, check, joined, revive};
use crate::support::{Hosted, Peer, bodies, encoded, eventually, strings};

fn ids(events: &Value) -> Vec<String> {
    events.as_array().unwrap().iter().map(|event| event["event_id"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn what_a_server_pushes_while_its_only_member_waits_is_kept() {
    let (room, gone, live) = (Hosted::start(), absent_server(), Peer::start());
    room.serve_from(&live);
    room.member(&gone.signer, "dave");
    let invite = json!({"type": "m.room.member", "state_key": live.user("erin"), "content": {"membership": "invite"}});
    room.add(&gone.signer, "dave", invite);
    room.member(&live.signer, "erin");
    room.say("one");
    let (daemon, bob) = joined(&room);
    assert_eq!(room.members(&bob).len(), 2);
    live.push(&daemon, &[&room.say_as(&live.signer, "erin", "two")], &[]).ok();

    revive(&gone);
    bob.await_message(&room.id, "two");
    check(daemon);
}

#[test]
fn what_a_server_signed_before_a_join_comes_when_it_returns_and_clients_are_told() {
    let (room, gone) = (Hosted::start(), absent_server());
    room.member(&gone.signer, "dave");
    room.add(&gone.signer, "dave", json!({"type": "m.room.topic", "state_key": "", "content": {"topic": "Dave's"}}));
    room.say("one");
    room.say_as(&gone.signer, "dave", "two");
    room.say("three");
    let (mut daemon, bob) = joined(&room);
    assert_eq!(room.members(&bob).len(), 2);
    assert_eq!(bodies(&bob.history(&room.id)), ["one", "three"]);
    room.push(&daemon, &[&room.say("four")]);
    let synced = bob.sync(&json!(null));

    daemon.restart();
    revive(&gone);
    eventually("history is whole", || bodies(&bob.history(&room.id)), |seen| seen == &["one", "two", "three", "four"]);
    assert!(room.members(&bob).contains(&gone.user("dave")));
    let news = bob.sync(&synced);
    let (told, state) = (&news["rooms"]["join"][&room.id], |event: &Value| event["content"].to_string());
    assert_eq!(told["timeline"]["limited"], true);
    let state = Vec::from_iter(told["state"]["events"].as_array().unwrap().iter().map(state));
    assert_eq!(state, [r#"{"membership":"join"}"#, r#"{"topic":"Dave's"}"#]);
    assert_eq!(news["device_lists"]["changed"], json!([gone.user("dave")]));
    room.push(&daemon, &[&room.say_as(&gone.signer, "dave", "five")]);
    bob.await_message(&room.id, "five");
    check(daemon);
}

#[test]
fn live_events_that_wait_are_passed_and_then_change_the_state() {
    for pushed in [true, false] {
        let (room, gone) = (Hosted::start(), absent_server());
        let (daemon, bob) = joined(&room);
        let events = [room.member(&gone.signer, "dave"), room.say_as(&gone.signer, "dave", "late"), room.say("prompt")];
        room.push(&daemon, &Vec::from_iter(&events[if pushed { 0 } else { 2 }..]));
        assert_eq!(bodies(&bob.history(&room.id)), ["prompt"]);
        assert_eq!(room.members(&bob).len(), 2);
        revive(&gone);
        bob.await_message(&room.id, "late");
        eventually("the member is in", || room.members(&bob).len(), |count| *count == 3);
        let own = bob.say(&room.id, "own");
        let own = room.host.get(&daemon, &format!("/v1/event/{}", encoded(&own))).ok();
        assert_eq!(own["pdus"][0]["prev_events"], json!([events[2].id]));
        check(daemon);
    }
}

#[test]
fn nothing_is_shown_behind_an_encryption_event_that_waits() {
    let (room, gone) = (Hosted::start(), absent_server());
    let (daemon, bob) = joined(&room);
    room.member(&gone.signer, "dave");
    room.add(&gone.signer, "dave", json!({"type": "m.room.encryption", "state_key": "", "content": {}}));
    room.say("one");
    room.push(&daemon, &[&room.say("two")]);
    let asked = || room.host.heard("/_matrix/federation/v1/state_ids").len();
    let before = asked();
    room.push(&daemon, &[&room.say("three")]);
    assert_eq!(asked(), before);
    assert!(bodies(&bob.history(&room.id)).is_empty());
    revive(&gone);
    eventually("the room goes on", || bodies(&bob.history(&room.id)), |seen| seen == &["one", "two", "three"]);
    bob.get(&format!("/rooms/{}/state/m.room.encryption", room.id)).ok();
    check(daemon);
}

#[test]
fn events_that_a_key_frees_at_once_do_not_overtake_those_that_it_frees_in_turn() {
    let (room, gone) = (Hosted::start(), absent_server());
    let (daemon, bob) = joined(&room);
    room.member(&gone.signer, "dave");
    room.add(&gone.signer, "dave", json!({"type": "m.room.encryption", "state_key": "", "content": {}}));
    let events = [room.say("one"), room.say("two"), room.say_as(&gone.signer, "dave", "three"), room.say("four")];
    room.push(&daemon, &Vec::from_iter(&events));
    revive(&gone);
    eventually("the room goes on", || bob.history(&room.id), |seen| bodies(seen).len() == 4);
    assert_eq!(bodies(&bob.history(&room.id)), ["one", "two", "three", "four"]);
    check(daemon);
}

#[test]
fn a_member_in_the_state_at_a_gap_comes_when_their_server_returns() {
    let (room, gone) = (Hosted::start(), absent_server());
    let (daemon, bob) = joined(&room);
    room.member(&gone.signer, "dave");
    let messages = Vec::from_iter((0..30).map(|number| room.say(&number.to_string())));
    room.push(&daemon, &[&messages[29]]);
    assert_eq!(room.members(&bob).len(), 2);
    revive(&gone);
    eventually("the member is in", || room.members(&bob).len(), |count| *count == 3);
    assert_eq!(bodies(&bob.history(&room.id)).len(), 30);
    check(daemon);
}

#[test]
fn a_forgery_that_waited_is_never_shown() {
    let (room, gone) = (Hosted::start(), absent_server());
    let (daemon, bob) = joined(&room);
    let false_key = weft_event::Signer::new(gone.signer.name().to_owned(), "peer", &[7; 32]).unwrap();
    let events = [room.member(&false_key, "mallory"), room.member(&gone.signer, "dave"), room.say("after")];
    room.push(&daemon, &Vec::from_iter(&events));
    revive(&gone);
    eventually("the true member is in", || room.members(&bob), |members| members.contains(&gone.user("dave")));
    assert!(!room.members(&bob).contains(&gone.user("mallory")));
    assert!(!bob.history(&room.id).to_string().contains("mallory"));
    check(daemon);
}

#[test]
fn a_message_that_waited_is_not_soft_failed_by_the_kick_or_the_leave_that_follows_it() {
    for kicked in [true, false] {
        let (room, gone) = (Hosted::start(), absent_server());
        let ((daemon, bob), dave) = (joined(&room), gone.user("dave"));
        let (join, late) = (room.member(&gone.signer, "dave"), room.say_as(&gone.signer, "dave", "late"));
        let leave = json!({"type": "m.room.member", "state_key": dave, "content": {"membership": "leave"}});
        let end = if kicked { room.moderate(&dave, "leave") } else { room.add(&gone.signer, "dave", leave) };
        room.push(&daemon, &[&join, &late, &end, &room.say("prompt")]);
        revive(&gone);
        let shows = |history: &String| [&join, &late, &end].iter().all(|event| history.contains(&event.id));
        eventually("all three are shown", || ids(&bob.history(&room.id)).join(" "), shows);
        assert_eq!(room.members(&bob).len(), 2);
        check(daemon);
    }
}

#[test]
fn a_message_that_waited_is_soft_failed_by_a_ban_that_it_evades_though_a_later_one_follows_it() {
    let (room, gone) = (Hosted::start(), absent_server());
    let ((daemon, bob), dave) = (joined(&room), gone.user("dave"));
    let evading = room.aside(|| {
        room.member(&gone.signer, "dave");
        room.say_as(&gone.signer, "dave", "evading")
    });
    let ban = room.moderate(&dave, "ban");
    let fields = json!({"type": "m.merge", "content": {}, "prev_events": [ban.id, evading.id]});
    let (merge, again) = (room.add(&room.host.signer, "admin", fields), room.moderate(&dave, "ban"));
    room.push(&daemon, &[&ban, &merge, &again, &room.say("prompt")]);
    revive(&gone);
    let path = format!("/v1/event/{}", encoded(&evading.id));
    eventually("the message is judged", || room.host.get(&daemon, &path).status, |status| *status == 200);
    assert_eq!(bodies(&bob.history(&room.id)), ["prompt"]);
    check(daemon);
}

#[test]
fn an_event_that_one_late_key_rejects_and_another_allows_gets_its_place_back() {
    let (room, first, second) = (Hosted::start(), absent_server(), absent_server());
    let users = json!({&room.admin: 100, first.user("mod"): 50, second.user("mod"): 50});
    room.set("m.room.power_levels", json!({"users": users}));
    room.member(&first.signer, "mod");
    room.member(&second.signer, "mod");
    room.member(&room.host.signer, "eve");
    let ((daemon, bob), eve) = (joined(&room), room.host.user("eve"));
    let member = |membership| json!({"type": "m.room.member", "state_key": eve, "content": {"membership": membership}});
    let mut fields = member("join");
    fields["auth_events"] = room.aside(|| room.member(&room.host.signer, "eve")).json["auth_events"].take();
    let (ban, unban) =
        (room.add(&first.signer, "mod", member("ban")), room.add(&second.signer, "mod", member("leave")));
    let (join, after) = (room.add(&room.host.signer, "eve", fields), room.say("after"));
    room.push(&daemon, &[&ban, &unban, &join, &after]);
    let shown = || ids(&bob.history(&room.id));
    assert!(shown().ends_with(&[join.id.clone(), after.id.clone()]));

    revive(&first);
    eventually("the join is rejected", shown, |shown| !shown.contains(&join.id));
    let synced = bob.sync(&json!(null));
    revive(&second);
    let shown = eventually("the join is back", shown, |shown| shown.contains(&join.id) && shown.contains(&unban.id));
    assert!(shown.ends_with(&[join.id, after.id, ban.id, unban.id]), "{shown:?}");
    assert_eq!(bob.sync(&synced)["rooms"]["join"][&room.id]["timeline"]["limited"], true);
    assert!(room.members(&bob).contains(&eve));
    check(daemon);
}

#[test]
fn a_server_that_has_left_still_works_out_the_states_that_it_is_asked_for() {
    let (room, gone) = (Hosted::start(), absent_server());
    let (daemon, bob) = joined(&room);
    let (late, after) = (room.member(&gone.signer, "dave"), room.say("after"));
    room.push(&daemon, &[&late, &after]);
    bob.post(&format!("/rooms/{}/leave", room.id), json!({})).ok();
    revive(&gone);
    let path = format!("/v1/state_ids/{}?event_id={}", encoded(&room.id), encoded(&after.id));
    let is_in = || {
        gone.push(&daemon, &[&late], &[]);
        room.host.get(&daemon, &format!("/v1/state_ids/{}?event_id={}", encoded(&room.id), encoded(&late.id))).status
    };
    eventually("the late event has a state", is_in, |status| *status == 200);
    assert!(strings(&room.host.get(&daemon, &path).ok()["pdu_ids"]).contains(&late.id));
    check(daemon);
}

#[test]
fn a_server_that_has_left_still_gets_the_keys_that_its_states_lack() {
    let (room, gone) = (Hosted::start(), absent_server());
    room.set("m.room.name", json!({"name": "old"}));
    let (daemon, bob) = joined(&room);
    room.member(&gone.signer, "dave");
    let name = room.add(&gone.signer, "dave", json!({"type": "m.room.name", "state_key": "", "content": {}}));
    let after = room.say("after");
    room.push(&daemon, &[&after]);
    bob.post(&format!("/rooms/{}/leave", room.id), json!({})).ok();
    revive(&gone);
    let path = format!("/v1/state_ids/{}?event_id={}", encoded(&room.id), encoded(&after.id));
    let state = || room.host.get(&daemon, &path).json;
    eventually("the state has the new name", state, |state| state["pdu_ids"].to_string().contains(&name.id));
    check(daemon);
}

//! What waits is unverified, so it must change nothing that is verified, here or on a server that takes our word.

use serde_json::{Value, json};
use weft_event::Signer;

use super::{absent_server, check, joined, revive};
use crate::support::{Event, Hosted, Peer, bodies, encoded, eventually, strings};

const EVENT: &str = "/_matrix/federation/v1/event/";

fn with_signatures(event: &Event, server: &str, signatures: Value) -> Event {
    let mut copy = event.clone();
    copy.json["signatures"] = json!({server: signatures});
    copy
}

fn serve(room: &Hosted, event: &Event) {
    let answer = json!({"origin": room.host.name, "origin_server_ts": 0, "pdus": [event.json]});
    room.host.answer(&format!("{EVENT}{}", event.id), move |_| (200, answer.clone()));
}

#[test]
fn a_waiting_event_does_not_take_a_ban_or_a_name_out_of_the_state_that_we_give() {
    let (room, gone) = (Hosted::start(), absent_server());
    let (name, ban) = (room.set("m.room.name", json!({"name": "real"})), room.moderate(&gone.user("eve"), "ban"));
    let (daemon, _bob) = joined(&room);
    room.member(&gone.signer, "eve");
    room.add(&gone.signer, "eve", json!({"type": "m.room.name", "state_key": "", "content": {"name": "false"}}));
    let last = room.say("after");
    room.push(&daemon, &[&last]);
    let state = room.host.get(&daemon, &format!("/v1/state_ids/{}?event_id={}", encoded(&room.id), encoded(&last.id)));
    let state = strings(&state.ok()["pdu_ids"]);
    assert!(state.contains(&name.id) && state.contains(&ban.id), "{state:?}");
    let (joiner, bystander) = (Peer::start(), gone.name.clone());
    let path = format!("/v1/make_join/{}/{}?ver=11", encoded(&room.id), encoded(&joiner.user("carol")));
    let join = joiner.sign("11", joiner.get(&daemon, &path).ok()["event"].take());
    let path = format!("/v2/send_join/{}/{}?omit_members=true", encoded(&room.id), encoded(&join.id));
    assert!(!strings(&joiner.call(&daemon, "PUT", &path, join.json).ok()["servers_in_room"]).contains(&bystander));
}

#[test]
fn a_state_that_a_members_waiting_event_would_change_is_not_given_until_the_key_comes() {
    let (room, gone) = (Hosted::start(), absent_server());
    let old = room.set("m.room.name", json!({"name": "old"}));
    room.member(&gone.signer, "dave");
    let (daemon, _bob) = joined(&room);
    let before = room.say("before");
    let new =
        room.add(&gone.signer, "dave", json!({"type": "m.room.name", "state_key": "", "content": {"name": "new"}}));
    let after = room.say("after");
    room.push(&daemon, &[&after]);
    let state_at = |event: &Event| {
        room.host.get(&daemon, &format!("/v1/state_ids/{}?event_id={}", encoded(&room.id), encoded(&event.id)))
    };
    assert!(strings(&state_at(&before).ok()["pdu_ids"]).contains(&old.id));
    state_at(&after).refused(403, "ORG.MATRIX.MSC3895_UNABLE_DUE_TO_PARTIAL_STATE");

    revive(&gone);
    let state = eventually("the state is given", || state_at(&after).json, |state| state["errcode"].is_null());
    assert!(strings(&state["pdu_ids"]).contains(&new.id), "{state}");
}

#[test]
fn a_waiting_event_is_named_in_a_state_only_if_the_merges_behind_it_would_keep_it() {
    for (rule, is_kept) in [("public", true), ("invite", false)] {
        let (room, gone, joiner) = (Hosted::start(), absent_server(), Peer::start());
        // The room has Dave's kick, and not the join that follows it.
        room.moderate(&gone.user("dave"), "leave");
        let (daemon, bob) = joined(&room);
        let mut dave = None;
        let topic = room.aside(|| {
            dave = Some(room.member(&gone.signer, "dave"));
            room.add(&gone.signer, "dave", json!({"type": "m.room.topic", "state_key": "", "content": {}}))
        });
        let (dave, rules) = (dave.unwrap(), room.set("m.room.join_rules", json!({"join_rule": rule})));
        let merge = json!({"type": "m.test", "content": {}, "prev_events": [rules.id, topic.id]});
        let merge = room.add(&room.host.signer, "admin", merge);
        room.push(&daemon, &[&dave, &topic, &rules, &merge]);
        room.push(&daemon, &[&room.set("m.room.join_rules", json!({"join_rule": "public", "again": true}))]);

        let path = format!("/v1/make_join/{}/{}?ver=11", encoded(&room.id), encoded(&joiner.user("carol")));
        let join = joiner.sign("11", joiner.get(&daemon, &path).ok()["event"].take());
        let path = format!("/v2/send_join/{}/{}", encoded(&room.id), encoded(&join.id));
        let state = joiner.call(&daemon, "PUT", &path, join.json).ok()["state"].take();
        let names = |event: &Event| state.as_array().unwrap().iter().any(|it| it["hashes"] == event.json["hashes"]);
        assert_eq!([names(&dave), names(&topic)], [is_kept; 2], "{state}");

        revive(&gone);
        let path = format!("/v1/state_ids/{}?event_id={}", encoded(&room.id), encoded(&topic.id));
        let ask = || (gone.push(&daemon, &[], &[]), room.host.get(&daemon, &path).status).1;
        eventually("the key comes", ask, |status| *status == 200);
        assert_eq!(bob.get(&format!("/rooms/{}/state/m.room.topic", room.id)).status == 200, is_kept);
        assert_eq!(room.members(&bob).contains(&gone.user("dave")), is_kept);
    }
}

#[test]
fn a_server_may_name_only_so_many_events_that_nobody_gives() {
    for (count, is_taken) in [(200, true), (10_001, false)] {
        let room = Hosted::start();
        let (daemon, bob) = joined(&room);
        let state = bob.get(&format!("/rooms/{}/state", room.id)).ok();
        let mut ids = Vec::from_iter(state.as_array().unwrap().iter().map(|event| event["event_id"].clone()));
        ids.extend((0..count).map(|number| json!(format!("${number:043}"))));
        let answer = json!({"pdu_ids": ids, "auth_chain_ids": []});
        room.host.answer("/_matrix/federation/v1/state_ids/", move |_| (200, answer.clone()));
        let messages = Vec::from_iter((0..30).map(|number| room.say(&number.to_string())));
        room.push(&daemon, &[&messages[29]]);
        let taken = || bob.get(&format!("/rooms/{}/event/{}", room.id, encoded(&messages[29].id))).status == 200;
        eventually("the event is decided", || taken() || daemon.log().contains("dropped an event"), |done| *done);
        assert_eq!(taken(), is_taken);
        check(daemon);
    }
}

#[test]
fn a_server_that_is_not_in_the_room_can_have_nothing_kept() {
    let (room, stranger) = (Hosted::start(), Peer::start());
    let (daemon, _bob) = joined(&room);
    let unknown = format!("${}", "A".repeat(43));
    let pushed = room.add(&stranger.signer, "eve", json!({"type": "m.test", "content": {}, "auth_events": [unknown]}));
    stranger.answer("/_matrix/federation/v1/event_auth", |_| (200, json!({"auth_chain": []})));
    stranger.push(&daemon, &[&pushed], &[]).ok();
    assert!(daemon.log().contains("your server is not in the room"), "{}", daemon.log());
}

#[test]
fn a_copy_that_names_a_key_which_does_not_exist_does_not_keep_the_sound_one_out() {
    let (room, gone) = (Hosted::start(), absent_server());
    let (daemon, bob) = joined(&room);
    let (first, second) = (room.member(&gone.signer, "dave"), room.member(&gone.signer, "erin"));
    let made_up = Value::from_iter((0..40).map(|number| (format!("ed25519:a{number}"), "AAAA")));
    let copies = [
        with_signatures(&first, &gone.name, made_up),
        with_signatures(&second, &gone.name, json!({"ed25519:z": "AAAA"})),
    ];
    room.push(&daemon, &[&copies[0], &second, &copies[1], &room.say("after")]);
    revive(&gone);
    gone.push(&daemon, &[], &[]);
    eventually(
        "both are in",
        || (gone.push(&daemon, &[], &[]).status, room.members(&bob).len()),
        |(_, count)| *count == 4,
    );
    check(daemon);
}

#[test]
fn nothing_rests_on_a_state_whose_encryption_event_came_forged_or_not_by_itself() {
    for forged in [true, false] {
        let room = Hosted::start();
        let (daemon, bob) = joined(&room);
        let encryption = room.set("m.room.encryption", json!({}));
        let messages = Vec::from_iter((0..30).map(|number| room.say(&number.to_string())));
        if forged {
            let false_key = Signer::new(room.host.signer.name().to_owned(), "peer", &[7; 32]).unwrap();
            let signature = ruma::signatures::KeyPair::sign(false_key.pair(), b"").base64();
            serve(&room, &with_signatures(&encryption, &room.host.name, json!({false_key.key_id(): signature})));
            room.host.answer("/_matrix/federation/v1/state/", |_| (404, json!({"errcode": "M_NOT_FOUND"})));
        } else {
            room.host.answer(&format!("{EVENT}{}", encryption.id), |_| (404, json!({"errcode": "M_NOT_FOUND"})));
        }
        room.push(&daemon, &[&messages[29]]);
        let shown = || bodies(&bob.sync(&Value::Null)["rooms"]["join"][&room.id]["timeline"]["events"]);
        if forged {
            assert!(shown().is_empty());
            serve(&room, &encryption);
        }
        eventually("the room goes on", shown, |seen| seen.last().is_some_and(|last| last == "29"));
        bob.get(&format!("/rooms/{}/state/m.room.encryption", room.id)).ok();
    }
}

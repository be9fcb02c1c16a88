//! Events that come late, blank, or with a part of another room.

use serde_json::json;

use super::{absent_server, check, joined, revive};
use crate::support::{Event, Hosted, bodies, encoded, eventually};

#[test]
fn an_event_from_inside_a_gap_does_not_undo_a_kick() {
    let room = Hosted::start();
    let eve = room.host.user("eve");
    room.member(&room.host.signer, "eve");
    let (daemon, bob) = joined(&room);
    let base = room.set("m.room.join_rules", json!({"join_rule": "invite"}));
    room.push(&daemon, &[&base]);
    let kick = room.moderate(&eve, "leave");
    let content = json!({"membership": "join", "displayname": "Eve"});
    let fields = json!({"type": "m.room.member", "state_key": eve, "content": content, "prev_events": [base.id]});
    let late = room.add(&room.host.signer, "eve", fields);
    room.add(&room.host.signer, "admin", json!({"type": "m.merge", "content": {}, "prev_events": [kick.id, late.id]}));
    room.set("m.room.join_rules", json!({"join_rule": "public"}));
    let messages = Vec::from_iter((0..30).map(|number| room.say(&number.to_string())));
    room.push(&daemon, &[&messages[29]]);
    room.push(&daemon, &[&late]);
    assert!(!room.members(&bob).contains(&eve));
    assert_eq!(bodies(&bob.history(&room.id)).len(), 30);
    bob.say(&room.id, "own");
    assert!(!room.members(&bob).contains(&eve));
    check(daemon);
}

#[test]
fn state_that_waits_for_a_key_is_not_lost_to_a_gap_whose_state_lacks_it() {
    let (room, gone) = (Hosted::start(), absent_server());
    room.member(&gone.signer, "dave");
    let (daemon, bob) = joined(&room);
    let base = room.say("base");
    let topic = room.add(&gone.signer, "dave", json!({"type": "m.room.topic", "state_key": "", "content": {}}));
    let tip = room.say("tip");
    room.push(&daemon, &[&base, &tip]);
    // The host's state follows the first parent, so it has no topic.
    room.add(&room.host.signer, "admin", json!({"type": "m.merge", "content": {}, "prev_events": [base.id, tip.id]}));
    let messages = Vec::from_iter((0..10).map(|number| room.say(&number.to_string())));
    room.push(&daemon, &[&messages[9]]);
    bob.history(&room.id);
    revive(&gone);
    let holder = || bob.get(&format!("/rooms/{}/state/m.room.topic?format=event", room.id)).json;
    eventually("the topic holds", holder, |event| event["event_id"] == topic.id);
    check(daemon);
}

#[test]
fn a_late_event_that_no_gap_hides_is_merged_by_itself() {
    let room = Hosted::start();
    let (daemon, bob) = joined(&room);
    let base = room.say("base");
    room.push(&daemon, &[&base]);
    let messages = Vec::from_iter((0..30).map(|number| room.say(&number.to_string())));
    room.push(&daemon, &[&messages[29]]);
    let fields = json!({"type": "m.room.topic", "state_key": "", "content": {}, "prev_events": [base.id]});
    room.push(&daemon, &[&room.add(&room.host.signer, "admin", fields)]);
    let topic = || bob.get(&format!("/rooms/{}/state/m.room.topic", room.id)).status;
    eventually("the topic holds", topic, |status| *status == 200);
    check(daemon);
}

#[test]
fn a_client_that_synced_a_blank_copy_hears_of_the_whole_one() {
    let room = Hosted::start();
    let (daemon, bob) = joined(&room);
    room.host.answer("/_matrix/federation/v1/event/", |_| (404, json!({"errcode": "M_NOT_FOUND"})));
    let whole = [room.set("m.room.topic", json!({"topic": "whole"})), room.say("whole")];
    let blank = whole.clone().map(|Event { id, mut json }| {
        json["content"] = json!({});
        Event { id, json }
    });
    room.push(&daemon, &[&blank[0], &blank[1]]);
    let body =
        json!({"room_subscriptions": {&room.id: {"timeline_limit": 5, "required_state": [["m.room.topic", ""]]}}});
    let slide = |query: &str| {
        bob.post(&format!("/_matrix/client/unstable/org.matrix.simplified_msc3575/sync{query}"), body.clone()).ok()
    };
    let (synced, slid) = (bob.sync(&json!(null)), slide(""));
    assert!(!format!("{synced}{slid}").contains("whole"));
    room.push(&daemon, &[&whole[0], &whole[1]]);

    let told = bob.sync(&synced)["rooms"]["join"][&room.id].take();
    assert_eq!(bodies(&told["timeline"]["events"]), ["whole"]);
    assert_eq!(told["state"]["events"][0]["content"]["topic"], "whole");
    let told = slide(&format!("?pos={}", encoded(slid["pos"].as_str().unwrap())))["rooms"][&room.id].take();
    assert_eq!(bodies(&told["timeline"]), ["whole"]);
    assert_eq!(told["required_state"][0]["content"]["topic"], "whole");
}

#[test]
fn a_whole_copy_of_a_message_that_a_client_never_got_is_not_shown_as_new() {
    let room = Hosted::start();
    let (daemon, bob) = joined(&room);
    let whole = room.say("whole");
    let mut blank = whole.clone();
    blank.json["content"] = json!({});
    room.push(&daemon, &[&blank]);
    (0..25).for_each(|number| room.push(&daemon, &[&room.say(&number.to_string())]));
    let synced = bob.sync(&json!(null));
    assert!(!synced.to_string().contains(&whole.id));
    room.push(&daemon, &[&whole]);
    let told = bob.sync(&synced)["rooms"]["join"][&room.id]["timeline"].take();
    assert_eq!((&told["limited"], &told["events"]), (&json!(true), &json!([])));
}

#[test]
fn current_state_that_came_blank_is_asked_for_again() {
    let room = Hosted::start();
    let (daemon, bob) = joined(&room);
    let mut blank = room.set("m.room.topic", json!({"topic": "whole"}));
    blank.json["content"] = json!({});
    room.push(&daemon, &[&blank]);
    let topic = || bob.get(&format!("/rooms/{}/state/m.room.topic", room.id)).ok();
    eventually("the topic is whole", topic, |content| content["topic"] == "whole");
    check(daemon);
}

#[test]
fn the_state_from_before_a_gap_does_not_undo_what_a_kicked_user_wrote() {
    let room = Hosted::start();
    room.member(&room.host.signer, "eve");
    let (daemon, bob) = joined(&room);
    room.add(&room.host.signer, "eve", json!({"type": "m.room.topic", "state_key": "", "content": {"topic": "hers"}}));
    // The host gives ten missing events, so the topic is all that the gap holds.
    let messages = Vec::from_iter((0..11).map(|number| room.say(&number.to_string())));
    room.push(&daemon, &[&messages[10]]);
    room.push(&daemon, &[&room.moderate(&room.host.user("eve"), "leave")]);
    assert_eq!(room.members(&bob).len(), 2);
    assert_eq!(bob.get(&format!("/rooms/{}/state/m.room.topic", room.id)).ok()["topic"], "hers");
    check(daemon);
}

#[test]
fn an_ancestor_that_cites_another_rooms_event_is_rejected_and_its_descendants_are_kept() {
    for is_here in [true, false] {
        let room = Hosted::start();
        let (daemon, bob) = joined(&room);
        let mut cited = room.say("before").json["auth_events"].take();
        let foreign = if is_here {
            bob.say(&bob.create_room(json!({})), "elsewhere")
        } else {
            let fields = json!({"type": "m.room.topic", "state_key": "", "content": {}, "room_id": "!other:a.test", "prev_events": []});
            room.aside(|| room.add(&room.host.signer, "admin", fields)).id
        };
        cited.as_array_mut().unwrap().push(json!(foreign));
        room.add(
            &room.host.signer,
            "admin",
            json!({"type": "m.room.message", "content": {"body": "bad"}, "auth_events": cited}),
        );
        room.say("child");
        room.push(&daemon, &[&room.say("pushed")]);
        assert_eq!(bodies(&bob.history(&room.id)), ["before", "child", "pushed"]);
        check(daemon);
    }
}

#[test]
fn a_redaction_from_inside_a_gap_ends_the_notification_of_its_target() {
    let room = Hosted::start();
    let (daemon, bob) = joined(&room);
    let unread = || {
        let mut room = bob.sync(&json!(null))["rooms"]["join"][&room.id].take();
        room["unread_notifications"]["notification_count"].take().as_u64().unwrap()
    };
    let spam = room.say("spam");
    room.push(&daemon, &[&spam]);
    room.add(&room.host.signer, "admin", json!({"type": "m.room.redaction", "content": {"redacts": spam.id}}));
    let other = || room.add(&room.host.signer, "admin", json!({"type": "m.test", "content": {}}));
    room.push(&daemon, &[&Vec::from_iter((0..30).map(|_| other()))[29]]);
    assert_eq!(unread(), 1);
    bob.get(&format!("/rooms/{}/messages?dir=b&limit=100", room.id)).ok();
    assert_eq!(unread(), 0);
}

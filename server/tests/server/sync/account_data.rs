//! Account data, tags and ignored users.

use serde_json::{Value, json};

use super::{content, ephemeral, pair, set_state, set_typing, sliding::Slider, sync_with, woken_by};
use crate::support::{Daemon, User, bodies};

#[test]
fn account_data_reads_back_wakes_a_poll_and_syncs_once() {
    let mut daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let global = format!("/user/{}/account_data/org.example", alice.id);
    let in_room = format!("/user/{}/rooms/{room}/account_data/org.example", alice.id);
    alice.get(&global).refused(404, "M_NOT_FOUND");
    let first = alice.sync(&Value::Null);
    assert!(content(&first["account_data"]["events"], "m.push_rules")["global"]["override"].is_array());

    let woken =
        woken_by(|| sync_with(&alice, &first, "timeout=60000"), || drop(alice.put(&global, json!({"n": 1})).ok()));
    assert_eq!(woken["account_data"]["events"], json!([{"type": "org.example", "content": {"n": 1}}]));
    alice.get(&in_room).refused(404, "M_NOT_FOUND");
    alice.put(&in_room, json!({"n": 2})).ok();
    alice.put(&in_room, json!({"n": 3})).ok();
    daemon.restart();
    let next = alice.sync(&woken);
    assert_eq!(next["account_data"]["events"], json!([]));
    assert_eq!(
        next["rooms"]["join"][&room]["account_data"]["events"],
        json!([{"type": "org.example", "content": {"n": 3}}])
    );
    assert_eq!(alice.sync(&next)["rooms"], json!({}));
    assert_eq!((alice.get(&global).ok(), alice.get(&in_room).ok()), (json!({"n": 1}), json!({"n": 3})));

    bob.get(&global).refused(403, "M_FORBIDDEN");
    bob.put(&in_room, json!({})).refused(403, "M_FORBIDDEN");
    assert_eq!(bob.sync(&Value::Null)["rooms"]["join"][&room]["account_data"]["events"], json!([]));
}

#[test]
fn tags_are_added_listed_synced_and_removed() {
    let daemon = Daemon::start();
    let (alice, _, room) = pair(&daemon, &daemon);
    let (tags, first) = (format!("/user/{}/rooms/{room}/tags", alice.id), alice.sync(&Value::Null));
    assert_eq!(alice.get(&tags).ok(), json!({"tags": {}}));
    alice.put(&format!("{tags}/m.favourite"), json!({"order": 0.25})).ok();
    alice.put(&format!("{tags}/u.work"), json!({})).ok();
    alice.call("DELETE", &format!("{tags}/u.work"), Value::Null).ok();
    let expected = json!({"tags": {"m.favourite": {"order": 0.25}}});
    assert_eq!(alice.get(&tags).ok(), expected);
    assert_eq!(content(&alice.sync(&first)["rooms"]["join"][&room]["account_data"]["events"], "m.tag"), expected);
}

#[test]
fn an_ignored_user_is_silent_but_for_state() {
    let daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    let list = format!("/user/{}/account_data/m.ignored_user_list", bob.id);
    bob.put(&list, json!({"ignored_users": {&alice.id: {}}})).ok();
    let first = bob.sync(&Value::Null);
    alice.say(&room, "unheard");
    set_typing(&alice, &room, json!({"typing": true}));
    set_state(&alice, &room, "m.room.topic", json!({"topic": "seen"}));
    bob.say(&room, "heard");
    alice.create_room(json!({"invite": [bob.id]}));

    let next = bob.sync(&first);
    let timeline = &next["rooms"]["join"][&room]["timeline"]["events"];
    assert_eq!(bodies(timeline), ["heard"]);
    assert_eq!(content(timeline, "m.room.topic")["topic"], "seen");
    assert_eq!(ephemeral(&next, &room, "m.typing"), json!({"user_ids": []}));
    assert_eq!(next["rooms"]["invite"], Value::Null);
    assert_eq!(bodies(&bob.history(&room)), ["heard"]);
    bob.put(&list, json!({"ignored_users": {}})).ok();
    assert_eq!(bodies(&bob.history(&room)), ["unheard", "heard"]);
    assert!(bob.sync(&Value::Null)["rooms"]["invite"].is_object());
}

#[test]
fn deleted_account_data_is_announced_once_and_then_is_gone() {
    let mut daemon = Daemon::start();
    let (alice, bob, room) = pair(&daemon, &daemon);
    for (scope, place) in [(String::new(), String::new()), (format!("/rooms/{room}"), format!("/rooms/join/{room}"))] {
        let path = |kind: &str| format!("/user/{}{scope}/account_data/{kind}", alice.id);
        let delete = |user: &User, kind: &str| {
            user.call("DELETE", &format!("/_matrix/client/unstable/org.matrix.msc3391{}", path(kind)), Value::Null)
        };
        let told = |sync: &Value| {
            let events = sync.pointer(&format!("{place}/account_data/events")).unwrap_or(&Value::Null);
            ["x.deleted", "x.emptied", "x.never"].map(|kind| content(events, kind))
        };
        ["x.deleted", "x.emptied"].iter().for_each(|kind| drop(alice.put(&path(kind), json!({"n": 1})).ok()));
        let before = alice.sync(&Value::Null);
        delete(&bob, "x.deleted").refused(403, "M_FORBIDDEN");
        delete(&alice, "m.fully_read").refused(405, "M_BAD_JSON");
        ["x.deleted", "x.never"].iter().for_each(|kind| drop(delete(&alice, kind).ok()));
        alice.put(&path("x.emptied"), json!({})).ok();
        daemon.restart();
        let after = alice.sync(&before);
        assert_eq!(told(&after), [json!({}), json!({}), Value::Null]);
        delete(&alice, "x.deleted").ok();
        assert_eq!([told(&alice.sync(&after)), told(&alice.sync(&Value::Null))].concat(), vec![Value::Null; 6]);
        ["x.deleted", "x.emptied"].iter().for_each(|kind| drop(alice.get(&path(kind)).refused(404, "M_NOT_FOUND")));
    }
}

#[test]
fn a_sliding_sync_that_was_forgotten_or_is_new_still_hears_of_a_deletion() {
    let mut daemon = Daemon::start();
    let (alice, request) = (daemon.register("alice"), json!({"extensions": {"account_data": {"enabled": true}}}));
    let (path, mut slider) = (format!("/user/{}/account_data/x.note", alice.id), Slider::new(&alice, "old"));
    let note = |slider: &mut Slider<'_>| {
        content(&slider.next(request.clone())["extensions"]["account_data"]["global"], "x.note")
    };
    alice.put(&path, json!({"n": 1})).ok();
    assert_eq!(note(&mut slider), json!({"n": 1}));
    alice.put(&path, json!({})).ok();
    daemon.restart();
    assert_eq!([note(&mut slider), note(&mut Slider::new(&alice, "new"))], [json!({}), json!({})]);
}

#[test]
fn a_devices_notification_settings_go_with_it() {
    let daemon = Daemon::start();
    let (alice, phone) = (daemon.register("alice"), daemon.log_in("alice"));
    let [kept, gone] = [&alice, &phone].map(|user| {
        let path =
            format!("/user/{}/account_data/org.matrix.msc3890.local_notification_settings.{}", user.id, user.device);
        alice.put(&path, json!({"is_silenced": true})).ok();
        path
    });
    phone.post("/logout", json!({})).ok();
    alice.get(&gone).refused(404, "M_NOT_FOUND");
    assert_eq!(alice.get(&kept).ok(), json!({"is_silenced": true}));
}

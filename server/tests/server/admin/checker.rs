//! The outside checker, in the protocol of synapse-http-antispam.

use std::{net::TcpListener, time::Instant};

use serde_json::json;

use super::start_with;
use crate::support::{Daemon, Site};

#[test]
fn the_checker_is_asked_about_invites_and_joins_and_its_refusal_is_passed_on() {
    let checker = Site::start(|asked| match asked.json.to_string().contains("@mallory:") {
        true => Site::json(400, json!({"errcode": "M_FORBIDDEN", "error": "No spam."})),
        false => Site::json(200, json!({})),
    });
    let ((home, admin), other) =
        (start_with(&format!("moderation.checker.url = '{}/api/1/spam_check'", checker.url)), Daemon::start());
    let (alice, bob, mallory) = (home.register("alice"), home.register("bob"), other.register("mallory"));
    let (room, lure) = (alice.create_room(json!({})), mallory.create_room(json!({})));
    alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).ok();
    bob.post(&format!("/join/{room}"), json!({})).ok();
    let refusal =
        mallory.post(&format!("/rooms/{lure}/invite"), json!({"user_id": bob.id})).refused(403, "M_FORBIDDEN");
    assert!(refusal["error"].as_str().unwrap().contains("No spam."), "{refusal}");
    admin.create_room(json!({"invite": [bob.id]}));
    let asked = Vec::from_iter(checker.asked().into_iter().map(|asked| json!([asked.path, asked.json])));
    assert_eq!(
        asked,
        [
            json!(["/api/1/spam_check/user_may_invite", {"inviter": alice.id, "invitee": bob.id, "room_id": room}]),
            json!(["/api/1/spam_check/user_may_join_room", {"user": bob.id, "room": room, "is_invited": true}]),
            json!(["/api/1/spam_check/user_may_invite", {"inviter": mallory.id, "invitee": bob.id, "room_id": lure}]),
        ]
    );
}

#[test]
fn a_checker_that_is_silent_or_broken_gets_the_stated_answer_by_the_deadline() {
    let (silent, broken) = (TcpListener::bind("127.0.0.1:0").unwrap(), Site::start(|_| Site::json(500, json!({}))));
    let daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    for url in [format!("http://{}", silent.local_addr().unwrap()), broken.url.clone()] {
        for (when_down, status) in [("refuse", 503), ("allow", 200)] {
            daemon.reload(&format!(
                "moderation.checker = {{ url = '{url}', timeout_ms = 200, when_down = '{when_down}' }}"
            ));
            let (room, asked) = (alice.create_room(json!({})), Instant::now());
            assert_eq!(alice.post(&format!("/rooms/{room}/invite"), json!({"user_id": bob.id})).status, status);
            assert!(asked.elapsed().as_secs() < 30);
        }
    }
}

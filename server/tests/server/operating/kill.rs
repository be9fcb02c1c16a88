//! `kill -9` while clients send.

use std::sync::Mutex;

use serde_json::json;

use crate::support::{Daemon, User, bodies, eventually};

/// `None` if the daemon did not answer.
fn send(user: &User, room: &str, name: &str) -> Option<String> {
    let body = json!({"msgtype": "m.text", "body": name}).to_string();
    let reply = user.try_call("PUT", &format!("/rooms/{room}/send/m.room.message/{name}"), body.as_bytes()).ok()?;
    Some(reply.ok()["event_id"].as_str().unwrap().to_owned())
}

#[test]
fn a_kill_loses_no_acknowledged_message_and_a_retry_repeats_none() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let room = alice.create_room(json!({}));
    let mut expected = Vec::new();
    for round in 0..3 {
        let sent = Mutex::new(Vec::new());
        std::thread::scope(|scope| {
            for client in 0..8 {
                let (alice, room, sent) = (&alice, &room, &sent);
                scope.spawn(move || {
                    for name in (0..).map(|number| format!("r{round}c{client}n{number}")) {
                        let id = send(alice, room, &name);
                        sent.lock().unwrap().push((name, id.clone()));
                        if id.is_none() {
                            return;
                        }
                    }
                });
            }
            eventually("messages flow", || sent.lock().unwrap().len(), |count| *count >= 60);
            daemon.kill();
        });
        daemon.restart();

        let survivors = alice.history(&room);
        for (name, acknowledged) in sent.into_inner().unwrap() {
            let retried = send(&alice, &room, &name).unwrap();
            if let Some(id) = acknowledged {
                assert!(survivors.as_array().unwrap().iter().any(|event| event["event_id"] == *id), "{name} was lost");
                assert_eq!(retried, id, "{name} got another ID");
            }
            expected.push(name);
        }
        let mut shown = bodies(&alice.history(&room));
        shown.sort();
        expected.sort();
        assert_eq!(shown, expected);
    }
}

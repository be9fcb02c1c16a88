//! Who may audit a room, and what the command says when it can't.

use std::fs;

use http::Method;
use serde_json::{Value, json};
use weft_event::Signer;
use weft_federation::operator::authorization;

use crate::support::{Daemon, encoded, now_ms, request};

const KEY: &str = "ed25519 one AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

#[track_caller]
fn failure(daemon: &Daemon, arguments: &str) -> String {
    let output = daemon.command(&format!("room audit {arguments}")).output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn only_an_admin_or_a_fresh_signature_of_that_very_request_is_let_in() {
    let mut daemon = Daemon::prepare("signing_key_file = 'signing.key'\nregistration.shared_secret = 'shared'");
    fs::write(daemon.path("signing.key"), KEY).unwrap();
    daemon.restart();
    let (admin, bob) = (daemon.register_admin("ann"), daemon.register("bob"));
    let room = bob.create_room(json!({}));
    let [audit, repair] =
        ["audit", "repair"].map(|action| format!("/_synapse/admin/v1/rooms/{}/{action}", encoded(&room)));
    for (user, status) in [(&admin, 200), (&bob, 403), (&daemon.anonymous(), 401)] {
        assert_eq!((user.get(&audit).status, user.post(&repair, Value::Null).status), (status, status));
    }
    daemon.outcome(&format!("room audit {room}"));

    let name = || daemon.name.parse().unwrap();
    let (ours, other) = (Signer::parse(name(), KEY).unwrap(), Signer::new(name(), "one", &[1; 32]).unwrap());
    let status = |method, path: &str, header: &str| {
        request(method, &format!("{}{path}", daemon.url), &[("authorization", header)], b"").unwrap().status
    };
    let signed = |signer, path: &str, at_ms| authorization(signer, &Method::GET, path, at_ms);
    let (good, users) = (signed(&ours, &audit, now_ms()), "/_synapse/admin/v2/users");
    assert_eq!(status("GET", &audit, &good), 200);
    assert_eq!(status("POST", &repair, &good), 401);
    assert_eq!(status("GET", &format!("{audit}?server=127.0.0.1:1"), &good), 401);
    assert_eq!([status("GET", users, &good), status("GET", users, &signed(&ours, users, now_ms()))], [401, 200]);
    let whoami = "/_matrix/client/v3/account/whoami";
    assert_eq!(status("GET", whoami, &signed(&ours, whoami, now_ms())), 401);
    for header in
        [signed(&other, &audit, now_ms()), signed(&ours, &audit, now_ms() - 61_000), "Weft-Key 1 !".to_owned()]
    {
        assert_eq!(status("GET", &audit, &header), 401, "{header}");
    }
}

#[test]
fn what_can_not_be_audited_is_said_plainly() {
    let mut daemon = Daemon::start();
    let bob = daemon.register("bob");
    let room = bob.create_room(json!({}));
    assert!(failure(&daemon, "!unknown:example.test").contains("There is no such room."));
    assert!(failure(&daemon, &format!("{room} --server {}", daemon.name)).contains("not this one"));
    bob.post(&format!("/rooms/{room}/leave"), json!({})).ok();
    assert!(failure(&daemon, &room).contains("No user of this server is in that room."));
    daemon.stop();
    assert!(failure(&daemon, &room).contains("which must be running"));
}

//! Which APIs a listener serves.

use std::io::Read;

use serde_json::json;

use super::limits::connect;
use crate::support::{Daemon, free_port, request};

const ADMIN: &str = "/_synapse/admin/v1/register";

fn listening(listeners: &str, port: u16) -> Daemon {
    let mut daemon = Daemon::with(&format!("registration.shared_secret = 'shared'\nlisteners = [{listeners}]"));
    daemon.url = format!("http://127.0.0.1:{port}");
    daemon
}

fn status(port: u16, path: &str) -> u16 {
    request("GET", &format!("http://127.0.0.1:{port}{path}"), &[], b"").unwrap().status
}

#[test]
fn a_listener_serves_only_the_apis_that_it_names() {
    let named = ["client", "federation", "admin"].map(|api| (free_port(), api));
    let listeners = named.map(|(port, api)| format!("{{ address = '127.0.0.1:{port}', apis = ['{api}'] }}"));
    let daemon = listening(&listeners.join(","), named[0].0);
    let paths =
        ["/_matrix/client/versions", "/_matrix/federation/v1/version", "/_matrix/key/v2/server", ADMIN, "/health"];
    assert_eq!(
        named.map(|(port, _)| paths.map(|path| status(port, path))),
        [[200, 404, 404, 404, 200], [404, 200, 200, 404, 200], [404, 404, 404, 200, 200]]
    );
    // The command asks the first listener, which has no admin API.
    daemon.outcome(&format!("room audit {}", daemon.register("alice").create_room(json!({}))));
}

#[test]
fn by_default_a_proxied_request_finds_no_admin_api() {
    let daemon = Daemon::with("registration.shared_secret = 'shared'");
    for (rest, expected) in [
        ("HTTP/1.1\r\nHost: localhost:8008", "200"),
        ("HTTP/1.1\r\nHost: [::1]:8008", "200"),
        ("HTTP/1.1\r\nHost: matrix.example.org", "404"),
        ("HTTP/1.0\r\nHost: 127.0.0.1:8008", "404"),
        ("HTTP/1.1\r\nHost: 127.0.0.1\r\nX-Forwarded-For: 127.0.0.1", "404"),
        ("HTTP/1.1\r\nHost: 127.0.0.1\r\nForwarded: for=192.0.2.1", "404"),
    ] {
        let mut start = [0; 12];
        connect(&daemon, &format!("GET {ADMIN} {rest}\r\n\r\n")).read_exact(&mut start).unwrap();
        assert_eq!(&start[9..], expected.as_bytes(), "{rest}");
    }
}

//! Registration files, good and bad.

use std::fs;

use serde_json::json;

use super::{register, registration};
use crate::support::{Daemon, User};

#[test]
fn a_bad_registration_stops_the_daemon_with_its_file_and_its_cause() {
    let daemon = Daemon::prepare("appservices = ['irc.yaml']");
    assert!(daemon.refusal("serve").contains("irc.yaml: can't read it"));
    fs::write(daemon.path("irc.yaml"), registration("localhost:9000", "")).unwrap();
    let message = daemon.refusal("serve");
    assert!(message.contains("irc.yaml: `url` must be null") && !message.contains("to-weft"), "{message}");
}

#[test]
fn a_registration_reads_the_same_however_it_was_saved() {
    let clean = registration("null", "  rooms: null\nsome.bridge.setting: 1");
    let as_json = json!({"id": "irc", "url": null, "as_token": "to-weft", "hs_token": "x", "sender_localpart": "ircbot",
        "namespaces": {"users": [{"exclusive": true, "regex": "@irc_"}]}});
    let windows = format!("\u{feff}{}", clean.replace('\n', "  \r\n"));
    for text in [windows, format!("# Generated\n---\n{}", clean.replace("to-bridge", "123")), as_json.to_string()] {
        let mut daemon = Daemon::prepare("appservices = ['irc.yaml']\nregistration.open = false");
        fs::write(daemon.path("irc.yaml"), text).unwrap();
        daemon.restart();
        let bot = User { token: "to-weft".into(), ..daemon.anonymous() };
        register(&bot, "irc_bob").ok();
        bot.post("/_matrix/client/v1/appservice/irc/ping", json!({})).refused(400, "M_URL_NOT_SET");
        // A service's accounts don't count as the first one.
        daemon.restart();
        assert!(daemon.log().contains("register the first account"));
    }
}

//! Registration files, good and bad.

use std::fs;

use serde_json::json;

use super::{register, registration};
use crate::support::{Daemon, User};

#[test]
fn a_bad_registration_is_named_with_its_cause() {
    let daemon = Daemon::prepare("appservices = ['first.yaml', 'second.yaml']");
    let good = registration("null", "");
    fs::write(daemon.path("first.yaml"), good.replace("id: irc", "id: first").replace("to-weft", "taken")).unwrap();
    assert!(daemon.refusal("serve").contains("second.yaml: can't read it"));
    for (from, to, cause) in [
        ("hs_token: to-bridge\n", "", "missing field `hs_token`"),
        ("url: null\n", "", "missing field `url`"),
        ("url: null", "url: localhost:9000", "`url` must be null, or an address that starts with http://"),
        ("id: irc", "id: first", "another registration has the `id` \"first\""),
        ("to-weft", "taken", "the registration \"first\" has the same `as_token`"),
        ("to-weft", "''", "`as_token` must be"),
        ("ircbot", "'@ircbot:example.org'", "`sender_localpart` must be"),
        ("#irc_.*", "#irc_(", "unclosed group"),
        ("#irc_.*", "a)|(b", "unopened group"),
        ("exclusive: false", "exclusive: perhaps", "namespaces.users[1].exclusive: invalid type"),
        ("  aliases:", "  alias:", "unknown field `alias`"),
        ("  users:", "\tusers:", "line 8"),
        (good.as_str(), "- a list", "expected a registration"),
    ] {
        fs::write(daemon.path("second.yaml"), good.replace(from, to)).unwrap();
        let message = daemon.refusal("serve");
        assert!(message.contains("second.yaml: ") && message.contains(cause), "{to}: {message}");
        assert!(!message.contains("to-weft") && !message.contains("to-bridge"), "{message}");
    }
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

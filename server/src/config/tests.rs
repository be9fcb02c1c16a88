//! What is said of bad configs and bad registration files.

#![expect(clippy::disallowed_methods, reason = "a config is read before there is a runtime")]

use std::{fs, path::Path};

const REGISTRATION: &str = r"id: irc
url: null
as_token: to-weft
hs_token: to-bridge
sender_localpart: ircbot
protocols: [irc]
namespaces:
  users:
    - {exclusive: true, regex: '@irc_\w+:'}
    - {exclusive: false, regex: '@shared_.*'}
  aliases:
    - {exclusive: true, regex: '#irc_.*'}
";

#[track_caller]
fn refusal(text: &str, folder: &Path) -> String {
    super::parse(text, folder).err().expect("the config is refused").to_string()
}

#[test]
fn a_bad_config_names_its_line_and_its_fault() {
    for (text, expected) in [
        (
            "\n[rooms]\nmax_fork_windw = 3",
            "line 4: unknown key `max_fork_windw`; the nearest known key is `max_fork_window`",
        ),
        ("[federaton]", "line 2: unknown key `federaton`; the nearest known key is `federation`"),
        ("[saml2]", "line 2: unknown key `saml2`; docs/reference/configuration.md lists the keys"),
        ("federation.deny_servers = ['https://a.org']", "line 2: `https://a.org` must be a server's name"),
        ("moderation.policy_lists = ['bans']", "line 2: `bans` must be a room's alias"),
        ("[[listeners]]\naddress = 'nowhere'", "line 3: invalid socket address"),
        ("[registration]\nopen = 'yes'", "line 3: invalid type"),
        ("data_dir = \"unclosed", "line 2: "),
        ("\nsigning_key = 'rsa 1 abc'", "line 3: a signing key is"),
        ("[rooms]\ndefault_version = '13'", "line 3: Room version 13 is not supported"),
        ("[passwords]\nmemory_kib = 1", "line 2: argon2"),
        ("[registration]\nshared_secret = 1234", "line 3: shared_secret must be a string, in quotes"),
        ("[registration]\nappservices = []", "line 3: `appservices` is in no section"),
        ("trusted_proxies = ['proxy']", "line 2: `proxy` is neither an IP address nor a network"),
        ("discovery.base_url = 'example.org'", "line 2: `example.org` must be a URL"),
        ("calls.livekit_service_urls = ['example.org:8443/jwt']", "line 2: `example.org:8443/jwt` must be a URL"),
        ("turn = { uris = ['example.org:3478'], shared_secret = 's' }", "line 2: `example.org:3478` must start with"),
    ] {
        let message = refusal(&format!("server_name = 'example.org'\n{text}\n"), Path::new(""));
        assert!(message.contains(expected), "{text}: {message}");
    }
    assert!(refusal("", Path::new("")).contains("missing field `server_name`"));
}

#[test]
fn a_bad_registration_is_named_with_its_cause() {
    let (folder, good) = (tempfile::tempdir().unwrap(), REGISTRATION);
    let (config, folder) = ("server_name = 'a.test'\nappservices = ['first.yaml', 'second.yaml']", folder.path());
    fs::write(folder.join("first.yaml"), good.replace("id: irc", "id: first").replace("to-weft", "taken")).unwrap();
    assert!(refusal(config, folder).contains("second.yaml: can't read it"));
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
        (good, "- a list", "expected a registration"),
    ] {
        fs::write(folder.join("second.yaml"), good.replace(from, to)).unwrap();
        let message = refusal(config, folder);
        assert!(message.contains("second.yaml: ") && message.contains(cause), "{to}: {message}");
        assert!(!message.contains("to-weft") && !message.contains("to-bridge"), "{message}");
    }
}

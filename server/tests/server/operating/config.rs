//! Config files, good and bad.

use std::fs;

use crate::support::Daemon;

fn refusal(text: impl AsRef<[u8]>) -> String {
    let daemon = Daemon::prepare("");
    fs::write(daemon.path("weft.toml"), text).unwrap();
    daemon.refusal("serve")
}

#[test]
fn a_bad_config_names_its_line_and_its_fault() {
    for (text, expected) in [
        (
            "\n[rooms]\nmax_fork_windw = 3",
            "line 4: unknown key `max_fork_windw`; the nearest known key is `max_fork_window`",
        ),
        ("[federaton]", "line 2: unknown key `federaton`; the nearest known key is `federation`"),
        ("[[listeners]]\naddress = 'nowhere'", "line 3: invalid socket address"),
        ("[registration]\nopen = 'yes'", "line 3: invalid type"),
        ("data_dir = \"unclosed", "line 2: "),
        ("\nsigning_key = 'rsa 1 abc'", "line 3: a signing key is"),
        ("[rooms]\ndefault_version = '2'", "line 3: Room version 2 is not supported"),
        ("[passwords]\nmemory_kib = 1", "line 2: argon2"),
        ("[registration]\nshared_secret = 1234", "line 3: shared_secret must be a string, in quotes"),
        ("[registration]\nappservices = []", "line 3: `appservices` is in no section"),
        ("trusted_proxies = ['proxy']", "line 2: `proxy` is neither an IP address nor a network"),
        ("discovery.base_url = 'example.org'", "line 2: `example.org` must be a URL"),
        ("calls.livekit_service_urls = ['example.org:8443/jwt']", "line 2: `example.org:8443/jwt` must be a URL"),
        ("turn = { uris = ['example.org:3478'], shared_secret = 's' }", "line 2: `example.org:3478` must start with"),
    ] {
        let message = refusal(format!("server_name = 'example.org'\n{text}\n"));
        assert!(message.contains("weft.toml: ") && message.contains(expected), "{text}: {message}");
    }
    assert!(refusal("").contains("missing field `server_name`"));
    assert!(refusal(b"\xff\xfes\0").contains("UTF-8"));
}

#[test]
fn a_config_with_a_byte_order_mark_and_crlf_reads_like_a_clean_one() {
    let mut daemon = Daemon::prepare("");
    let clean = fs::read_to_string(daemon.path("weft.toml")).unwrap();
    fs::write(daemon.path("weft.toml"), format!("\u{feff}{}", clean.replace('\n', " \t\r\n"))).unwrap();
    daemon.restart();
    assert_eq!(daemon.register("alice").id, format!("@alice:{}", daemon.name));
    assert!(refusal("\u{feff}server_name = 'a'\r\n\r\ndata_dri = 'b'\r\n").contains("line 3: unknown key `data_dri`"));
}

#[test]
fn the_default_room_version_is_advertised_and_used() {
    let daemon = Daemon::with("rooms.default_version = '10'");
    let alice = daemon.register("alice");
    assert_eq!(alice.get("/capabilities").ok()["capabilities"]["m.room_versions"]["default"], "10");
    let room = alice.create_room(serde_json::json!({}));
    assert_eq!(alice.get(&format!("/rooms/{room}/state/m.room.create")).ok()["room_version"], "10");
}

#[test]
fn the_environment_gives_strings_that_look_like_numbers_and_replaces_a_secrets_file() {
    let mut daemon = Daemon::prepare("registration.shared_secret_file = 'nowhere'\nturn.uris = []");
    daemon.environment.extend([
        ("WEFT__ROOMS__DEFAULT_VERSION", "10".to_owned()),
        ("WEFT__REGISTRATION__SHARED_SECRET", "8273645501928374".to_owned()),
        ("WEFT__TURN__SHARED_SECRET", "true".to_owned()),
        ("WEFT__ROOMS__MAX_FORK_WINDOW", "8".to_owned()),
        ("WEFT_LOG", String::new()),
    ]);
    daemon.restart();
    assert_eq!(daemon.register("alice").get("/capabilities").ok()["capabilities"]["m.room_versions"]["default"], "10");
    daemon.environment.push(("WEFT_LOG", "warning".to_owned()));
    daemon.restart();
}

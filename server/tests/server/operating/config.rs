//! Config files, good and bad.

use std::fs;

use crate::support::Daemon;

fn refusal(text: impl AsRef<[u8]>) -> String {
    let daemon = Daemon::prepare("");
    fs::write(daemon.path("weft.toml"), text).unwrap();
    daemon.refusal("serve")
}

#[test]
fn a_bad_config_stops_the_daemon_with_its_file_and_its_fault() {
    let message = refusal("server_name = 'example.org'\n[federaton]\n");
    assert!(message.contains("weft.toml: line 2: unknown key `federaton`"), "{message}");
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

//! Setting a daemon up, and signalling it.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
};

use serde_json::{Value, json};

use crate::support::{Daemon, eventually};

/// The spec's example key, as Synapse would store it, and its public half.
const KEY: &str = "ed25519 a_XyZw YJDBA9Xnr2sVqXD9Vj7XVUnmFZcZrlw8Md7kMW+3XA0";
const PUBLIC: &str = "XGX0JRS2Af3be3knz2fBiRbApjm2Dh61gXDJA8kcJNI";

fn without_config() -> Daemon {
    let mut daemon = Daemon::prepare("");
    fs::remove_file(daemon.path("weft.toml")).unwrap();
    daemon.environment.push(("WEFT__LISTENERS", format!("[{{ address = '{}' }}]", &daemon.url["http://".len()..])));
    daemon.environment.push(("WEFT__FEDERATION__NOTARIES", "[]".into()));
    daemon
}

fn verify_keys(daemon: &Daemon) -> Value {
    daemon.anonymous().get("/_matrix/key/v2/server").ok()["verify_keys"].take()
}

#[test]
fn init_writes_a_config_that_serves_and_lets_the_first_account_in() {
    let mut daemon = without_config();
    assert!(daemon.command("init example.org").output().unwrap().status.success());
    assert_eq!(fs::metadata(daemon.path("signing.key")).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(daemon.refusal("init example.com").contains("is there already"));
    daemon.restart();
    let log = daemon.log();
    let token = log.split_once("registration token: ").unwrap().1.split_whitespace().next().unwrap();
    let register = |name: &str| {
        let auth = json!({"type": "m.login.registration_token", "token": token});
        daemon.anonymous().post("/register", json!({"username": name, "password": "secret", "auth": auth}))
    };
    assert_eq!(register("admin").ok()["user_id"], "@admin:example.org");
    assert_ne!(register("second").status, 200);
    daemon.restart();
    assert!(!daemon.log().contains("registration token"));
}

#[test]
fn init_points_apps_and_servers_to_the_url_and_refuses_capitals() {
    let mut daemon = without_config();
    assert!(daemon.refusal("init Example.org").contains("use example.org"));
    assert!(!daemon.command("init example.org --url matrix.example.org").output().unwrap().status.success());
    assert!(
        daemon
            .outcome("init example.org --url https://matrix.example.org/")
            .contains("https://example.org/.well-known")
    );
    daemon.restart();
    let document = |name: &str| daemon.anonymous().get(&format!("/.well-known/matrix/{name}")).ok();
    assert_eq!(document("server")["m.server"], "matrix.example.org:443");
    assert_eq!(document("client")["m.homeserver"]["base_url"], "https://matrix.example.org");
}

#[test]
fn init_shows_the_default_notary_and_how_to_have_none() {
    let daemon = without_config();
    assert!(daemon.outcome("init example.org").contains("federation.notaries = []"));
    // These configs are only parsed, so nothing asks that notary.
    let notaries = |text: &str| weft_server::config::parse(text, daemon.folder.path()).unwrap().federation.notaries;
    assert_eq!(notaries(&fs::read_to_string(daemon.path("weft.toml")).unwrap()), ["matrix.org"]);
    assert_eq!(notaries(weft_server::config::BUILT_IN), ["matrix.org"]);
}

#[test]
fn init_takes_a_synapse_key_however_it_was_saved() {
    let mut daemon = without_config();
    let init = format!("init example.org --signing-key {}", daemon.path("old.key").display());
    fs::write(daemon.path("old.key"), "not a key").unwrap();
    assert!(daemon.refusal(&init).contains("old.key: a signing key is"));
    fs::write(daemon.path("old.key"), format!("\u{feff}{KEY} \r\n\r\n")).unwrap();
    assert!(daemon.command(&init).output().unwrap().status.success());
    fs::remove_file(daemon.path("old.key")).unwrap();
    daemon.restart();
    assert_eq!(verify_keys(&daemon), json!({"ed25519:a_XyZw": {"key": PUBLIC}}));
}

#[test]
fn variables_override_keys_and_a_bad_one_is_named() {
    let mut daemon = Daemon::prepare("");
    daemon.environment = vec![("WEFT__REGISTRATION__OPEN", "false".into()), ("WEFT__SIGNING_KEY", KEY.into())];
    daemon.restart();
    assert_eq!(verify_keys(&daemon)["ed25519:a_XyZw"]["key"], PUBLIC);
    assert_ne!(daemon.anonymous().post("/register", json!({"auth": {"type": "m.login.dummy"}})).status, 200);
    daemon.environment.insert(1, ("WEFT__ROOMS__MAX_FORK_WINDW", "1".into()));
    assert!(daemon.refusal("serve").contains("WEFT__ROOMS__MAX_FORK_WINDW: unknown key"));
    daemon.environment[1] = ("WEFT__REGISTRATION__SHARED_SECRET_FILE", "absent".into());
    assert!(daemon.refusal("serve").contains("SHARED_SECRET_FILE: can't read"));
}

#[test]
fn a_changed_server_name_is_refused_with_the_reason() {
    let mut daemon = Daemon::start();
    daemon.stop();
    daemon.environment.push(("WEFT__SERVER_NAME", "other.example".into()));
    assert!(daemon.refusal("serve").contains(&format!("this store belongs to {}", daemon.name)));
}

#[test]
fn sigterm_lets_a_write_finish_and_does_not_wait_for_a_long_poll() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let since = alice.sync(&Value::Null)["next_batch"].as_str().unwrap().to_owned();
    let address = &alice.url["http://".len()..];
    let begin = |line: &str, rest: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        write!(stream, "{line} HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {}\r\n{rest}\r\n", alice.token).unwrap();
        stream
    };
    let _poll = begin(&format!("GET /_matrix/client/v3/sync?since={since}&timeout=300000"), "");
    let mut write = begin("POST /_matrix/client/v3/createRoom", "Content-Length: 2\r\nExpect: 100-continue\r\n");
    let mut answer = [0; 25];
    write.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"HTTP/1.1 100 Continue\r\n\r\n");

    daemon.signal("TERM");
    eventually("the port closes", || TcpStream::connect(address).is_err(), |closed| *closed);
    write.write_all(b"{}").unwrap();
    write.read_exact(&mut answer).unwrap();
    assert!(answer.starts_with(b"HTTP/1.1 200"));
    daemon.stop();
    assert!(!daemon.log().contains("cut off"));
}

#[test]
fn sighup_takes_a_new_certificate_and_keeps_the_old_one_if_the_new_is_bad() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    let good = ["cert.pem", "key.pem"].map(|name| fs::read_to_string(one.path(name)).unwrap());
    let mut reloads = 0;
    let mut reload = |[cert, key]: [String; 2]| {
        fs::write(one.path("cert.pem"), cert).and(fs::write(one.path("key.pem"), key)).unwrap();
        one.signal("HUP");
        reloads += 1;
        eventually("the signal is handled", || one.log(), |log| log.matches("reload").count() == reloads);
    };
    let untrusted = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    reload([untrusted.cert.pem(), untrusted.signing_key.serialize_pem()]);
    bob.post(&format!("/join/{room}?via={}", one.name), json!({})).refused(502, "M_UNKNOWN");
    reload(good.map(|pem| format!("\u{feff}{}", pem.replace('\n', " \r\n  "))));
    reload(["half a".to_owned(), "renewal".to_owned()]);
    assert!(one.log().contains("the old one stays"));
    bob.join(&room, &alice);
}

#[test]
fn a_no_break_space_in_the_config_is_named() {
    let daemon = Daemon::prepare("");
    fs::write(daemon.path("weft.toml"), "server_name =\u{a0}\"example.org\"").unwrap();
    assert!(daemon.refusal("serve").contains("no-break space"));
}

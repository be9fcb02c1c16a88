//! `weft user`, `weft token` and `weft room purge`, with the daemon running and stopped.

use std::{
    io::Write,
    process::{Command, Output, Stdio},
};

use serde_json::{Value, json};

use crate::support::{Daemon, Reply, bodies, eventually};

fn typed(daemon: &Daemon, subcommand: &str, input: &str) -> Output {
    let mut command = daemon.command(subcommand);
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // A command that refuses early has closed its input.
    child.stdin.take().unwrap().write_all(input.as_bytes()).ok();
    child.wait_with_output().unwrap()
}

fn log_in(daemon: &Daemon, name: &str, password: &str) -> Reply {
    daemon.anonymous().post("/login", json!({"type": "m.login.password", "user": name, "password": password}))
}

#[test]
fn a_lost_admin_is_recovered_whether_the_daemon_runs_or_not() {
    for is_running in [false, true] {
        let mut daemon = Daemon::prepare("registration.open = false");
        assert!(typed(&daemon, "user add root", "\u{feff}first one\r\n").status.success());
        daemon.restart();
        let old = daemon.anonymous().with_session(&log_in(&daemon, "root", "first one").ok());
        old.admin("GET", "v2/users", Value::Null).refused(403, "M_FORBIDDEN");
        if !is_running {
            daemon.stop();
        }
        assert!(typed(&daemon, "user password root", "second\n").status.success());
        assert_eq!(daemon.outcome(&format!("user admin {}", old.id)), format!("{} is an admin.\n", old.id));
        assert_eq!(daemon.outcome("user list"), format!("{}\troot\tadmin\n", old.id));
        daemon.restart();
        old.get("/account/whoami").refused(401, "M_UNKNOWN_TOKEN");
        daemon.anonymous().with_session(&log_in(&daemon, "root", "second").ok()).look("v2/users");
    }
}

#[test]
fn bad_input_is_named_and_changes_nothing() {
    let daemon = Daemon::start();
    daemon.register("alice");
    for (command, input, cause) in [
        ("user add alice", "other\n", "taken"),
        ("user add Bob", "secret\n", "capitals"),
        ("user add bob", "\n", "the password is empty"),
        ("user add @bob:example.org", "secret\n", "is not of this server"),
        ("user password nobody", "secret\n", "@nobody:"),
        ("user deactivate nobody", "", "404"),
        ("room purge !none:example.org --older-than 6m", "", "`min` or `months`"),
        ("room purge !none:example.org --older-than 6d", "", "no such room"),
    ] {
        let output = typed(&daemon, command, input);
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause), "{output:?}");
    }
    log_in(&daemon, "alice", "secret").ok();
    assert_eq!(serde_json::from_str::<Vec<Value>>(&daemon.outcome("user list -o json")).unwrap().len(), 1);
}

#[test]
fn a_destructive_command_says_what_it_removes_and_a_dry_run_removes_nothing() {
    let mut daemon = Daemon::start();
    let (alice, bob) = (daemon.register("alice"), daemon.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat"}));
    bob.join(&room, &alice);
    bob.say(&room, "old");
    let purge = format!("room purge {room} --older-than 0s");
    assert!(daemon.outcome("user deactivate bob --dry-run").contains("its devices (1) and its rooms (1)"));
    assert!(daemon.outcome(&format!("{purge} --dry-run")).contains("1 of them"));
    assert_eq!(bodies(&bob.history(&room)), ["old"]);
    daemon.stop();
    daemon.outcome("user deactivate bob");
    daemon.outcome(&purge);
    daemon.restart();
    bob.get("/account/whoami").refused(401, "M_UNKNOWN_TOKEN");
    assert_eq!(bodies(&alice.history(&room)), [""; 0]);
    let membership = || alice.get(&format!("/rooms/{room}/state/m.room.member/{}", bob.id)).ok();
    eventually("bob leaves", membership, |content| content["membership"] == "leave");
}

#[test]
fn a_new_token_makes_one_account_and_the_config_is_found_and_named() {
    let daemon = Daemon::with("registration.open = false");
    let mut command = Command::new(daemon.command("token").get_program());
    let output = command.args(["token", "new"]).env("WEFT_CONFIG", daemon.path("weft.toml")).output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stderr),
        format!("weft: using {}\n", daemon.path("weft.toml").display())
    );
    let auth = json!({"type": "m.login.registration_token", "token": String::from_utf8_lossy(&output.stdout).trim()});
    let register = |name: &str| {
        daemon.anonymous().post("/register", json!({"username": name, "password": "secret", "auth": auth}))
    };
    assert_eq!([register("alice").status, register("bob").status], [200, 401]);
}

#[test]
fn the_keys_signature_covers_the_body() {
    let key = "ed25519 a YJDBA9Xnr2sVqXD9Vj7XVUnmFZcZrlw8Md7kMW+3XA0";
    let daemon = Daemon::with(&format!("signing_key = '{key}'"));
    let signer = weft_event::Signer::parse(daemon.name.as_str().try_into().unwrap(), key).unwrap();
    let send = |query: &str, body: &[u8]| {
        let target = format!("/_synapse/admin/v1/registration_tokens/new?{query}");
        let header =
            weft_federation::operator::authorization(&signer, &http::Method::POST, &target, crate::support::now_ms());
        crate::support::request("POST", &format!("{}{target}", daemon.url), &[("authorization", &header)], body)
            .unwrap()
            .status
    };
    let (meant, forged) = (br#"{"uses_allowed":1}"#, br#"{"uses_allowed":9}"#);
    let hash = weft_federation::operator::body_parameter(meant);
    assert_eq!([send(&hash, forged), send(&hash, b""), send("a=b", forged), send(&hash, meant)], [401, 401, 401, 200]);
}

//! A daemon and its data folder.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;

use crate::support::Daemon;

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { contents(&path) } else { [(path.clone(), fs::read(path).unwrap())].into() })
        .collect()
}

#[test]
fn a_second_daemon_on_the_same_folder_is_refused() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    assert!(daemon.refusal("serve").contains("is in use by another weft process"));
    alice.create_room(json!({}));
}

#[test]
fn a_store_from_a_newer_version_is_refused_untouched() {
    let mut daemon = Daemon::start();
    daemon.register("alice");
    daemon.stop();
    fs::write(daemon.path("data/FORMAT"), "999\n").unwrap();
    let before = contents(&daemon.path("data"));
    assert!(daemon.refusal("serve").contains("holds a store of format 999"));
    assert!(contents(&daemon.path("data")) == before);
}

#[test]
fn neither_passwords_nor_tokens_are_stored_or_logged() {
    let mut daemon = Daemon::start();
    let body = json!({"username": "alice", "password": "correct-horse", "auth": {"type": "m.login.dummy"}});
    let token = daemon.anonymous().post("/register", body).ok()["access_token"].as_str().unwrap().to_owned();
    daemon.kill();
    let stored = |text: &str| {
        contents(daemon.folder.path())
            .values()
            .any(|bytes| bytes.windows(text.len()).any(|part| part == text.as_bytes()))
    };
    assert!(stored("$argon2id$") && !stored("correct-horse") && !stored(&token));
}

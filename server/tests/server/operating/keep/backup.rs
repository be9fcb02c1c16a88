//! Taking backups, and what a restore refuses.

use std::{fs, os::unix::fs::MetadataExt, sync::Mutex, thread};

use serde_json::json;

use super::{flip, keep_file};
use crate::support::{Daemon, bodies};

#[test]
fn a_backup_under_load_holds_all_that_was_acknowledged_before_it() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let (room, file) = (alice.create_room(json!({})), keep_file(&alice, b"a picture"));
    let key = alice.get("/_matrix/key/v2/server").ok()["verify_keys"].clone();
    let (sent, mut before) = (Mutex::new(Vec::new()), 0);
    thread::scope(|scope| {
        // Enough to make the store flush its tables while backups read them.
        let sender = scope.spawn(|| {
            for name in (0..400).map(|number| number.to_string()) {
                alice.send(&room, "weft.bulk", json!({"body": name, "padding": "x".repeat(60_000)})).ok();
                sent.lock().unwrap().push(name);
            }
        });
        while before < 300 && !sender.is_finished() {
            before = sent.lock().unwrap().len();
            daemon.back_up();
        }
    });
    daemon.roll_back();
    let kept = bodies(&alice.history(&room));
    assert!(kept.len() >= before && sent.into_inner().unwrap().starts_with(&kept), "{before}: {kept:?}");
    assert_eq!(alice.get(&file).bytes, b"a picture");
    assert_eq!(alice.get("/_matrix/key/v2/server").ok()["verify_keys"], key);
}

#[test]
fn a_later_backup_copies_what_is_new_and_mends_what_is_damaged() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let old = keep_file(&alice, &vec![1; 3 << 20]);
    assert!(daemon.back_up().contains("3.0 MiB copied"));
    let new = keep_file(&alice, &vec![2; 1 << 20]);
    daemon.stop();
    assert!(daemon.back_up().contains("4.0 MiB, of which 1.0 MiB copied"));
    flip(daemon.files("backup").iter().max_by_key(|path| path.metadata().unwrap().len()).unwrap());
    assert!(daemon.back_up().contains("of which 3.0 MiB copied"));
    daemon.roll_back();
    assert_eq!((alice.get(&old).bytes, alice.get(&new).bytes), (vec![1; 3 << 20], vec![2; 1 << 20]));
}

#[test]
fn damage_to_any_file_of_a_backup_is_refused_before_anything_is_written() {
    let mut daemon = Daemon::start();
    keep_file(&daemon.register("alice"), b"a picture");
    daemon.restart();
    daemon.back_up();
    daemon.lose_data();
    for path in daemon.files("backup") {
        let whole = flip(&path);
        assert!(daemon.refusal(&daemon.restoring()).contains("the backup is damaged"), "{path:?}");
        fs::remove_file(&path).unwrap();
        assert!(daemon.refusal(&daemon.restoring()).contains(path.file_name().unwrap().to_str().unwrap()));
        assert!(!daemon.path("data").exists());
        fs::write(path, whole).unwrap();
    }
    daemon.outcome(&daemon.restoring());
}

#[test]
fn nothing_that_is_not_theirs_is_overwritten() {
    let (mut daemon, other) = (Daemon::start(), Daemon::start());
    daemon.back_up();
    daemon.stop();
    let to = |folder| format!("backup --to {}", daemon.path(folder).display());
    assert!(daemon.refusal(&daemon.restoring()).contains("is not empty"));
    assert!(daemon.refusal(&to("")).contains("so it is no backup"));
    assert!(daemon.refusal(&to("data/media/backup")).contains("inside data_dir"));
    assert!(other.refusal(&to("backup")).contains("holds a backup of"));
    assert!(other.refusal(&daemon.restoring()).contains("but server_name is"));
    assert!(Daemon::prepare("").refusal(&to("backup")).contains("holds no store"));
}

#[test]
fn a_restore_that_broke_off_is_not_served_and_can_be_repeated() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    keep_file(&alice, &vec![1; 1 << 20]);
    daemon.back_up();
    daemon.lose_data();
    daemon.launcher = vec!["prlimit".to_owned(), "--fsize=100000".to_owned(), "--core=0".to_owned()];
    assert!(!daemon.command(&daemon.restoring()).status().unwrap().success());
    daemon.launcher.clear();
    assert!(daemon.refusal("serve").contains("did not finish"));
    daemon.outcome(&daemon.restoring());
    daemon.restart();
    alice.create_room(json!({}));
}

#[test]
fn a_lost_key_file_comes_back_and_media_deleted_meanwhile_is_forgotten() {
    let key = "ed25519 a_key AAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n";
    let mut daemon = Daemon::prepare("signing_key_file = 'signing.key'");
    fs::write(daemon.path("signing.key"), key).unwrap();
    daemon.restart();
    let alice = daemon.register("alice");
    let file = keep_file(&alice, b"a picture");
    fs::remove_file(&daemon.files("data/media")[0]).unwrap();
    daemon.back_up();
    fs::remove_file(daemon.path("signing.key")).unwrap();
    daemon.roll_back();
    assert_eq!(fs::read_to_string(daemon.path("signing.key")).unwrap(), key);
    alice.get(&file).refused(404, "M_NOT_FOUND");
    for secret in ["signing.key", "backup/MANIFEST"] {
        assert_eq!(daemon.path(secret).metadata().unwrap().mode() & 0o077, 0, "{secret}");
    }
}

#[test]
fn a_good_backup_is_not_replaced_by_another_store_or_a_damaged_one() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let (room, again) = (alice.create_room(json!({})), format!("backup --to {}", daemon.path("backup").display()));
    alice.say(&room, "kept");
    daemon.restart();
    daemon.stop();
    daemon.back_up();
    flip(daemon.files("data/store").iter().find(|path| path.extension().unwrap_or_default() == "sst").unwrap());
    assert!(daemon.refusal(&again).contains("Corruption"));
    daemon.lose_data();
    daemon.restart();
    assert!(daemon.refusal(&again).contains("a backup of another store"));
    daemon.roll_back();
    assert_eq!(bodies(&alice.history(&room)), ["kept"]);
    daemon.back_up();
}

#[test]
fn a_backup_keeps_its_copy_of_a_media_file_that_the_data_folder_has_lost() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let file = keep_file(&alice, b"a picture");
    daemon.back_up();
    keep_file(&alice, b"never backed up");
    daemon.files("data/media").iter().for_each(|path| fs::remove_file(path).unwrap());
    daemon.back_up();
    daemon.lose_data();
    assert!(daemon.outcome(&daemon.restoring()).contains("whose records are dropped: 1"));
    daemon.restart();
    assert_eq!(alice.get(&file).bytes, b"a picture");
}

//! The stores in `fixtures/stores/`, one for each format version, and the backups in `fixtures/backups/`, which this
//! build must still read. Those of a released format are never written again.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::{Value, json};
use weft_actors::{catalog, migrations::FORMAT};
use weft_runtime::{Direction, Store, production::RocksStore};

use crate::support::{Daemon, Peer, User, bodies, encoded, eventually};

const STORES: &str = "../fixtures/stores";
const SETTINGS: &str = "server_name = 'example.test'\nregistration.shared_secret = 'shared'";
/// Tables whose rows lapse by themselves.
const PASSING: [&str; 3] = ["global.key_announcements", "global.typists", "global.about"];

/// Copies a data folder, without what RocksDB notes of the host that it ran on.
pub fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (path, name) = (entry.path(), entry.file_name().into_string().unwrap());
        if path.is_dir() {
            copy(&path, &to.join(name));
        } else if !["LOG", "LOCK", "OPTIONS"].iter().any(|start| name.starts_with(start)) {
            fs::copy(path, to.join(name)).unwrap();
        }
    }
}

/// What a user does with their account and their devices.
fn settle_in(ann: &User, room: &str) {
    let own = format!("/user/{}", ann.id);
    ann.put(&format!("/profile/{}/displayname", ann.id), json!({"displayname": "Ann"})).ok();
    ann.put(&format!("/presence/{}/status", ann.id), json!({"presence": "online", "status_msg": "here"})).ok();
    ann.put(&format!("{own}/account_data/m.ignored_user_list"), json!({"ignored_users": {"@x:example.test": {}}})).ok();
    ann.put(&format!("{own}/rooms/{room}/tags/m.favourite"), json!({})).ok();
    ann.post(&format!("{own}/filter"), json!({"room": {"timeline": {"limit": 3}}})).ok();
    ann.put(&format!("/pushrules/global/room/{}", encoded(room)), json!({"actions": ["notify"]})).ok();
    ann.try_call("POST", "/_matrix/media/v3/upload", b"a file").unwrap().ok();
    ann.post(&format!("{own}/openid/request_token"), json!({})).ok();
    let device = json!({"user_id": ann.id, "device_id": ann.device, "algorithms": [], "keys": {}, "signatures": {}});
    let keys = json!({"signed_curve25519:1": "first", "signed_curve25519:2": "second"});
    ann.post("/keys/upload", json!({"device_keys": device, "one_time_keys": keys})).ok();
    ann.post("/keys/claim", json!({"one_time_keys": {&ann.id: {&ann.device: "signed_curve25519"}}})).ok();
    let master = json!({"user_id": ann.id, "usage": ["master"], "keys": {"ed25519:AAAA": "AAAA"}});
    ann.post("/keys/device_signing/upload", json!({"master_key": master})).ok();
    ann.put("/sendToDevice/a.note/1", json!({"messages": {&ann.id: {"*": {"body": "a letter"}}}})).ok();
    let backup = json!({"algorithm": "m.megolm_backup.v1.curve25519-aes-sha2", "auth_data": {"public_key": "AAAA"}});
    ann.post("/room_keys/version", backup).ok();
    let session =
        json!({"first_message_index": 0, "forwarded_count": 0, "is_verified": true, "session_data": {"a": 1}});
    ann.put(&format!("/room_keys/keys/{room}/session?version=1"), session).ok();
}

#[test]
#[ignore = "writes to the checkout; run by `./x store-update`"]
fn regenerate() {
    let (mut daemon, peer) = (Daemon::with(SETTINGS), Peer::start());
    let (ann, ben) = (daemon.register_admin("ann"), daemon.register("ben"));
    let room = ann.create_room(json!({"visibility": "public", "room_alias_name": "kept", "name": "Kept"}));
    ben.join(&room, &ann);
    settle_in(&ann, &room);
    let mut remote = peer.join(&daemon, &room, "cat");
    let (first, regretted) = (ann.say(&room, "first"), ben.say(&room, "regretted"));
    ben.put(&format!("/rooms/{room}/redact/{}/1", encoded(&regretted)), json!({})).ok();
    let thread = json!({"rel_type": "m.thread", "event_id": first});
    ben.send(&room, "m.room.message", json!({"msgtype": "m.text", "body": "in a thread", "m.relates_to": thread})).ok();
    let forked = remote.message(&[&first], "on a fork");
    remote.push(&[&forked]);
    let letter =
        json!({"sender": peer.user("cat"), "type": "a.note", "message_id": "1", "messages": {&ben.id: {"*": {}}}});
    peer.push(&daemon, &[], &[json!({"edu_type": "m.direct_to_device", "content": letter})]).ok();
    ben.post(&format!("/rooms/{room}/receipt/m.read/{}", encoded(&first)), json!({})).ok();
    ben.post(&format!("/rooms/{room}/report/{}", encoded(&first)), json!({"reason": "dull"})).ok();
    ben.put(&format!("/rooms/{room}/typing/{}", ben.id), json!({"typing": true, "timeout": 60_000})).ok();
    let mut login = ben.password("secret");
    login["refresh_token"] = json!(true);
    ben.post("/login", login).ok();
    // What is still owed stays in the store.
    peer.answer("/_matrix/federation/v1/send/", |_| (503, json!({})));
    ann.say(&room, "last");
    ann.put("/sendToDevice/a.note/2", json!({"messages": {peer.user("cat"): {"*": {}}}})).ok();
    let kept = json!({"user_id": ann.id, "device_id": ann.device, "access_token": ann.token, "next_batch": ben.sync(&Value::Null)["next_batch"]});
    daemon.stop();

    let folder = Path::new(STORES).join(FORMAT.to_string());
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    copy(&daemon.path("data"), &folder.join("data"));
    fs::write(folder.join("session.json"), format!("{kept:#}\n")).unwrap();
}

fn prepare() -> Daemon {
    // The store owes a peer that is long gone, and whose port may be anyone's now.
    Daemon::prepare(&format!("{SETTINGS}\nfederation.allow_networks = []"))
}

/// Reads every row of every table, and counts them by title. The few keys that start with a zero byte are in no table.
fn rows(daemon: &Daemon) -> BTreeMap<String, u64> {
    let store = RocksStore::open(&daemon.path("data"), FORMAT, 1 << 20).unwrap();
    let mut counts = BTreeMap::new();
    let scanned = store.snapshot().scan(&[1], &[u8::MAX; 2], Direction::Forward, &mut |key, value| {
        let table = catalog::table_of(key, value).expect("a released format changes only by a migration");
        *counts.entry(table.title()).or_default() += 1;
        true
    });
    scanned.unwrap();
    counts
}

/// Starts on the data of `format`, and finds all that was put there.
fn assert_served(mut daemon: Daemon, format: u32) {
    let counts = rows(&daemon);
    assert!(counts.len() >= 45 && counts["server.outbox"] > 0, "{counts:#?}");
    daemon.restart();
    let session = fs::read(Path::new(STORES).join(format!("{format}/session.json"))).unwrap();
    let session: Value = serde_json::from_slice(&session).unwrap();
    let (ann, ben) = (daemon.anonymous().with_session(&session), daemon.log_in("ben"));
    let room = ben.get("/directory/room/%23kept:example.test").ok()["room_id"].as_str().unwrap().to_owned();
    assert_eq!(bodies(&ben.history(&room)), ["first", "in a thread", "on a fork", "last"]);
    assert_eq!(bodies(&json!(ann.sync(&Value::Null)["to_device"]["events"])), ["a letter"]);
    assert_eq!(ann.get(&format!("/room_keys/keys/{room}/session?version=1")).ok()["session_data"], json!({"a": 1}));
    let search = json!({"search_categories": {"room_events": {"search_term": "fork"}}});
    assert_eq!(ann.post("/search", search).ok()["search_categories"]["room_events"]["count"], 1);
    let threads = ann.get(&format!("/_matrix/client/v1/rooms/{room}/threads")).ok();
    assert_eq!(threads["chunk"][0]["unsigned"]["m.relations"]["m.thread"]["count"], 1, "{threads}");
    for (term, count) in [("ca", 1), ("ann", 1), ("example", 2)] {
        let found = ben.post("/user_directory/search", json!({"search_term": term})).ok();
        assert_eq!(found["results"].as_array().unwrap().len(), count, "{found}");
    }
    ben.say(&room, "new");
    let news = || bodies(&ann.sync(&session)["rooms"]["join"][&room]["timeline"]["events"]);
    eventually("an old token gives just what is new", news, |news| *news == ["new"]);
    // The peer is owed what it was, and the new message too.
    let peer = ann.get("/_synapse/admin/v1/federation/destinations").ok()["destinations"][0].take();
    assert!(peer["queued"].as_u64() > Some(counts["server.outbox"]), "{peer}");
    daemon.stop();
    daemon.outcome("check");
    let after = rows(&daemon);
    assert_eq!((after["server.outbox"], after["room.followers"]), (counts["server.outbox"], 1));
    assert!(after["room.l"] > counts["room.l"]);
    assert_eq!(
        Vec::from_iter(counts.keys().filter(|table| !after.contains_key(*table) && !PASSING.contains(&table.as_str()))),
        [""; 0]
    );
}

#[test]
fn the_kept_store_of_each_format_is_read_whole_and_served() {
    for format in 1..=FORMAT {
        let daemon = prepare();
        copy(&Path::new(STORES).join(format!("{format}/data")), &daemon.path("data"));
        assert_served(daemon, format);
    }
}

#[test]
fn a_backup_of_format_1_is_restored_and_served() {
    let daemon = prepare();
    copy(Path::new("../fixtures/backups/1"), &daemon.path("backup"));
    daemon.outcome(&format!("restore --from {}", daemon.path("backup").display()));
    assert_served(daemon, 1);
}

#[test]
fn a_store_of_format_1_can_be_backed_up_before_it_is_migrated() {
    let daemon = prepare();
    copy(&Path::new(STORES).join("1/data"), &daemon.path("data"));
    daemon.outcome(&format!("backup --to {}", daemon.path("backup").display()));
    assert_eq!(fs::read_to_string(daemon.path("data/FORMAT")).unwrap(), "1\n");
}

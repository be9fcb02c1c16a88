//! Becoming a cluster, joining one, and going back.

use std::fs;

use serde_json::{Value, json};

use super::upload;
use crate::support::{Daemon, Nodes, Postgres, bodies, eventually};

impl Daemon {
    fn edit_config(&self, edit: impl FnOnce(&mut toml::Table)) {
        let mut config = fs::read_to_string(self.path("weft.toml")).unwrap().parse().unwrap();
        edit(&mut config);
        fs::write(self.path("weft.toml"), config.to_string()).unwrap();
    }
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_server_becomes_a_cluster_and_goes_back() {
    let (postgres, mut nodes) = (Postgres::start(), Nodes::named("cluster.test"));
    let mut first = Daemon::with("server_name = 'cluster.test'");
    let alice = first.register("alice");
    let (room, file) = (alice.create_room(json!({})), upload(&alice, b"a picture"));
    // The checkpoint has several pages.
    (0..50).for_each(|_| drop(alice.send(&room, "weft.bulk", json!({"padding": "x".repeat(60_000)})).ok()));
    alice.post("/keys/upload", json!({"one_time_keys": {"curve25519:a": "key"}})).ok();
    let since = alice.sync(&Value::Null);
    first.stop();
    first.edit_config(|config| config.extend(nodes.settings(&postgres.url()).parse::<toml::Table>().unwrap()));
    first.restart();
    nodes.all.push(first);
    nodes.leader();
    nodes.add(&postgres.url(), "").restart();
    assert_eq!(nodes.leader(), 0);
    assert!(nodes.all[1].log().contains("copied the store"));

    nodes.all[1].stop();
    alice.say(&room, "in the cluster");
    let refusal = nodes.all[1].refusal("cluster leave");
    assert!(refusal.contains("stop every node first"), "{refusal}");
    assert!(nodes.all[1].refusal("user list").contains("only its cluster may write to it"));
    nodes.all[0].stop();
    let last = &mut nodes.all[1];
    last.outcome("cluster leave");
    assert_eq!(postgres.run("SELECT count(*) FROM weft_log"), "0");
    last.edit_config(|config| drop(config.remove("cluster")));
    last.outcome("check");
    last.restart();
    let sync = alice.on(last).sync(&since);
    assert_eq!(bodies(&sync["rooms"]["join"][&room]["timeline"]["events"]), ["in the cluster"]);
    assert_eq!(sync["device_one_time_keys_count"]["curve25519"], 1);
    assert_eq!(alice.on(last).get(&file).bytes, b"a picture");

    // The other node's store is stale now, and neither founds a cluster nor serves alone.
    let stale = &mut nodes.all[0];
    stale.restart();
    eventually("it says why", || stale.log(), |log| log.contains("the database has none"));
    stale.stop();
    stale.edit_config(|config| drop(config.remove("cluster")));
    assert!(stale.refusal("serve").contains("only its cluster may write to it"));
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn the_log_is_trimmed_and_a_node_that_was_away_for_long_copies_the_store() {
    let postgres = Postgres::start();
    let mut nodes = Nodes::start(&postgres.url(), "cluster.log_seconds = 1");
    let alice = nodes.all[0].register("alice");
    let room = alice.create_room(json!({}));
    let gone = alice.say(&room, "to be redacted");
    alice.on(&nodes.all[2]).sync(&Value::Null);
    nodes.all[2].kill();
    alice.put(&format!("/rooms/{room}/redact/{gone}/1"), json!({})).ok();
    alice.say(&room, "meanwhile");
    eventually("the log is empty", || postgres.run("SELECT count(*) FROM weft_log"), |count| count == "0");
    nodes.all[2].restart();
    nodes.leader();
    assert!(nodes.all[2].log().contains("copied the store"));
    let sync = alice.on(&nodes.all[2]).sync(&Value::Null);
    assert_eq!(bodies(&sync["rooms"]["join"][&room]["timeline"]["events"]), ["meanwhile"]);
    nodes.end();
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_followers_backup_founds_a_new_cluster_and_no_store_with_data_of_its_own_is_replaced() {
    let postgres = Postgres::start();
    let mut nodes = Nodes::start(&postgres.url(), "");
    let alice = nodes.all[0].register("alice");
    let (room, file) = (alice.create_room(json!({})), upload(&alice, b"a picture"));
    alice.say(&room, "kept");
    alice.on(&nodes.all[1]).sync(&Value::Null);
    let backup = nodes.folder.path().join("backup").display().to_string();
    nodes.all[1].outcome(&format!("backup --to {backup}"));

    let mut restored = Nodes::named("cluster.test");
    let node = restored.add(&postgres.url(), "");
    node.outcome(&format!("restore --from {backup}"));
    assert!(node.refusal("serve").contains("is no part of, and the store is left as it is"));
    let refusal = Nodes::named("other.test").add(&postgres.url(), "").refusal("serve");
    assert!(refusal.contains("the database has a cluster of cluster.test"), "{refusal}");

    postgres.run("CREATE DATABASE second");
    let second = postgres.url().replace("/postgres", "/second");
    node.edit_config(|config| config["cluster"]["postgres"] = second.into());
    node.restart();
    restored.leader();
    let again = alice.on(&restored.all[0]);
    assert_eq!((bodies(&again.history(&room)), again.get(&file).bytes), (vec!["kept".to_owned()], b"a picture".into()));

    // The first cluster's log is lost.
    nodes.all.iter_mut().for_each(Daemon::kill);
    postgres.run("DROP TABLE weft_lease, weft_log, weft_nodes");
    let survivor = &mut nodes.all[1];
    assert!(survivor.refusal("cluster leave").contains("add --force"));
    survivor.outcome("cluster leave --force");
    survivor.restart();
    assert_eq!(bodies(&alice.on(survivor).history(&room)), ["kept"]);
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_node_keeps_what_a_restored_log_has_lost() {
    let (postgres, mut nodes) = (Postgres::start(), Nodes::named("cluster.test"));
    for _ in 0..2 {
        nodes.add(&postgres.url(), "").restart();
        nodes.leader();
    }
    let alice = nodes.all[0].register("alice");
    let room = alice.create_room(json!({}));
    nodes.all[1].stop();
    postgres.run("CREATE TABLE kept AS TABLE weft_lease");
    alice.say(&room, "lost by the log");
    nodes.all[0].stop();
    postgres.run(
        "DELETE FROM weft_lease; INSERT INTO weft_lease TABLE kept;
        DELETE FROM weft_log WHERE index > (SELECT last_index FROM kept)",
    );

    let [ahead, behind] = &mut nodes.all[..] else { unreachable!() };
    // The log is first shorter than the node's copy, and then has other entries in their places.
    for messages in [0, 20] {
        if messages > 0 {
            behind.restart();
            eventually("it leads", || behind.role(), Option::is_some);
            (0..messages).for_each(|_| drop(alice.on(behind).say(&room, "instead")));
        }
        ahead.restart();
        eventually("it says why", || ahead.log(), |log| log.contains("has entries that the log has lost"));
        assert_eq!(ahead.role(), None);
        ahead.stop();
    }
    ahead.outcome("cluster leave --force");
    ahead.edit_config(|config| drop(config.remove("cluster")));
    ahead.restart();
    assert_eq!(bodies(&alice.history(&room)), ["lost by the log"]);
}

#[test]
#[ignore = "run by `./x cluster-test`"]
fn a_node_stops_once_a_leader_has_a_newer_format() {
    let (postgres, mut nodes) = (Postgres::start(), Nodes::named("cluster.test"));
    nodes.add(&postgres.url(), "").restart();
    nodes.leader();
    postgres.run("UPDATE weft_lease SET format = format + 1, epoch = epoch + 1, holder = '127.0.0.1:1'");
    eventually("it says why", || nodes.all[0].log(), |log| log.contains("weft: the cluster has moved to format"));
}

#[test]
fn media_moves_into_its_directory_and_is_checked_there() {
    let mut daemon = Daemon::start();
    let alice = daemon.register("alice");
    let old = upload(&alice, b"old");
    daemon.stop();
    daemon.environment = vec![("WEFT__MEDIA__DIRECTORY", "data/store/media".to_owned())];
    assert!(daemon.refusal("serve").contains("must not be inside one another"));
    daemon.environment = vec![("WEFT__MEDIA__DIRECTORY", "elsewhere".to_owned())];
    daemon.restart();
    let new = upload(&alice, b"new");
    assert_eq!([alice.get(&old).bytes, alice.get(&new).bytes], [b"old", b"new"]);
    daemon.stop();
    let folders = fs::read_dir(daemon.path("elsewhere")).unwrap();
    assert_eq!(folders.map(|folder| fs::read_dir(folder.unwrap().path()).unwrap().count()).sum::<usize>(), 2);
    assert!(daemon.outcome("check").contains("2 media files"));

    // A folder that is not mounted is not taken for an empty one.
    fs::rename(daemon.path("elsewhere"), daemon.path("moved")).unwrap();
    fs::create_dir(daemon.path("elsewhere")).unwrap();
    for command in ["serve", "cluster leave --force"] {
        assert!(daemon.refusal(command).contains("the media is not there"), "{command}");
    }
    daemon.environment = vec![("WEFT__MEDIA__DIRECTORY", "moved".to_owned())];
    daemon.restart();
    assert_eq!(alice.get(&old).bytes, b"old");
}

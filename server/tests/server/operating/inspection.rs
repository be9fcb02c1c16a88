//! `weft room export` and `weft room explain`, on a room that a peer has forked.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use weft_event::Unverified;
use weft_store::version;

use crate::support::{Daemon, Peer, User};

#[track_caller]
fn run(daemon: &Daemon, command: &str) -> String {
    let output = daemon.command(&format!("room {command}")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn set(user: &User, room: &str, kind: &str, content: Value) -> String {
    user.put(&format!("/rooms/{room}/state/{kind}"), content).ok()["event_id"].as_str().unwrap().to_owned()
}

/// The oracle's state after the last event of a DAG file, all of whose events must verify by its keys.
fn final_state(file: &str) -> BTreeSet<String> {
    let dag: Value = serde_json::from_str(file).unwrap();
    let version = dag["room_version"].as_str().unwrap().parse().unwrap();
    let (rules, keys) =
        (version::rules(&version).unwrap(), serde_json::from_value(dag["server_keys"].clone()).unwrap());
    let (mut oracle, mut last) = (weft_oracle::Room::new(&version).unwrap(), None);
    for event in dag["events"].as_array().unwrap() {
        Unverified::parse(&serde_json::value::to_raw_value(event).unwrap(), &rules)
            .unwrap()
            .verify(&keys, &rules)
            .unwrap();
        last = Some(oracle.add(&serde_json::from_value(event.clone()).unwrap()).unwrap());
    }
    oracle.state_after(&last.unwrap()).unwrap().values().map(ToString::to_string).collect()
}

#[test]
fn a_forked_room_is_explained_and_exported_whether_or_not_the_daemon_runs() {
    let (mut daemon, peer) = (Daemon::start(), Peer::start());
    let alice = daemon.register("alice");
    let levels = json!({"users": {peer.user("bob"): 50}});
    let options = json!({"preset": "public_chat", "room_alias_name": "lobby", "power_level_content_override": levels});
    let id = alice.create_room(options);
    let mut room = peer.join(&daemon, &id, "bob");
    let join = room.join.clone();
    let topic = set(&alice, &id, "m.room.topic", json!({"topic": "ours"}));
    let early = json!({"type": "m.room.topic", "state_key": "", "content": {"topic": "theirs"}, "origin_server_ts": 1});
    let rival = room.event(&[&join], early);
    let name = room.event(&[&rival.id], json!({"type": "m.room.name", "state_key": "", "content": {"name": "Bob's"}}));
    let ban = set(&alice, &id, &format!("m.room.member/{}", room.user), json!({"membership": "ban"}));
    let carol = peer.join(&daemon, &id, "carol");
    let closing = json!({"type": "m.room.message", "sender": carol.user, "content": {"body": "a secret"}});
    let merge = room.event(&[&name.id, &carol.join], closing);
    room.push(&[&rival, &name, &merge]);
    alice.say(&id, "another secret");
    let state = alice.get(&format!("/rooms/{id}/state")).ok();
    let state =
        BTreeSet::from_iter(state.as_array().unwrap().iter().map(|event| event["event_id"].as_str().unwrap().into()));

    let alias = format!("#lobby:{}", daemon.name);
    let (live, explained) =
        (run(&daemon, &format!("export {alias}")), run(&daemon, &format!("explain {id} m.room.topic")));
    for part in [format!("holds {topic}"), format!("merge before {}", merge.id), format!("Lost: {}", rival.id)] {
        assert!(explained.contains(&part), "{part} is not in {explained}");
    }
    assert!(explained.contains("fails its auth check") && explained.contains(&format!("was {ban}")), "{explained}");
    let emptied = run(&daemon, &format!("explain {id} m.room.name"));
    assert!(emptied.contains("is empty") && emptied.contains(&format!("Lost: {}", name.id)), "{emptied}");
    let before = run(&daemon, &format!("explain {id} m.room.name --at {}", name.id));
    assert!(before.contains(&format!("holds {}", name.id)) && before.contains("No merge"), "{before}");

    let redacted = run(&daemon, &format!("export {id} --redact"));
    assert_eq!((live.matches("secret").count(), redacted.matches("secret").count()), (2, 0));
    assert_eq!((final_state(&live), final_state(&redacted)), (state.clone(), state));
    assert!(final_state(&run(&daemon, &format!("export {id} --until {}", name.id))).contains(&rival.id));

    daemon.kill();
    assert_eq!(run(&daemon, &format!("export {id}")), live);
    assert_eq!(run(&daemon, &format!("explain {id} m.room.topic")), explained);
    assert!(daemon.refusal("room export !nowhere:a.test").contains("no room !nowhere:a.test"));
    assert!(daemon.refusal(&format!("room explain {id} m.room.name --at $nothing")).contains("no event $nothing"));
}

#[test]
fn a_room_joined_from_afar_is_exported_once_its_history_is_here() {
    let (one, two) = (Daemon::start(), Daemon::start());
    let (alice, bob) = (one.register("alice"), two.register("bob"));
    let room = alice.create_room(json!({"preset": "public_chat", "topic": "Old"}));
    alice.say(&room, "before bob");
    alice.say(&room, "the join's parent, which comes with its state");
    bob.join(&room, &alice);
    assert!(two.refusal(&format!("room export {room}")).contains("history has a hole"));
    assert!(run(&two, &format!("explain {room} m.room.topic")).contains("Another server gave it"));
    bob.await_message(&room, "before bob");
    let [theirs, ours] = [&one, &two].map(|daemon| final_state(&run(daemon, &format!("export {room}"))));
    assert_eq!(ours, theirs);
}

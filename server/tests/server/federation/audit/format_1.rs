//! Repairing `fixtures/damaged`, a store that the release of format 1 damaged, with the rooms as their hosts had them.

use std::{fs, path::Path, process::Stdio};

use serde_json::{Value, json};

use super::{about, audit, join, reasons, state, text};
use crate::{
    federation::network::proxy::Proxy,
    operating::kept_store::copy,
    support::{Daemon, LinearRoom, Peer, User, bodies, eventually, now_ms},
};

const FOLDER: &str = "../fixtures/damaged";

fn publish_key(peer: &Peer, published: bool) {
    let signer = peer.signer.clone();
    peer.answer("/_matrix/key/v2/server", move |_| match published {
        true => (200, json!(signer.published(now_ms()).unwrap())),
        false => (404, json!({})),
    });
}

#[test]
#[ignore = "writes to the checkout, and needs the `weft` of format 1 as WEFT_BINARY"]
fn damage() {
    let (mut daemon, [host, carols, daves, typist]) = (Daemon::start(), [(); 4].map(|()| Peer::start()));
    assert_eq!(fs::read_to_string(daemon.path("data/FORMAT")).unwrap(), "1\n");
    let (bob, keyless, typo) = (daemon.register("bob"), LinearRoom::create(&host), LinearRoom::create(&typist));

    let levels = json!({"users": {host.user("alice"): 100, carols.user("carol"): 100}});
    keyless.set(&host, "alice", "m.room.power_levels", "", levels);
    keyless.join(&carols, "carol");
    keyless.set(&carols, "carol", "m.room.encryption", "", json!({"algorithm": "m.megolm.v1.aes-sha2"}));
    keyless.say(&host, "alice", "alice 1");
    keyless.say(&carols, "carol", "carol 1");
    keyless.say(&carols, "carol", "carol 2");
    keyless.join(&daves, "dave");
    keyless.say(&host, "alice", "alice 2");
    publish_key(&carols, false);
    publish_key(&daves, false);
    join(&bob, &keyless, &host);
    assert_eq!(bodies(&bob.history(&keyless.id)), ["alice 1", "alice 2"]);
    publish_key(&carols, true);
    daemon.restart();
    let later = [keyless.say(&carols, "carol", "carol 3"), keyless.say(&host, "alice", "alice 3")];
    host.push(&daemon, &later.each_ref(), &[]).ok();
    assert_eq!(bodies(&bob.history(&keyless.id)), ["alice 1", "alice 2", "alice 3"]);

    join(&bob, &typo, &typist);
    let levels = |users| typo.set(&typist, "alice", "m.room.power_levels", "", json!({"users": users}));
    let pushed = [
        typo.say(&typist, "alice", "before"),
        levels(json!({typist.user("alice"): 100, "@typo:example.org,": 50})),
        levels(json!({typist.user("alice"): 100})),
        typo.say(&typist, "alice", "after"),
        typo.set(&typist, "alice", "m.room.topic", "", json!({"topic": "after the typo"})),
    ];
    typist.push(&daemon, &pushed.each_ref(), &[]).ok();
    let own = bob.say(&typo.id, "anyone?");
    typist.await_received("pdus", |pdu| pdu["content"]["body"] == "anyone?");
    let answer = typo.say(&typist, "alice", "yes");
    assert!(answer.json["prev_events"].as_array().unwrap().contains(&json!(own)));
    typist.push(&daemon, &[&answer], &[]).ok();
    assert_eq!(bodies(&bob.history(&typo.id)), ["before", "anyone?"]);
    daemon.stop();

    copy(&daemon.path("data"), &Path::new(FOLDER).join("data"));
    let world = json!({
        "server_name": daemon.name,
        "peers": [host.name, carols.name, daves.name, typist.name],
        "rooms": [keyless.events(), typo.events()],
    });
    fs::write(Path::new(FOLDER).join("world.json"), format!("{world}\n")).unwrap();
}

struct World {
    daemon: Daemon,
    bob: User,
    peers: [Peer; 4],
    rooms: [LinearRoom; 2],
}

impl World {
    /// The ports in the servers' names may be anyone's now, so a proxy leads each name to its peer.
    fn start() -> Self {
        let world: Value = serde_json::from_slice(&fs::read(Path::new(FOLDER).join("world.json")).unwrap()).unwrap();
        let peers = [0, 1, 2, 3].map(|index| Peer::named(world["peers"][index].as_str()));
        let rooms = [(0, 0), (1, 3)].map(|(room, host)| {
            let events = world["rooms"][room].as_array().unwrap();
            LinearRoom::serve(&peers[host], events[0]["room_id"].as_str().unwrap(), events)
        });
        publish_key(&peers[2], false);
        let proxy = Proxy::leading(peers.iter().map(|peer| (peer.name.clone(), peer.port)).collect());
        let mut daemon =
            Daemon::prepare(&format!("server_name = {}\nproxy.https = '{}'", world["server_name"], proxy.url()));
        copy(&Path::new(FOLDER).join("data"), &daemon.path("data"));
        daemon.restart();
        Self { bob: daemon.log_in("bob"), daemon, peers, rooms }
    }
}

#[test]
fn state_that_was_left_out_of_a_join_comes_back_with_its_senders_messages() {
    let World { mut daemon, bob, peers: [host, carols, daves, _typist], rooms: [room, _] } = World::start();
    let (carol, dave, before) = (carols.user("carol"), daves.user("dave"), bob.sync(&Value::Null));
    let (code, report) = audit(&daemon, &room.id, "");
    let found = reasons(&report, &host);
    assert_eq!((code, found.as_array().unwrap().len()), (1, 3), "{report:#}");
    for (kind, key, reason) in [
        ("m.room.encryption", "", "lacking"),
        ("m.room.member", &*carol, "left_out"),
        ("m.room.member", &*dave, "lacking"),
    ] {
        assert!(found.as_array().unwrap().contains(&json!([kind, key, reason])), "{report:#}");
    }
    assert_eq!(bodies(&bob.history(&room.id)), ["alice 1", "alice 2", "alice 3"]);

    let (code, report) = audit(&daemon, &room.id, " --repair");
    assert_eq!((code, reasons(&report, &host)), (1, json!([["m.room.member", dave, "awaits_key"]])), "{report:#}");
    assert_eq!((&report["repair"]["accepted"], &report["repair"]["changed"]), (&json!(1), &json!(2)), "{report:#}");
    assert!(text(&daemon, &room.id).contains(&format!("Their event waits for a key of {}.", daves.name)));
    assert_eq!(bodies(&bob.history(&room.id)), ["alice 1", "carol 1", "carol 2", "alice 2", "alice 3", "carol 3"]);
    let news = bob.sync(&before)["rooms"]["join"][&room.id].to_string();
    assert!(news.contains("m.room.encryption") && news.contains("carol 3"), "{news}");
    carols.push(&daemon, &[&room.say(&carols, "carol", "carol 4")], &[]).ok();
    bob.await_message(&room.id, "carol 4");
    bob.say(&room.id, "hello carol");
    carols.await_received("pdus", |pdu| pdu["content"]["body"] == "hello carol");
    host.await_received("pdus", |pdu| pdu["content"]["body"] == "hello carol");

    // The last member needs no second repair, but only a sign of life from his server.
    publish_key(&daves, true);
    daemon.restart();
    eventually(
        "the state is whole",
        || (daves.push(&daemon, &[], &[]), state(&bob, &room.id)).1,
        |ours| *ours == room.state(),
    );
    assert_eq!(audit(&daemon, &room.id, "").0, 0);
    daemon.stop();
    daemon.outcome("check");
}

#[test]
fn power_levels_with_a_mistyped_user_are_accepted_with_all_that_followed() {
    let World { mut daemon, bob, peers, rooms: [_, room] } = World::start();
    let (host, typo) =
        (&peers[3], room.events().into_iter().find(|event| event.to_string().contains("@typo")).unwrap());
    let unsent = room.say(host, "alice", "never pushed");
    let (code, report) = audit(&daemon, &room.id, "");
    let expected =
        json!([["m.room.power_levels", "", "rejected"], ["m.room.topic", "", "rejected"], [null, null, "lacking"]]);
    assert_eq!((code, reasons(&report, host)), (1, expected), "{report:#}");
    let differences = &about(&report, host)["differences"];
    assert_eq!(
        (&differences[1]["cause"], &differences[1]["rule"]),
        (&json!(host.sign_unchecked("10", typo).id), &Value::Null)
    );
    assert_eq!(differences[2]["theirs"], unsent.id);
    assert!(text(&daemon, &room.id).contains("which we rejected, but no rule forbids it now"));

    let (code, report) = audit(&daemon, &room.id, " --repair");
    assert_eq!((code, &report["repair"]), (0, &json!({"fetched": 1, "accepted": 5, "changed": 2})), "{report:#}");
    assert_eq!(state(&bob, &room.id), room.state());
    assert_eq!(bodies(&bob.history(&room.id)), ["before", "anyone?", "after", "yes", "never pushed"]);
    assert_eq!(audit(&daemon, &room.id, " --repair").1["repair"], json!({"fetched": 0, "accepted": 0, "changed": 0}));
    bob.say(&room.id, "back");
    let sent = host.await_received("pdus", |pdu| pdu["content"]["body"] == "back");
    assert_eq!(sent["prev_events"], json!([unsent.id]));
    daemon.stop();
    daemon.outcome("check");
}

#[test]
fn a_repair_of_a_long_history_is_finished_after_a_crash() {
    let World { mut daemon, bob, peers, rooms: [_, room] } = World::start();
    let (host, said) = (&peers[3], Vec::from_iter((0..2100).map(|number| number.to_string())));
    for batch in said.chunks(50) {
        let events = Vec::from_iter(batch.iter().map(|body| room.say(host, "alice", body)));
        host.push(&daemon, &Vec::from_iter(&events), &[]).ok();
    }
    let latest = |bob: &User| bodies(&bob.get(&format!("/rooms/{}/messages?dir=b&limit=1", room.id)).ok()["chunk"]);
    assert_eq!(latest(&bob), ["anyone?"]);
    let mut repair = daemon.command(&format!("room audit {} --repair", room.id)).stderr(Stdio::null()).spawn().unwrap();
    eventually("the repair has begun", || latest(&bob), |latest| *latest != ["anyone?"]);
    daemon.restart();
    repair.wait().unwrap();
    for goal in [500, 1000, 1500, 2099] {
        let reached = || latest(&bob).pop().and_then(|body| body.parse::<u32>().ok());
        eventually("the repair goes on", reached, |reached| *reached >= Some(goal));
    }
    assert_eq!(bodies(&bob.history(&room.id))[4..], said);
    assert_eq!(audit(&daemon, &room.id, "").0, 0);
    daemon.stop();
    daemon.outcome("check");
}

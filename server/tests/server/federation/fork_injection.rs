//! Forks pushed through `/send`: each must take the right merge path, and every reader must end at the oracle's state.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::{Daemon, Event, Peer, PeerRoom, User, encoded, eventually, free_port, now_ms, request, strings};

const WINDOW: usize = 8;
const SEND: &str = "/_matrix/federation/v1/send/";

/// A room of Alice's, in which the peer's Bob is an admin and the local Dave a moderator.
struct Stage<'a> {
    daemon: &'a Daemon,
    peer: &'a Peer,
    metrics: &'a str,
    room: PeerRoom<'a>,
    alice: User,
    dave: User,
    /// The last event before the fork.
    base: String,
    /// The merge counters before the fork.
    counted: BTreeMap<&'static str, u64>,
    /// Alice's last sync, and the state that folding all of her syncs gives.
    synced: Value,
    folded: BTreeMap<(String, String), String>,
}

enum Local {
    Alice,
    Dave,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

/// Plays `scene` in a room of each version of state resolution. The room has a topic from the start, and no name.
fn on_stage(scene: impl Fn(&mut Stage<'_>)) {
    let address = format!("127.0.0.1:{}", free_port());
    let daemon = Daemon::with(&format!("metrics.address = '{address}'\nrooms.max_fork_window = {WINDOW}"));
    let (peer, metrics) = (Peer::start(), format!("http://{address}/metrics"));
    let (alice, dave) = (daemon.register("alice"), daemon.register("dave"));
    for version in ["11", "12"] {
        let mut users = json!({peer.user("bob"): 100, &dave.id: 50});
        if version == "11" {
            users[&alice.id] = json!(100);
        }
        let id = alice.create_room(json!({
            "room_version": version,
            "preset": "public_chat",
            "topic": "at first",
            "power_level_content_override": {"users": users},
        }));
        dave.join(&id, &alice);
        let room = peer.join(&daemon, &id, "bob");
        let mut stage = Stage {
            daemon: &daemon,
            peer: &peer,
            metrics: &metrics,
            room,
            base: alice.say(&id, "before the fork"),
            alice: alice.clone(),
            dave: dave.clone(),
            counted: BTreeMap::new(),
            synced: Value::Null,
            folded: BTreeMap::new(),
        };
        stage.counted = stage.counters();
        stage.sync();
        scene(&mut stage);
    }
}

impl Stage<'_> {
    fn counters(&self) -> BTreeMap<&'static str, u64> {
        let page = String::from_utf8(request("GET", self.metrics, &[], &[]).unwrap().bytes).unwrap();
        let count = |case: &str| {
            let series = format!("weft_fork_merges_total{{case=\"{case}\"}} ");
            page.lines().find_map(|line| line.strip_prefix(&series)).unwrap().parse().unwrap()
        };
        ["1", "2", "3", "overflow"].map(|case| (case, count(case))).into()
    }

    fn sync(&mut self) {
        self.synced = self.alice.sync(&self.synced);
        let room = &self.synced["rooms"]["join"][&self.room.id];
        let events = ["state", "timeline"].into_iter().filter_map(|part| room[part]["events"].as_array()).flatten();
        for event in events.filter(|event| event["state_key"].is_string()) {
            self.folded.insert((text(&event["type"]), text(&event["state_key"])), text(&event["event_id"]));
        }
    }

    /// Sets `m.room.FIELD` on the daemon's branch, and lets Alice's client see that.
    fn set_here(&mut self, by: Local, field: &str, value: &str) -> String {
        let (user, path) =
            (if let Local::Dave = by { &self.dave } else { &self.alice }, format!("/rooms/{}/state", self.room.id));
        let id = text(&user.put(&format!("{path}/m.room.{field}"), json!({field: value})).ok()["event_id"]);
        self.sync();
        id
    }

    /// Bob's `m.room.FIELD` on the peer's branch, on a clock that is `skew_ms` ahead.
    fn set_there(&mut self, parent: &str, field: &str, value: &str, skew_ms: i64) -> Event {
        let (kind, ts) = (format!("m.room.{field}"), now_ms().saturating_add_signed(skew_ms));
        self.room
            .event(&[parent], json!({"type": kind, "state_key": "", "content": {field: value}, "origin_server_ts": ts}))
    }

    fn shows(&self, field: &str) -> Value {
        self.alice.get(&format!("/rooms/{}/state/m.room.{field}", self.room.id)).ok()[field].take()
    }

    /// The fork with these `tips` was merged by `case` alone, and all readers agree with the oracle. Gives the local
    /// event that closed the fork.
    #[track_caller]
    fn merged(&mut self, tips: [&str; 2], case: &str) -> String {
        let (id, version) = (self.room.id.clone(), self.room.version.clone());
        let oracle: BTreeSet<String> = self.room.state(&tips).values().map(ToString::to_string).collect();
        let state = self.alice.get(&format!("/rooms/{id}/state")).ok();
        let state: BTreeSet<_> = state.as_array().unwrap().iter().map(|event| text(&event["event_id"])).collect();
        assert_eq!(state, oracle, "the client's /state, in version {version}");
        self.sync();
        let folded: BTreeSet<_> = self.folded.values().cloned().collect();
        assert_eq!(folded, oracle, "the fold of /sync, in version {version}, whose last was {:#}", self.synced);

        let merge = self.alice.say(&id, "after the fork");
        assert_eq!(strings(&self.room.learn(&merge)["prev_events"]), tips.map(str::to_owned).into());
        let at = format!("{}?event_id={}", encoded(&id), encoded(&merge));
        assert_eq!(strings(&self.peer.get(self.daemon, &format!("/v1/state_ids/{at}")).ok()["pdu_ids"]), oracle);
        let pdus = self.peer.get(self.daemon, &format!("/v1/state/{at}")).ok()["pdus"].take();
        let sorted = |pdus: Vec<Value>| pdus.iter().map(Value::to_string).collect::<BTreeSet<_>>();
        let wanted = oracle.iter().map(|id| self.room.learn(id)).collect();
        assert_eq!(sorted(pdus.as_array().unwrap().clone()), sorted(wanted));
        self.sync();
        assert_eq!(self.folded.values().cloned().collect::<BTreeSet<_>>(), oracle);

        let now = self.counters();
        let taken = Vec::from_iter(now.keys().copied().filter(|case| now[case] > self.counted[case]));
        assert_eq!(taken, [case], "in version {version}, the counters went from {:?} to {now:?}", self.counted);
        merge
    }
}

#[test]
fn a_message_on_a_stale_head_merges_with_no_work() {
    on_stage(|stage| {
        let here = stage.alice.say(&stage.room.id, "here");
        let there = stage.room.message(&[&stage.base], "there");
        stage.room.push(&[&there]);
        stage.merged([&here, &there.id], "1");
    });
}

#[test]
fn one_slot_on_a_stale_head_merges_without_the_resolver_whether_it_was_set_before_or_not() {
    for field in ["topic", "name"] {
        on_stage(|stage| {
            let here = stage.alice.say(&stage.room.id, "here");
            let there = stage.set_there(&stage.base.clone(), field, "there", 0);
            stage.room.push(&[&there]);
            stage.merged([&here, &there.id], "2");
            assert_eq!(stage.shows(field), "there");
        });
    }
}

#[test]
fn several_disjoint_slots_merge_without_the_resolver() {
    on_stage(|stage| {
        stage.set_here(Local::Alice, "topic", "here");
        let here = stage.set_here(Local::Dave, "mood", "calm");
        let name = stage.set_there(&stage.base.clone(), "name", "there", 0);
        let there = stage.set_there(&name.id, "colour", "blue", 0);
        stage.room.push(&[&name, &there]);
        stage.merged([&here, &there.id], "2");
        assert_eq!(
            ["topic", "mood", "name", "colour"].map(|field| stage.shows(field)),
            ["here", "calm", "there", "blue"]
        );
    });
}

#[test]
fn two_joins_at_once_merge_without_the_resolver() {
    on_stage(|stage| {
        let erin = stage.daemon.register(&format!("erin{}", stage.room.version));
        erin.join(&stage.room.id, &stage.alice);
        let here = text(&erin.history(&stage.room.id).as_array().unwrap().last().unwrap()["event_id"]);
        let carol = stage.peer.user("carol");
        let join =
            json!({"type": "m.room.member", "sender": carol, "state_key": carol, "content": {"membership": "join"}});
        let there = stage.room.event(&[&stage.base], join);
        stage.room.push(&[&there]);
        stage.merged([&here, &there.id], "2");
        assert_eq!(stage.folded.values().filter(|id| [&here, &there.id].contains(id)).count(), 2);
    });
}

#[test]
fn a_ban_voids_disjoint_state_that_clients_have_seen() {
    on_stage(|stage| {
        let here = stage.set_here(Local::Dave, "topic", "by Dave");
        let ban = json!({"type": "m.room.member", "state_key": stage.dave.id, "content": {"membership": "ban"}});
        let there = stage.room.event(&[&stage.base], ban);
        stage.room.push(&[&there]);
        stage.merged([&here, &there.id], "3");
        assert_eq!(stage.shows("topic"), "at first");
    });
}

#[test]
fn a_real_conflict_goes_to_the_later_clock_whichever_side_arrives_last() {
    for (skew_ms, winner) in [(60_000, "there"), (-60_000, "here")] {
        on_stage(|stage| {
            let here = stage.set_here(Local::Alice, "topic", "here");
            let there = stage.set_there(&stage.base.clone(), "topic", "there", skew_ms);
            stage.room.push(&[&there]);
            stage.merged([&here, &there.id], "3");
            assert_eq!(stage.shows("topic"), winner);
        });
    }
}

#[test]
fn after_a_partition_heals_the_next_local_event_names_both_tips_and_reaches_the_peer() {
    on_stage(|stage| {
        let (peer, id) = (stage.peer, stage.room.id.clone());
        peer.answer(SEND, |_| (503, json!({"errcode": "M_UNKNOWN", "error": "Cut off."})));
        let before_the_cut = peer.heard(SEND).len();
        stage.set_here(Local::Alice, "topic", "here");
        eventually("the daemon meets the cut", || peer.heard(SEND).len(), |tries| *tries > before_the_cut);
        let here = stage.alice.say(&id, "anyone?");
        let name = stage.set_there(&stage.base.clone(), "name", "there", 0);
        let there = stage.room.message(&[&name.id], "hello?");

        // As a real server does after an outage, the peer pushes only its tip.
        peer.answer(SEND, |_| (200, json!({"pdus": {}})));
        peer.answer("/_matrix/federation/v1/get_missing_events", move |_| (200, json!({"events": [name.json]})));
        stage.room.push(&[&there]);
        let merge = stage.merged([&here, &there.id], "2");
        assert_eq!([stage.shows("topic"), stage.shows("name")], ["here", "there"]);
        let merge = stage.room.learn(&merge);
        peer.await_received("pdus", |pdu| pdu["hashes"] == merge["hashes"]);
    });
}

#[test]
fn a_fork_deeper_than_the_window_overflows_and_leaves_the_room_writable() {
    on_stage(|stage| {
        let mut here = String::new();
        for step in 0..2 * WINDOW {
            stage.set_here(Local::Alice, &format!("slot{step}"), "set");
            here = stage.set_here(Local::Alice, "topic", &format!("step {step}"));
        }
        let there = stage.set_there(&stage.base.clone(), "topic", "there", 60_000);
        stage.room.push(&[&there]);
        stage.merged([&here, &there.id], "overflow");
        assert_eq!(stage.shows("topic"), "there");
        assert!(stage.daemon.log().contains("max_fork_window"), "{}", stage.daemon.log());
    });
}

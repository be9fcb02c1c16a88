//! Clients that fold their syncs end at `/state`, and their timelines at `/messages`, whatever merges do.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{filter, items, pair, set_state, sliding::Slider, sync_with};
use crate::support::{Daemon, Event, Peer, User, now_ms};

type State = BTreeMap<String, Value>;

fn apply(state: &mut State, events: &Value) {
    for event in items(events).filter(|event| event["state_key"].is_string()) {
        let slot = format!("{} {}", event["type"], event["state_key"]);
        if event["unsigned"]["weft.vacated"] == true {
            assert_eq!(event["content"], json!({}));
            state.remove(&slot);
        } else {
            state.insert(slot, event["event_id"].clone());
        }
    }
}

#[derive(Clone, Copy, Debug)]
enum Way {
    Before,
    After,
    Sliding,
}

struct Client<'a> {
    way: Way,
    limit: usize,
    slider: Slider<'a>,
    since: Value,
    state: State,
    timeline: Vec<Value>,
}

impl Client<'_> {
    fn catch_up(&mut self, user: &User, room: &str) {
        let mut timeline = if let Way::Sliding = self.way {
            let subscription = json!({"required_state": [["*", "*"]], "timeline_limit": self.limit});
            let mut got = self.slider.next(json!({"room_subscriptions": {room: subscription}}))["rooms"][room].take();
            apply(&mut self.state, &got["required_state"]);
            json!({"events": got["timeline"].take(), "limited": got["limited"], "prev_batch": got["prev_batch"]})
        } else {
            let (limit, after) =
                (filter(json!({"room": {"timeline": {"limit": self.limit}}})), matches!(self.way, Way::After));
            self.since = sync_with(user, &self.since, &format!("{limit}&use_state_after={after}"));
            let got = &self.since["rooms"]["join"][room];
            let sections: &[&str] = if after { &["state_after"] } else { &["state", "timeline"] };
            sections.iter().for_each(|section| apply(&mut self.state, &got[*section]["events"]));
            got["timeline"].clone()
        };
        if timeline["limited"] == true {
            let from = timeline["prev_batch"].take();
            let page =
                user.get(&format!("/rooms/{room}/messages?dir=b&limit=100&from={}", from.as_str().unwrap())).ok();
            let gap = items(&page["chunk"]).map(|event| event["event_id"].clone());
            let gap: Vec<_> = gap.take_while(|id| self.timeline.last() != Some(id)).collect();
            self.timeline.extend(gap.into_iter().rev());
        }
        self.timeline.extend(items(&timeline["events"]).map(|event| event["event_id"].clone()));

        let mut state = State::new();
        apply(&mut state, &user.get(&format!("/rooms/{room}/state")).ok());
        assert_eq!(self.state, state, "{:?} with a limit of {}", self.way, self.limit);
        let history: Vec<_> = items(&user.history(room)).map(|event| event["event_id"].clone()).collect();
        assert_eq!(self.timeline, history, "{:?} with a limit of {}", self.way, self.limit);
    }
}

#[test]
fn a_merge_that_takes_state_back_reaches_every_kind_of_client() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, bob, id) = pair(&daemon, &daemon);
    let mut room = peer.join(&daemon, &id, "carol");
    let mut levels = alice.get(&format!("/rooms/{id}/state/m.room.power_levels")).ok();
    (levels["users"][&room.user], levels["users"][&bob.id]) = (json!(100), json!(50));
    set_state(&alice, &id, "m.room.power_levels", levels.clone());
    let fork = set_state(&alice, &id, "m.room.name", json!({"name": "Old"}));

    // The first of each pair syncs at every step, and the second only before and after them all.
    let mut clients = Vec::new();
    for (way, limit) in
        [Way::Before, Way::After, Way::Sliding].into_iter().flat_map(|way| [1, 20].map(|limit| (way, limit)))
    {
        clients.push([0, 1].map(|lag| {
            let slider = Slider::new(&alice, &format!("{limit} {lag}"));
            let mut client =
                Client { way, limit, slider, since: Value::Null, state: State::new(), timeline: Vec::new() };
            client.catch_up(&alice, &id);
            client
        }));
    }
    let mut step = || clients.iter_mut().for_each(|[eager, _]| eager.catch_up(&alice, &id));
    set_state(&bob, &id, "m.room.name", json!({"name": "New"}));
    set_state(&bob, &id, "m.room.topic", json!({"topic": "Never set before"}));
    step();
    levels["users"][&bob.id] = json!(0);
    let demotion = room.event(&[&fork], json!({"type": "m.room.power_levels", "state_key": "", "content": levels}));
    room.push(&[&demotion]);
    assert_eq!(alice.get(&format!("/rooms/{id}/state/m.room.name")).ok()["name"], "Old");
    alice.get(&format!("/rooms/{id}/state/m.room.topic")).refused(404, "M_NOT_FOUND");
    step();
    // This one loses as it arrives, since it claims to be older than the name that holds.
    let late = json!({"type": "m.room.name", "state_key": "", "content": {"name": "Late"}, "origin_server_ts": 1});
    let newer =
        room.event(&[&demotion.id], json!({"type": "m.room.name", "state_key": "", "content": {"name": "Won"}}));
    let late = room.event(&[&demotion.id], late);
    room.push(&[&newer, &late]);
    step();
    alice.say(&id, "merged");
    clients.iter_mut().flatten().for_each(|client| client.catch_up(&alice, &id));
    assert_eq!(alice.get(&format!("/rooms/{id}/state/m.room.name")).ok()["name"], "Won");
}

#[test]
fn renames_within_one_millisecond_all_stay_in_the_timeline_and_the_one_that_holds_comes_last() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, _, id) = pair(&daemon, &daemon);
    let mut room = peer.join(&daemon, &id, "carol");
    let (mut tip, ts, mut renames) = (alice.say(&id, "before the fork"), now_ms() + 1, Vec::new());
    alice.say(&id, "on the other branch");
    // A merge keeps the greatest ID, so this goes on until that is not the last.
    while renames.iter().map(|rename: &Event| &rename.id).max().is_none_or(|greatest| *greatest == tip) {
        let content = json!({"membership": "join", "displayname": renames.len().to_string()});
        let rename =
            json!({"type": "m.room.member", "state_key": room.user, "content": content, "origin_server_ts": ts});
        renames.push(room.event(&[&tip], rename));
        tip = renames.last().unwrap().id.clone();
    }
    let since = alice.sync(&Value::Null);
    room.push(&Vec::from_iter(&renames));

    let timeline = alice.sync(&since)["rooms"]["join"][&id]["timeline"].take();
    let shown = Vec::from_iter(items(&timeline["events"]).map(|event| event["content"].clone()));
    assert_eq!((shown.len(), &timeline["limited"]), (renames.len(), &json!(false)));
    assert_eq!(shown.last(), Some(&alice.get(&format!("/rooms/{id}/state/m.room.member/{}", room.user)).ok()));
}

#[test]
fn a_first_timeline_does_not_open_with_state_that_came_late_from_an_old_fork() {
    let (daemon, peer) = (Daemon::start(), Peer::start());
    let (alice, _, id) = pair(&daemon, &daemon);
    let mut room = peer.join(&daemon, &id, "carol");
    let fork = alice.say(&id, "before the fork");
    for body in ["one", "two"] {
        alice.say(&id, body);
    }
    let content = json!({"membership": "join", "displayname": "Late"});
    let late = room.event(&[&fork], json!({"type": "m.room.member", "state_key": room.user, "content": content}));
    room.push(&[&late]);
    alice.say(&id, "merged");
    for (limit, section) in [(2, "state"), (3, "timeline")] {
        let answer = sync_with(&alice, &Value::Null, &filter(json!({"room": {"timeline": {"limit": limit}}})));
        let has = |name: &&str| {
            items(&answer["rooms"]["join"][&id][name]["events"]).any(|event| event["event_id"] == late.id)
        };
        assert_eq!(Vec::from_iter(["state", "timeline"].into_iter().filter(has)), [section]);
    }
}

//! Each user's client: it syncs all the time, and folds the answers as a real one does.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use http::Method;
use serde_json::{Map, Value, json};

use super::{Stage, device_keys};
use crate::{
    check::{self, Slots, slot_of},
    cluster::{Reply, encoded, items, text},
    journal::now,
    plan::{Person, Role},
};

/// Longer than the checkers wait, so that a poll that is not woken shows.
const POLL_MS: u64 = 300_000;
const RETRY: Duration = Duration::from_secs(1);
const SLIDING: &str = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";

/// All that one client was told.
#[derive(Default)]
pub struct Seen {
    /// The rooms that it believes it has joined.
    pub rooms: BTreeMap<String, Folded>,
    /// By room, each event that it was shown.
    pub sights: BTreeMap<String, BTreeSet<(String, Sight)>>,
    /// By room, each state that it was given to believe.
    pub answers: BTreeMap<String, Vec<SyncAnswer>>,
    /// The serial numbers of to-device messages, as they came.
    pub letters: Vec<u64>,
    /// The devices of the users that it tracks.
    pub devices: BTreeMap<String, Vec<String>>,
    /// The tracked users whose devices it must ask for again.
    stale: BTreeSet<String>,
    /// Where the sync goes on from, and for sliding sync where its to-device messages do.
    tokens: [Option<String>; 2],
}

/// A room's state, as a client had it after one answer.
pub struct SyncAnswer {
    /// The kind of request.
    pub how: String,
    pub at: Duration,
    pub state: Slots,
    /// The events that came with it.
    pub timeline: Vec<String>,
    /// Whether it is meant to hold every membership, and whether all other state.
    pub has_members: bool,
    pub has_the_rest: bool,
    /// Whether it was folded into the last one that was got in the same way.
    pub follows: bool,
}

/// How an event was shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Sight {
    pub as_state: bool,
    /// In a room that the same answer said the user is in.
    pub while_joined: bool,
}

impl Sight {
    pub const TIMELINE: Self = Self { as_state: false, while_joined: false };
    pub const STATE: Self = Self { as_state: true, while_joined: false };
}

#[derive(Clone, Default)]
pub struct Folded {
    pub state: Slots,
    /// Stretches of the timeline that the server said have no gap, each with the token for what comes before it.
    pub stretches: Vec<(Option<String>, Vec<String>)>,
    /// The events of those that came before the room's members did. They hold only until the next gap.
    pub provisional: BTreeSet<String>,
    /// The events of those that came with no content.
    blank: BTreeSet<String>,
}

impl Folded {
    fn add_state<'a>(&mut self, events: impl Iterator<Item = &'a Value>) {
        for (event, (slot, id)) in events.filter_map(|event| Some((event, slot_of(event)?))) {
            // This is how Weft says that a merge has emptied a slot.
            if event["unsigned"]["weft.vacated"] == true {
                self.state.remove(&slot)
            } else {
                self.state.insert(slot, id)
            };
        }
    }

    fn add_timeline(&mut self, events: &[Value], limited: bool, prev_batch: &Value) {
        if limited || self.stretches.is_empty() {
            self.stretches.push((text(prev_batch).ok(), Vec::new()));
        }
        for (event, id) in events.iter().filter_map(|event| Some((event, check::sync::fixed_id(event)?))) {
            // An event comes again if it has got its content back, and then keeps its place.
            if entries(&event["content"]).next().is_none() {
                self.blank.insert(id.clone());
            } else if self.blank.remove(&id) {
                continue;
            }
            self.stretches.last_mut().into_iter().for_each(|(_, ids)| ids.push(id.clone()));
        }
    }

    /// Call this between the folding of an answer's state and that of its timeline.
    fn answer(&self, how: &str, events: &[Value], has_members: bool) -> SyncAnswer {
        SyncAnswer {
            how: how.to_owned(),
            at: now(),
            state: self.state.clone(),
            timeline: events.iter().filter_map(|event| text(&event["event_id"]).ok()).collect(),
            has_members,
            has_the_rest: true,
            follows: !self.stretches.is_empty(),
        }
    }
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flat_map(Map::iter)
}

impl Stage {
    /// Notes that `person` was shown `events`, for the checkers.
    pub fn witness(&self, person: Person, room: &str, events: &[Value], sight: Sight) {
        let mut seen = self.seen[&person].borrow_mut();
        let sights = seen.sights.entry(room.to_owned()).or_default();
        for event in events {
            check::privacy::of_event(&self.cluster.journal, person, event);
            sights.extend(text(&event["event_id"]).map(|id| (id, sight)));
        }
    }

    pub fn slides(&self, person: Person) -> bool {
        self.world.sliding_sync && (person.server + person.role as usize) % 2 == 1
    }

    pub fn is_lazy(&self, person: Person) -> bool {
        self.world.lazy_members && person.role == Role::Carol && !self.slides(person)
    }

    pub(super) async fn watch(self: Rc<Self>, person: Person) {
        if person.role == Role::Admin && person.server < self.world.homes {
            self.seen[&person].borrow_mut().stale =
                (0..self.world.homes).map(|home| Person::admin(home).id()).collect();
        }
        while !self.cluster.is_dead(person.server) {
            let synced = if self.slides(person) { self.slide(person).await } else { self.sync(person).await };
            self.refresh_devices(person).await;
            let gap = Duration::from_millis(if self.calm.get() { 0 } else { self.world.sync_gap_ms });
            self.cluster.sleep(if synced.is_ok() { gap } else { RETRY }).await;
        }
    }

    /// A client that has devices left to ask for does not wait long.
    fn poll_ms(&self, person: Person) -> u64 {
        if self.seen[&person].borrow().stale.is_empty() { POLL_MS } else { 1000 }
    }

    async fn sync(&self, person: Person) -> anyhow::Result<()> {
        let (limit, lazy) = (self.world.timeline_limit, self.is_lazy(person));
        let filter = json!({"room": {"timeline": {"limit": limit}, "state": {"lazy_load_members": lazy}}}).to_string();
        let since = self.seen[&person].borrow().tokens[0]
            .iter()
            .map(|token| format!("&since={}", encoded(token)))
            .collect::<String>();
        let path = format!("/sync?timeout={}&filter={}{since}", self.poll_ms(person), encoded(&filter));
        let answer = self.cluster.client.get(&self.users[&person], &path).await?;
        for (section, rooms) in entries(&answer["rooms"]) {
            for (id, room) in entries(rooms) {
                let (state, timeline) = (items(&room["state"]["events"]), &room["timeline"]);
                let (events, while_joined) = (items(&timeline["events"]), section == "join");
                self.witness(person, id, state, Sight { as_state: true, while_joined });
                self.witness(person, id, events, Sight { as_state: false, while_joined });
                let Seen { rooms, answers, .. } = &mut *self.seen[&person].borrow_mut();
                if !while_joined {
                    rooms.remove(id);
                    continue;
                }
                let (folded, limited) = (rooms.entry(id.clone()).or_default(), timeline["limited"] == true);
                self.cluster.journal.mark("limited_sync", (limited && !folded.stretches.is_empty()).into());
                let partial = room["summary"]["m.joined_member_count"].is_null();
                self.cluster.journal.mark("partial_sync", partial.into());
                folded.provisional.extend(events.iter().filter(|_| partial).filter_map(check::sync::fixed_id));
                // Once a room has all its members again, a client that was not shown it meanwhile gets it afresh.
                if limited && !lazy && state.iter().any(|event| event["type"] == "m.room.create") {
                    folded.stretches.clear();
                }
                folded.add_state(state.iter().chain(events));
                answers.entry(id.clone()).or_default().push(folded.answer("/sync", events, !lazy));
                folded.add_timeline(events, limited, &timeline["prev_batch"]);
            }
        }
        self.fold_devices(person, &answer["to_device"], &answer["device_lists"]);
        self.seen[&person].borrow_mut().tokens[0] = Some(text(&answer["next_batch"])?);
        Ok(())
    }

    async fn slide(&self, person: Person) -> anyhow::Result<()> {
        let [pos, letters] = self.seen[&person].borrow().tokens.clone();
        let list =
            json!({"ranges": [[0, 99]], "timeline_limit": self.world.timeline_limit, "required_state": [["*", "*"]]});
        let extensions = json!({"to_device": {"enabled": true, "since": letters}, "e2ee": {"enabled": true}});
        let pos = pos.iter().map(|pos| format!("&pos={}", encoded(pos))).collect::<String>();
        let path = format!("{SLIDING}?timeout={}{pos}", self.poll_ms(person));
        let body = json!({"lists": {"all": list}, "extensions": extensions});
        let answer = match self.cluster.client.call(&self.users[&person], Method::POST, &path, &body).await? {
            Reply { body, .. } if body["errcode"] == "M_UNKNOWN_POS" => {
                let seen = &mut *self.seen[&person].borrow_mut();
                (seen.tokens[0], seen.rooms) = Default::default();
                seen.stale.extend(seen.devices.keys().cloned());
                return Ok(());
            }
            reply => reply.ok()?,
        };
        for (id, room) in entries(&answer["rooms"]) {
            let (state, events) = (items(&room["required_state"]), items(&room["timeline"]));
            self.witness(person, id, state, Sight::STATE);
            self.witness(person, id, events, Sight::TIMELINE);
            let Seen { rooms, answers, .. } = &mut *self.seen[&person].borrow_mut();
            let own = state.iter().find(|event| event["type"] == "m.room.member" && event["state_key"] == person.id());
            // An update that says nothing of the user's membership leaves it as it was.
            let was_outside = room["initial"] != true && !rooms.contains_key(id);
            let outside = own.map_or(was_outside, |own| own["content"]["membership"] != "join")
                || room["invite_state"].is_array();
            if outside || room["initial"] == true {
                rooms.remove(id);
            }
            if !outside {
                let folded = rooms.entry(id.clone()).or_default();
                folded.add_state(state.iter());
                answers.entry(id.clone()).or_default().push(folded.answer("sliding sync", events, true));
                folded.add_timeline(events, room["limited"] == true, &room["prev_batch"]);
            }
        }
        self.cluster.journal.mark("sliding_sync", 1);
        let extensions = &answer["extensions"];
        self.fold_devices(person, &extensions["to_device"], &extensions["e2ee"]["device_lists"]);
        let letters = text(&extensions["to_device"]["next_batch"]).ok().or(letters);
        self.seen[&person].borrow_mut().tokens = [Some(text(&answer["pos"])?), letters];
        Ok(())
    }

    fn fold_devices(&self, person: Person, to_device: &Value, lists: &Value) {
        let seen = &mut *self.seen[&person].borrow_mut();
        seen.letters.extend(items(&to_device["events"]).iter().filter_map(|event| event["content"]["serial"].as_u64()));
        let changed = items(&lists["changed"]).iter().filter_map(|user| text(user).ok());
        seen.stale.extend(changed.filter(|user| seen.devices.contains_key(user)));
    }

    async fn refresh_devices(&self, person: Person) {
        let wanted: Map<_, _> = self.seen[&person].borrow().stale.iter().map(|id| (id.clone(), json!([]))).collect();
        // A first sync names no changes, so what was asked for before it could go stale unnoticed.
        if wanted.is_empty() || self.seen[&person].borrow().tokens[0].is_none() {
            return;
        }
        let query = json!({"device_keys": wanted});
        let Ok(answer) = self.cluster.client.post(&self.users[&person], "/keys/query", &query).await else { return };
        let seen = &mut *self.seen[&person].borrow_mut();
        for (user, devices) in wanted.keys().filter_map(|user| Some((user, device_keys(&answer, user)?))) {
            seen.stale.remove(user);
            seen.devices.insert(user.clone(), devices);
        }
    }
}

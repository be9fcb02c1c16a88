//! A client that syncs, and folds the answers as a real one does.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use http::Method;
use serde_json::{Map, Value, json};
use weft_oracle::model::{MAIN, Receipt};

use super::plan::Style;
use crate::{
    check::{Slots, slot_of},
    cluster::{Cluster, User, encoded, items, text},
    journal::now,
};

const SLIDING: &str = "/_matrix/client/unstable/org.matrix.simplified_msc3575/sync";
/// Fields of an event that are for servers alone.
const FEDERATED: [&str; 5] = ["auth_events", "depth", "hashes", "prev_events", "signatures"];

/// A room that the client believes it has joined.
#[derive(Default)]
pub struct Shown {
    pub state: Slots,
    /// Joined and invited.
    pub counts: [Option<u64>; 2],
    pub heroes: Vec<String>,
    /// Only a sliding sync gives this apart from the state.
    pub name: Value,
    /// Notifications and highlights, by thread, or under `None` in all.
    pub unread: BTreeMap<Option<String>, [u64; 2]>,
    pub receipts: BTreeMap<Receipt, String>,
    pub typists: BTreeSet<String>,
    /// The events since the client was last judged, or since a gap if `has_gap`.
    pub timeline: Vec<String>,
    pub has_gap: bool,
    /// The events since the last gap that it has only without their content, and with no redaction.
    pub blanks: BTreeSet<String>,
    /// Those of [`FEDERATED`] that it has met in a timeline.
    pub federated: BTreeSet<&'static str>,
    /// For each state event of a `/sync` timeline since then, what the client held in its slot when it came.
    pub replaced: Vec<(String, Option<String>)>,
    /// Whether the room has been sent afresh since then.
    pub is_afresh: bool,
}

#[derive(Default)]
pub struct Folded {
    pub joined: BTreeMap<String, Shown>,
    /// For each room that it is invited to or knocks on, which of the two, and the stripped state.
    pub outside: BTreeMap<String, (String, Value)>,
    /// Since it was last judged: each event of any timeline, with its room.
    pub sights: Vec<(String, String)>,
    /// Since it was last judged: whose devices changed (`true`), and whom to stop following.
    pub devices: BTreeMap<String, bool>,
    token: Option<String>,
}

pub struct Syncer {
    pub style: Style,
    pub folded: RefCell<Folded>,
    /// When the long poll that is under way began.
    pub polling: Cell<Option<Duration>>,
    user: User,
    limit: u64,
}

/// A client, and how things stood in the model when it was last judged.
pub struct Follower {
    pub syncer: Rc<Syncer>,
    pub stays: bool,
    pub last: Option<super::told::Moment>,
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flat_map(Map::iter)
}

fn texts(list: &Value) -> impl Iterator<Item = String> {
    items(list).iter().filter_map(|item| text(item.get("user_id").unwrap_or(item)).ok())
}

fn counts(fields: &Value) -> [u64; 2] {
    ["notification_count", "highlight_count"].map(|name| fields[name].as_u64().unwrap_or(0))
}

impl Shown {
    fn add_state<'a>(&mut self, events: impl IntoIterator<Item = &'a Value>) {
        for (event, (slot, id)) in events.into_iter().filter_map(|event| Some((event, slot_of(event)?))) {
            if event["unsigned"]["weft.vacated"] == true {
                self.state.remove(&slot)
            } else {
                self.state.insert(slot, id)
            };
        }
    }

    fn add_timeline(&mut self, events: &[Value], limited: &Value) {
        if *limited == true {
            (self.timeline, self.has_gap) = (Vec::new(), true);
            self.blanks.clear();
        }
        for (event, id) in events.iter().filter_map(|event| Some((event, text(&event["event_id"]).ok()?))) {
            self.federated.extend(FEDERATED.into_iter().filter(|field| event.get(field).is_some()));
            if event["content"] == json!({}) && event["unsigned"]["redacted_because"].is_null() {
                self.blanks.insert(id);
            } else {
                self.blanks.remove(&id);
            }
        }
        self.timeline.extend(events.iter().filter_map(|event| text(&event["event_id"]).ok()));
        // An event comes again when it gets its content back.
        self.timeline.dedup();
    }

    fn add_summary(&mut self, counts: [&Value; 2], heroes: &Value) {
        self.counts = [0, 1].map(|at| counts[at].as_u64().or(self.counts[at]));
        if heroes.is_array() {
            self.heroes = texts(heroes).collect();
        }
    }

    fn add_ephemeral(&mut self, event: &Value) {
        if event["type"] == "m.typing" {
            self.typists = texts(&event["content"]["user_ids"]).collect();
        }
        for (id, kinds) in entries(&event["content"]).filter(|_| event["type"] == "m.receipt") {
            for (kind, (user, data)) in
                entries(kinds).flat_map(|(kind, users)| entries(users).map(move |it| (kind, it)))
            {
                let receipt = Receipt { user: user.clone(), kind: kind.clone(), thread: text(&data["thread_id"]).ok() };
                self.receipts.insert(receipt, id.clone());
            }
        }
    }

    fn set_unread(&mut self, whole: Option<&str>, own: &Value, room: &Value) {
        let threads =
            entries(&room["unread_thread_notifications"]).map(|(root, fields)| (Some(root.clone()), counts(fields)));
        self.unread = threads.chain([(whole.map(str::to_owned), counts(own))]).collect();
    }
}

impl Folded {
    /// Gives the room if the user is joined.
    fn enter(&mut self, id: &str, membership: &str, timeline: &[Value], stripped: &Value) -> Option<&mut Shown> {
        self.sights.extend(timeline.iter().filter_map(|event| Some((id.to_owned(), text(&event["event_id"]).ok()?))));
        self.outside.remove(id);
        if matches!(membership, "invite" | "knock") {
            self.outside.insert(id.to_owned(), (membership.to_owned(), stripped.clone()));
        }
        if membership != "join" {
            self.joined.remove(id);
            return None;
        }
        Some(self.joined.entry(id.to_owned()).or_insert_with(|| Shown { is_afresh: true, ..Shown::default() }))
    }

    fn add_devices(&mut self, lists: &Value) {
        self.devices.extend(texts(&lists["changed"]).map(|user| (user, true)));
        self.devices.extend(texts(&lists["left"]).map(|user| (user, false)));
    }

    fn add_classic(&mut self, answer: &Value, style: Style) {
        for (section, (id, room)) in
            entries(&answer["rooms"]).flat_map(|(name, all)| entries(all).map(move |it| (name, it)))
        {
            let (events, summary) = (items(&room["timeline"]["events"]), &room["summary"]);
            let Some(shown) = self.enter(id, section, events, &room[format!("{section}_state")]["events"]) else {
                continue;
            };
            match style {
                Style::Modern => shown.add_state(items(&room["state_after"]["events"])),
                _ => {
                    shown.add_state(items(&room["state"]["events"]));
                    for (slot, id) in events.iter().filter_map(slot_of) {
                        shown.replaced.push((id.clone(), shown.state.insert(slot, id)));
                    }
                }
            }
            shown.add_timeline(events, &room["timeline"]["limited"]);
            shown.add_summary(
                [&summary["m.joined_member_count"], &summary["m.invited_member_count"]],
                &summary["m.heroes"],
            );
            shown.set_unread((style == Style::Modern).then_some(MAIN), &room["unread_notifications"], room);
            items(&room["ephemeral"]["events"]).iter().for_each(|event| shown.add_ephemeral(event));
        }
        self.add_devices(&answer["device_lists"]);
        self.token = text(&answer["next_batch"]).ok();
    }

    fn add_sliding(&mut self, answer: &Value) {
        for (id, room) in entries(&answer["rooms"]) {
            if room["initial"] == true {
                self.joined.remove(id);
            }
            let (events, membership) = (items(&room["timeline"]), room["membership"].as_str().unwrap_or_default());
            let Some(shown) = self.enter(id, membership, events, &room["invite_state"]) else { continue };
            shown.add_state(items(&room["required_state"]));
            shown.add_timeline(events, &room["limited"]);
            shown.add_summary([&room["joined_count"], &room["invited_count"]], &room["heroes"]);
            shown.set_unread(None, room, room);
            room.get("name").into_iter().for_each(|name| shown.name = name.clone());
        }
        let extensions = &answer["extensions"];
        for (id, event) in ["receipts", "typing"].into_iter().flat_map(|name| entries(&extensions[name]["rooms"])) {
            self.joined.get_mut(id).into_iter().for_each(|shown| shown.add_ephemeral(event));
        }
        self.add_devices(&extensions["e2ee"]["device_lists"]);
        self.token = text(&answer["pos"]).ok();
    }
}

impl Syncer {
    pub fn new(user: User, style: Style, limit: u64) -> Rc<Self> {
        Rc::new(Self { style, folded: RefCell::default(), polling: Cell::default(), user, limit })
    }

    pub async fn sync(&self, cluster: &Cluster, timeout_ms: u64) -> anyhow::Result<()> {
        let (token, modern) = (self.folded.borrow().token.clone(), self.style == Style::Modern);
        let since = |name| token.iter().map(|token| format!("&{name}={}", encoded(token))).collect::<String>();
        if self.style == Style::Sliding {
            let list = json!({"ranges": [[0, 9]], "timeline_limit": self.limit, "required_state": [["*", "*"]]});
            let extensions =
                Value::from_iter(["e2ee", "receipts", "typing"].map(|name| (name, json!({"enabled": true}))));
            let (path, body) = (
                format!("{SLIDING}?timeout={timeout_ms}{}", since("pos")),
                json!({"lists": {"all": list}, "extensions": extensions}),
            );
            let answer = cluster.client.call(&self.user, Method::POST, &path, &body).await?.ok()?;
            self.folded.borrow_mut().add_sliding(&answer);
        } else {
            let timeline = json!({"limit": self.limit, "unread_thread_notifications": modern});
            let filter =
                json!({"room": {"timeline": timeline, "state": {"lazy_load_members": self.style == Style::Lazy}}});
            let filter = encoded(&filter.to_string());
            let path = format!("/sync?timeout={timeout_ms}&use_state_after={modern}&filter={filter}{}", since("since"));
            let answer = cluster.client.get(&self.user, &path).await?;
            self.folded.borrow_mut().add_classic(&answer, self.style);
        }
        Ok(())
    }

    /// Syncs for ever. A poll outlasts the run, so one that is not woken shows.
    pub async fn follow(self: Rc<Self>, cluster: Rc<Cluster>) {
        loop {
            self.polling.set(Some(now()));
            if self.sync(&cluster, 300_000).await.is_err() {
                self.polling.set(None);
                cluster.sleep(cluster.tick).await;
            }
        }
    }
}

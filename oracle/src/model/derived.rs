//! The values that follow from a room's events: heroes, unread counts, bundles, relations and search hits.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use serde_json::{Value, json};

use super::{MEMBER, Model, Viewer};

/// The thread of the events that are in none.
pub const MAIN: &str = "main";
const HOPS: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    pub user: String,
    pub kind: String,
    /// `None` covers the whole room.
    pub thread: Option<String>,
}

/// Notifications and highlights. An event whose way to its thread is redacted may count there or in the main timeline.
pub type Unread = [RangeInclusive<u64>; 2];

impl Model {
    /// Those who may name the room for `user`, the earliest first. `None` if it has a name.
    pub fn heroes(&self, user: &str) -> Option<Vec<String>> {
        let mut others = Vec::from_iter(self.members(&self.current, &["join", "invite"]));
        others.retain(|other| other != user);
        others.sort_by_key(|other| self.holder(&self.current, MEMBER, other));
        self.said(&self.current, "m.room.name", "")["name"].is_null().then_some(others)
    }

    /// Moves a receipt, unless that would be backwards. Says whether it moved.
    pub fn mark_read(&mut self, receipt: Receipt, place: usize) -> bool {
        let forward = self.receipts.get(&receipt).is_none_or(|old| *old < place);
        self.receipts.extend(forward.then_some((receipt, place)));
        forward
    }

    /// The thread that an event was sent in.
    pub fn thread(&self, place: usize) -> &str {
        self.threads_of(place)[0]
    }

    /// As [`Self::thread`], and then the main timeline if a redaction has cut the way to that thread.
    fn threads_of(&self, mut place: usize) -> [&str; 2] {
        let mut is_cut = false;
        for _ in 0..HOPS {
            let (entry, relation) = (&self.events[place], &self.events[place].pdu["content"]["m.relates_to"]);
            let Some(parent) = relation["event_id"].as_str().and_then(|id| self.place(id)) else { break };
            is_cut |= entry.redacted_by.is_some();
            if relation["rel_type"] == "m.thread" {
                let root = self.events[parent].id.as_str();
                return [root, if is_cut { MAIN } else { root }];
            }
            place = parent;
        }
        [MAIN; 2]
    }

    /// By the default push rules: `None` if the event is silent, and otherwise whether it highlights.
    fn alert(&self, user: &str, place: usize) -> Option<bool> {
        let (entry, content) = (&self.events[place], self.events[place].content());
        let (sender, mentions) = (entry.text("sender"), &content["m.mentions"]);
        let is_message = entry.text("type") == "m.room.message" && entry.redacted_by.is_none();
        if !is_message || sender == user || content["msgtype"] == "m.notice" {
            return None;
        }
        let named = mentions["user_ids"].as_array().is_some_and(|users| users.iter().any(|named| named == user));
        let highlights = named || mentions["room"] == true && self.level(&entry.before, sender) >= 50;
        (highlights || content["m.relates_to"]["rel_type"] != "m.replace").then_some(highlights)
    }

    /// What a member has yet to read, by thread, and under `None` in all. To send an event is to read its thread.
    pub fn unread(&self, user: &str) -> BTreeMap<Option<&str>, Unread> {
        let is_in = |state| self.membership(state, user) == Some("join");
        let stay = (0..self.events.len()).rev().filter(|place| self.is_logged(*place));
        let stay = stay.filter(|place| is_in(&self.events[*place].after));
        let stay = Vec::from_iter(stay.take_while(|place| is_in(&self.events[*place].before)));
        let receipts = self.receipts.iter().filter(|(receipt, _)| receipt.user == user);
        let mut marks = Vec::from_iter(receipts.map(|(it, place)| (it.thread.as_deref().map(|it| [it; 2]), *place)));
        let own = stay.iter().filter(|it| self.events[**it].text("sender") == user && !self.events[**it].is_state());
        marks.extend(own.map(|place| (Some(self.threads_of(*place)), *place)));

        let mut counts = BTreeMap::from([(None, [0..=0, 0..=0])]);
        for (place, highlights) in stay.iter().filter_map(|place| Some((*place, self.alert(user, *place)?))) {
            let [first, second] = self.threads_of(place);
            let later = || marks.iter().filter(|(_, mark)| *mark >= place).map(|(threads, _)| threads);
            if later().any(|threads| threads.is_none_or(|threads| threads == [first; 2] && first == second)) {
                continue;
            }
            let is_sure = !later().flatten().flatten().any(|thread| [first, second].contains(thread));
            for thread in BTreeSet::from([None, Some(first), Some(second)]) {
                let least = u64::from(is_sure && (thread.is_none() || first == second));
                for range in &mut counts.entry(thread).or_insert([0..=0, 0..=0])[..=usize::from(highlights)] {
                    *range = range.start() + least..=range.end() + 1;
                }
            }
        }
        counts
    }

    /// The kind of an event's relation, and its parent's ID.
    pub fn relation(&self, place: usize) -> Option<(&str, &str)> {
        let relation = &self.events[place].content()["m.relates_to"];
        relation["rel_type"].as_str().zip(relation["event_id"].as_str())
    }

    pub fn children(&self, parent: usize) -> Vec<usize> {
        let is_child = |child: usize| self.relation(child).is_some_and(|(_, id)| id == self.events[parent].id);
        (parent..self.events.len()).filter(|child| is_child(*child) && self.is_logged(*child)).collect()
    }

    /// The children of `parent`, theirs, and theirs.
    pub fn descendants(&self, parent: usize) -> BTreeSet<usize> {
        (0..HOPS).fold(BTreeSet::new(), |found, _| {
            found.iter().chain([&parent]).flat_map(|parent| self.children(*parent)).collect()
        })
    }

    /// The aggregations that come with an event.
    pub fn bundle(&self, viewer: Viewer<'_>, parent: usize) -> Value {
        let (entry, own) = (&self.events[parent], self.relation(parent).map(|(kind, _)| kind));
        let (end, sender) =
            (self.reach(viewer.user).map_or(0, |(end, _)| end), |at: usize| self.events[at].text("sender"));
        let mut children = self.children(parent);
        children.retain(|child| *child < end && viewer.ignored != Some(sender(*child)) && !entry.is_state());
        let of = |kind: &'static str| {
            children.iter().copied().filter(move |child| self.relation(*child).is_some_and(|(its, _)| its == kind))
        };
        let is_shown = |child: &usize| self.shows(viewer, *child);

        let replies = Vec::from_iter(of("m.thread").filter(|_| own.is_none()));
        let thread = replies.iter().rposition(is_shown).map(|last| {
            let participated = replies.iter().chain([&parent]).any(|event| sender(*event) == viewer.user);
            json!({"latest": self.events[replies[last]].id, "count": last + 1, "participated": participated})
        });
        let edits = of("m.replace").filter(is_shown).map(|edit| &self.events[edit]).filter(|edit| {
            let is_alike = ["sender", "type"].iter().all(|field| edit.pdu[field] == entry.pdu[field]);
            is_alike && entry.redacted_by.is_none() && own != Some("m.replace")
        });
        let edit = edits.max_by_key(|edit| (edit.pdu["origin_server_ts"].as_u64(), &edit.id)).map(|edit| &edit.id);
        json!({"thread": thread, "edit": edit, "references": self.ids(of("m.reference").filter(is_shown))})
    }

    /// The roots of the threads that `viewer` is shown, the one with the latest reply first.
    pub fn threads(&self, viewer: Viewer<'_>, only_own: bool) -> Vec<usize> {
        let mut roots = self.timeline(Viewer::new(viewer.user), 0);
        roots.retain(|root| self.bundle(viewer, *root)["thread"]["participated"].as_bool() >= Some(only_own));
        let is_reply = |child: &usize| self.relation(*child).is_some_and(|(kind, _)| kind == "m.thread");
        roots.sort_by_key(|root| std::cmp::Reverse(self.children(*root).into_iter().rfind(is_reply)));
        roots
    }

    /// The messages, names and topics that have `word`. An edited message has the words of its latest edit.
    pub fn search(&self, viewer: Viewer<'_>, word: &str) -> BTreeSet<usize> {
        let found = |place: usize| {
            let (entry, edited) = (&self.events[place], self.relation(place).filter(|(kind, _)| *kind == "m.replace"));
            let content = if edited.is_some() { &entry.content()["m.new_content"] } else { entry.content() };
            let mut texts = ["body", "name", "topic"].into_iter().filter_map(|field| content[field].as_str());
            let has_word = texts.any(|text| text.split(' ').any(|one| one == word));
            let message = edited.and_then(|(_, id)| self.place(id));
            let is_shown = |message: &usize| self.is_logged(*message) && self.shows(Viewer::new(viewer.user), *message);
            let message = message.filter(is_shown).unwrap_or(place);
            let is_latest = self.bundle(viewer, message)["edit"].as_str().map_or(message == place, |id| id == entry.id);
            (has_word && is_latest && viewer.ignored != Some(entry.text("sender"))).then_some(message)
        };
        self.timeline(viewer, 0).into_iter().filter_map(found).collect()
    }
}

//! The places of one member's unread notifications in one room, by thread and by the rule that made each notify.

use std::{collections::BTreeMap, ops::Range};

use ruma::{EventId, OwnedEventId};
use serde::Serialize;
use weft_room::LogPos;

use super::{evaluator::Verdict, places::Places};

/// How many notifications are counted, beside older mentions.
pub(super) const WINDOW: usize = 1000;
pub(super) const MAX_KEPT: usize = 3 * WINDOW;

#[derive(Clone)]
struct Group {
    thread: Option<OwnedEventId>,
    verdict: Verdict,
    /// Not empty.
    places: Places,
}

/// In the order of thread and verdict.
#[derive(Clone, Default)]
pub(super) struct Notifications(Vec<Group>);

impl Notifications {
    pub fn add(&mut self, pos: LogPos, thread: Option<&EventId>, verdict: Verdict) {
        let found = self.0.binary_search_by(|group| (group.thread.as_deref(), group.verdict).cmp(&(thread, verdict)));
        let index = found.unwrap_or_else(|index| {
            self.0.insert(index, Group { thread: thread.map(ToOwned::to_owned), verdict, places: Places::default() });
            index
        });
        self.0[index].places.insert(pos);
    }

    fn remove_each(&mut self, range_of: impl Fn(&Group) -> Range<LogPos>) {
        self.0.retain_mut(|group| {
            group.places.remove(range_of(group));
            !group.places.is_empty()
        });
    }

    pub fn remove(&mut self, range: Range<LogPos>) {
        self.remove_each(|_| range.clone());
    }

    /// Removes what lies before the place that `start_of` gives for its thread.
    pub fn start_at(&mut self, start_of: impl Fn(Option<&EventId>) -> LogPos) {
        self.remove_each(|group| LogPos::START..start_of(group.thread.as_deref()));
    }

    pub fn any_before(&self, start_of: impl Fn(Option<&EventId>) -> LogPos) -> bool {
        self.0.iter().any(|group| group.places.iter().next().is_some_and(|pos| pos < start_of(group.thread.as_deref())))
    }

    /// Keeps the newest, the newest mentions, and each thread's newest mention. A receipt covers the oldest first, so a
    /// mention that is dropped is read no later than one that is kept.
    pub fn cap(&mut self) {
        if self.len() <= WINDOW {
            return;
        }
        let mentions = || self.0.iter().filter(|group| group.verdict.highlights);
        let of_mentions = Places::union(mentions().map(|group| &group.places)).start_of_newest(WINDOW);
        let (of_all, mut newest) = (self.places().start_of_newest(WINDOW), BTreeMap::new());
        for Group { thread, places, .. } in mentions() {
            let last = newest.entry(thread.clone()).or_insert(LogPos::START);
            *last = places.start_of_newest(1).max(*last);
        }
        self.remove_each(|group| match newest.get(&group.thread).filter(|_| group.verdict.highlights) {
            Some(newest) => LogPos::START..of_mentions.min(*newest),
            None => LogPos::START..of_all,
        });
        if self.len() > MAX_KEPT {
            self.remove(LogPos::START..self.places().start_of_newest(MAX_KEPT));
        }
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(|group| group.places.len()).sum()
    }

    pub fn places(&self) -> Places {
        Places::union(self.0.iter().map(|group| &group.places))
    }

    pub fn newest(&self) -> Option<LogPos> {
        self.0.iter().filter_map(|group| group.places.iter().next_back()).max()
    }

    pub fn verdict(&self, pos: LogPos) -> Option<Verdict> {
        self.0.iter().find(|group| group.places.contains(pos)).map(|group| group.verdict)
    }

    /// Roughly what it takes in memory.
    pub fn bytes(&self) -> usize {
        self.0.iter().map(|group| 2 * size_of::<Group>() + group.places.bytes()).sum()
    }

    /// `threads` is left empty unless it is asked for.
    pub fn count(&self, by_thread: bool) -> Unread {
        let mut unread = Unread::default();
        for group in &self.0 {
            unread.all.add(group);
            match &group.thread {
                None => unread.main.add(group),
                Some(root) if by_thread => unread.threads.entry(root.clone()).or_default().add(group),
                Some(_) => {}
            }
        }
        unread
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    notification_count: u32,
    highlight_count: u32,
}

impl Counts {
    fn add(&mut self, group: &Group) {
        let count = group.places.len() as u32;
        self.notification_count += count;
        self.highlight_count += count * u32::from(group.verdict.highlights);
    }
}

/// A member's counts in one room.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Unread {
    pub all: Counts,
    /// What is in no thread.
    pub main: Counts,
    /// Each thread that has any, by its root.
    pub threads: BTreeMap<OwnedEventId, Counts>,
}

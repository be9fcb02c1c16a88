//! A member's unread notifications in one room.
//!
//! The first look walks back from the end of the log to the member's receipt. Later looks walk only what is new. A look
//! examines a bounded number of entries, and keeps the ranges that it did not reach for the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{ControlFlow, Range},
    sync::Arc,
};

use ruma::{OwnedEventId, OwnedUserId, RoomId};
use serde::{Deserialize, Serialize};
use weft_room::{LogPos, RoomView, Walked};
use weft_services::ephemeral::receipts::read_up_to;
use weft_store::{Result, db::Table};

use super::evaluator::{Actions, Evaluator, RoomContext, highlights};
use crate::SyncLayer;

/// How many notifications are counted, beside older mentions. A change of rules applies to this many entries of the log.
const WINDOW: usize = 1000;
const MAX_KEPT: usize = 3 * WINDOW;

/// Each member's checkpoint. The room's actor writes it.
pub(super) const CHECKPOINTS: Table<RoomId, OwnedUserId, Checkpoint> = Table::new("unread");

/// Where in the log a member's notifications can be, so that a tally which is not in memory does not start over.
#[derive(Serialize, Deserialize)]
pub(super) struct Checkpoint {
    /// Before this, nothing outside `ranges` notifies.
    end: LogPos,
    /// Oldest first.
    ranges: Vec<Range<LogPos>>,
    sent: ReadMarks,
}

/// An event that notifies.
#[derive(Clone)]
pub(super) struct UnreadEvent {
    pub pos: LogPos,
    pub id: OwnedEventId,
    pub thread: Option<OwnedEventId>,
    pub actions: Actions,
}

#[derive(Clone)]
pub(super) struct Tally {
    evaluator: Arc<Evaluator>,
    /// Where the log ended.
    end: LogPos,
    /// Oldest first.
    pub events: Vec<UnreadEvent>,
    /// What has yet to be examined, oldest first.
    gaps: Vec<Range<LogPos>>,
    /// The member's latest event in each thread, for as long as there are gaps.
    sent: ReadMarks,
    /// A look with no cache would walk every entry from here on.
    saved: LogPos,
}

#[derive(Clone)]
pub(super) struct ByEvents;

impl<K> quick_cache::Weighter<K, Arc<Tally>> for ByEvents {
    fn weight(&self, _: &K, tally: &Arc<Tally>) -> u64 {
        tally.events.len() as u64 + 2
    }
}

/// How far a member has read, in the whole room and in each thread.
#[derive(Clone, Default, Serialize, Deserialize)]
struct ReadMarks(BTreeMap<String, LogPos>);

fn thread_name(thread: Option<&OwnedEventId>) -> &str {
    thread.map_or("main", |root| root.as_str())
}

impl ReadMarks {
    fn of(view: &RoomView<'_>) -> Result<Self> {
        let (reader, user, room) = view.parts();
        read_up_to(reader, room, user).map(Self)
    }

    fn cover(&self, thread: Option<&OwnedEventId>, pos: LogPos) -> bool {
        ["", thread_name(thread)].into_iter().any(|name| self.0.get(name).is_some_and(|read| pos <= *read))
    }

    /// Moves the mark past the member's own event, since sending an event counts as reading its thread.
    fn advance(&mut self, thread: Option<&OwnedEventId>, pos: LogPos) {
        self.0.entry(thread_name(thread).to_owned()).and_modify(|read| *read = pos.max(*read)).or_insert(pos);
    }
}

impl Tally {
    /// A tally that has yet to examine what `checkpoint` leaves open, and the newest entries of the log.
    fn resume(
        view: &RoomView<'_>,
        evaluator: Arc<Evaluator>,
        checkpoint: Option<Checkpoint>,
        start: LogPos,
    ) -> Result<Self> {
        let (events, gaps, sent) = Default::default();
        let mut tally = Self { evaluator, end: LogPos::START, events, gaps, sent, saved: LogPos::START };
        let Some(Checkpoint { end, ranges, sent }) = checkpoint.filter(|it| it.end <= view.reach().end) else {
            return Ok(tally);
        };
        tally.saved = end;
        let newest =
            view.notifiable_events(start..view.reach().end, &mut { WINDOW }, |_| Ok(ControlFlow::Continue(())));
        if let Walked::Partly(pos) = newest? {
            (tally.end, tally.sent) = (end.min(pos), sent);
            tally.gaps = ranges.into_iter().map(|range| range.start..range.end.min(pos)).collect();
        }
        Ok(tally)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let events = self.events.iter().map(|event| event.pos..event.pos.next());
        let (mut open, mut ranges) = (Vec::from_iter(events.chain(self.gaps.clone())), Vec::<Range<LogPos>>::new());
        open.sort_by_key(|range| range.start);
        for range in open {
            match ranges.last_mut().filter(|last| last.end == range.start) {
                Some(last) => last.end = range.end,
                None => ranges.push(range),
            }
        }
        Checkpoint { end: self.end, ranges, sent: self.sent.clone() }
    }

    pub fn is_complete(&self) -> bool {
        self.gaps.is_empty()
    }

    pub fn is_worth_saving(&self) -> bool {
        let from = if self.saved.segment == self.end.segment { self.saved.offset.max(0) } else { 0 };
        self.end.offset.saturating_sub(from) >= WINDOW as i64
    }

    pub fn saved(&self) -> Self {
        Self { saved: self.end, ..self.clone() }
    }

    /// Examines up to `allowance` entries from `start` on: what is new, and then the gaps, newest first.
    fn advance(&mut self, view: &RoomView<'_>, read: &ReadMarks, start: LogPos, mut allowance: usize) -> Result<()> {
        let (user, context, mut struck) = (view.parts().1, RoomContext::of(view)?, BTreeSet::new());
        self.gaps.push(self.end..view.reach().end);
        self.gaps.retain_mut(|gap| {
            gap.start = gap.start.max(start);
            !gap.is_empty()
        });
        (self.end, self.saved) = (view.reach().end, self.saved.max(start));
        while let Some(gap) = self.gaps.pop() {
            let walked = view.notifiable_events(gap.clone(), &mut allowance, |notifiable| {
                struck.extend(
                    notifiable.redacted_position()?.filter(|_| !weft_store::plants::planted!("redacted_stays_unread")),
                );
                let (pos, thread) = (notifiable.pos, notifiable.thread()?);
                if notifiable.sender() == user {
                    if !notifiable.is_state() {
                        self.sent.advance(thread.as_ref(), pos);
                    }
                } else if !read.cover(thread.as_ref(), pos)
                    && !self.sent.cover(thread.as_ref(), pos)
                    && let Some(actions) = self.evaluator.event(&context, &notifiable)?
                {
                    self.events.push(UnreadEvent { pos, id: notifiable.id().to_owned(), thread, actions });
                }
                if self.events.len() > 2 * MAX_KEPT {
                    cap(&mut self.events);
                }
                Ok(ControlFlow::Continue(()))
            })?;
            match walked {
                Walked::Whole => {}
                Walked::ToTheJoin => {
                    self.gaps.clear();
                    self.events.retain(|event| event.pos >= gap.start);
                }
                Walked::Partly(pos) => {
                    self.gaps.push(gap.start..pos);
                    break;
                }
            }
        }
        self.events.retain(|UnreadEvent { pos, thread, .. }| {
            !struck.contains(pos) && !read.cover(thread.as_ref(), *pos) && !self.sent.cover(thread.as_ref(), *pos)
        });
        if self.is_complete() {
            self.sent = ReadMarks::default();
        }
        cap(&mut self.events);
        Ok(())
    }
}

/// Sorts `events`, and keeps the newest, the newest mentions, and each thread's newest mention. A receipt covers the
/// oldest first, so a mention that is dropped is read no later than one that is kept.
fn cap(events: &mut Vec<UnreadEvent>) {
    events.sort_by_key(|event| std::cmp::Reverse(event.pos));
    let (mut seen, mut mentions, mut threads) = (0, 0, BTreeSet::new());
    events.retain(|event| {
        let is_mention = highlights(&event.actions);
        (seen, mentions) = (seen + 1, mentions + usize::from(is_mention));
        let is_first = is_mention && threads.insert(event.thread.clone());
        seen <= WINDOW || (is_mention && mentions <= WINDOW) || is_first
    });
    events.truncate(MAX_KEPT);
    events.reverse();
}

/// Examines up to `allowance` entries of the log. The viewer must be joined.
pub(super) fn look(hs: &SyncLayer, view: &RoomView<'_>, allowance: usize) -> Result<Arc<Tally>> {
    let ((reader, user, room), end) = (view.parts(), view.reach().end);
    hs.update_caches();
    let (key, evaluator, read) =
        ((user.to_owned(), room.to_owned()), Evaluator::of(hs, reader, user)?, ReadMarks::of(view)?);
    let start = read.0.get("").map_or(LogPos::START, |pos| pos.next());
    let known = hs.push.tallies.get(&key);
    let is_current = |known: &Tally| Arc::ptr_eq(&known.evaluator, &evaluator);
    let mut tally = match known {
        Some(known) if is_current(&known) && known.is_complete() && known.end > end => {
            // Someone with a later snapshot has looked meanwhile.
            let mut earlier = Tally { end, saved: end, ..Arc::unwrap_or_clone(known) };
            earlier.events.retain(|event| event.pos < end);
            return Ok(Arc::new(earlier));
        }
        Some(known) if is_current(&known) && known.end <= end => {
            let is_read = |event: &UnreadEvent| read.cover(event.thread.as_ref(), event.pos);
            if known.end == end && known.is_complete() && !known.events.iter().any(is_read) {
                return Ok(known);
            }
            Arc::unwrap_or_clone(known)
        }
        Some(known) if known.end <= end => {
            Tally { saved: known.saved, ..Tally::resume(view, evaluator, Some(known.checkpoint()), start)? }
        }
        _ => Tally::resume(view, evaluator, CHECKPOINTS.of(room).get(reader, user)?, start)?,
    };
    tally.advance(view, &read, start, allowance)?;
    let tally = Arc::new(tally);
    hs.push.tallies.insert(key, tally.clone());
    Ok(tally)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Counts {
    notification_count: u32,
    highlight_count: u32,
}

impl Counts {
    fn add(&mut self, event: &UnreadEvent) {
        self.notification_count += 1;
        self.highlight_count += u32::from(highlights(&event.actions));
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

impl From<&Tally> for Unread {
    fn from(tally: &Tally) -> Self {
        let mut unread = Self::default();
        for event in &tally.events {
            unread.all.add(event);
            event.thread.clone().map_or(&mut unread.main, |root| unread.threads.entry(root).or_default()).add(event);
        }
        unread
    }
}

weft_store::catalog!(CHECKPOINTS);

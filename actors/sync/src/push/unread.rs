//! A member's unread notifications in one room.
//!
//! The first look walks back from the end of the log to the member's receipt. Later looks walk only what is new. A look
//! examines a bounded number of entries, and keeps the ranges that it did not reach for the next.

use std::{
    collections::BTreeMap,
    ops::{ControlFlow, Range},
    sync::Arc,
};

use ruma::{EventId, OwnedUserId, RoomId};
use serde::{Deserialize, Serialize};
use weft_room::{LogPos, RoomView, Walked};
use weft_services::ephemeral::receipts::read_up_to;
use weft_store::{
    Result,
    db::{Position, Table},
};

use super::{
    evaluator::{Evaluator, RoomContext},
    notifications::{MAX_KEPT, Notifications, WINDOW},
};
use crate::SyncLayer;

/// What a tally and its key take, beside its notifications.
const TALLY_BYTES: usize = 384;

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

#[derive(Clone)]
pub(super) struct Tally {
    pub evaluator: Arc<Evaluator>,
    /// When the member's subscriptions to the room's threads had last changed.
    pub threads: Option<Position>,
    /// The snapshot that it was begun on.
    begun: Position,
    /// Where the log ended.
    pub end: LogPos,
    /// How many the room had then.
    pub members: u32,
    pub unread: Notifications,
    /// What has yet to be examined, oldest first.
    gaps: Vec<Range<LogPos>>,
    /// The member's latest event in each thread, for as long as there are gaps.
    sent: ReadMarks,
    /// A look with no cache would walk every entry from here on.
    saved: LogPos,
}

#[derive(Clone)]
pub(super) struct Scale;

impl<K> quick_cache::Weighter<K, Arc<Tally>> for Scale {
    fn weight(&self, _: &K, tally: &Arc<Tally>) -> u64 {
        (TALLY_BYTES + tally.unread.bytes()) as u64
    }
}

/// How far a member has read, in the whole room and in each thread.
#[derive(Clone, Default, Serialize, Deserialize)]
struct ReadMarks(BTreeMap<String, LogPos>);

fn thread_name(thread: Option<&EventId>) -> &str {
    thread.map_or("main", |root| root.as_str())
}

impl ReadMarks {
    fn of(view: &RoomView<'_>) -> Result<Self> {
        let (reader, user, room) = view.parts();
        read_up_to(reader, room, user).map(Self)
    }

    /// The first place in `thread` that is not read.
    fn start_of(&self, thread: Option<&EventId>) -> LogPos {
        self.0.get("").max(self.0.get(thread_name(thread))).map_or(LogPos::START, |read| read.next())
    }

    /// Moves the mark past the member's own event, since sending an event counts as reading its thread.
    fn advance(&mut self, thread: Option<&EventId>, pos: LogPos) {
        self.0.entry(thread_name(thread).to_owned()).and_modify(|read| *read = pos.max(*read)).or_insert(pos);
    }
}

impl Tally {
    /// A tally that has yet to examine what `checkpoint` leaves open, and the newest [`WINDOW`] entries of the log.
    fn resume(
        hs: &SyncLayer,
        view: &RoomView<'_>,
        evaluator: Arc<Evaluator>,
        checkpoint: Option<Checkpoint>,
        start: LogPos,
    ) -> Result<Self> {
        let ((unread, gaps, sent), begun) = (Default::default(), view.parts().0.position);
        let threads = evaluator.threads_changed_at(view)?;
        let mut tally = Self {
            evaluator,
            threads,
            begun,
            end: LogPos::START,
            members: 0,
            unread,
            gaps,
            sent,
            saved: LogPos::START,
        };
        let Some(Checkpoint { end, ranges, sent }) = checkpoint.filter(|it| it.end <= view.reach().end) else {
            return Ok(tally);
        };
        tally.saved = end;
        let newest = view.notifiable_events(&hs.push.gists, start..view.reach().end, &mut { WINDOW }, |_| {
            Ok(ControlFlow::Continue(()))
        });
        if let Walked::Partly(pos) = newest? {
            (tally.end, tally.sent) = (end.min(pos), sent);
            tally.gaps = ranges.into_iter().map(|range| range.start..range.end.min(pos)).collect();
        }
        Ok(tally)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let places = self.unread.places();
        let events = places.iter().map(|pos| pos..pos.next());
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
    fn advance(
        &mut self,
        hs: &SyncLayer,
        view: &RoomView<'_>,
        (read, start): (&ReadMarks, LogPos),
        mut allowance: usize,
    ) -> Result<()> {
        let (user, context, mut struck, mut added) = (view.parts().1, RoomContext::of(view), Vec::new(), 0_usize);
        let imported_end = std::cell::LazyCell::new(|| view.imported_end());
        self.gaps.push(self.end..view.reach().end);
        self.gaps.retain_mut(|gap| {
            gap.start = gap.start.max(start);
            !gap.is_empty()
        });
        (self.end, self.members, self.saved) = (view.reach().end, context.members, self.saved.max(start));
        while let Some(gap) = self.gaps.pop() {
            let walked = view.notifiable_events(&hs.push.gists, gap.clone(), &mut allowance, |event| {
                struck.extend(
                    event.redacted_position().filter(|_| !weft_store::plants::planted!("redacted_stays_unread")),
                );
                let (pos, thread) = (event.pos, event.thread());
                if event.sender() == user {
                    // In Synapse, sending an event did not count as reading.
                    if !event.is_state() && pos >= (*imported_end).clone()? {
                        self.sent.advance(thread, pos);
                    }
                } else if let Some(verdict) = self.evaluator.event((view, &context), &event)?
                    && pos >= read.start_of(thread).max(self.sent.start_of(thread))
                {
                    self.unread.add(pos, thread, verdict);
                    added += 1;
                    if added.is_multiple_of(MAX_KEPT) {
                        self.unread.cap();
                    }
                }
                Ok(ControlFlow::Continue(()))
            })?;
            match walked {
                Walked::Whole => {}
                Walked::ToTheJoin => {
                    self.gaps.clear();
                    self.unread.remove(LogPos::START..gap.start);
                }
                Walked::Partly(pos) => {
                    self.gaps.push(gap.start..pos);
                    break;
                }
            }
        }
        struck.into_iter().for_each(|pos| self.unread.remove(pos..pos.next()));
        self.unread.start_at(|thread| read.start_of(thread).max(self.sent.start_of(thread)));
        if self.is_complete() {
            (self.sent, self.gaps) = Default::default();
        }
        self.unread.cap();
        Ok(())
    }
}

/// Examines up to `allowance` entries of the log. The viewer must be joined.
pub(super) fn look(hs: &SyncLayer, view: &RoomView<'_>, allowance: usize) -> Result<Arc<Tally>> {
    let ((reader, user, room), end) = (view.parts(), view.reach().end);
    hs.update_caches();
    let (key, read) = ((user.to_owned(), room.to_owned()), ReadMarks::of(view)?);
    let start = read.0.get("").map_or(LogPos::START, |pos| pos.next());
    let known = hs.push.tallies.get(&key).filter(|known| !hs.push.is_retold(room, known.begun));
    let evaluator = Evaluator::of(hs, reader, user, known.as_ref().map(|known| &known.evaluator))?;
    let threads = evaluator.threads_changed_at(view)?;
    let is_current = |known: &Tally| Arc::ptr_eq(&known.evaluator, &evaluator) && known.threads == threads;
    let mut tally = match known {
        Some(known) if is_current(&known) && known.is_complete() && known.end > end => {
            // Someone with a later snapshot has looked meanwhile.
            let (later, mut earlier) = (known.end, Tally { end, saved: end, ..Arc::unwrap_or_clone(known) });
            earlier.unread.remove(end..later);
            earlier.unread.start_at(|thread| read.start_of(thread));
            return Ok(Arc::new(earlier));
        }
        Some(known) if is_current(&known) && known.end <= end => {
            if known.end == end && known.is_complete() && !known.unread.any_before(|thread| read.start_of(thread)) {
                return Ok(known);
            }
            Arc::unwrap_or_clone(known)
        }
        Some(known) if known.end <= end => {
            Tally { saved: known.saved, ..Tally::resume(hs, view, evaluator, Some(known.checkpoint()), start)? }
        }
        _ => Tally::resume(hs, view, evaluator, CHECKPOINTS.of(room).get(reader, user)?, start)?,
    };
    tally.advance(hs, view, (&read, start), allowance)?;
    let tally = Arc::new(tally);
    hs.push.tallies.insert(key, tally.clone());
    Ok(tally)
}

weft_store::catalog!(CHECKPOINTS);

//! A member's unread notifications in one room.
//!
//! The first look walks back from the end of the log to the member's receipt. Later looks walk only what is new.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
    sync::Arc,
};

use ruma::OwnedEventId;
use serde::Serialize;
use weft_room::{LogPos, RoomView, Walked};
use weft_services::ephemeral::receipts::read_up_to;
use weft_store::Result;

use super::evaluator::{Actions, Evaluator, RoomContext, highlights};

/// How many log entries one look examines, and how many notifications are counted.
const WINDOW: usize = 1000;

/// An event that notifies.
#[derive(Clone)]
pub(super) struct UnreadEvent {
    pub pos: LogPos,
    pub id: OwnedEventId,
    pub thread: Option<OwnedEventId>,
    pub actions: Actions,
}

pub(super) struct Tally {
    evaluator: Arc<Evaluator>,
    /// Where the log ended.
    end: LogPos,
    /// Oldest first.
    pub events: Vec<UnreadEvent>,
}

#[derive(Clone)]
pub(super) struct ByEvents;

impl<K> quick_cache::Weighter<K, Arc<Tally>> for ByEvents {
    fn weight(&self, _: &K, tally: &Arc<Tally>) -> u64 {
        tally.events.len() as u64 + 2
    }
}

/// How far a member has read, in the whole room and in each thread.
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

/// The viewer must be joined.
pub(super) fn tally(hs: &crate::SyncLayer, view: &RoomView<'_>) -> Result<Arc<Tally>> {
    let ((reader, user, room), end) = (view.parts(), view.reach().end);
    hs.update_caches();
    let (key, evaluator, mut read) =
        ((user.to_owned(), room.to_owned()), Evaluator::of(hs, reader, user)?, ReadMarks::of(view)?);
    let known = hs.push.tallies.get(&key).filter(|known| Arc::ptr_eq(&known.evaluator, &evaluator) && known.end <= end);
    if let Some(known) = &known
        && known.end == end
        && !known.events.iter().any(|event| read.cover(event.thread.as_ref(), event.pos))
    {
        return Ok(known.clone());
    }
    let start = known.as_ref().map(|known| known.end).max(read.0.get("").map(|pos| pos.next()));
    let (mut events, mut struck, context, mut allowance) =
        (Vec::new(), BTreeSet::new(), RoomContext::of(view)?, WINDOW);
    let walked = view.notifiable_events(start.unwrap_or(LogPos::START)..end, &mut allowance, |notifiable| {
        struck.extend(notifiable.redacted_position()?);
        let (pos, thread) = (notifiable.pos, notifiable.thread()?);
        if notifiable.sender() == user {
            if !notifiable.is_state() {
                read.advance(thread.as_ref(), pos);
            }
        } else if !read.cover(thread.as_ref(), pos)
            && let Some(actions) = evaluator.event(&context, &notifiable)?
        {
            events.push(UnreadEvent { pos, id: notifiable.id().to_owned(), thread, actions });
        }
        Ok(ControlFlow::Continue(()))
    })?;
    let earlier = known.iter().filter(|_| walked == Walked::Whole).flat_map(|known| known.events.iter().rev());
    events.extend(
        earlier.filter(|event| !struck.contains(&event.pos) && !read.cover(event.thread.as_ref(), event.pos)).cloned(),
    );
    events.truncate(WINDOW);
    events.reverse();
    let tally = Arc::new(Tally { evaluator, end, events });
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

impl Unread {
    /// The viewer must be joined.
    pub fn of(hs: &crate::SyncLayer, view: &RoomView<'_>) -> Result<Self> {
        let mut unread = Self::default();
        for event in &tally(hs, view)?.events {
            unread.all.add(event);
            event.thread.clone().map_or(&mut unread.main, |root| unread.threads.entry(root).or_default()).add(event);
        }
        Ok(unread)
    }
}

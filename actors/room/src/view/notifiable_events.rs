//! The events that could notify a joined member: those that arrived live during their stay, newest first.
//!
//! Every member judges every event, so what that needs of an event is worked out once, as its *gist*, and shared.

use std::{
    ops::{ControlFlow, Range},
    sync::{Arc, OnceLock},
};

use quick_cache::sync::Cache;
use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedUserId, RoomId, UserId};
use serde_json::Value;
use weft_core::log::{
    index::{Relation, THREAD},
    record::{
        event::{EventNo, Fate, LogPos, Shown, States, StoredEvent},
        power::Power,
        state::StateId,
        tables::{MARKS, REVISED},
    },
};
use weft_event::{MEMBER, Membership};
use weft_store::{
    Result,
    db::{Direction, Position, Reader, Seq},
    version,
};

use super::{RoomView, render::Form};

/// How many relations lie, at most, between an event and the thread that it is in.
const THREAD_HOPS: usize = 3;
const PER_BLOCK: usize = 16;
/// What a full block of ordinary messages takes.
const BLOCK_BYTES: usize = 6 << 10;

struct Gist<F> {
    number: EventNo,
    id: OwnedEventId,
    sender: OwnedUserId,
    is_state: bool,
    /// Whose membership it sets.
    member: Option<String>,
    /// `None` if nobody may see the event.
    states: Option<States>,
    thread: Option<OwnedEventId>,
    redacted: Option<LogPos>,
    facts: Option<F>,
}

/// The gists of neighbours in a log, each made when it is first needed.
struct Block<F> {
    /// They hold until the room next rewrites an event.
    revised: Option<Position>,
    gists: [OnceLock<Box<Gist<F>>>; PER_BLOCK],
}

/// A segment, and the number of a block in it.
type BlockNo = (u32, i64);

fn block_of(pos: LogPos) -> (BlockNo, usize) {
    ((pos.segment, pos.offset.div_euclid(PER_BLOCK as i64)), pos.offset.rem_euclid(PER_BLOCK as i64) as usize)
}

/// The gists of all rooms, with the facts `F` that rules ask about. Only a view reads them.
pub struct Gists<F> {
    blocks: Cache<(OwnedRoomId, BlockNo), Arc<Block<F>>>,
    facts_of: fn(&Value) -> F,
}

impl<F> Gists<F> {
    pub fn new(bytes: usize, facts_of: fn(&Value) -> F) -> Self {
        Self { blocks: Cache::new(1 + bytes / BLOCK_BYTES), facts_of }
    }

    pub fn resize(&self, bytes: usize) {
        self.blocks.set_capacity((1 + bytes / BLOCK_BYTES) as u64);
    }

    fn block(&self, room: &RoomId, number: BlockNo, revised: Option<Position>) -> Arc<Block<F>> {
        let key = (room.to_owned(), number);
        let known = self.blocks.get(&key);
        if let Some(block) = known.as_ref().filter(|block| block.revised == revised) {
            return block.clone();
        }
        let block = Arc::new(Block { revised, gists: Default::default() });
        if known.is_none_or(|known| known.revised < revised) {
            self.blocks.insert(key, block.clone());
        }
        block
    }
}

pub struct NotifiableEvent<'a, F> {
    pub pos: LogPos,
    view: &'a RoomView<'a>,
    gist: &'a Gist<F>,
    /// It lies on a branch that the member is not in, and counts only for what it redacts.
    is_hidden: bool,
}

/// The end of a room's log, as far as it is needed to tell whose counts it can't have changed.
pub struct News<F> {
    pub range: Range<LogPos>,
    pub members: u32,
    /// Newest first.
    entries: Vec<(LogPos, Arc<Block<F>>)>,
}

impl<F> News<F> {
    /// Whether no event from `start` on can have ended a notification of `user`, or `may_notify`, given its sender and facts.
    pub fn is_quiet(&self, start: LogPos, user: &UserId, may_notify: impl Fn(&UserId, &F) -> bool) -> bool {
        let is_quiet = |gist: &Gist<F>| {
            gist.sender != user
                && gist.redacted.is_none()
                && !gist.facts.as_ref().is_some_and(|it| may_notify(&gist.sender, it))
        };
        let mut entries = self.entries.iter().take_while(|(pos, _)| *pos >= start);
        start >= self.range.start
            && entries.all(|(pos, block)| block.gists[block_of(*pos).1].get().is_some_and(|gist| is_quiet(gist)))
    }
}

/// Why a walk ended.
#[derive(PartialEq, Eq)]
pub enum Walked {
    Whole,
    ToTheJoin,
    /// It ran out of its allowance, or was stopped, having examined everything from this place on.
    Partly(LogPos),
}

impl<F> NotifiableEvent<'_, F> {
    pub fn id(&self) -> &EventId {
        &self.gist.id
    }

    pub fn sender(&self) -> &UserId {
        &self.gist.sender
    }

    pub fn is_state(&self) -> bool {
        self.gist.is_state
    }

    /// The place of the event that this one has redacted.
    pub fn redacted_position(&self) -> Option<LogPos> {
        self.gist.redacted
    }

    /// The root of the thread that the event is in.
    pub fn thread(&self) -> Option<&EventId> {
        self.gist.thread.as_deref()
    }

    /// `None` if it is redacted, or hidden from the member.
    pub fn facts(&self) -> Option<&F> {
        self.gist.facts.as_ref().filter(|_| !self.is_hidden)
    }

    /// The event that the facts are of, for a rule that asks about something else.
    pub fn subject(&self) -> Result<Value> {
        Ok(self.view.subject(&*self.view.data().shared(self.gist.number)?))
    }

    /// The power levels under which the event was sent.
    pub fn power(&self) -> Result<Power> {
        let before = self.gist.states.map(|states| states.before).unwrap_or_default();
        self.view.data().power(before, &version::rules(&self.view.head.version)?)
    }

    pub fn show(&self) -> Result<Shown> {
        self.view.renderer(Form::Sync).render(&*self.view.data().shared(self.gist.number)?, Some(Membership::Join))
    }
}

impl RoomView<'_> {
    /// What the view was opened on.
    pub fn parts(&self) -> (&Reader, &UserId, &RoomId) {
        (&self.reader, &self.viewer.user, &self.id)
    }

    fn subject(&self, event: &StoredEvent) -> Value {
        let mut subject = weft_store::json::loosely(&event.json);
        if let Some(fields) = subject.as_object_mut() {
            let ids = [("event_id", event.id.as_str()), ("room_id", self.id.as_str())];
            fields.extend(ids.map(|(name, id)| (name.to_owned(), id.into())));
        }
        subject
    }

    fn thread_of(&self, event: &StoredEvent) -> Result<Option<OwnedEventId>> {
        let mut next = Relation::of(event.content()?);
        for _ in 0..THREAD_HOPS {
            let Some(Relation { rel_type, event_id, .. }) = next else { break };
            let Some(parent) = self.data().number(&event_id)? else { break };
            if rel_type == THREAD {
                return Ok(Some(event_id));
            }
            next = Relation::of(self.data().shared(parent)?.content()?);
        }
        Ok(None)
    }

    fn gist<F>(&self, pos: LogPos, number: EventNo, facts_of: fn(&Value) -> F) -> Result<Gist<F>> {
        let event = self.data().shared(number)?;
        let redacted = match event.redacts.as_ref().map(|target| self.data().find(target)).transpose()?.flatten() {
            Some((_, StoredEvent { fate: Fate::Logged(pos), redacted_by: Some(_), .. })) => Some(pos),
            _ => None,
        };
        Ok(Gist {
            number,
            id: event.id.clone(),
            sender: event.sender.clone(),
            is_state: event.state_key.is_some(),
            member: event.state_key.clone().filter(|_| event.kind == MEMBER),
            states: event.states.filter(|_| !event.withheld),
            thread: self.thread_of(&event)?,
            redacted,
            facts: (pos.offset >= 0 && event.redacted_by.is_none()).then(|| facts_of(&self.subject(&event))),
        })
    }

    fn last_entry(&self, range: Range<LogPos>) -> Result<Option<(LogPos, EventNo)>> {
        let mut last = None;
        self.data().scan_log(range, Direction::Backward, |pos, number| {
            last = Some((pos, number));
            Ok(ControlFlow::Break(()))
        })?;
        Ok(last)
    }

    /// Where the part of the log ends that was imported from Synapse.
    pub fn imported_end(&self) -> Result<LogPos> {
        if weft_store::imported::boundary(&self.reader)?.is_none() {
            return Ok(LogPos::START);
        }
        weft_core::log::import::place_after(&self.reader, &self.id, (i64::MAX, i64::MAX))
    }

    /// Walks `range` backwards, and takes one from `allowance` for each entry.
    pub fn notifiable_events<F>(
        &self,
        gists: &Gists<F>,
        range: Range<LogPos>,
        allowance: &mut usize,
        mut visit: impl FnMut(NotifiableEvent<'_, F>) -> Result<ControlFlow<()>>,
    ) -> Result<Walked> {
        let (mut range, user) = (range.start..range.end.min(self.reach.end), self.viewer.user.as_str());
        let revised = REVISED.of(&self.id).written_at(&self.reader, ())?;
        let is_joined = |state| Ok::<_, weft_store::Error>(self.membership_in(state)? == Some(Membership::Join));
        // The last block that was used, and the last state of which it is known whether the viewer is joined in it.
        let (mut held, mut known) = (None::<(BlockNo, Arc<Block<F>>)>, None::<(StateId, bool)>);
        while !range.is_empty() {
            let pos = range.end.previous();
            let (number, index) = block_of(pos);
            held.take_if(|(held, _)| *held != number);
            let (_, block) = held.get_or_insert_with(|| (number, gists.block(&self.id, number, revised)));
            let gist = match block.gists[index].get() {
                Some(gist) => gist,
                None => match self.last_entry(range.clone())? {
                    Some((last, event)) if last == pos => {
                        let made = Box::new(self.gist(pos, event, gists.facts_of)?);
                        block.gists[index].get_or_init(|| made)
                    }
                    last => {
                        range.end = last.map_or(range.start, |(last, _)| last.next());
                        continue;
                    }
                },
            };
            let Some(left) = allowance.checked_sub(1) else { return Ok(Walked::Partly(range.end)) };
            weft_store::effort::spend(1)?;
            (*allowance, range.end) = (left, pos);
            let Some(States { before, after, .. }) = gist.states else { continue };
            let joined =
                known.filter(|(state, _)| *state == after).map_or_else(|| is_joined(after), |(_, is)| Ok(is))?;
            let was_joined = if gist.member.as_deref() == Some(user) { is_joined(before)? } else { joined };
            known = Some((before, was_joined));
            if joined && !was_joined {
                return Ok(Walked::ToTheJoin);
            }
            let event = NotifiableEvent { pos, view: self, gist, is_hidden: !joined };
            if (joined || gist.redacted.is_some()) && pos.offset >= 0 && visit(event)?.is_break() {
                return Ok(Walked::Partly(pos));
            }
        }
        Ok(Walked::Whole)
    }

    /// Up to `count` of the room's last events as of `position`, from `since` on or else of one batch. It shows none of them.
    pub fn news<F>(
        &self,
        gists: &Gists<F>,
        position: Position,
        since: Option<LogPos>,
        count: usize,
    ) -> Result<News<F>> {
        let (end, revised) = (self.mark_at(position)?.end, REVISED.of(&self.id).written_at(&self.reader, ())?);
        let start = LogPos { offset: end.offset.saturating_sub_unsigned(count as u64).max(0), ..end };
        let since =
            since.map_or_else(|| self.mark_at(Position(position.0.saturating_sub(1))).map(|mark| mark.end), Ok)?;
        let start = start.max(since).min(end);
        let mut entries = Vec::new();
        self.data().scan_log(start..end, Direction::Backward, |pos, event| {
            let (number, index) = block_of(pos);
            let block = gists.block(&self.id, number, revised);
            if block.gists[index].get().is_none() {
                drop(block.gists[index].set(Box::new(self.gist(pos, event, gists.facts_of)?)));
            }
            entries.push((pos, block));
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(News { range: start..end, members: self.counts().unwrap_or_default().0, entries })
    }

    /// The last batch up to `position` that changed the room, and the part of the log that it added.
    pub fn arrival(&self, position: Position) -> Result<Option<(Position, Range<LogPos>)>> {
        let marks = MARKS.of(&self.id).range(&self.reader, ..Seq::after(position), Direction::Backward, 2)?;
        let start = marks.get(1).map_or(LogPos::START, |(_, mark)| mark.end);
        Ok(marks.first().map(|(seq, mark)| (seq.position, start..mark.end)))
    }
}

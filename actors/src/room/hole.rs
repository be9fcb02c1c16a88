//! Holes in the log, and filling them from the top down.
//!
//! A hole lies just before a segment's first entry, for as long as that segment wants an event.

use std::collections::BTreeMap;

use ruma::{EventId, OwnedEventId, RoomId};

use super::{
    CREATE, EventNo, LogPos, Pdu, Room,
    data::RoomData,
    event::Fate,
    receive::Footing,
    state::StateId,
    tables::{LOG, WANTED},
};
use crate::{
    Error, Result,
    db::{Direction, Table},
};

/// The rows of [`WANTED`], by segment.
const HOLES: Table<RoomId, (u32, String), ()> = Table::new("holes");
const WANTED_AT_ONCE: usize = 10;

/// An event that a hole leads back to.
pub struct Ancestor {
    pub pdu: Pdu,
    /// False if the event can't be checked. Its ID still vouches for its parents, so history goes on behind it.
    pub usable: bool,
    /// A peer's word for the state before it, where that does not follow from its parents.
    pub state: Option<Vec<OwnedEventId>>,
}

impl RoomData<'_> {
    /// The nearest segment with a hole before it, from `segment` on.
    pub fn hole(&self, segment: u32, direction: Direction) -> Result<Option<u32>> {
        let holes = HOLES.of(self.id);
        let row = match direction {
            Direction::Forward => holes.first(self.read, (segment, String::new())..)?,
            Direction::Backward => holes.last(self.read, ..(segment.saturating_add(1), String::new()))?,
        };
        Ok(row.map(|((segment, _), ())| segment))
    }

    pub fn wanted(&self, segment: u32) -> Result<Vec<OwnedEventId>> {
        let rows = HOLES.of(self.id).within(segment).range(self.read, .., Direction::Forward, WANTED_AT_ONCE)?;
        rows.into_iter().map(|(id, ())| id.try_into().map_err(Error::invariant)).collect()
    }

    pub fn first_of(&self, segment: u32) -> Result<(LogPos, EventNo)> {
        let first = LOG.of(self.id).first(self.read, LogPos { segment, offset: i64::MIN }..)?;
        first.ok_or_else(|| Error::invariant("a segment is empty"))
    }

    /// Whether `id` is in the log already, or belongs in an earlier hole than that of `segment`.
    pub fn lies_beyond(&self, id: &EventId, segment: u32) -> Result<bool> {
        let logged = self.find(id)?.is_some_and(|(_, stored)| matches!(stored.fate, Fate::Logged(_)));
        Ok(logged || WANTED.of(self.id).get(self.read, id)?.is_some_and(|wanted| wanted < segment))
    }
}

impl Room<'_> {
    pub(super) fn want(&mut self, id: &EventId, segment: u32) -> Result<()> {
        self.stop_wanting(id)?;
        WANTED.of(self.id).put(self.txn, id, &segment);
        HOLES.of(self.id).put(self.txn, (segment, id.as_str()), &());
        Ok(())
    }

    /// Returns whether `id` was wanted.
    pub(super) fn stop_wanting(&mut self, id: &EventId) -> Result<bool> {
        let Some(segment) = WANTED.of(self.id).get(self.txn, id)? else { return Ok(false) };
        WANTED.of(self.id).delete(self.txn, id);
        HOLES.of(self.id).delete(self.txn, (segment, id.as_str()));
        Ok(true)
    }

    /// Puts `ancestors`, which are oldest first, before the first entry of `segment`. The current state stays as it is.
    pub fn fill(&mut self, segment: u32, ancestors: Vec<Ancestor>) -> Result<()> {
        // Places of events that turn out not to be logged stay empty.
        let (mut pos, _) = self.data().first_of(segment)?;
        pos.offset -= i64::try_from(ancestors.len()).map_err(Error::invariant)?;
        let mut parents = BTreeMap::new();
        for ancestor in &ancestors {
            if ancestor.usable {
                self.recover(ancestor, pos)?;
            }
            pos = pos.next();
            self.stop_wanting(&ancestor.pdu.id)?;
            parents.extend(ancestor.pdu.prev_events.iter().map(|id| (id, true)));
        }
        parents.extend(ancestors.iter().map(|ancestor| (&ancestor.pdu.id, false)));
        for (id, absent) in parents {
            if absent && !self.data().lies_beyond(id, segment)? {
                self.want(id, segment)?;
            }
        }
        Ok(())
    }

    /// Judges an event as [`Self::receive`] does, except that nothing in the past is soft-failed.
    fn recover(&mut self, Ancestor { pdu, state, .. }: &Ancestor, pos: LogPos) -> Result<()> {
        let known = self.data().find(&pdu.id)?.map(|(_, stored)| stored);
        if known.as_ref().is_some_and(|stored| stored.fate != Fate::Outlier && stored.states.is_some()) {
            return Ok(());
        }
        let before = match (known.as_ref().and_then(|stored| stored.states), state) {
            (Some(states), _) => Some(states.before),
            (None, Some(claimed)) => Some(self.claimed_state(claimed)?),
            (None, None) => self.state_after_parents(pdu)?,
        };
        let (Some(before), Ok(auth)) = (before, self.cited(pdu)?) else { return Ok(()) };
        let allowed = match known {
            Some(stored) => stored.fate == Fate::Outlier,
            None => self.check_against_cited(pdu, &auth)?.is_ok(),
        };
        if allowed && (pdu.kind == CREATE || self.check_against_state(pdu, before)?.is_ok()) {
            self.enter(pdu, Footing { auth, before }, pos, None).map(drop)
        } else {
            self.place(pdu, Footing { auth, before }, Fate::Rejected).map(drop)
        }
    }

    fn state_after_parents(&mut self, pdu: &Pdu) -> Result<Option<StateId>> {
        let states: Option<Vec<_>> = pdu.prev_events.iter().map(|id| self.state_after(id)).collect::<Result<_>>()?;
        states.map(|states| self.merge(states)).transpose()
    }
}

crate::catalog!(HOLES);

//! Holes in the log, and filling them from the top down.
//!
//! A hole lies just before a segment's first entry, for as long as that segment wants an event.

use std::collections::BTreeMap;

use ruma::{EventId, OwnedEventId, RoomId};

use super::{
    CREATE, EventNo, LogPos, Pdu, Room,
    data::RoomData,
    event::{Fate, States},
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
    ///
    /// A patient turn may end while their states are worked out, so all of that comes before any enters the log.
    pub fn fill(&mut self, segment: u32, ancestors: &[Ancestor]) -> Result<()> {
        for ancestor in ancestors.iter().filter(|ancestor| ancestor.usable) {
            self.recover(ancestor)?;
        }
        // Places of events that turn out not to be logged stay empty.
        let (mut pos, _) = self.data().first_of(segment)?;
        pos.offset -= i64::try_from(ancestors.len()).map_err(Error::invariant)?;
        let mut parents = BTreeMap::new();
        for ancestor in ancestors {
            if ancestor.usable {
                self.log_recovered(&ancestor.pdu, pos)?;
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

    /// Stores an event with its states, beside the log.
    fn recover(&mut self, Ancestor { pdu, state, .. }: &Ancestor) -> Result<()> {
        let known = self.find_and_restore(pdu)?.map(|(_, stored)| stored);
        if known.as_ref().is_some_and(|stored| stored.states.is_some()) {
            return Ok(());
        }
        let before = match state {
            Some(claimed) => Some(self.claimed_state(claimed)?),
            None => self.state_after_parents(pdu)?,
        };
        let (Some(before), Ok(auth)) = (before, self.cited(pdu)?) else { return Ok(()) };
        let allowed = match known {
            Some(stored) => stored.fate == Fate::Outlier,
            None => self.check_against_cited(pdu, &auth)?.is_ok(),
        };
        let fate = if allowed && self.fits(pdu, before)? { Fate::Outlier } else { Fate::Rejected };
        self.place(pdu, Footing { auth, before, claimed: state.is_some() }, fate).map(drop)
    }

    /// Nothing in the past is soft-failed.
    fn log_recovered(&mut self, pdu: &Pdu, pos: LogPos) -> Result<()> {
        if let Some((_, stored)) = self.data().find(&pdu.id)?
            && let (Fate::Outlier, Some(States { before, claimed, .. })) = (stored.fate, stored.states)
            && self.fits(pdu, before)?
        {
            self.enter(pdu, Footing { auth: stored.auth, before, claimed }, pos, None)?;
        }
        Ok(())
    }

    fn fits(&mut self, pdu: &Pdu, before: StateId) -> Result<bool> {
        Ok(pdu.kind == CREATE || self.check_against_state(pdu, before)?.is_ok())
    }

    fn state_after_parents(&mut self, pdu: &Pdu) -> Result<Option<StateId>> {
        let states: Option<Vec<_>> = pdu.prev_events.iter().map(|id| self.state_after(id)).collect::<Result<_>>()?;
        states.map(|states| self.merge_or_defer(&pdu.id, states)).transpose()
    }
}

crate::catalog!(HOLES);

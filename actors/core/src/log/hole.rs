//! Holes in the log, and filling them from the top down.
//!
//! A hole lies just before a segment's first entry, for as long as that segment wants an event.

use std::{borrow::Cow, collections::BTreeMap};

use ruma::{EventId, OwnedEventId, RoomId, ServerName};
use weft_event::{CREATE, Pdu};
use weft_store::{
    Error, Result,
    db::{Direction, Notice, Table},
};

use super::{
    expiry::Horizon,
    incomplete::{Blocker, Role},
    receive::Placement,
    record::{
        data::RoomData,
        event::{EventNo, Fate, LogPos, States},
        state::StateId,
        tables::{LOG, WANTED},
    },
    retold::Retold,
    turn::Room,
};

/// The rows of [`WANTED`], by segment.
const HOLES: Table<RoomId, (u32, String), ()> = Table::new("holes");
/// How far down each segment has been filled: the lowest offset that is spoken for, and the depth of the event there.
const TOPS: Table<RoomId, u32, (i64, u64)> = Table::new("hole_tops");
const WANTED_AT_ONCE: usize = 10;
/// How many of the latest holes a late event is suspected to have come from.
const SUSPECTED_HOLES: usize = 20;

/// An event that a hole leads back to.
#[derive(Clone)]
pub struct Ancestor {
    pub pdu: Pdu,
    /// Why it can't be taken in yet. History still goes on behind it, by the parents that it names.
    pub blocker: Option<Blocker>,
    /// The state that a peer claims came before it, where that does not follow from its parents.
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

    /// Where the hole before `segment` ends, and the depth there.
    pub fn top_of_hole(&self, segment: u32) -> Result<(LogPos, u64)> {
        if let Some((offset, depth)) = TOPS.of(self.id).get(self.read, segment)? {
            return Ok((LogPos { segment, offset }, depth));
        }
        let (pos, first) = self.first_of(segment)?;
        Ok((pos, self.shared(first)?.depth()?))
    }

    /// The latest segment whose hole may hold a descendant of an event at `depth`.
    pub fn hole_above(&self, depth: u64) -> Result<Option<u32>> {
        let mut next = Some(u32::MAX - 1);
        for _ in 0..SUSPECTED_HOLES {
            let Some(segment) = next.map(|from| self.hole(from, Direction::Backward)).transpose()?.flatten() else {
                break;
            };
            if self.top_of_hole(segment)?.1 > depth {
                return Ok(Some(segment));
            }
            next = segment.checked_sub(1);
        }
        Ok(None)
    }

    /// Whether `id` is in the log already, or belongs in an earlier hole than that of `segment`.
    pub fn lies_beyond(&self, id: &EventId, segment: u32) -> Result<bool> {
        let logged = self.find(id)?.is_some_and(|(_, stored)| matches!(stored.fate, Fate::Logged(_)));
        Ok(logged || WANTED.of(self.id).get(self.read, id)?.is_some_and(|wanted| wanted < segment))
    }
}

impl Room<'_> {
    pub(crate) fn want(&mut self, id: &EventId, segment: u32) -> Result<()> {
        self.stop_wanting(id)?;
        WANTED.of(self.id).put(self.txn, id, &segment);
        HOLES.of(self.id).put(self.txn, (segment, id.as_str()), &());
        Ok(())
    }

    /// Returns whether `id` was wanted.
    pub(crate) fn stop_wanting(&mut self, id: &EventId) -> Result<bool> {
        let Some(segment) = WANTED.of(self.id).get(self.txn, id)? else { return Ok(false) };
        WANTED.of(self.id).delete(self.txn, id);
        HOLES.of(self.id).delete(self.txn, (segment, id.as_str()));
        Ok(true)
    }

    /// Records where the hole before `segment` ends, before that can no longer be read from the log.
    pub(crate) fn fix_top_of_hole(&mut self, segment: u32) -> Result<()> {
        let (top, depth) = self.data().top_of_hole(segment)?;
        TOPS.of(self.id).put(self.txn, segment, &(top.offset, depth));
        Ok(())
    }

    /// Puts `ancestors`, which are oldest first and came from `source`, before the first entry of `segment`.
    ///
    /// A patient turn may end while their states are worked out, so all of that comes before any enters the log.
    pub fn fill(&mut self, segment: u32, ancestors: &[Ancestor], source: &ServerName) -> Result<()> {
        let (mut held, mut blockers) = (Vec::new(), Vec::new());
        for ancestor in ancestors {
            match self.as_held(ancestor)? {
                Some(ancestor) => held.push(ancestor),
                None => drop(self.stop_wanting(&ancestor.pdu.id)?),
            }
        }
        let ancestors = Vec::from_iter(held.iter().map(Cow::as_ref));
        for ancestor in &ancestors {
            let blocker = self.recover(ancestor)?;
            if let Some(blocker) = &blocker {
                self.keep(&ancestor.pdu, source, Role::Outlier, blocker)?;
            }
            blockers.push(blocker);
        }
        // Places of events that are not logged stay empty, for as long as those wait or are rejected.
        let (mut pos, depth) = self.data().top_of_hole(segment)?;
        pos.offset -= i64::try_from(ancestors.len()).map_err(Error::invariant)?;
        let depth = ancestors.iter().map(|ancestor| ancestor.pdu.depth).fold(depth, u64::min);
        TOPS.of(self.id).put(self.txn, segment, &(pos.offset, depth));
        let (mut parents, horizon) = (BTreeMap::new(), Horizon::of(self.txn, self.id)?);
        for (Ancestor { pdu, .. }, blocker) in ancestors.iter().zip(blockers) {
            match blocker {
                Some(blocker) => self.keep(pdu, source, Role::Past(pos), &blocker)?,
                None => drop(self.log_recovered(pdu, pos)?),
            }
            pos = pos.next();
            self.stop_wanting(&pdu.id)?;
            // History is not fetched again past the point where it has expired.
            parents.extend(pdu.prev_events.iter().map(|id| (id, !horizon.ends_history(pdu))));
        }
        parents.extend(ancestors.iter().map(|ancestor| (&ancestor.pdu.id, false)));
        self.outgrow(parents.keys().map(|id| (*id).clone()))?;
        for (id, absent) in parents {
            self.found_in_gap(id);
            if absent && !self.data().lies_beyond(id, segment)? && !self.data().is_foreign(id)? {
                self.want(id, segment)?;
            }
        }
        self.admit_strays(None)
    }

    /// Puts an event that had to wait in the place that [`Self::fill`] kept for it.
    pub fn fill_kept_place(&mut self, ancestor: &Ancestor, pos: LogPos, source: &ServerName) -> Result<()> {
        let Some(ancestor) = &self.as_held(ancestor)? else { return self.stop_waiting(&ancestor.pdu.id).map(drop) };
        if let Some(blocker) = self.recover(ancestor)? {
            return self.keep(&ancestor.pdu, source, Role::Past(pos), &blocker);
        }
        if LOG.of(self.id).get(self.txn, pos)?.is_none() && self.log_recovered(&ancestor.pdu, pos)? {
            self.retell(Retold::History);
        }
        self.stop_waiting(&ancestor.pdu.id).map(drop)
    }

    /// `ancestor`, or else the event that had its ID first. `None` if that is another room's.
    fn as_held<'a>(&self, ancestor: &'a Ancestor) -> Result<Option<Cow<'a, Ancestor>>> {
        if !self.is_id_taken(&ancestor.pdu)? {
            return Ok(Some(Cow::Borrowed(ancestor)));
        }
        Ok(self.namesake(&ancestor.pdu)?.map(|pdu| Cow::Owned(Ancestor { pdu, blocker: None, state: None })))
    }

    /// Stores an event with its states, beside the log, or says why that can't be done yet.
    fn recover(&mut self, Ancestor { pdu, state, blocker }: &Ancestor) -> Result<Option<Blocker>> {
        let known = if blocker.is_none() { self.find_and_refill(pdu)? } else { self.data().find(&pdu.id)? };
        let known = known.map(|(_, stored)| stored);
        if known.as_ref().is_some_and(|stored| stored.states.is_some()) {
            return Ok(None);
        }
        if blocker.is_some() {
            return Ok(blocker.clone());
        }
        let (auth, ruling) = match self.cited_auth(pdu)? {
            Ok(cited_auth) => cited_auth,
            Err(mut missing) => return Ok(Some(Blocker::Event(missing.swap_remove(0)))),
        };
        let (before, lacking) = match state {
            Some(claimed) => self.claimed_state(claimed)?,
            None => match self.state_after_parents(pdu)? {
                Some(before) => (before, Vec::new()),
                None => return Ok(Some(Blocker::History)),
            },
        };
        let allowed = known.map_or(ruling.is_ok(), |stored| stored.fate == Fate::Outlier);
        let fate = if allowed && self.fits(pdu, before)? { Fate::Outlier } else { Fate::Rejected };
        let (event, _) = self.place(pdu, Placement { auth, before, claimed: state.is_some() }, fate)?;
        self.note_claim(event, lacking).map(|()| None)
    }

    /// Says whether the event entered the log. Backfilled events skip the soft-fail check, which compares with the current
    /// state.
    fn log_recovered(&mut self, pdu: &Pdu, pos: LogPos) -> Result<bool> {
        let Some((_, stored)) = self.data().find(&pdu.id)? else { return Ok(false) };
        if let (Fate::Outlier, Some(States { before, claimed, .. })) = (stored.fate, stored.states)
            && self.fits(pdu, before)?
        {
            let (_, stored) = self.enter(pdu, Placement { auth: stored.auth, before, claimed }, pos, None)?;
            // What it redacts may have come live, and be counted as unread.
            if let Some((_, target)) = stored.redacts.as_ref().map(|id| self.data().find(id)).transpose()?.flatten()
                && matches!(target.fate, Fate::Logged(pos) if pos.offset >= 0)
            {
                self.txn.notify(Notice::HistoryChanged(self.id.to_owned()));
            }
            return self.stick(&stored, self.now_ms).map(|()| true);
        }
        if matches!(stored.fate, Fate::Outlier | Fate::Rejected) {
            self.note_vacancy(&pdu.id, pos);
        }
        Ok(false)
    }

    fn fits(&mut self, pdu: &Pdu, before: StateId) -> Result<bool> {
        Ok(pdu.kind == CREATE || self.check_against_state(pdu, before)?.is_ok())
    }

    fn state_after_parents(&mut self, pdu: &Pdu) -> Result<Option<StateId>> {
        let states: Option<Vec<_>> = pdu.prev_events.iter().map(|id| self.state_after(id)).collect::<Result<_>>()?;
        states.map(|states| self.merge_or_defer(&pdu.id, states)).transpose()
    }
}

weft_store::catalog!(HOLES, TOPS);

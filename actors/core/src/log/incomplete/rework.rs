//! Working out again the state around each event, and its verdict, once something that it followed has come in.
//!
//! An event is placed after its parents, so the order of placing is one in which all can be worked out again.

use ruma::{EventId, OwnedEventId, RoomId};
use serde::{Deserialize, Serialize};
use weft_event::Pdu;
use weft_store::{
    Error, Result,
    db::{Direction, Table},
};

use super::waiting::{Queue, Role};
use crate::log::{
    index::BUMPS,
    receive::Placement,
    record::{
        event::{EventNo, Fate, LogPos, States, StoredEvent},
        state::StateId,
        tables::{CREATE_EVENT, LOG, TIMES, WANTED},
    },
    retold::Retold,
    turn::Room,
};

/// The events that were placed while the room lacked something, in order.
pub(super) const PLACED: Table<RoomId, u64, OwnedEventId> = Table::new("placed");
/// The place in the log that an event had, or that backfill kept for it, in case its rejection is undone.
pub(super) const VACANT: Table<RoomId, OwnedEventId, LogPos> = Table::new("vacant");

const EVENTS_PER_TURN: usize = 500;
const TIDIED_PER_TURN: u64 = 5000;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Rework {
    next: u64,
    /// Whether an event is judged again even if the state before it stays as it was.
    thorough: bool,
}

impl Room<'_> {
    /// Puts `id` after all that have a turn in a rework.
    pub(crate) fn take_turn(&mut self, id: &EventId) -> u64 {
        PLACED.of(self.id).put(self.txn, self.lacks.placed, &id.to_owned());
        self.lacks.placed += 1;
        self.lacks.placed - 1
    }

    pub(crate) fn start_rework(&mut self, from: u64, thorough: bool) -> Result<()> {
        let old = self.lacks.rework.unwrap_or(Rework { next: from, thorough });
        self.lacks.rework = Some(Rework { next: old.next.min(from), thorough: old.thorough || thorough });
        self.doubt_while_reworking()
    }

    /// The claimed state before an event, if it must stay because the event's children rest on it. They have
    /// had their turns, so a rework would reach them before the event.
    pub(crate) fn standing_claim(&self, stored: &StoredEvent) -> Result<Option<StateId>> {
        let Some(claim) = stored.states.filter(|states| states.claimed && self.lacks.is_provisional()) else {
            return Ok(None);
        };
        Ok(WANTED.of(self.id).get(self.txn, &stored.id)?.map(|_| claim.before))
    }

    /// Follows the placing of `pdu`. `old` is what its record said before.
    pub(crate) fn note_placed(&mut self, pdu: &Pdu, old: Option<States>, new: States) -> Result<()> {
        if !self.lacks.is_provisional() {
            return Ok(());
        }
        let order = self.stop_waiting(&pdu.id)?;
        if !new.claimed {
            self.pass_waiting_parents(pdu)?;
        }
        match order {
            Some(_) if weft_store::plants::planted!("wild_late_state_not_reworked") => {}
            // Unless its ID vouched for them, it may have other parents than those by which its children were judged.
            Some(order) if old.is_none() && (new.claimed || new.after != new.before || !self.ids_are_hashes()) => {
                self.start_rework(order + 1, false)?
            }
            None if !new.claimed && old.is_none_or(|old| old.claimed) => drop(self.take_turn(&pdu.id)),
            _ => {}
        }
        Ok(())
    }

    /// Keeps the place of an event that was rejected, in case the state that rejected it was not whole.
    pub(crate) fn note_vacancy(&mut self, id: &EventId, pos: LogPos) {
        if self.lacks.is_provisional() {
            VACANT.of(self.id).put(self.txn, id, &pos);
        }
    }

    /// Takes a rework one step further. The current state moves only with the last.
    pub fn rework(&mut self) -> Result<()> {
        let Some(Rework { next, thorough }) = self.lacks.rework else { return Ok(()) };
        let rows = PLACED.of(self.id).range(self.txn, next.., Direction::Forward, EVENTS_PER_TURN)?;
        for (_, id) in &rows {
            self.judge_again(id, thorough)?;
        }
        if let Some((last, _)) = rows.last().filter(|_| rows.len() == EVENTS_PER_TURN) {
            self.lacks.rework = Some(Rework { next: last + 1, thorough });
            return Ok(());
        }
        self.lacks.rework = None;
        for index in 0..self.head.extremities.len() {
            let states = self.data().shared(self.head.extremities[index].event)?.states;
            self.head.extremities[index].state = states.ok_or_else(|| Error::invariant("a tip has no state"))?.after;
        }
        self.drop_outgrown()?;
        self.merge_extremities()?;
        // A sync that the new members wake can then show their room too.
        if self.data().is_queued(Queue::Store)? || self.data().is_queued(Queue::Place)? {
            return Ok(());
        }
        self.declare_whole()
    }

    fn judge_again(&mut self, id: &EventId, thorough: bool) -> Result<()> {
        let Some((event, mut stored)) = self.data().find(id)? else { return Ok(()) };
        let Some(old) = stored.states.filter(|states| !states.claimed && event != CREATE_EVENT) else {
            return self.judge_more_leniently(event, stored);
        };
        let pdu = self.pdu(event)?;
        if matches!(stored.fate, Fate::Logged(_)) && self.lacks.pushed > 0 {
            let (ancestors, _) = self.ancestry(&pdu.prev_events, false)?;
            self.follow_waiting(&ancestors)?;
        }
        let tips: Option<Vec<_>> =
            pdu.prev_events.iter().map(|id| self.recorded_state_after(id)).collect::<Result<_>>()?;
        let Some(before) = tips.map(|tips| self.merge(tips)).transpose()? else { return Ok(()) };
        if before == old.before && !thorough && stored.fate != Fate::Rejected {
            return Ok(());
        }
        let allowed = self.allows(&pdu, before)?;
        let (was, revived) = (stored.fate, allowed && self.was_refused(&pdu, &stored, old)?);
        stored.fate = match was {
            Fate::Rejected if allowed => Fate::Outlier,
            Fate::Logged(_) | Fate::SoftFailed if !allowed => Fate::Rejected,
            fate => fate,
        };
        self.set_states(event, &mut stored, &pdu, (before, false), allowed)?;
        if stored.withheld
            && !stored.is_husk(event)
            && matches!(stored.fate, Fate::Logged(_))
            && before != old.before
            && self.carry_out_redaction(event, &stored)?
        {
            stored.withheld = false;
            self.retell(Retold::Whole(event));
        }
        if stored.fate == was && stored.states == Some(old) && !revived {
            return Ok(());
        }
        if stored.fate != was {
            tracing::info!(room = %self.id, event = %id, allowed, "the whole state changed an event's verdict");
            self.cache.merges.clear();
        }
        if let (Fate::Logged(pos), false) = (was, allowed) {
            self.unlog(event, pos)?;
        }
        self.save(event, &stored);
        if was == Fate::Rejected && allowed {
            self.offer_to_claims(id)?;
        }
        if !revived {
            return Ok(());
        }
        match VACANT.of(self.id).get(self.txn, id)? {
            // It was appended once, so clients may hold it in that place, and the extremities have taken it in.
            Some(pos) if pos.offset >= 0 => {
                self.enter(&pdu, Placement { auth: stored.auth, before, claimed: false }, pos, stored.txn)?;
                self.retell(Retold::History);
                Ok(())
            }
            vacant => self.queue_again(&pdu, vacant.map_or(Role::Pushed, Role::Past)),
        }
    }

    fn allows(&mut self, pdu: &Pdu, before: StateId) -> Result<bool> {
        Ok(match self.cited_auth(pdu)? {
            // A key can come before the members do.
            Ok((auth, Ok(()))) if self.lacks.partial && self.data().awaits_members()? => {
                self.check_provisionally(pdu, before, &auth)?.is_ok()
            }
            Ok((auth, Ok(()))) => self.check_again(pdu, before, Some(&auth))?.is_ok(),
            _ => false,
        })
    }

    /// An outlier that the state before it refuses stays an outlier.
    fn was_refused(&mut self, pdu: &Pdu, stored: &StoredEvent, old: States) -> Result<bool> {
        Ok(stored.fate == Fate::Rejected || stored.fate == Fate::Outlier && !self.allows(pdu, old.before)?)
    }

    /// Takes an event that should have been rejected out of the log. If it is an extremity, it stays one.
    fn unlog(&mut self, event: EventNo, pos: LogPos) -> Result<()> {
        let stored = self.data().event(event)?;
        self.fix_top_of_hole(pos.segment)?;
        self.unindex(&stored)?;
        LOG.of(self.id).delete(self.txn, pos);
        BUMPS.of(self.id).delete(self.txn, pos);
        TIMES.of(self.id).delete(self.txn, (stored.ts, pos));
        VACANT.of(self.id).put(self.txn, &stored.id, &pos);
        self.retell(Retold::History);
        Ok(())
    }

    /// Forgets the order of placing, once nothing can be worked out again.
    pub fn tidy(&mut self) -> Result<()> {
        if self.lacks.needs_tidying() {
            let kept = self.lacks.placed.saturating_sub(TIDIED_PER_TURN);
            (kept..self.lacks.placed).for_each(|order| PLACED.of(self.id).delete(self.txn, order));
            self.lacks.placed = kept;
            VACANT.of(self.id).clear(self.txn)?;
            self.forget_claims()?;
        }
        Ok(())
    }
}

weft_store::catalog!(PLACED, VACANT);

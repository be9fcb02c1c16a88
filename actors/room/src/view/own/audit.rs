//! What an audit compares, and what a repair looks for.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow::Continue,
};

use ruma::{EventId, OwnedEventId};
use weft_core::log::{
    incomplete::Review,
    record::{
        event::{EventNo, Fate, LogPos},
        state::{Part, StateId},
        tables::{CREATE_EVENT, EVENTS, LOG},
    },
};
use weft_event::Slot;
use weft_store::{Result, db::Direction};

use super::OwnView;

/// How far below its child a lost event's place is looked for: as far as one round of backfill reaches.
const LOST_WITHIN: i64 = 100;

/// What may be wrong in a room.
#[derive(Default)]
pub struct Survey {
    pub rejected: Vec<EventNo>,
    /// The events whose state is claimed, by depth.
    pub claims: BTreeSet<(u64, OwnedEventId)>,
    /// Parents that backfill passed over and nothing waits for, each with the place of a child.
    pub lost: Vec<(OwnedEventId, LogPos)>,
    /// The empty places in the log that are kept for some event.
    pub kept: BTreeSet<LogPos>,
}

impl OwnView<'_> {
    fn named(&self, state: StateId) -> Result<BTreeMap<OwnedEventId, Slot>> {
        let entries = self.data().entries(state, Part::All)?.into_iter();
        entries.map(|(slot, entry)| Ok((self.data().shared(entry.event)?.id.clone(), slot))).collect()
    }

    pub fn current_state(&self) -> Result<BTreeMap<OwnedEventId, Slot>> {
        self.named(self.head.mark.state)
    }

    pub fn state_before(&self, id: &EventId) -> Result<BTreeMap<OwnedEventId, Slot>> {
        let states = self.data().find(id)?.and_then(|(_, stored)| stored.states);
        self.named(states.map(|states| states.before).unwrap_or_default())
    }

    /// What `slot` holds after `id`. `None` if the state there is not known.
    pub fn holder_after(&self, id: &EventId, (kind, key): &Slot) -> Result<Option<Option<OwnedEventId>>> {
        let Some(states) = self.data().find(id)?.and_then(|(_, stored)| stored.states) else { return Ok(None) };
        Ok(Some(self.data().state_event(states.after, kind, key)?.map(|held| held.id)))
    }

    /// The slot of an event that is stored or waits. `None` if there is no copy to tell by.
    pub fn slot_of(&self, id: &EventId) -> Result<Option<Option<Slot>>> {
        Ok(match self.data().find(id)? {
            Some((_, stored)) => Some(stored.state_key.map(|key| (stored.kind, key))),
            None => self.data().waiting(id)?.and_then(|row| row.skeleton).map(|skeleton| skeleton.slot),
        })
    }

    pub fn create_event(&self) -> Result<OwnedEventId> {
        Ok(self.data().event(CREATE_EVENT)?.id)
    }

    pub fn stored_events(&self) -> u32 {
        self.head.next.0
    }

    pub fn waiting_events(&self) -> Result<u32> {
        Ok(self.data().lacks()?.waiting)
    }

    pub fn is_rejected(&self, event: EventNo) -> Result<bool> {
        Ok(self.data().shared(event)?.fate == Fate::Rejected)
    }

    pub fn order_of(&self, review: Review) -> Result<Vec<EventNo>> {
        self.data().order_of(review)
    }

    /// Reads every event of the room.
    pub fn survey(&self) -> Result<Survey> {
        let mut survey = Survey { kept: self.data().kept_places()?, ..Survey::default() };
        let rules = weft_store::version::rules(self.version())?;
        EVENTS.of(&self.id).scan(&self.reader, .., Direction::Forward, |event, stored| {
            if stored.states.is_some_and(|states| states.claimed) && event != CREATE_EVENT {
                survey.claims.insert((stored.depth()?, stored.id.clone()));
            }
            match stored.fate {
                Fate::Rejected => survey.rejected.push(event),
                Fate::Logged(pos) if pos.offset <= 0 && !self.has_expired(&stored.pdu(&rules)?)? => {
                    for parent in stored.parents()? {
                        survey.lost.extend(self.is_lost(&parent)?.then_some((parent, pos)));
                    }
                }
                _ => {}
            }
            Ok(Continue(()))
        })?;
        Ok(survey)
    }

    pub fn is_lost(&self, id: &EventId) -> Result<bool> {
        let awaited = self.data().waiting(id)?.is_some_and(|row| row.is_for_log());
        Ok(!(self.has_placed(id)? || self.is_wanted(id)? || awaited || self.data().is_foreign(id)?))
    }

    /// The nearest place below `child` that backfill left empty, and that is not `kept`.
    pub fn place_below(&self, child: LogPos, kept: &BTreeSet<LogPos>) -> Result<Option<LogPos>> {
        let (top, _) = self.data().top_of_hole(child.segment)?;
        for offset in (top.offset.max(child.offset - LOST_WITHIN)..child.offset).rev() {
            let pos = LogPos { offset, ..child };
            if !kept.contains(&pos) && LOG.of(&self.id).get(&self.reader, pos)?.is_none() {
                return Ok(Some(pos));
            }
        }
        Ok(None)
    }
}

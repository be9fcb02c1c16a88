//! Having a rework go over a whole room, which has long forgotten the order in which its events were placed.
//!
//! A review reserves a turn for every stored event, so that whatever is placed meanwhile comes after them all. The mender
//! fills those turns in, and starts again from the first if it is cut off.

use std::{collections::BTreeSet, ops::ControlFlow::Continue};

use ruma::OwnedEventId;
use serde::{Deserialize, Serialize};
use weft_store::{Error, Result, db::Direction};

use super::{
    rework::{PLACED, VACANT},
    waiting::{Role, WAITING},
};
use crate::log::{
    record::{
        data::RoomData,
        event::{EventNo, Fate, LogPos, StoredEvent},
        tables::CREATE_EVENT,
    },
    turn::Room,
};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Review {
    first_turn: u64,
    /// It covers the events that are numbered below this.
    end: EventNo,
}

impl StoredEvent {
    pub fn parents(&self) -> Result<Vec<OwnedEventId>> {
        #[derive(Deserialize)]
        struct Linked {
            #[serde(deserialize_with = "weft_event::pdu::citation::ids")]
            prev_events: Vec<OwnedEventId>,
        }
        serde_json::from_str(&self.json).map(|Linked { prev_events }| prev_events).map_err(Error::invariant)
    }
}

impl RoomData<'_> {
    /// The events of `review`, each after its parents and its auth events.
    pub fn order_of(&self, review: Review) -> Result<Vec<EventNo>> {
        let (mut order, mut seen) = (Vec::new(), vec![false; review.end.0 as usize]);
        for start in 0..review.end.0 {
            let mut stack = vec![(EventNo(start), false)];
            while let Some((event, ready)) = stack.pop() {
                if ready {
                    order.push(event);
                } else if let Some(seen) = seen.get_mut(event.0 as usize).filter(|seen| !**seen) {
                    *seen = true;
                    stack.push((event, true));
                    stack.extend(self.judged_by(event)?.into_iter().map(|earlier| (earlier, false)));
                }
            }
        }
        Ok(order)
    }

    /// The empty places in the log that are kept for an event which waits or may be revived.
    pub fn kept_places(&self) -> Result<BTreeSet<LogPos>> {
        let mut kept = BTreeSet::from_iter(VACANT.of(self.id).all(self.read)?.into_iter().map(|(_, pos)| pos));
        WAITING.of(self.id).scan(self.read, .., Direction::Forward, |_, row| {
            if let Role::Past(pos) = row.role {
                kept.insert(pos);
            }
            Ok(Continue(()))
        })?;
        Ok(kept)
    }

    /// The events that the verdict on `event` follows from, which may lie behind parents that wait.
    fn judged_by(&self, event: EventNo) -> Result<Vec<EventNo>> {
        let Some(stored) = self.unless_expired(event)? else { return Ok(Vec::new()) };
        let mut earlier = stored.auth.clone();
        for parent in stored.parents()? {
            let behind = self.bypass(&parent)?.into_iter().flatten().flat_map(|(_, parents)| parents);
            for id in behind.chain([parent]) {
                earlier.extend(self.number(&id)?);
            }
        }
        Ok(earlier)
    }
}

impl Room<'_> {
    pub fn begin_review(&mut self) {
        self.lacks.review = Some(Review { first_turn: self.lacks.placed, end: self.head.next });
        self.lacks.placed += u64::from(self.head.next.0);
    }

    /// Gives `events` their turns. They are those of the review's order from `index` on.
    pub fn give_turns(&mut self, review: Review, index: usize, events: &[EventNo]) -> Result<()> {
        if self.lacks.review != Some(review) {
            return Ok(());
        }
        for (turn, event) in (review.first_turn + index as u64..).zip(events) {
            if let Some(stored) = self.data().unless_expired(*event)? {
                PLACED.of(self.id).put(self.txn, turn, &stored.id);
            }
        }
        if index + events.len() == review.end.0 as usize {
            self.lacks.review = None;
            // An accepted event stands unless the state before it changes: what allowed it may be redacted by now.
            self.start_rework(review.first_turn, false)?;
        }
        Ok(())
    }

    /// Judges again an event that has no state, or a claimed one. Its verdict can only improve.
    pub(super) fn judge_more_leniently(&mut self, event: EventNo, mut stored: StoredEvent) -> Result<()> {
        let passed_over = stored.state_key.is_some() && stored.states.is_some_and(|it| it.after == it.before);
        if event == CREATE_EVENT || stored.fate != Fate::Rejected && !passed_over {
            return Ok(());
        }
        let pdu = self.pdu(event)?;
        if !matches!(self.cited_auth(&pdu)?, Ok((_, Ok(())))) {
            return Ok(());
        }
        if let Some(states) = stored.states {
            if self.check_against_state(&pdu, states.before)?.is_err() {
                return Ok(());
            }
            self.set_states(event, &mut stored, &pdu, (states.before, true), true)?;
        }
        if stored.fate == Fate::Rejected {
            stored.fate = Fate::Outlier;
            self.offer_to_claims(&pdu.id)?;
        }
        self.cache.merges.clear();
        self.save(event, &stored);
        Ok(())
    }
}

//! Judging an event whose parents wait.
//!
//! An event's ID vouches for its parents, whoever signed it. So until it is taken in, the state after it is taken to be
//! the state before it, as if it were rejected. That is exact for a message. For state, it is put right by a rework, and
//! is never done for what a room must not be shown without.
//!
//! In room versions 1 and 2 the parents are only the word of the peer that gave the copy, so a rework follows a message too.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use ruma::{EventId, OwnedEventId};
use weft_event::{Pdu, rules};
use weft_store::Result;

use super::waiting::Role;
use crate::log::{
    merge::Tip,
    record::{data::RoomData, event::EventNo, state::Entry},
    turn::Room,
};

/// How many waiting events may lie between an event and those that are placed.
const LONGEST_BYPASS: usize = 1000;

type Chain = Vec<(OwnedEventId, Vec<OwnedEventId>)>;

impl RoomData<'_> {
    fn placed_tip(&self, id: &EventId) -> Result<Option<Tip>> {
        let Some(event) = self.number(id)? else { return Ok(None) };
        Ok(self.shared(event)?.states.map(|states| Tip { event, state: states.after }))
    }

    /// The parents of `id`, if it waits and others may go past it.
    pub fn passable(&self, id: &EventId) -> Result<Option<Vec<OwnedEventId>>> {
        let skeleton = self.waiting(id)?.and_then(|row| row.skeleton);
        Ok(skeleton.filter(|skeleton| !skeleton.is_vital() && !skeleton.parents.is_empty()).map(|it| it.parents))
    }

    /// The waiting events from `id` back to placed ones, each with its parents and after them. `None` if one of them
    /// can't be passed. It is empty if `id` is placed.
    pub fn bypass(&self, id: &EventId) -> Result<Option<Chain>> {
        let (mut chain, mut seen) = (Chain::new(), BTreeSet::new());
        let mut stack = vec![(id.to_owned(), None)];
        while let Some((id, parents)) = stack.pop() {
            if let Some(parents) = parents {
                chain.push((id, parents));
            } else if self.placed_tip(&id)?.is_none() && seen.insert(id.clone()) {
                let Some(parents) = self.passable(&id)?.filter(|_| seen.len() <= LONGEST_BYPASS) else {
                    return Ok(None);
                };
                stack.push((id, Some(parents.clone())));
                stack.extend(parents.into_iter().map(|parent| (parent, None)));
            }
        }
        Ok(Some(chain))
    }

    /// Whether `id` is `ancestor` or descends from it, as far as can be told in the `steps` that are left.
    fn leads_back_to(&self, id: &EventId, ancestor: &Pdu, steps: &mut Range<usize>) -> Result<bool> {
        let (mut stack, mut seen) = (vec![id.to_owned()], BTreeSet::new());
        while let Some(id) = stack.pop().filter(|_| steps.next().is_some()) {
            if id == ancestor.id {
                return Ok(true);
            }
            if seen.insert(id.clone()) {
                stack.extend(match self.find(&id)? {
                    Some((_, stored)) if stored.depth()? > ancestor.depth => stored.parents()?,
                    Some(_) => Vec::new(),
                    None => self.passable(&id)?.unwrap_or_default(),
                });
            }
        }
        Ok(false)
    }
}

impl Room<'_> {
    /// The state after `id` as its own record has it, or that of its parents if it waits.
    pub(crate) fn recorded_state_after(&mut self, id: &EventId) -> Result<Option<Tip>> {
        let placed = self.data().placed_tip(id)?;
        if placed.is_some() || self.lacks.waiting == 0 {
            return Ok(placed);
        }
        let mut after: BTreeMap<OwnedEventId, Tip> = BTreeMap::new();
        for (id, parents) in self.data().bypass(id)?.unwrap_or_default() {
            let mut tips = Vec::new();
            for parent in &parents {
                tips.extend(after.get(parent).copied().or(self.data().placed_tip(parent)?));
            }
            let Some(event) = tips.iter().map(|tip| tip.event).max() else { return Ok(None) };
            let state = self.merge(tips)?;
            after.insert(id, Tip { event, state });
        }
        Ok(after.remove(id))
    }

    /// Gives the waiting events that `pdu` was judged past their turn in a rework, ahead of its own.
    pub(super) fn pass_waiting_parents(&mut self, pdu: &Pdu) -> Result<()> {
        if self.lacks.waiting == 0 {
            return Ok(());
        }
        for parent in &pdu.prev_events {
            for (id, _) in self.data().bypass(parent)?.unwrap_or_default() {
                if let Some(mut row) = self.waiting(&id)?.filter(|row| row.order.is_none()) {
                    (row.order, row.role) = (Some(self.take_turn(&id)), row.role.max(Role::Pushed));
                    // What it follows is placed now, so what held that up need not hold it up.
                    if row.stalled_on().is_some() {
                        row.waits_for = row.queue().name().to_owned();
                        self.wake_mender();
                    }
                    self.await_slot(&id, &row);
                    if row.skeleton.as_ref().is_some_and(|skeleton| skeleton.slot.is_some()) {
                        self.note_doubt()?;
                    }
                    self.put_waiting(&id, Some(&row))?;
                }
            }
        }
        Ok(())
    }

    /// Notes that a logged event descends from `ancestors`, so that none of them will become an extremity.
    pub(crate) fn follow_waiting(&mut self, ancestors: &BTreeSet<OwnedEventId>) -> Result<()> {
        for id in ancestors {
            if let Some(mut row) = self.waiting(id)?.filter(|row| !row.followed) {
                row.followed = true;
                self.put_waiting(id, Some(&row))?;
            }
        }
        Ok(())
    }

    /// Whether the current state forbids a waiting event only by that event itself, or by others that descend from it. Had
    /// it not waited it would have come before those, so it evades nothing.
    pub(crate) fn was_allowed_in_its_turn(&mut self, pdu: &Pdu, auth: &[EventNo]) -> Result<bool> {
        if !self.is_followed(&pdu.id)? {
            return Ok(false);
        }
        let (current, mut writes, mut steps) = (self.head.mark.state, Vec::new(), 0..LONGEST_BYPASS);
        for slot in rules::slots_of(pdu, &self.rules.authorization).unwrap_or_default() {
            let mut holder = self.data().lookup(current, &slot.0, &slot.1)?.map(|entry| entry.event);
            while let Some(stored) = holder.map(|event| self.data().shared(event)).transpose()?
                && self.data().leads_back_to(&stored.id, pdu, &mut steps)?
            {
                holder = stored.replaces;
            }
            writes.push((slot, holder.map(|event| self.pdu(event).map(|it| Entry::of(event, &it))).transpose()?));
        }
        let earlier = self.update(current, writes)?;
        Ok(self.check_provisionally(pdu, earlier, auth)?.is_ok())
    }

    pub(crate) fn is_followed(&self, id: &EventId) -> Result<bool> {
        Ok(self.waiting(id)?.is_some_and(|row| row.followed))
    }

    pub(crate) fn is_waiting(&self, id: &EventId) -> Result<bool> {
        Ok(self.waiting(id)?.is_some())
    }
}

//! Waiting copies in room versions 1 and 2, where two copies under one ID need not be one event.

use serde_json::value::RawValue;
use weft_event::{Pdu, pdu::citation};
use weft_store::{Error, Result};

use super::waiting::{Blocker, Skeleton, Waiting};
use crate::log::{
    record::{event::Fate, tables::Extremity},
    turn::Room,
};

impl Waiting {
    /// Whether it waits for one of its own auth events, without which it can't even be stored.
    pub(super) fn lacks_auth_event(&self) -> bool {
        let cited = citation::ids_in(self.json.as_deref().unwrap_or_default(), "auth_events");
        self.stalled_on().is_some_and(|id| cited.contains(&id))
    }
}

impl Room<'_> {
    /// The copy that waits under the ID of `pdu`, if `pdu` is another event and is not verified. The first one stays.
    pub(super) fn contradicted_copy(&self, pdu: &Pdu, blocker: &Blocker) -> Result<Option<Pdu>> {
        if self.ids_are_hashes() || matches!(blocker, Blocker::Event(_) | Blocker::History) {
            return Ok(None);
        }
        let Some(json) = self.waiting(&pdu.id)?.and_then(|row| row.json) else { return Ok(None) };
        let copy = Pdu::from_json(pdu.id.clone(), RawValue::from_string(json).map_err(Error::invariant)?, &self.rules)?;
        Ok((!copy.is_form_of(pdu, &self.rules)?).then_some(copy))
    }

    /// Takes back the extremities that were given up on the word of the copy in `old`, if `new` has other parents. The real event
    /// may follow none of them, and they would be lost with all the state that they hold.
    pub(super) fn disown_parents(&mut self, old: &Waiting, new: &Waiting) -> Result<()> {
        let (Some(trusted), Some(order)) = (&old.skeleton, old.order) else { return Ok(()) };
        if new.skeleton.as_ref().is_none_or(|skeleton| skeleton.parents == trusted.parents) {
            return Ok(());
        }
        for id in self.ancestry(&trusted.parents, false)?.0 {
            if let Some((event, stored)) = self.data().find(&id)?
                && let (Fate::Logged(_), Some(states)) = (stored.fate, stored.states)
                && self.head.extremities.iter().all(|tip| tip.id != id)
            {
                self.head.extremities.push(Extremity { event, id, depth: stored.depth()?, state: states.after });
                self.reshaped = true;
            }
        }
        self.start_rework(order + 1, false)
    }

    /// Called when `pdu` is stored. Whatever waited under its ID, it is `pdu` that now waits for its place.
    pub(crate) fn displace_copy(&mut self, pdu: &Pdu) -> Result<()> {
        if self.ids_are_hashes() {
            return Ok(());
        }
        let Some(mut row) = self.waiting(&pdu.id)? else { return Ok(()) };
        row.json = row.json.map(|_| pdu.json.get().to_owned());
        row.skeleton = row.skeleton.map(|_| Skeleton::of(pdu));
        self.put_waiting(&pdu.id, Some(&row))
    }
}

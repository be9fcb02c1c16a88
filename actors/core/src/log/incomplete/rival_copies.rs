//! Waiting copies in room versions 1 and 2, where two copies under one ID need not be one event.

use serde_json::value::RawValue;
use weft_event::{Pdu, pdu::citation};
use weft_store::{Error, Result};

use super::waiting::{Blocker, Skeleton, Waiting};
use crate::log::turn::Room;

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

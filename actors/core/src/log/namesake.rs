//! Two events under one ID, which room versions 1 and 2 allow, since an ID there is not a hash.
//!
//! The server that an ID names must sign the event, so only that server can make a second one that verifies. The first that
//! is stored keeps the ID, on the whole server and for good. Nothing of a later one is stored, or changes the first.

use weft_event::Pdu;
use weft_store::{Result, db::Global};

use super::{record::tables::ROOM_OF, turn::Room};

impl Room<'_> {
    /// Whether an event's ID stands for all that its signatures cover.
    pub(crate) fn ids_are_hashes(&self) -> bool {
        !self.rules.event_format.require_event_id
    }

    /// The other event that this room holds under the ID of `pdu`.
    pub(crate) fn namesake(&self, pdu: &Pdu) -> Result<Option<Pdu>> {
        if self.ids_are_hashes() {
            return Ok(None);
        }
        let Some(event) = self.data().number(&pdu.id)? else { return Ok(None) };
        let held = self.data().shared(event)?.pdu(&self.rules)?;
        Ok((!held.is_form_of(pdu, &self.rules)?).then_some(held))
    }

    /// Whether another event, of any room, has the ID of `pdu`.
    pub(crate) fn is_id_taken(&self, pdu: &Pdu) -> Result<bool> {
        if self.ids_are_hashes() {
            return Ok(false);
        }
        Ok(match self.data().number(&pdu.id)? {
            Some(_) => self.namesake(pdu)?.is_some(),
            None => ROOM_OF.of(&Global).get(self.txn, &pdu.id)?.is_some_and(|room| room != self.id),
        })
    }
}

//! Giving an event back the content that a peer left out.
//!
//! A server that history visibility hides an event from holds it redacted, and passes it on that way. So that copy can
//! get here before the sender's own.

use super::{
    AUTHORIZING, EventNo, Pdu, Room,
    event::{Fate, StoredEvent},
};
use crate::{Error, Result, db::Notice, hub};

impl Room<'_> {
    /// As `find`, but if `pdu` is whole and the stored copy is not, it first takes that copy's place. `pdu` was verified.
    ///
    /// What the rules read stays as it is, since other events have been judged by it.
    pub(super) fn find_and_restore(&mut self, pdu: &Pdu) -> Result<Option<(EventNo, StoredEvent)>> {
        let Some((event, mut stored)) = self.data().find(&pdu.id)? else { return Ok(None) };
        let gains = stored.content_text() != pdu.content.get() || stored.redacts.is_none() && pdu.redacts.is_some();
        if !gains
            || stored.redacted_by.is_some()
            || stored.state_key.is_some() && AUTHORIZING.contains(&stored.kind.as_str())
            || stored.content_text() != pdu.redacted(&self.rules)?.content.get()
        {
            return Ok(Some((event, stored)));
        }
        tracing::debug!(room = %self.id, event = %pdu.id, "restored the content");
        self.unindex(&stored)?;
        // Signatures cover the redacted form, and ours may include a policy server's that the sender's copy lacks.
        let mut whole = pdu.fields()?;
        whole.extend(stored.pdu(&self.rules)?.fields()?.remove_entry("signatures"));
        let json = serde_json::value::to_raw_value(&whole).map_err(Error::invariant)?;
        stored.rewrite(&Pdu::from_json(pdu.id.clone(), json, &self.rules)?);
        if matches!(stored.fate, Fate::Logged(_)) {
            stored.withheld = !self.carry_out_redaction(event, &stored)?;
            self.txn.notify(Notice::Restored(self.id.to_owned()));
        }
        self.save(event, &stored);
        self.index(event, &stored)?;
        if stored.kind == hub::HUB && self.head.chartered {
            hub::charter_changed(self);
        }
        self.data().find(&pdu.id)
    }
}

//! Giving an event back the content that a peer left out.
//!
//! A server that history visibility hides an event from holds it redacted, and passes it on that way. So that copy can
//! get here before the sender's own.

use weft_event::{AUTHORIZING, MEMBER, Pdu};
use weft_store::{Error, Result};

use super::{
    record::event::{EventNo, Fate, StoredEvent},
    retold::Retold,
    turn::Room,
};

/// Whether the authorization rules may read a part of the content that redaction removes.
fn rules_read_content(pdu: &Pdu) -> bool {
    let has = |name| pdu.field::<serde::de::IgnoredAny>(name).is_some();
    match pdu.kind.as_str() {
        MEMBER => has("third_party_invite") || has(weft_event::rules::AUTHORISER),
        kind => pdu.state_key.is_some() && AUTHORIZING.contains(&kind),
    }
}

impl Room<'_> {
    /// As `find`, but if `pdu` is whole and the stored copy is not, it first takes that copy's place. `pdu` was verified.
    ///
    /// What the rules read stays as it is, since other events have been judged by it.
    pub(crate) fn find_and_refill(&mut self, pdu: &Pdu) -> Result<Option<(EventNo, StoredEvent)>> {
        let Some((event, mut stored)) = self.data().find(&pdu.id)? else { return Ok(None) };
        let gains = stored.content_text() != pdu.content.get() || stored.redacts.is_none() && pdu.redacts.is_some();
        if !gains
            || stored.redacted_by.is_some()
            || rules_read_content(pdu)
            || self.namesake(pdu)?.is_some()
            || stored.content_text() != pdu.redacted(&self.rules)?.content.get()
        {
            return Ok(Some((event, stored)));
        }
        tracing::debug!(room = %self.id, event = %pdu.id, "refilled the content");
        self.unindex(&stored)?;
        // Signatures cover the redacted form, and ours may include a policy server's that the sender's copy lacks.
        let mut whole = pdu.fields()?;
        whole.extend(stored.pdu(&self.rules)?.fields()?.remove_entry("signatures"));
        let json = serde_json::value::to_raw_value(&whole).map_err(Error::invariant)?;
        stored.rewrite(&Pdu::from_json(pdu.id.clone(), json, &self.rules)?);
        if matches!(stored.fate, Fate::Logged(_)) {
            stored.withheld = !self.carry_out_redaction(event, &stored)?;
        }
        self.retell(Retold::Whole(event));
        self.save(event, &stored);
        self.index(event, &stored)?;
        if matches!(stored.fate, Fate::Logged(_)) {
            self.stick(&stored, self.now_ms)?;
        }
        if let Some((user, _)) = pdu.membership()
            && let Some(entry) = self.data().lookup(self.head.mark.state, MEMBER, user.as_str())?
        {
            self.index_member(user, None, Some(entry))?;
        }
        self.features().content_refilled(self, &stored.kind);
        self.data().find(&pdu.id)
    }
}

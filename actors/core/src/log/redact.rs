//! Redaction, which removes content for good, in whichever order a redaction and its target arrive.

use weft_event::CREATE;
use weft_store::Result;

use super::{
    record::{
        event::{EventNo, StoredEvent},
        tables::EARLY_REDACTIONS,
    },
    turn::Room,
};

impl Room<'_> {
    /// Applies `redaction` if it is one and is valid. Returns whether clients may see the event.
    pub(crate) fn carry_out_redaction(&mut self, event: EventNo, redaction: &StoredEvent) -> Result<bool> {
        let Some(target_id) = &redaction.redacts else { return Ok(true) };
        // Only an ID that is no hash allows this.
        if *target_id == redaction.id {
            return Ok(false);
        }
        // Content can't be brought back, so a redaction whose sender was checked only against its own auth events waits until the members are in.
        if self.is_partial()
            && let Some(states) = redaction.states
            && self.data().membership(states.before, redaction.sender.as_str())?.is_none()
        {
            return Ok(false);
        }
        let Some((target_no, mut target)) = self.data().find(target_id)? else {
            EARLY_REDACTIONS.of(self.id).put(self.txn, (target_id, event), &());
            self.cache.has_early_redactions = Some(true);
            return self.may_redact_any(redaction);
        };
        let valid = self.apply_redaction(&mut target, event, redaction)?;
        if valid {
            self.save(target_no, &target);
        }
        Ok(valid)
    }

    /// Applies the redactions that came before `target` did. The caller saves it.
    pub(crate) fn apply_early_redactions(&mut self, target: &mut StoredEvent) -> Result<()> {
        if self.cache.has_early_redactions.is_none() {
            self.cache.has_early_redactions = Some(EARLY_REDACTIONS.of(self.id).first(self.txn, ..)?.is_some());
        }
        if self.cache.has_early_redactions == Some(false) {
            return Ok(());
        }
        let waiting = EARLY_REDACTIONS.of(self.id).within(&target.id);
        for (event, ()) in waiting.all(self.txn)? {
            let mut redaction = self.data().event(event)?;
            redaction.withheld = !self.apply_redaction(target, event, &redaction)? || redaction.is_husk(event);
            self.save(event, &redaction);
            waiting.delete(self.txn, event);
        }
        Ok(())
    }

    fn may_redact_any(&self, redaction: &StoredEvent) -> Result<bool> {
        let Some(states) = redaction.states else { return Ok(false) };
        Ok(self.data().power(states.before, &self.rules)?.allows(&redaction.sender, "redact"))
    }

    /// Returns whether `redaction` is valid for `target`.
    fn apply_redaction(&mut self, target: &mut StoredEvent, event: EventNo, redaction: &StoredEvent) -> Result<bool> {
        let same_server = match self.rules.authorization.special_case_room_redaction {
            true => redaction.id.server_name() == target.id.server_name(),
            false => redaction.sender.server_name() == target.sender.server_name(),
        };
        let same_server = same_server || weft_store::plants::planted!("peer_redacts_anyone");
        // As in Synapse, the create event can't be redacted: before version 11 that would strip the room's version.
        let valid = target.kind != CREATE && (same_server || self.may_redact_any(redaction)?);
        if valid {
            self.strip(target, event)?;
        }
        Ok(valid)
    }

    /// Removes the content of `target` because of `event`, unless it is redacted already. The caller saves it.
    pub(crate) fn strip(&mut self, target: &mut StoredEvent, event: EventNo) -> Result<()> {
        if target.redacted_by.is_none() {
            self.unindex(target)?;
            target.rewrite(&target.pdu(&self.rules)?.redacted(&self.rules)?);
            target.redacted_by = Some(event);
            if target.state_key.is_some() {
                self.cache.merges.clear();
            }
        }
        Ok(())
    }
}

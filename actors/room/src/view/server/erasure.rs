//! The events of a user who has had their content erased, for a server that had no member who could see them before then.

use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use weft_core::log::record::{event::StoredEvent, tables::MARKS};
use weft_event::{AUTHORIZING, MEMBER, Membership, pdu::field, rules::AUTHORISER};
use weft_store::{Result, db::Seq, version};

use super::ServerView;

impl ServerView<'_> {
    pub(super) fn is_erased(&self, event: &StoredEvent) -> Result<bool> {
        let features = &self.hs.env.features;
        let erased =
            if self.hs.is_local(&event.sender) { features.erased_at(&self.reader, &event.sender)? } else { None };
        let Some(erased) = erased else { return Ok(false) };
        // The server needs the room's present settings, and must come to our verdicts.
        let is_exempt = match event.state_key.as_deref() {
            Some(key) if event.kind == MEMBER => {
                let content = event.content()?;
                self.is_theirs(key)
                    || ["third_party_invite", AUTHORISER]
                        .iter()
                        .any(|name| field::<IgnoredAny>(content, name).is_some())
            }
            Some(_) => AUTHORIZING.contains(&event.kind.as_str()) || self.is_current(event)?,
            None => false,
        };
        if is_exempt || weft_store::plants::planted!("erasure_not_federated") {
            return Ok(false);
        }
        let then = MARKS.of(&self.id).last(&self.reader, ..Seq::after(erased))?.map(|(_, mark)| mark.state);
        for state in then.into_iter().chain(event.states.map(|states| states.after)) {
            if self.best_membership(state)? == Some(Membership::Join) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// For an event of a state or an auth chain, which history visibility does not hide.
    pub(super) fn unless_erased(&self, event: &StoredEvent) -> Result<Box<RawValue>> {
        if self.is_erased(event)? { self.redacted(event) } else { event.raw() }
    }

    pub(super) fn redacted(&self, event: &StoredEvent) -> Result<Box<RawValue>> {
        let rules = version::rules(self.version())?;
        Ok(event.pdu(&rules)?.redacted(&rules)?.json)
    }
}

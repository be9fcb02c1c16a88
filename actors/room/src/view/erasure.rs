//! The events of a user who has had their content erased. Whoever could not see one before then gets it redacted.

use std::borrow::Cow;

use weft_core::log::record::{event::StoredEvent, state::Visibility};
use weft_event::{MEMBER, Membership};
use weft_store::{Result, db::Position, version};

use super::RoomView;

impl RoomView<'_> {
    pub(super) fn erased_at(&self, user: &ruma::UserId) -> Result<Option<Position>> {
        if self.hs.is_local(user) { self.hs.env.features.erased_at(&self.reader, user) } else { Ok(None) }
    }

    /// Whether the content of `event` is kept from the viewer. The room's present settings never are, whoever made them.
    pub(super) fn is_erased(&self, event: &StoredEvent) -> Result<bool> {
        let Some(erased) = self.erased_at(&event.sender)? else { return Ok(false) };
        let (data, viewer) = (self.data(), self.viewer.user.as_str());
        let is_exempt = match event.state_key.as_deref() {
            Some(key) if event.kind == MEMBER => key == viewer,
            Some(key) => data.state_event(self.reach.state, &event.kind, key)?.is_some_and(|now| now.id == event.id),
            None => false,
        };
        let then = self.mark_at(erased)?;
        if is_exempt || self.was_joined(then)? || self.insider && then == self.reach {
            return Ok(false);
        }
        let Some(states) = event.states else { return Ok(true) };
        Ok(match data.membership(states.after, viewer)? {
            Some(Membership::Join) => false,
            Some(Membership::Invite) => data.visibility(states.after)? != Visibility::Invited,
            _ => true,
        })
    }

    /// `event` as the viewer gets it.
    pub(super) fn unless_erased<'e>(&self, event: &'e StoredEvent) -> Result<Cow<'e, StoredEvent>> {
        if !self.is_erased(event)? {
            return Ok(Cow::Borrowed(event));
        }
        let (mut copy, rules) = (event.clone(), version::rules(&self.head.version)?);
        copy.rewrite(&event.pdu(&rules)?.redacted(&rules)?);
        Ok(Cow::Owned(copy))
    }
}

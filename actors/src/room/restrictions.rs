//! What the state of a local user's account, or an admin's closing of a room, keeps from being sent.

use super::{Draft, MEMBER, Membership, Pdu, REDACTION, Room};
use crate::{Error, Result, admin::closure::require_open, user};

pub(super) const GUEST_ACCESS: &str = "m.room.guest_access";

impl Room<'_> {
    pub(crate) fn admits_guests(&mut self) -> Result<bool> {
        let access = self.current(GUEST_ACCESS, "")?.and_then(|pdu| pdu.field::<String>("guest_access"));
        Ok(access.as_deref() == Some("can_join"))
    }

    pub(super) fn check_account(&mut self, draft: &Draft) -> Result<()> {
        let Some(account) = user::account(self.txn, &draft.sender)? else { return Ok(()) };
        let about_self = draft.kind == MEMBER && draft.state_key.as_deref() == Some(draft.sender.as_str());
        let membership = draft.content.get("membership").and_then(|value| value.as_str()).filter(|_| about_self);
        if membership == Some("leave") {
            return if account.deactivated { Ok(()) } else { crate::server_notices::check_leave(self, &draft.sender) };
        }
        if account.deactivated {
            return Err(Error::forbidden("The account is closed."));
        }
        if account.suspended && !self.redacts_own(draft)? {
            return Err(user::suspended());
        }
        if account.guest && membership.is_some() && !self.admits_guests()? {
            return Err(user::closed_to_guests("This room does not admit guests."));
        }
        Ok(())
    }

    /// Refuses a new join, knock or invite if the room is closed.
    pub(super) fn check_entry(&self, pdu: &Pdu) -> Result<()> {
        let Some((target, membership)) = pdu.membership() else { return Ok(()) };
        match require_open(self.txn, self.id) {
            Err(closed) if membership < Membership::Leave && self.membership(target)? != Some(Membership::Join) => {
                Err(closed)
            }
            _ => Ok(()),
        }
    }

    /// Whether `pdu` only seems to be sent. A shadow-banned user can still found a room, join and leave.
    pub(crate) fn is_shadowed(&self, pdu: &Pdu) -> Result<bool> {
        if !user::is_shadow_banned(self.txn, &pdu.sender)? || self.data().head()?.is_none() {
            return Ok(false);
        }
        Ok(match pdu.membership().filter(|(target, _)| *target == pdu.sender) {
            Some((_, Membership::Join)) => self.membership(&pdu.sender)? == Some(Membership::Join),
            Some((_, Membership::Leave)) => false,
            _ => true,
        })
    }

    fn redacts_own(&self, draft: &Draft) -> Result<bool> {
        let Some(target) = draft.redacts.as_ref().filter(|_| draft.kind == REDACTION) else { return Ok(false) };
        Ok(self.data().find(target)?.is_some_and(|(_, target)| target.sender == draft.sender))
    }
}

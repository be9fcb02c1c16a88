//! What the state of a local user's account keeps them from sending.

use serde_json::Value;

use super::{Draft, MEMBER, REDACTION, Room};
use crate::{Error, Result, user};

pub(super) const GUEST_ACCESS: &str = "m.room.guest_access";

impl Room<'_> {
    pub(crate) fn admits_guests(&mut self) -> Result<bool> {
        let content = self.current(GUEST_ACCESS, "")?.and_then(|pdu| serde_json::from_str(pdu.content.get()).ok());
        Ok(content.is_some_and(|content: Value| content["guest_access"] == "can_join"))
    }

    pub(super) fn check_account(&mut self, draft: &Draft) -> Result<()> {
        let Some(account) = user::account(self.txn, &draft.sender)? else { return Ok(()) };
        let about_self = draft.kind == MEMBER && draft.state_key.as_deref() == Some(draft.sender.as_str());
        let membership = draft.content.get("membership").and_then(|value| value.as_str()).filter(|_| about_self);
        if membership == Some("leave") {
            return Ok(());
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

    fn redacts_own(&self, draft: &Draft) -> Result<bool> {
        let Some(target) = draft.redacts.as_ref().filter(|_| draft.kind == REDACTION) else { return Ok(false) };
        Ok(self.data().find(target)?.is_some_and(|(_, target)| target.sender == draft.sender))
    }
}

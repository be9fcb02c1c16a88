//! What the state of a local user's account keeps from being sent.

use weft_accounts::user;
use weft_event::{MEMBER, Membership, REDACTION};
use weft_room::{Draft, Room};
use weft_store::{Error, Result};

pub(crate) fn check_account(room: &mut Room<'_>, draft: &Draft) -> Result<()> {
    let Some(account) = user::account(room.txn, &draft.sender)? else { return Ok(()) };
    let about_self = draft.kind == MEMBER && draft.state_key.as_deref() == Some(draft.sender.as_str());
    let membership = draft.content.get("membership").and_then(|value| value.as_str()).filter(|_| about_self);
    if membership == Some("leave") {
        return if account.deactivated {
            Ok(())
        } else {
            weft_services::server_notices::check_leave(room, &draft.sender)
        };
    }
    if account.deactivated && withdraws_invite(room, draft)? {
        return Ok(());
    }
    if account.deactivated {
        return Err(Error::forbidden("The account is closed."));
    }
    if account.suspended && !redacts_own(room, draft)? {
        return Err(user::suspended());
    }
    if account.guest && membership.is_some() && !weft_services::guests::admits_guests(room)? {
        return Err(user::closed_to_guests("This room does not admit guests."));
    }
    Ok(())
}

fn withdraws_invite(room: &Room<'_>, draft: &Draft) -> Result<bool> {
    let is_leave = draft.kind == MEMBER && draft.content.get("membership").and_then(|it| it.as_str()) == Some("leave");
    let target = draft.state_key.as_deref().filter(|_| is_leave).and_then(|key| <&ruma::UserId>::try_from(key).ok());
    target.map_or(Ok(false), |target| Ok(room.membership(target)? == Some(Membership::Invite)))
}

fn redacts_own(room: &Room<'_>, draft: &Draft) -> Result<bool> {
    let Some(target) = draft.redacts.as_ref().filter(|_| draft.kind == REDACTION) else { return Ok(false) };
    Ok(room.sender_of(target)?.is_some_and(|sender| sender == draft.sender))
}

//! Whom another server may invite.

use ruma::UserId;
use weft_accounts::{account_data::check_invitable, user};
use weft_store::{Error, Result};

use crate::ServiceLayer;

/// Refuses another server's invite to someone who is not here, or who does not want it.
pub(crate) async fn require_invitable(hs: &ServiceLayer, invitee: &UserId, inviter: Option<&UserId>) -> Result<()> {
    crate::appservice::find_user(hs, invitee).await?;
    // Many bridges make a user only once they see the invite.
    if !user::exists(&hs.reader(), invitee)? && !hs.config.services.reserves_user(invitee) {
        return Err(Error::forbidden(format!("{invitee} is not a user of this server.")));
    }
    check_invitable(&hs.reader(), invitee, inviter)
}

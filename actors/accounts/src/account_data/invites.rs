//! Users who take no invites.

use http::StatusCode;
use ruma::{
    UserId,
    api::error::ErrorCode,
    events::{StaticEventContent, invite_permission_config::InvitePermissionConfigEventContent},
};
use serde_json::Value;
use weft_store::{Error, Result, db::Snapshot};

pub(super) const CONFIG: &str = InvitePermissionConfigEventContent::TYPE;

pub fn blocks_invites(read: &dyn Snapshot, user: &UserId) -> Result<bool> {
    let config = super::get::<Value>(read, user, None, CONFIG)?;
    Ok(config.is_some_and(|config| config["default_action"] == "block"))
}

pub fn check_invitable(read: &dyn Snapshot, user: &UserId) -> Result<()> {
    if blocks_invites(read, user)? {
        return Err(Error::refuse(
            StatusCode::FORBIDDEN,
            ErrorCode::InviteBlocked,
            format!("{user} takes no invites."),
        ));
    }
    Ok(())
}

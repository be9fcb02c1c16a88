//! Changing a password, and closing an account.

use ruma::api::{
    client::account::{ThirdPartyIdRemovalStatus, change_password::v3 as password, deactivate::v3 as deactivate},
    error::ErrorCode,
};
use serde_json::json;
use weft_accounts::user::{self, Callers};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.open_to(Callers::SUSPENDED).add(password).add(deactivate);
}

/// Without a token, only an email address or a phone number could say whose account is meant.
fn required(viewer: Option<Viewer>) -> Result<Viewer> {
    viewer.ok_or_else(|| Error::unauthorized(ErrorCode::MissingToken, "This takes an access token."))
}

async fn password(hs: Hs, viewer: Option<Viewer>, request: password::Request) -> Result<password::Response> {
    user::change_password(&hs, required(viewer)?, request.new_password, request.logout_devices, request.auth).await?;
    Ok(password::Response::new())
}

async fn deactivate(hs: Hs, viewer: Option<Viewer>, request: deactivate::Request) -> Result<deactivate::Response> {
    let viewer = required(viewer)?;
    user::confirm_viewer(&hs, &viewer, "close your account for good", &json!(request.erase), request.auth).await?;
    user::deactivate(&hs, &viewer.user, request.erase).await?;
    // `success` is the spec's answer when there was nothing to unbind.
    Ok(deactivate::Response::new(ThirdPartyIdRemovalStatus::Success))
}

//! Changing a password, and closing an account.

use ruma::api::{
    client::account::{change_password::v3 as password, deactivate::v3 as deactivate},
    error::ErrorCode,
};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use weft_accounts::user::{self, Auth, Callers};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{Error, Result};

use crate::http::{Custom, Json, Router};

pub fn routes(router: &mut Router) {
    router.open_to(Callers::SUSPENDED).add(password).add(deactivate);
}

fn required(viewer: Option<Viewer>) -> Result<Viewer> {
    viewer.ok_or_else(|| Error::unauthorized(ErrorCode::MissingToken, "This takes an access token."))
}

#[derive(Deserialize)]
struct Change {
    new_password: Option<String>,
    logout_devices: Option<bool>,
    auth: Option<Auth>,
}

async fn password(
    hs: Hs,
    viewer: Option<Viewer>,
    request: Custom<password::Request, IgnoredAny, Change>,
) -> Result<Json> {
    let Change { new_password, logout_devices, auth } = request.body;
    user::change_password(&hs, viewer, new_password, logout_devices != Some(false), auth).await?;
    Ok(Json::empty())
}

#[derive(Deserialize)]
struct Closing {
    erase: Option<bool>,
    auth: Option<Auth>,
}

async fn deactivate(
    hs: Hs,
    viewer: Option<Viewer>,
    request: Custom<deactivate::Request, IgnoredAny, Closing>,
) -> Result<Json> {
    let (viewer, erase) = (required(viewer)?, request.body.erase == Some(true));
    user::confirm_viewer(&hs, &viewer, "close your account for good", &json!(erase), request.body.auth).await?;
    user::deactivate(&hs, &viewer.user, erase).await?;
    super::contact::unbind_closed(&hs, &viewer.user).await
}

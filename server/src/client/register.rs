//! Making accounts.

use http::{Method, Response};
use ruma::api::client::account::{
    get_username_availability::v3 as availability,
    register::{RegistrationKind, v3 as register},
};
use serde_json::json;
use weft_actors::{Error, Hs, Result, user};

use crate::http::{Body, Call, Router, json};

pub fn routes(router: &mut Router) {
    router.add(register).add(available);
    router.raw(Method::GET, "/_synapse/admin/v1/register", nonce).raw(
        Method::POST,
        "/_synapse/admin/v1/register",
        with_secret,
    );
}

async fn register(hs: Hs, (): (), request: register::Request) -> Result<register::Response> {
    if request.kind != RegistrationKind::User {
        return Err(Error::forbidden("Guest access is disabled."));
    }
    let user = user::register(&hs, request.username.as_deref(), request.password, request.auth).await?;
    let mut response = register::Response::new(user);
    if !request.inhibit_login {
        let login =
            user::log_in(&hs, &response.user_id, request.device_id, request.initial_device_display_name).await?;
        (response.access_token, response.device_id) = (Some(login.access_token), Some(login.device));
    }
    Ok(response)
}

async fn available(hs: Hs, (): (), request: availability::Request) -> Result<availability::Response> {
    user::available(&hs, &request.username).map(|_| availability::Response::new(true))
}

async fn nonce(call: Call) -> Result<Response<Body>> {
    Ok(json(&json!({"nonce": user::issue_nonce(&call.hs)?})))
}

async fn with_secret(mut call: Call) -> Result<Response<Body>> {
    let request = call.json().await?;
    let user = user::register_with_secret(&call.hs, request).await?;
    let login = user::log_in(&call.hs, &user, None, None).await?;
    Ok(json(
        &json!({"user_id": user, "home_server": call.hs.name(), "access_token": login.access_token, "device_id": login.device}),
    ))
}

//! Making accounts.

use http::{Method, Response};
use ruma::{
    OwnedDeviceId, OwnedUserId, ServerName,
    api::client::account::{
        check_registration_token_validity::v1 as validity,
        get_username_availability::v3 as availability,
        register::{LoginType, RegistrationKind, v3 as register},
    },
};
use serde::Serialize;
use weft_accounts::user;
use weft_actors::Hs;
use weft_services::appservice;
use weft_store::{Error, Result};

use crate::http::{Admission, Anyone, Body, Call, Class, Json, Router, ServiceToken, json, respond};

pub fn routes(router: &mut Router) {
    router.add(available).classed(Class::Guess, |router| router.add(validity));
    router.classed(Class::WriteChargedLater, |router| router.add_admitted(register));
    let path = "/_synapse/admin/v1/register";
    // The secret's holder is the operator, whose scripts are not rate-limited.
    router
        .raw(Method::GET, path, nonce)
        .classed(Class::WriteChargedLater, |router| router.raw(Method::POST, path, with_secret));
}

/// With no login, ruma would write a null `device_id`, which the spec does not allow.
async fn register(
    hs: Hs,
    token: ServiceToken,
    request: register::Request,
    admission: Admission,
) -> Result<Response<Body>> {
    if request.kind != RegistrationKind::User || !user::is_poll(&hs, request.auth.as_ref()) {
        admission.charge(&admission.party())?;
    }
    let (name, refreshable) = (request.initial_device_display_name.clone(), request.refresh_token);
    let (logs_in, device, user) = match request.kind {
        RegistrationKind::User if matches!(request.login_type, Some(LoginType::ApplicationService)) => {
            let user = appservice::register(&hs, &*token.service()?, request.username.as_deref()).await?;
            (!request.inhibit_login, request.device_id, user)
        }
        RegistrationKind::User => {
            (!request.inhibit_login, request.device_id.clone(), user::register(&hs, request).await?)
        }
        RegistrationKind::Guest => (true, None, user::register_guest(&hs, name.as_deref()).await?),
        _ => return Err(Error::invalid_param("`kind` is `user` or `guest`.")),
    };
    if !logs_in {
        return respond(Json::field("user_id", user)?);
    }
    let login = user::log_in(&hs, &user, device, name, refreshable).await?;
    let mut response = register::Response::new(user);
    (response.device_id, response.access_token) = (Some(login.device), Some(login.access_token));
    (response.refresh_token, response.expires_in) = (login.refresh_token, login.expires_in);
    respond(response)
}

async fn validity(hs: Hs, (): (), request: validity::Request) -> Result<validity::Response> {
    user::check_token(&hs, &request.token).map(validity::Response::new)
}

async fn available(hs: Hs, (): (), request: availability::Request) -> Result<availability::Response> {
    user::available(&hs, &request.username).map(|_| availability::Response::new(true))
}

async fn nonce(call: Call, _: Anyone) -> Result<Response<Body>> {
    respond(Json::field("nonce", user::issue_nonce(&call.hs)?)?)
}

async fn with_secret(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    #[derive(Serialize)]
    struct Registered<'a> {
        user_id: OwnedUserId,
        home_server: &'a ServerName,
        access_token: String,
        device_id: OwnedDeviceId,
    }
    let request = call.json().await?;
    let user = user::register_with_secret(&call.hs, request).await?;
    let login = user::log_in(&call.hs, &user, None, None, false).await?;
    json(Registered {
        user_id: user,
        home_server: call.hs.name(),
        access_token: login.access_token,
        device_id: login.device,
    })
}

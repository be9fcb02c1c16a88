//! Making accounts.

use http::{Method, Response};
use ruma::{
    OwnedDeviceId, OwnedUserId, ServerName,
    api::client::account::{
        check_registration_token_validity::v1 as validity,
        get_username_availability::v3 as availability,
        register::{RegistrationKind, v3 as register},
    },
};
use serde::{Deserialize, Serialize};
use weft_accounts::user::{self, FirstLogin, SignUp};
use weft_actors::Hs;
use weft_services::appservice;
use weft_store::{Error, Result};

use crate::http::{Admission, Anyone, Body, Call, Class, Custom, Json, Router, ServiceToken, json, respond};

pub fn routes(router: &mut Router) {
    router.add(available).classed(Class::Guess, |router| router.add(validity));
    router.classed(Class::WriteChargedLater, |router| router.add_admitted(register));
    let path = "/_synapse/admin/v1/register";
    // The secret's holder is the operator, whose scripts are not rate-limited.
    router
        .raw(Method::GET, path, nonce)
        .classed(Class::WriteChargedLater, |router| router.raw(Method::POST, path, with_secret));
}

#[derive(Deserialize)]
struct Query {
    #[serde(default)]
    kind: RegistrationKind,
}

/// ruma's answer has no `home_server`, which older clients require, and with no login it would have a null `device_id`.
#[derive(Serialize)]
struct Registered<'a> {
    user_id: OwnedUserId,
    home_server: &'a ServerName,
    #[serde(flatten)]
    session: Option<Session>,
}

#[derive(Serialize)]
struct Session {
    access_token: String,
    device_id: OwnedDeviceId,
    #[serde(skip_serializing_if = "Option::is_none")]
    refresh_token: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    expires_in_ms: Option<u128>,
}

async fn welcome(hs: &Hs, user_id: OwnedUserId, wanted: FirstLogin) -> Result<Response<Body>> {
    let mut session = None;
    if wanted.inhibit_login != Some(true) {
        let (name, refreshable) = (wanted.initial_device_display_name, wanted.refresh_token == Some(true));
        let login = user::log_in(hs, user_id.clone().into(), wanted.device_id, name, refreshable).await?;
        session = Some(Session {
            access_token: login.access_token,
            device_id: login.device,
            refresh_token: login.refresh_token,
            expires_in_ms: login.expires_in.map(|lifetime| lifetime.as_millis()),
        });
    }
    json(Registered { user_id, home_server: hs.name(), session })
}

async fn register(
    hs: Hs,
    token: ServiceToken,
    Custom { query, body, .. }: Custom<register::Request, Query, SignUp>,
    admission: Admission,
) -> Result<Response<Body>> {
    let by_service = body.login_type.as_deref() == Some("m.login.application_service");
    if query.kind != RegistrationKind::User || by_service || !body.is_poll(&hs) {
        admission.charge(&admission.party())?;
    }
    let (user, login) = match query.kind {
        RegistrationKind::User if by_service => {
            (appservice::register(&hs, &*token.service()?, body.username.as_deref()).await?, body.login)
        }
        RegistrationKind::User => user::register(&hs, body).await?,
        RegistrationKind::Guest => (
            user::register_guest(&hs, body.login.initial_device_display_name.as_deref()).await?,
            FirstLogin { device_id: None, inhibit_login: None, ..body.login },
        ),
        _ => return Err(Error::invalid_param("`kind` is `user` or `guest`.")),
    };
    welcome(&hs, user, login).await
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
    let request = call.json().await?;
    welcome(&call.hs, user::register_with_secret(&call.hs, request).await?, FirstLogin::default()).await
}

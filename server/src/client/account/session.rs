//! Logging in and out.

use http::Response;
use ruma::api::{
    client::{
        account::whoami::v3 as whoami,
        session::{
            get_login_token::v1 as login_token,
            get_login_types::v3 as login_types,
            login::v3::{self as login, DiscoveryInfo, HomeserverInfo, LoginInfo},
            logout::v3 as logout,
            logout_all::v3 as logout_all,
            refresh_token::v3 as refresh,
        },
        uiaa::UserIdentifier,
    },
    error::ErrorCode,
};
use serde_json::json;
use weft_accounts::user::{self, Callers, Source};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_services::appservice;
use weft_store::{Error, Result, limits::Party};

use crate::{
    client::untyped::{AnyAnswer, Confirmed},
    http::{Admission, Body, Class, Json, Router, ServiceToken, respond},
};

pub fn routes(router: &mut Router) {
    router
        .add(login_types)
        .add_admitted(login)
        .classed(Class::WriteChargedLater, |router| router.add_admitted(refresh));
    router.open_to(Callers::SUSPENDED).add(login_token);
    router.open_to(Callers::GUESTS_AND_SUSPENDED).add(whoami);
    router.open_to(Callers::ALL).add(logout).add(logout_all);
}

async fn login_types(hs: Hs, (): (), _: AnyAnswer<login_types::Request>) -> Result<Json> {
    let providers = Vec::from_iter(hs.config.oidc.iter().map(|(id, it)| json!({"id": id, "name": it.name})));
    let flows = [
        hs.config.takes_passwords().then(|| json!({"type": "m.login.password"})),
        (!providers.is_empty()).then(|| json!({"type": "m.login.sso", "identity_providers": providers})),
        Some(json!({"type": "m.login.token", "get_login_token": true})),
        Some(json!({"type": "m.login.application_service"})),
    ];
    Json::field("flows", Vec::from_iter(flows.into_iter().flatten()))
}

fn name<'a>(identifier: &'a Option<UserIdentifier>, older: Option<&'a String>) -> Result<&'a str> {
    match (identifier, older) {
        (Some(UserIdentifier::Matrix(identifier)), _) => Ok(&identifier.user),
        (Some(UserIdentifier::Email(identifier)), _) => Ok(&identifier.address),
        (None, Some(name)) => Ok(name),
        _ => Err(Error::forbidden("Log in with a user name or an email address.")),
    }
}

#[expect(deprecated, reason = "older clients name the user outside `identifier`, and require `home_server`")]
async fn login(hs: Hs, token: ServiceToken, request: login::Request, admission: Admission) -> Result<Response<Body>> {
    let who = match request.login_info {
        LoginInfo::Password(info) => {
            user::check_password(
                &hs,
                name(&info.identifier, info.user.as_ref().or(info.address.as_ref()))?,
                info.password.clone(),
                Source::Login(admission.address),
            )
            .await?
        }
        LoginInfo::ApplicationService(info) => {
            appservice::user_to_log_in(&hs, &*token.service()?, name(&info.identifier, info.user.as_ref())?)?.into()
        }
        LoginInfo::Token(info) => user::login_token::redeem(&hs, &info.token).await?.into(),
        _ => return Err(Error::bad_request(ErrorCode::Unknown, "That login type is not supported.")),
    };
    let (user, name) = (who.user.clone(), request.initial_device_display_name);
    let login = user::log_in(&hs, who, request.device_id, name, request.refresh_token).await?;
    let mut response = login::Response::new(user, login.access_token, login.device);
    response.home_server = Some(hs.name().to_owned());
    response.well_known = hs.config.discovery.base_url.clone().map(|url| DiscoveryInfo::new(HomeserverInfo::new(url)));
    (response.refresh_token, response.expires_in) = (login.refresh_token, login.expires_in);
    respond(response)
}

async fn login_token(hs: Hs, viewer: Viewer, request: Confirmed<login_token::Request>) -> Result<Json> {
    let token = user::login_token::for_device(&hs, viewer, request.body.auth).await?;
    Json::from_ruma(login_token::Response::new(user::login_token::LIFETIME, token))
}

/// A good token counts against its user, because an office's devices would use up the logins of their address.
async fn refresh(hs: Hs, (): (), request: refresh::Request, admission: Admission) -> Result<Response<Body>> {
    admission.charge(&user::refresher(&hs, &request.refresh_token)?.map_or_else(|| admission.party(), Party::User))?;
    let login = user::refresh(&hs, &request.refresh_token).await?;
    let mut response = refresh::Response::new(login.access_token);
    (response.refresh_token, response.expires_in_ms) = (login.refresh_token, login.expires_in);
    respond(response)
}

async fn logout(hs: Hs, viewer: Viewer, _: logout::Request) -> Result<logout::Response> {
    user::log_out(&hs, viewer).await.map(|()| logout::Response::new())
}

async fn logout_all(hs: Hs, viewer: Viewer, _: logout_all::Request) -> Result<logout_all::Response> {
    user::log_out_everywhere(&hs, &viewer.user).await.map(|()| logout_all::Response::new())
}

async fn whoami(hs: Hs, viewer: Viewer, _: whoami::Request) -> Result<whoami::Response> {
    let guest = user::active_account(&hs.reader(), &viewer.user)?.is_some_and(|account| account.guest);
    let mut response = whoami::Response::new(viewer.user.clone(), guest);
    response.device_id = viewer.has_device().then_some(viewer.device.clone());
    Ok(response)
}

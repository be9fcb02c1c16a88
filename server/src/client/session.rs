//! Logging in and out.

use ruma::api::{
    client::{
        account::whoami::v3 as whoami,
        session::{
            get_login_types::v3::{self as login_types, LoginType, PasswordLoginType},
            login::v3::{self as login, LoginInfo},
            logout::v3 as logout,
            logout_all::v3 as logout_all,
        },
        uiaa::UserIdentifier,
    },
    error::ErrorCode,
};
use weft_actors::{Error, Hs, Result, room::Viewer, user};

use crate::http::Router;

pub fn routes(router: &mut Router) {
    router.add(login_types).add(login).add(logout).add(logout_all).add(whoami);
}

async fn login_types(_: Hs, (): (), _: login_types::Request) -> Result<login_types::Response> {
    Ok(login_types::Response::new(vec![LoginType::Password(PasswordLoginType::new())]))
}

async fn login(hs: Hs, (): (), request: login::Request) -> Result<login::Response> {
    let LoginInfo::Password(info) = request.login_info else {
        return Err(Error::bad_request(ErrorCode::Unknown, "That login type is not supported."));
    };
    #[expect(deprecated, reason = "older clients name the user outside `identifier`")]
    let name = match (info.identifier, info.user) {
        (Some(UserIdentifier::Matrix(identifier)), _) => identifier.user,
        (None, Some(name)) => name,
        _ => return Err(Error::forbidden("Log in with a user name.")),
    };
    let user = user::check_password(&hs, &name, info.password).await?;
    let login = user::log_in(&hs, &user, request.device_id, request.initial_device_display_name).await?;
    Ok(login::Response::new(user, login.access_token, login.device))
}

async fn logout(hs: Hs, viewer: Viewer, _: logout::Request) -> Result<logout::Response> {
    user::log_out(&hs, viewer).await.map(|()| logout::Response::new())
}

async fn logout_all(hs: Hs, viewer: Viewer, _: logout_all::Request) -> Result<logout_all::Response> {
    user::log_out_everywhere(&hs, &viewer.user).await.map(|()| logout_all::Response::new())
}

async fn whoami(_: Hs, viewer: Viewer, _: whoami::Request) -> Result<whoami::Response> {
    let mut response = whoami::Response::new(viewer.user, false);
    response.device_id = Some(viewer.device);
    Ok(response)
}

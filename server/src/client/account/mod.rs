//! Routes for an account: registering, sessions, devices, profile and settings.

pub(crate) mod account_data;
pub(crate) mod contact;
mod credentials;
mod devices;
mod fallback;
pub(crate) mod moderation;
mod password;
mod profile;
mod register;
mod session;
mod sso;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    account_data::routes(router);
    contact::routes(router);
    credentials::routes(router);
    devices::routes(router);
    fallback::routes(router);
    moderation::routes(router);
    password::routes(router);
    profile::routes(router);
    register::routes(router);
    session::routes(router);
    sso::routes(router);
}

//! The client-server API.

mod account;
mod account_data;
mod appservice;
mod contact;
mod context;
mod credentials;
mod delayed;
mod devices;
mod directory;
mod discovery;
mod ephemeral;
mod fallback;
mod history;
mod hub;
mod key_backup;
mod keys;
mod membership;
pub(crate) mod moderation;
mod profile;
mod push;
mod register;
mod relations;
mod reports;
mod room;
mod search;
mod send;
mod session;
mod spaces;
mod sync;
pub(crate) mod untyped;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    account::routes(router);
    account_data::routes(router);
    appservice::routes(router);
    contact::routes(router);
    delayed::routes(router);
    devices::routes(router);
    directory::routes(router);
    discovery::routes(router);
    ephemeral::routes(router);
    history::routes(router);
    fallback::routes(router);
    hub::routes(router);
    key_backup::routes(router);
    keys::routes(router);
    membership::routes(router);
    moderation::routes(router);
    profile::routes(router);
    push::routes(router);
    register::routes(router);
    context::routes(router);
    credentials::routes(router);
    relations::routes(router);
    reports::routes(router);
    search::routes(router);
    spaces::routes(router);
    room::routes(router);
    send::routes(router);
    session::routes(router);
    sync::routes(router);
}

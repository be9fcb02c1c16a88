//! The client-server API.

mod account_data;
mod context;
mod credentials;
mod directory;
mod discovery;
mod ephemeral;
mod history;
mod membership;
mod profile;
mod register;
mod relations;
mod reports;
mod room;
mod search;
mod send;
mod session;
mod spaces;
mod sync;
mod untyped;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    account_data::routes(router);
    directory::routes(router);
    discovery::routes(router);
    ephemeral::routes(router);
    history::routes(router);
    membership::routes(router);
    profile::routes(router);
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

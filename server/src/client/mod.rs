//! The client-server API.

mod account_data;
mod directory;
mod discovery;
mod ephemeral;
mod history;
mod membership;
mod profile;
mod register;
mod room;
mod send;
mod session;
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
    room::routes(router);
    send::routes(router);
    session::routes(router);
    sync::routes(router);
}

//! The client-server API.

pub(crate) mod account;
mod appservice;
mod discovery;
mod keys;
mod oauth;
mod rendezvous;
pub(crate) mod room;
mod sync;
pub(crate) mod untyped;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    keys::routes(router);
    sync::routes(router);
    room::routes(router);
    account::routes(router);
    appservice::routes(router);
    discovery::routes(router);
    oauth::routes(router);
    rendezvous::routes(router);
}

//! Routes for rooms: making, entering, reading and sending.

pub(crate) mod context;
mod delayed;
mod directory;
mod ephemeral;
mod history;
mod hub;
mod membership;
pub(crate) mod read;
mod relations;
mod reports;
mod send;
pub(crate) mod spaces;
mod threads;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    context::routes(router);
    delayed::routes(router);
    directory::routes(router);
    ephemeral::routes(router);
    history::routes(router);
    hub::routes(router);
    membership::routes(router);
    read::routes(router);
    relations::routes(router);
    reports::routes(router);
    send::routes(router);
    spaces::routes(router);
    threads::routes(router);
}

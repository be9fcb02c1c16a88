//! Routes by which a client learns what is new or finds what is old.

mod poll;
mod push;
mod search;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    poll::routes(router);
    push::routes(router);
    search::routes(router);
}

//! The server-server API.

mod events;
mod keys;
mod membership;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    events::routes(router);
    keys::routes(router);
    membership::routes(router);
}

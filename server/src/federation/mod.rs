//! The server-server API.

mod directory;
mod events;
mod keys;
mod membership;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    directory::routes(router);
    events::routes(router);
    keys::routes(router);
    membership::routes(router);
}

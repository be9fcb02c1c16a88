//! The server-server API.

mod devices;
mod directory;
mod events;
mod hub;
mod keys;
mod legacy;
mod membership;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    devices::routes(router);
    directory::routes(router);
    events::routes(router);
    hub::routes(router);
    keys::routes(router);
    legacy::routes(router);
    membership::routes(router);
}

//! Routes for end-to-end encryption.

mod dehydrated;
mod device_keys;
mod key_backup;

use crate::http::Router;

pub fn routes(router: &mut Router) {
    dehydrated::routes(router);
    device_keys::routes(router);
    key_backup::routes(router);
}

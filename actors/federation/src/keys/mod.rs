//! Other servers' keys, and checking events and requests with them.

pub(crate) mod authenticate;
pub(crate) mod keyring;
pub(crate) mod notary;
pub(crate) mod search;
pub(crate) mod verify;

weft_store::catalog!(keyring::TABLES);

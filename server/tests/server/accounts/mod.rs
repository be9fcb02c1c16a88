//! Making, using, restricting and closing accounts.

mod discovery;
mod earlier_owners;
mod erasure;
mod exposure;
mod interactive;
mod registration;
mod restrictions;
mod sessions;

const WHOAMI: &str = "/account/whoami";
const SHARED_SECRET: &str = "registration.shared_secret = 'shared'";

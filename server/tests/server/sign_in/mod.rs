//! Signing in through the pages, OAuth 2.0, providers and mail. Real counterparts are in `external/clients`.

mod browser;
mod identity;
mod mail;
mod mailbox;
mod oauth;
mod pages;
mod providers;

use crate::support::{Daemon, User};

/// A daemon that knows its own address.
fn start(settings: &str) -> Daemon {
    let mut daemon = Daemon::prepare(&format!("registration.shared_secret = 'shared'\n{settings}"));
    daemon.environment.push(("WEFT__DISCOVERY__BASE_URL", daemon.url.clone()));
    daemon.restart();
    daemon
}

fn is_signed_in(user: &User) -> bool {
    user.get("/account/whoami").status == 200
}

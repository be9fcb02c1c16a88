//! Which APIs a listener serves.

use std::net::IpAddr;

use http::{Request, Version, header, uri::Authority};
use weft_actors::Hs;
use weft_federation::operator::Operator;
use weft_store::config::{Api, Listener};

#[derive(Clone, Copy)]
pub struct Exposure {
    client: bool,
    federation: bool,
    admin: Admin,
}

#[derive(Clone, Copy)]
enum Admin {
    Off,
    /// A loopback listener usually has a reverse proxy in front, and then it faces the internet too.
    UnlessProxied,
    On,
}

impl Exposure {
    pub const ALL: Self = Self { client: true, federation: true, admin: Admin::On };

    pub fn of(listener: &Listener) -> Self {
        let Some(apis) = &listener.apis else {
            // A proxy that passes TLS through leaves no trace in a request.
            let is_local = listener.address.ip().to_canonical().is_loopback() && listener.tls.is_none();
            return Self { admin: if is_local { Admin::UnlessProxied } else { Admin::Off }, ..Self::ALL };
        };
        let admin = if apis.contains(&Api::Admin) { Admin::On } else { Admin::Off };
        Self { client: apis.contains(&Api::Client), federation: apis.contains(&Api::Federation), admin }
    }

    /// What `request` may reach, for the node that it is passed on to, which can't tell how it arrived.
    pub fn bits_for<B>(self, request: &Request<B>) -> u8 {
        u8::from(self.client) | u8::from(self.federation) << 1 | u8::from(self.has_admin(request)) << 2
    }

    pub fn from_bits(bits: u8) -> Self {
        Self {
            client: bits & 1 != 0,
            federation: bits & 2 != 0,
            admin: if bits & 4 != 0 { Admin::On } else { Admin::Off },
        }
    }

    fn has_admin<B>(self, request: &Request<B>) -> bool {
        match self.admin {
            Admin::Off => false,
            Admin::UnlessProxied => !is_proxied(request),
            Admin::On => true,
        }
    }

    pub(super) fn serves<B>(self, hs: &Hs, request: &Request<B>) -> bool {
        let under = |prefix: &str| request.uri().path().starts_with(prefix);
        if under("/_synapse/") {
            self.has_admin(request) || is_signed_by_our_key(hs, request)
        } else if under("/_matrix/federation/") || under("/_matrix/key/") {
            // OpenID is for widgets and call services, which are no homeservers.
            self.federation && (*hs.config.federation.enabled.get() || under("/_matrix/federation/v1/openid/"))
        } else if under("/_matrix/media/") || under("/.well-known/") {
            // Older servers download from the routes for clients.
            self.client || self.federation
        } else {
            self.client || !under("/_matrix/")
        }
    }
}

/// Whether a request bears any mark of a proxy. nginx with no settings adds no header, but speaks HTTP/1.0.
fn is_proxied<B>(request: &Request<B>) -> bool {
    let is_forwarding = |name: &str| {
        ["forwarded", "via", "x-real-ip", "cf-connecting-ip"].contains(&name) || name.starts_with("x-forwarded-")
    };
    let host = request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let names_this_machine = host.is_some_and(|host| {
        let host = host.host().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    });
    !names_this_machine
        || request.version() < Version::HTTP_11
        || request.headers().keys().any(|name| is_forwarding(name.as_str()))
}

/// `weft` commands reach the daemon on whichever listener it has.
fn is_signed_by_our_key<B>(hs: &Hs, request: &Request<B>) -> bool {
    let header = request.headers().get(header::AUTHORIZATION).and_then(|header| header.to_str().ok());
    let target = request.uri().path_and_query().map_or("", |target| target.as_str());
    header.is_some_and(|header| Operator::check(hs, request.method(), target, header).is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_a_plain_listener_on_loopback_has_the_admin_api() {
        let has_admin = |listener: &str| !matches!(Exposure::of(&toml::from_str(listener).unwrap()).admin, Admin::Off);
        assert!(has_admin("address = '127.0.0.1:1'") && has_admin("address = '[::1]:1'"));
        assert!(!has_admin("address = '0.0.0.0:1'") && !has_admin("address = '10.0.0.1:1'"));
        assert!(!has_admin("address = '127.0.0.1:1'\ntls = { cert = 'c', key = 'k' }"));
        assert!(has_admin("address = '0.0.0.0:1'\napis = ['admin']"));
    }
}

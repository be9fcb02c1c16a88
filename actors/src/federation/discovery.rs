//! From a server's name to where it listens.

use ruma::ServerName;

use crate::outbound::Target;

const DEFAULT_PORT: u16 = 8448;

pub(super) struct Route {
    pub target: Target,
    /// The `Host` header.
    pub authority: String,
}

pub(super) fn discover(server: &ServerName) -> Route {
    let host = server.host().trim_matches(['[', ']']).to_owned();
    let target = Target { tls_name: Some(host.clone()), host, port: server.port().unwrap_or(DEFAULT_PORT) };
    Route { target, authority: server.to_string() }
}

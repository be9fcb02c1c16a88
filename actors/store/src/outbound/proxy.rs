//! The settings of an outbound proxy, and which connections go through it.

use std::net::{IpAddr, SocketAddr};

use base64::{Engine, prelude::BASE64_STANDARD};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use url::Url;

use super::{Target, hop::Hop, race::alternate};

/// What is not set comes from the environment.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Proxy {
    pub https: Option<Choice>,
    pub http: Option<Choice>,
    pub no_proxy: Option<Vec<String>>,
    /// The proxy is given names, and not the addresses that have passed our policy.
    pub resolves_names: bool,
}

/// A proxy's URL, or the empty string for none.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Choice(Option<Relay>);

#[derive(Clone)]
pub(super) struct Relay {
    pub target: Target,
    /// The value of `Proxy-Authorization`.
    pub credentials: Option<String>,
}

impl TryFrom<String> for Choice {
    /// The error does not quote the URL, which may hold a password.
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        const FORM: &str = "a proxy must be http://[USER:PASSWORD@]HOST[:PORT], or the same with https";
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self(None));
        }
        let scheme = if text.contains("://") { "" } else { "http://" };
        let url = Url::parse(&format!("{scheme}{text}")).map_err(|_| FORM)?;
        let target = Target::of(&url).ok_or(FORM)?;
        let credentials = (!url.username().is_empty() || url.password().is_some()).then(|| {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            format!("Basic {}", BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<u8>>()))
        });
        Ok(Self(Some(Relay { target, credentials })))
    }
}

/// Whether an entry of `no_proxy` covers `target`, at `address` if that is known.
fn covers(entry: &str, target: &Target, address: Option<IpAddr>) -> bool {
    let bare = entry.trim_matches(['[', ']']);
    if let Ok(network) = bare.parse::<IpNet>().or_else(|_| bare.parse::<IpAddr>().map(IpNet::from)) {
        return address.is_some_and(|address| network.contains(&address.to_canonical()));
    }
    if let Some((host, port)) = entry.rsplit_once(':') {
        return port.parse() == Ok(target.port) && covers(host, target, address);
    }
    let dotted = |name: &str| format!(".{}", name.trim_start_matches('*').trim_matches('.').to_ascii_lowercase());
    entry == "*" || dotted(&target.host).ends_with(&dotted(entry))
}

impl Proxy {
    fn relay(&self, target: &Target, address: Option<IpAddr>) -> Option<Relay> {
        let choice = if target.tls_name.is_some() { &self.https } else { &self.http };
        let relay = choice.as_ref()?.0.as_ref()?;
        let is_direct = self.no_proxy.iter().flatten().any(|entry| covers(entry.trim(), target, address));
        (!is_direct).then(|| relay.clone())
    }

    /// The way to `target`, if its name is for the proxy to resolve.
    pub fn by_name(&self, target: &Target) -> Option<Hop> {
        // To most resolvers, `2130706433` and `0x7f.1` are addresses too.
        if !self.resolves_names || !matches!(url::Host::parse(&target.host), Ok(url::Host::Domain(_))) {
            return None;
        }
        Some(Hop::tunnel(self.relay(target, None)?, format!("{}:{}", target.host, target.port), target.port))
    }

    /// The ways to `target` at `addresses`, in the order in which to try them.
    pub fn by_address(&self, target: &Target, addresses: &[IpAddr]) -> Vec<Hop> {
        let hop = |address: IpAddr| {
            let socket = SocketAddr::new(address, target.port);
            let tunnel = |relay: Relay| Hop::tunnel(relay, socket.to_string(), target.port);
            self.relay(target, Some(address)).map_or_else(|| Hop::direct(socket), tunnel)
        };
        alternate(addresses).into_iter().map(hop).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_covers_domains_addresses_and_networks() {
        let target = Target { host: "Matrix.example.test".into(), port: 8448, tls_name: None };
        let covered = |entry| covers(entry, &target, "10.1.2.3".parse().ok());
        for entry in [
            "*",
            "example.test",
            ".EXAMPLE.test",
            "*.example.test",
            "matrix.example.test:8448",
            "10.0.0.0/8",
            "10.1.2.3",
        ] {
            assert!(covered(entry), "{entry}");
        }
        for entry in ["", "ample.test", "example", "example.test:443", "10.2.0.0/16", "::1", "[::1]:8448"] {
            assert!(!covered(entry), "{entry}");
        }
    }
}

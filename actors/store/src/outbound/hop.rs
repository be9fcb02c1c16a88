//! One way to reach a host: straight to one of its addresses, or through a proxy's `CONNECT` tunnel.

use std::{
    fmt, io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use weft_runtime::{Clock, Network, Stream};

use super::{
    USER_AGENT,
    proxy::Relay,
    race::{alternate, race},
};

const MAX_HEAD_BYTES: usize = 16 << 10;

pub struct Hop {
    way: Way,
    pub port: u16,
}

enum Way {
    Direct(SocketAddr),
    /// With the host and port to ask for.
    Tunnel(Relay, String),
}

/// Marks an [`io::Error`] as the proxy's own failure, which says nothing of the host behind it.
#[derive(Debug, thiserror::Error)]
#[error("the proxy at {0} gave no tunnel: {1}")]
pub struct ProxyFault(String, io::Error);

pub(super) async fn addresses_of(network: &dyn Network, host: &str) -> io::Result<Vec<IpAddr>> {
    match host.parse() {
        Ok(address) => Ok(vec![address]),
        Err(_) => network.resolve(host).await,
    }
}

/// The operator chose the proxy, so the address policy does not apply to it.
async fn tunnel(network: &dyn Network, clock: &Arc<dyn Clock>, relay: &Relay, to: &str) -> io::Result<Stream> {
    let (proxy, mut attempts) = (&relay.target, Vec::new());
    for address in alternate(&addresses_of(network, &proxy.host).await?) {
        attempts.push(network.dial(SocketAddr::new(address, proxy.port), proxy.tls_name.as_deref()));
    }
    let mut stream = race(clock, attempts, io::Error::other("it has no address")).await?;
    let credentials = relay.credentials.as_ref().map(|value| format!("Proxy-Authorization: {value}\r\n"));
    let credentials = credentials.unwrap_or_default();
    let request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\nUser-Agent: {USER_AGENT}\r\n{credentials}\r\n");
    stream.write_all(request.as_bytes()).await?;
    stream.flush().await?;
    // The proxy's answer is read a byte at a time, because the bytes after its head belong to the host.
    let mut head = Vec::new();
    while !head.ends_with(b"\n\r\n") && !head.ends_with(b"\n\n") {
        if head.len() == MAX_HEAD_BYTES {
            return Err(io::Error::other("its answer is too long"));
        }
        head.push(stream.read_u8().await?);
    }
    match String::from_utf8_lossy(&head).split_whitespace().nth(1).and_then(|status| status.parse::<u16>().ok()) {
        Some(200..300) => Ok(stream),
        Some(407) => Err(io::Error::other("it answered 407, so it wants other credentials")),
        Some(status) => Err(io::Error::other(format!("it answered {status}"))),
        None => Err(io::Error::other("it does not speak HTTP")),
    }
}

impl Hop {
    pub(super) fn direct(address: SocketAddr) -> Self {
        Self { way: Way::Direct(address), port: address.port() }
    }

    pub(super) fn tunnel(relay: Relay, to: String, port: u16) -> Self {
        Self { way: Way::Tunnel(relay, to), port }
    }

    /// With a `tls_name`, the host must show a trusted certificate for that name.
    pub async fn dial(
        &self,
        network: &dyn Network,
        clock: &Arc<dyn Clock>,
        tls_name: Option<&str>,
    ) -> io::Result<Stream> {
        let (relay, to) = match &self.way {
            Way::Direct(address) => return network.dial(*address, tls_name).await,
            Way::Tunnel(relay, to) => (relay, to),
        };
        let fault = |cause| io::Error::other(ProxyFault(format!("{}:{}", relay.target.host, relay.target.port), cause));
        let stream = tunnel(network, clock, relay, to).await.map_err(fault)?;
        match tls_name {
            Some(name) => network.secure(stream, name).await,
            None => Ok(stream),
        }
    }
}

impl fmt::Display for Hop {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.way {
            Way::Direct(address) => address.fmt(out),
            Way::Tunnel(_, to) => write!(out, "{to} (by proxy)"),
        }
    }
}

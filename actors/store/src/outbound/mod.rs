//! HTTP requests to other hosts. Every one passes the address policy, has a deadline, and has a bounded answer.

mod hop;
mod proxy;
mod race;
mod stream;

use std::{collections::BTreeMap, net::IpAddr, sync::LazyLock, time::Duration};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{HeaderValue, Request, Response, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use ipnet::IpNet;
use parking_lot::Mutex;
use url::{Position, Url};
use weft_runtime::{Runtime, Stream};

pub use self::{
    hop::{Hop, ProxyFault},
    proxy::Proxy,
    race::race,
};

const USER_AGENT: &str = concat!("Weft/", env!("CARGO_PKG_VERSION"));
const IDLE_PER_PEER: usize = 4;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Addresses that are not on the public internet.
static PRIVATE: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 \
     192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
     ::/96 64:ff9b:1::/48 100::/64 2001::/32 2001:db8::/32 2002::/16 fc00::/7 fe80::/9 ff00::/8"
        .split_whitespace()
        .map(|network| network.parse().expect("these are networks"))
        .collect()
});

/// Where a request goes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// A DNS name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
    /// The name that the certificate must be for. Without one, the connection is plain.
    pub tls_name: Option<String>,
}

impl Target {
    /// Where `url` leads, if it is for HTTP or HTTPS.
    pub fn of(url: &Url) -> Option<Self> {
        let (host, port) = (url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port_or_known_default()?);
        let tls_name = (url.scheme() == "https").then(|| host.clone());
        matches!(url.scheme(), "http" | "https").then_some(Self { host, port, tls_name })
    }
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub bytes: usize,
}

type Connection = SendRequest<Full<Bytes>>;

pub struct Outbound {
    rt: Runtime,
    allowed: Vec<IpNet>,
    proxy: Proxy,
    idle: Mutex<BTreeMap<Target, Vec<Connection>>>,
    idle_per_peer: usize,
}

fn permits(allowed: &[IpNet], address: IpAddr) -> bool {
    let holds = |network: &IpNet| network.contains(&address.to_canonical());
    allowed.iter().any(holds) || !PRIVATE.iter().any(holds)
}

/// Some hosts' firewalls refuse a request that names no agent.
fn with_user_agent(mut request: Request<Bytes>) -> Request<Full<Bytes>> {
    request.headers_mut().insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    request.map(Full::new)
}

impl Outbound {
    pub fn new(rt: &Runtime, allowed: &[IpNet]) -> Self {
        let (proxy, idle) = Default::default();
        Self { rt: rt.clone(), allowed: allowed.to_vec(), proxy, idle, idle_per_peer: IDLE_PER_PEER }
    }

    /// For hosts that the operator has named, which may be private.
    pub fn trusting(rt: &Runtime) -> Self {
        Self::new(rt, &[ipnet::Ipv4Net::default().into(), ipnet::Ipv6Net::default().into()])
    }

    /// Keeps up to this many idle connections to each host.
    pub fn keeping(self, idle_per_peer: usize) -> Self {
        Self { idle_per_peer, ..self }
    }

    pub fn through(self, proxy: &Proxy) -> Self {
        Self { proxy: proxy.clone(), ..self }
    }

    /// Sends `request`, which has a path for a URI and a `Host` header, and must be safe to send twice.
    pub async fn send(
        &self,
        target: &Target,
        request: Request<Bytes>,
        limits: Limits,
    ) -> Result<Response<Bytes>, String> {
        let outcome = self.rt.clock.timeout(limits.time, self.exchange(target, request, limits.bytes)).await;
        outcome.unwrap_or_else(|timed_out| {
            self.idle.lock().remove(target);
            Err(timed_out.to_string())
        })
    }

    /// As [`Self::send`], for a request that has a whole URL.
    pub async fn fetch(&self, mut request: Request<Bytes>, limits: Limits) -> Result<Response<Bytes>, String> {
        let url = Url::parse(&request.uri().to_string()).map_err(|error| error.to_string())?;
        let target = Target::of(&url).ok_or("its URL is not for HTTP")?;
        let host = url[Position::BeforeHost..Position::AfterPort].parse().map_err(|_| "its host has no valid name")?;
        request.headers_mut().insert(header::HOST, host);
        *request.uri_mut() =
            url[Position::BeforePath..Position::AfterQuery].parse().map_err(|_| "its path is not valid")?;
        self.send(&target, request, limits).await
    }

    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    async fn exchange(
        &self,
        target: &Target,
        request: Request<Bytes>,
        bytes: usize,
    ) -> Result<Response<Bytes>, String> {
        let request = with_user_agent(request);
        let pooled = self.idle.lock().get_mut(target).and_then(Vec::pop);
        let mut answered = None;
        // The peer may have closed a pooled connection just now, which says nothing about the peer.
        if let Some(mut connection) = pooled
            && connection.ready().await.is_ok()
            && let Ok(response) = connection.send_request(request.clone()).await
        {
            answered = Some((connection, response));
        }
        let (connection, response) = match answered {
            Some(answered) => answered,
            None => {
                let mut connection = self.connect(target).await?;
                let response = connection.send_request(request).await.map_err(|error| error.to_string())?;
                (connection, response)
            }
        };
        let (parts, body) = response.into_parts();
        let body = Limited::new(body, bytes).collect().await.map_err(|error| error.to_string())?.to_bytes();
        let mut idle = self.idle.lock();
        let pool = idle.entry(target.clone()).or_default();
        pool.extend((pool.len() < self.idle_per_peer).then_some(connection));
        Ok(Response::from_parts(parts, body))
    }

    /// The ways to `target` that the address policy allows.
    async fn hops(&self, target: &Target) -> Result<Vec<Hop>, String> {
        if let Some(hop) = self.proxy.by_name(target) {
            return Ok(vec![hop]);
        }
        let addresses = hop::addresses_of(&*self.rt.network, &target.host).await.map_err(|error| error.to_string())?;
        let (allowed, private): (Vec<_>, Vec<_>) =
            addresses.into_iter().partition(|address| permits(&self.allowed, *address));
        match private.last().filter(|_| allowed.is_empty()) {
            Some(address) => Err(format!("{address} is private, and not in federation.allow_networks")),
            None => Ok(self.proxy.by_address(target, &allowed)),
        }
    }

    async fn dial(&self, hop: Hop, target: &Target) -> Result<Stream, String> {
        let dial = hop.dial(&*self.rt.network, &self.rt.clock, target.tls_name.as_deref());
        let dialled = self.rt.clock.timeout(CONNECT_TIMEOUT, dial).await.map_err(|late| late.to_string())?;
        dialled.map_err(|error| error.to_string())
    }

    /// A connection for any protocol.
    pub async fn stream_to(&self, target: &Target) -> Result<Stream, String> {
        let attempts = self.hops(target).await?.into_iter().map(|hop| self.dial(hop, target).boxed()).collect();
        race(&self.rt.clock, attempts, format!("{} has no address", target.host)).await
    }

    async fn connect(&self, target: &Target) -> Result<Connection, String> {
        let stream = self.stream_to(target).await?;
        let (connection, driver) = http1::handshake(TokioIo::new(stream)).await.map_err(|error| error.to_string())?;
        self.rt.tasks.spawn(async move { drop(driver.await) });
        Ok(connection)
    }
}

#[cfg(test)]
mod tests {
    use super::permits;

    #[test]
    fn private_addresses_are_refused_unless_listed() {
        let allowed = ["10.1.0.0/16".parse().unwrap()];
        for address in ["127.0.0.1", "10.2.0.1", "169.254.0.7", "::1", "::ffff:127.0.0.1", "fd00::1", "0.0.0.0"] {
            assert!(!permits(&allowed, address.parse().unwrap()), "{address}");
        }
        for address in ["10.1.2.3", "93.184.216.34", "2606:2800::1"] {
            assert!(permits(&allowed, address.parse().unwrap()), "{address}");
        }
    }
}

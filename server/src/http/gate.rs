//! Admission: how many connections and requests the server takes on, and how fast anyone may ask.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::Duration,
};

use governor::{Quota, RateLimiter, middleware::NoOpMiddleware, state::keyed::HashMapStateStore};
use http::{Request, StatusCode};
use parking_lot::Mutex;
use ruma::{OwnedServerName, api::error::ErrorCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use weft_actors::Hs;
use weft_room::Viewer;
use weft_store::{
    Error, Result, StoreLayer,
    config::{Rate, services::Service},
};

use super::ServiceToken;

const DRAIN_LIMIT: Duration = Duration::from_secs(10);
/// How long a drain waits for the last answers to be sent.
const DRAIN_GRACE: Duration = Duration::from_millis(100);
const SWEEP_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct Uptime(Arc<dyn weft_runtime::Clock>);

impl governor::clock::Clock for Uptime {
    type Instant = Duration;

    fn now(&self) -> Duration {
        self.0.uptime()
    }
}

/// `None` when rate limits are off.
struct Limiter(Option<RateLimiter<String, HashMapStateStore<String>, Uptime, NoOpMiddleware<Duration>>>);

impl Limiter {
    fn new(hs: &StoreLayer, rate: Rate) -> Self {
        let quota = Quota::per_minute(rate.per_minute).allow_burst(rate.burst);
        Self(hs.config.rate_limits.enabled.then(|| RateLimiter::hashmap_with_clock(quota, Uptime(hs.rt.clock.clone()))))
    }

    fn charge(&self, payer: impl ToString) -> Result<()> {
        let Some(limiter) = &self.0 else { return Ok(()) };
        limiter.check_key(&payer.to_string()).map_err(|refusal| {
            let wait = refusal.wait_time_from(limiter.clock().0.uptime());
            Error::busy("Too many requests.")
                .with("retry_after_ms", u64::try_from(wait.as_millis()).unwrap_or(u64::MAX))
        })
    }
}

/// What all listeners of a server share.
pub struct Gate {
    pub hs: Hs,
    connections: Arc<Semaphore>,
    connections_by_address: Mutex<BTreeMap<IpAddr, Arc<Semaphore>>>,
    pub(super) closing: watch::Sender<bool>,
    /// Requests that may change something. Reads are bounded by connections alone.
    writes: Arc<Semaphore>,
    body_bytes: Arc<Semaphore>,
    by_address: Limiter,
    anonymous: Limiter,
    by_user: Limiter,
    by_server: Limiter,
}

/// A request's share of the server. It is in the request's extensions, and is given back with the answer.
#[derive(Clone)]
pub struct Admission {
    /// The client's address, as far as trusted proxies vouch for it.
    pub address: IpAddr,
    gate: Arc<Gate>,
    is_write: bool,
    held: Arc<Mutex<Vec<OwnedSemaphorePermit>>>,
}

fn overloaded() -> Error {
    Error::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, "The server is too busy, or is stopping.")
        .with("retry_after_ms", 1000)
}

/// The block of addresses that counts as one client. One household has a whole IPv6 /64.
fn address_block(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Gate {
    pub fn open(hs: &Hs) -> Arc<Self> {
        let (limits, rates) = (&hs.config.limits, &hs.config.rate_limits);
        let gate = Arc::new(Self {
            hs: hs.clone(),
            connections: Arc::new(Semaphore::new(limits.connections.get() as usize)),
            connections_by_address: Mutex::default(),
            closing: watch::Sender::new(false),
            writes: Arc::new(Semaphore::new(limits.writes.get() as usize)),
            body_bytes: Arc::new(Semaphore::new((limits.bodies_mib.get() as usize) << 20)),
            by_address: Limiter::new(hs, rates.address),
            anonymous: Limiter::new(hs, rates.anonymous),
            by_user: Limiter::new(hs, rates.user),
            by_server: Limiter::new(hs, rates.server),
        });
        let this = gate.clone();
        hs.rt.tasks.spawn(async move {
            loop {
                this.hs.rt.clock.sleep(SWEEP_INTERVAL).await;
                this.connections_by_address.lock().retain(|_, seats| Arc::strong_count(seats) > 1);
                for limiter in [&this.by_address, &this.anonymous, &this.by_user, &this.by_server] {
                    limiter.0.iter().for_each(RateLimiter::retain_recent);
                }
            }
        });
        gate
    }

    fn is_proxy(&self, address: IpAddr) -> bool {
        self.hs.config.trusted_proxies.iter().any(|proxies| proxies.contains(&address))
    }

    /// A place for a new connection, unless the server or the peer has too many.
    pub(super) fn admit_connection(&self, peer: IpAddr) -> Option<Vec<OwnedSemaphorePermit>> {
        let (rates, peer) = (&self.hs.config.rate_limits, peer.to_canonical());
        let own = (rates.enabled && !self.is_proxy(peer)).then(|| {
            let fresh = || Arc::new(Semaphore::new(rates.connections.get() as usize));
            self.connections_by_address.lock().entry(address_block(peer)).or_insert_with(fresh).clone()
        });
        own.into_iter().chain([self.connections.clone()]).map(|seats| seats.try_acquire_owned().ok()).collect()
    }

    /// The client's address: the nearest hop that is not one of our proxies. The hops before that one can be forged by
    /// the client.
    fn client_address<B>(&self, peer: IpAddr, request: &Request<B>) -> IpAddr {
        let headers = request.headers().get_all("x-forwarded-for").iter().rev();
        let mut hops = headers.flat_map(|header| header.to_str().unwrap_or_default().rsplit(','));
        let mut address = peer.to_canonical();
        while self.is_proxy(address)
            && let Some(hop) = hops.next().map(str::trim)
            && let Ok(hop) =
                hop.parse::<IpAddr>().or_else(|_| hop.parse().map(|with_port: std::net::SocketAddr| with_port.ip()))
        {
            address = hop.to_canonical();
        }
        address
    }

    pub(super) fn admit<B>(self: &Arc<Self>, peer: IpAddr, request: &Request<B>) -> Result<Admission> {
        let (address, is_write) = (self.client_address(peer, request), !request.method().is_safe());
        // A bridge is exempt from the limit per address, because all of its users come from one.
        if self.hs.config.services.is_empty() || ServiceToken::of(&self.hs.config, request).0.is_err() {
            self.by_address.charge(address_block(address))?;
        }
        let permit = is_write.then(|| self.writes.clone().try_acquire_owned().map_err(|_| overloaded())).transpose()?;
        if *self.closing.borrow() {
            return Err(overloaded());
        }
        Ok(Admission { address, gate: self.clone(), is_write, held: Arc::new(Mutex::new(Vec::from_iter(permit))) })
    }

    /// Takes no more requests, and waits for the writes that are under way. Long polls are not waited for.
    pub async fn drain(&self) {
        self.closing.send_replace(true);
        let (clock, all) = (&self.hs.rt.clock, self.hs.config.limits.writes.get());
        if clock.timeout(DRAIN_LIMIT, self.writes.acquire_many(all)).await.is_err() {
            tracing::warn!("some requests were still running, and are cut off");
        }
        clock.sleep(DRAIN_GRACE).await;
    }
}

impl Admission {
    pub fn of<B>(request: &Request<B>) -> Result<&Self> {
        request.extensions().get().ok_or_else(|| Error::invariant("a request has no ticket"))
    }

    /// Counts bytes that have arrived, so that announcing a large body takes nothing from others.
    pub(super) fn hold_bytes(&self, bytes: usize) -> Result<()> {
        let bytes = u32::try_from(bytes).map_err(|_| overloaded())?;
        let permit = self.gate.body_bytes.clone().try_acquire_many_owned(bytes).map_err(|_| overloaded())?;
        self.held.lock().push(permit);
        Ok(())
    }
}

/// Someone whose requests count against a rate limit.
pub trait RateLimited {
    fn charge_rate(&self, admission: &Admission) -> Result<()>;
}

impl RateLimited for () {
    fn charge_rate(&self, admission: &Admission) -> Result<()> {
        if admission.is_write { admission.gate.anonymous.charge(address_block(admission.address)) } else { Ok(()) }
    }
}

impl RateLimited for Viewer {
    fn charge_rate(&self, admission: &Admission) -> Result<()> {
        let limited = self.service.as_ref().is_none_or(|service| service.is_limited_as(&self.user));
        if admission.is_write && limited { admission.gate.by_user.charge(&self.user) } else { Ok(()) }
    }
}

impl RateLimited for Arc<Service> {
    fn charge_rate(&self, _: &Admission) -> Result<()> {
        Ok(())
    }
}

impl RateLimited for ServiceToken {
    fn charge_rate(&self, admission: &Admission) -> Result<()> {
        self.0.as_ref().ok().cloned().charge_rate(admission)
    }
}

impl RateLimited for OwnedServerName {
    fn charge_rate(&self, admission: &Admission) -> Result<()> {
        admission.gate.by_server.charge(self)
    }
}

impl<T: RateLimited> RateLimited for Option<T> {
    fn charge_rate(&self, admission: &Admission) -> Result<()> {
        self.as_ref().map_or_else(|| ().charge_rate(admission), |payer| payer.charge_rate(admission))
    }
}

//! What all listeners share: the pools and rates that requests draw on, and whose address a request is from.

use std::{
    net::{IpAddr, SocketAddr},
    num::NonZeroU32,
    sync::{Arc, Once},
    time::Duration,
};

use http::Request;
use tokio::sync::watch;
use weft_actors::Hs;
use weft_store::{
    Result,
    config::Config,
    limits::{Held, Limiter, Party, Pool, overloaded},
    shell::KeyedLock,
};

const DRAIN_LIMIT: Duration = Duration::from_secs(10);
/// How long a drain waits for the last answers to be sent, and how often it looks for writes.
const DRAIN_GRACE: Duration = Duration::from_millis(100);
/// The body of an ordinary write, for which a healthy server has room.
const SMALL_BODY_BYTES: usize = 16 << 10;
const MAX_QUESTIONS: usize = 8 * weft_accounts::e2ee::SERVERS_AT_ONCE;

pub struct Gate {
    pub hs: Hs,
    pub(super) closing: watch::Sender<bool>,
    pub(super) connections: Arc<Pool>,
    /// Requests from their head to the end of their answer. Behind a proxy, this is a party's share of connections.
    pub(super) open_reads: Arc<Pool>,
    /// Writes have seats of their own, so that a user's polls never cost her a send.
    pub(super) open_writes: Arc<Pool>,
    /// Writes whose body has arrived.
    pub(super) writes: Arc<Pool>,
    pub(super) bodies: Arc<Pool>,
    pub(super) answers: Arc<Pool>,
    /// Requests to other servers that users' key queries and claims have open.
    pub questions: Arc<Pool>,
    pub(super) costly_reads: KeyedLock<Party>,
    pub(super) by_address: Limiter,
    pub(super) anonymous: Limiter,
    pub(super) by_user: Limiter,
    pub(super) by_server: Limiter,
    pub(super) read_ms: Limiter,
    untrusted_proxy: Once,
}

fn is_proxy(config: &Config, address: IpAddr) -> bool {
    config.trusted_proxies.iter().any(|proxies| proxies.contains(&address))
}

pub fn fit_connections(connections: &Pool, config: &Config) {
    let rates = config.rate_limits.get();
    connections.resize(u32::MAX as usize, rates.enabled.then(|| rates.connections.get() as usize));
}

/// A place for a new connection, unless the server or the peer has too many.
pub fn seat(connections: &Arc<Pool>, config: &Config, peer: IpAddr) -> Option<Held> {
    let peer = peer.to_canonical();
    let seat = connections.take(&if is_proxy(config, peer) { Party::Unlimited } else { Party::at(peer) }, 1);
    seat.ok().filter(|_| connections.used() <= config.limits.get().connections.get() as usize)
}

impl Gate {
    pub fn open(hs: &Hs) -> Arc<Self> {
        let pool = |what: &'static str| Pool::new(what, 0, None);
        let gate = Self {
            hs: hs.clone(),
            closing: watch::Sender::new(false),
            connections: pool("connections"),
            open_reads: pool("reads open"),
            open_writes: pool("writes open"),
            writes: pool("writes under way"),
            bodies: pool("bytes of requests under way"),
            answers: pool("large answers that you have not read"),
            questions: pool("questions to other servers open"),
            costly_reads: KeyedLock::default(),
            by_address: Limiter::new(hs, |rates| rates.address, "Your address is past its rate."),
            anonymous: Limiter::new(
                hs,
                |rates| rates.anonymous,
                "Your address is past its rate of logins and sign-ups.",
            ),
            by_user: Limiter::new(hs, |rates| rates.user, "You are past your rate of writes."),
            by_server: Limiter::new(hs, |rates| rates.server, "Your server is past its rate."),
            read_ms: Limiter::new(hs, |rates| rates.read_ms, "You are past your time for reads."),
            untrusted_proxy: Once::new(),
        };
        gate.fit_pools();
        Arc::new(gate)
    }

    /// Gives the pools the sizes that the config has now.
    pub fn fit_pools(&self) {
        let (limits, rates) = (self.hs.config.limits.get(), self.hs.config.rate_limits.get());
        for (pool, total, share, unit) in [
            (&self.open_reads, NonZeroU32::MAX, rates.reads, 1),
            (&self.open_writes, NonZeroU32::MAX, rates.writes, 1),
            (&self.writes, limits.writes, rates.writes, 1),
            (&self.bodies, limits.bodies_mib, rates.bodies_mib, 1 << 20),
            (&self.answers, limits.answers_mib, rates.answers_mib, 1 << 20),
        ] {
            let amount = |count: NonZeroU32| (count.get() as usize).saturating_mul(unit);
            pool.resize(amount(total), rates.enabled.then(|| amount(share)));
        }
        fit_connections(&self.connections, &self.hs.config);
        self.questions.resize(MAX_QUESTIONS, rates.enabled.then_some(MAX_QUESTIONS / 4));
    }

    /// The rates that any read counts against.
    pub fn rates_of_reads(&self) -> [&Limiter; 2] {
        [&self.by_address, &self.read_ms]
    }

    fn is_proxy(&self, address: IpAddr) -> bool {
        is_proxy(&self.hs.config, address)
    }

    /// The client's address: the nearest hop that is not one of our proxies. The hops before that one can be forged by
    /// the client.
    pub(super) fn client_address<B>(&self, peer: IpAddr, request: &Request<B>) -> IpAddr {
        let headers = request.headers().get_all("x-forwarded-for").iter().rev();
        let mut hops = headers.flat_map(|header| header.to_str().unwrap_or_default().rsplit(','));
        let mut address = peer.to_canonical();
        let is_near = address.is_loopback() || matches!(address, IpAddr::V4(v4) if v4.is_private());
        if is_near && !self.is_proxy(address) && request.headers().contains_key("x-forwarded-for") {
            self.untrusted_proxy.call_once(|| {
                tracing::warn!("the proxy at {address} is not in trusted_proxies, so all its clients share one limit");
            });
        }
        while self.is_proxy(address)
            && let Some(hop) = hops.next().map(str::trim)
            && let Ok(hop) = hop.parse::<IpAddr>().or_else(|_| hop.parse().map(|with_port: SocketAddr| with_port.ip()))
        {
            address = hop.to_canonical();
        }
        address
    }

    pub(super) fn require_open(&self) -> Result<()> {
        if *self.closing.borrow() { Err(overloaded()) } else { Ok(()) }
    }

    /// Fails while a user who has nothing under way would have a small write refused.
    pub fn check_room(&self) -> Result<()> {
        let has_room = self.writes.has_room_for(1) && self.bodies.has_room_for(SMALL_BODY_BYTES);
        if has_room { self.require_open() } else { Err(overloaded()) }
    }

    /// Takes no more requests, and waits for the writes that are under way. Long polls are not waited for.
    pub async fn drain(&self) {
        self.closing.send_replace(true);
        let clock = &self.hs.rt.clock;
        let ended = async {
            while self.open_writes.used() > 0 {
                clock.sleep(DRAIN_GRACE).await;
            }
        };
        if clock.timeout(DRAIN_LIMIT, ended).await.is_err() {
            tracing::warn!("some requests were still running, and are cut off");
        }
        clock.sleep(DRAIN_GRACE).await;
    }
}

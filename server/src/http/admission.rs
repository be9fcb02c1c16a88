//! One request's share of the server.
//!
//! A request counts against its address until it proves who sent it, and against that user or server from then on.

use std::{future::poll_fn, net::IpAddr, pin::pin, sync::Arc, time::Duration};

use http::Request;
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use weft_accounts::user::own_rate::{self, OwnRate};
use weft_store::{
    Error, Result,
    limits::{Held, Party, address_block},
};

use super::{Gate, ServiceToken};

/// However long one read took, its party's next read waits no longer than this for it.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// What a route costs, which decides the limits that it counts against.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Changes nothing that its sender asked for. Long polls are reads.
    Read,
    /// A read that occupies a shared thread or a bridge. One party's run one at a time.
    Costly,
    /// A read that tells whether a secret is right, and so counts against the rate of logins.
    Guess,
    Write,
    /// A write whose handler charges the rate, because only the request's content says whose it is.
    WriteChargedLater,
}

impl Class {
    pub fn is_write(self) -> bool {
        matches!(self, Self::Write | Self::WriteChargedLater)
    }
}

/// It is in the request's extensions, and what it holds is given back when the handler ends.
#[derive(Clone)]
pub struct Admission {
    /// The client's address, as far as trusted proxies vouch for it.
    pub address: IpAddr,
    pub gate: Arc<Gate>,
    pub(super) class: Class,
    holdings: Arc<Mutex<Holdings>>,
}

struct Holdings {
    party: Party,
    seat: Option<Held>,
    body: Option<Held>,
    write: Option<Held>,
    turn: Option<OwnedMutexGuard<()>>,
}

impl Admission {
    /// Charges the address's rate. The class is set once the route is known.
    pub(super) fn new<B>(gate: &Arc<Gate>, peer: IpAddr, request: &Request<B>) -> Result<Self> {
        let (address, config) = (gate.client_address(peer, request), &gate.hs.config);
        // A bridge is exempt from the limit per address, because all of its users come from one.
        if config.services.is_empty() || ServiceToken::of(config, request).0.is_err() {
            gate.by_address.charge(&address_block(address).to_string())?;
        }
        gate.require_open()?;
        let holdings = Holdings { party: Party::at(address), seat: None, body: None, write: None, turn: None };
        Ok(Self { address, gate: gate.clone(), class: Class::Read, holdings: Arc::new(Mutex::new(holdings)) })
    }

    pub fn of<B>(request: &Request<B>) -> Result<&Self> {
        request.extensions().get().ok_or_else(|| Error::invariant("a request was not admitted"))
    }

    pub fn class(&self) -> Class {
        self.class
    }

    pub fn party(&self) -> Party {
        self.holdings.lock().party.clone()
    }

    /// Makes the request, and what it holds so far, count against `party`.
    pub(super) fn pass_to(&self, party: Party) -> Result<()> {
        let mut holdings = self.holdings.lock();
        holdings.seat = None;
        holdings.body = holdings.body.take().map(|body| body.pass_to(&party)).transpose()?;
        holdings.party = party;
        drop(holdings);
        self.take_seat()
    }

    pub(super) fn take_seat(&self) -> Result<()> {
        let seats = if self.class.is_write() { &self.gate.open_writes } else { &self.gate.open_reads };
        let mut holdings = self.holdings.lock();
        if holdings.seat.is_none() {
            holdings.seat = Some(seats.take(&holdings.party, 1)?);
        }
        Ok(())
    }

    /// Charges the rate that the route's class calls for.
    pub(super) fn charge_rate(&self) -> Result<()> {
        let party = self.party();
        let counts = matches!(party, Party::Server(_)) || matches!(self.class, Class::Write | Class::Guess);
        if counts { self.charge(&party) } else { Ok(()) }
    }

    /// Charges one write to `party`.
    pub fn charge(&self, party: &Party) -> Result<()> {
        match party {
            Party::Address(address) => self.gate.anonymous.charge(&address.to_string()),
            Party::User(user) => match own_rate::get(&self.gate.hs.reader(), user)?.map(OwnRate::rate) {
                Some(None) => Ok(()),
                own => self.gate.by_user.charge_at(user.as_str(), own.flatten()),
            },
            Party::Server(server) => self.gate.by_server.charge(server.as_str()),
            Party::Unlimited => Ok(()),
        }
    }

    /// Counts bytes that have arrived, so that announcing a large body takes nothing from others.
    pub(super) fn hold_bytes(&self, bytes: usize) -> Result<()> {
        let holdings = &mut *self.holdings.lock();
        match &mut holdings.body {
            Some(body) => body.grow(bytes),
            None => self.gate.bodies.take(&holdings.party, bytes).map(|body| holdings.body = Some(body)),
        }
    }

    /// The last step before the handler's work: a write takes its place among those under way, and a read waits its turn.
    pub async fn begin(&self) -> Result<()> {
        self.take_seat()?;
        if self.class.is_write() {
            let mut holdings = self.holdings.lock();
            if holdings.write.is_none() {
                holdings.write = Some(self.gate.writes.take(&holdings.party, 1)?);
            }
            return Ok(());
        }
        if self.class == Class::Costly {
            self.take_turn().await;
        }
        self.pause().await;
        Ok(())
    }

    /// Waits until the party has no other costly read running.
    pub async fn take_turn(&self) {
        let party = self.party();
        if self.gate.hs.config.rate_limits.get().enabled
            && party != Party::Unlimited
            && self.holdings.lock().turn.is_none()
        {
            let turn = self.gate.costly_reads.lock(party).await;
            self.holdings.lock().turn = Some(turn);
        }
    }

    /// The key of the party's time for reads, if this request draws on that.
    fn reader(&self) -> Option<String> {
        let limited = self.gate.hs.config.rate_limits.get().enabled && !self.class.is_write();
        limited.then(|| self.holdings.lock().party.key().map(Into::into))?
    }

    /// Waits while the party's reads are past their share of time. They are slowed and not refused, because a large
    /// account's first sync is enough to get there.
    pub(super) async fn pause(&self) {
        let Some(reader) = self.reader() else { return };
        while let Some(owed) = Some(self.gate.read_ms.owed(&reader)).filter(|owed| !owed.is_zero()) {
            self.gate.hs.rt.clock.sleep(owed).await;
        }
    }

    /// Charges the party for the time that `work` keeps a thread busy, which leaves out what it waits for.
    pub(super) async fn metered<T>(&self, work: impl Future<Output = T>) -> T {
        let (clock, mut work, mut unpaid) = (&self.gate.hs.rt.clock, pin!(work), Duration::ZERO);
        poll_fn(|context| {
            let began = clock.uptime();
            let polled = work.as_mut().poll(context);
            unpaid += clock.uptime().saturating_sub(began);
            let millis = u32::try_from(unpaid.as_millis()).unwrap_or(u32::MAX);
            if millis > 0
                && let Some(reader) = self.reader()
            {
                self.gate.read_ms.overdraw(&reader, millis, LONGEST_PAUSE);
                unpaid -= Duration::from_millis(millis.into());
            }
            polled
        })
        .await
    }

    /// Gives back what the handler held. The seat goes on to the answer.
    pub(super) fn finish(&self) -> Option<Held> {
        let mut holdings = self.holdings.lock();
        (holdings.body, holdings.write, holdings.turn) = (None, None, None);
        holdings.seat.take()
    }
}

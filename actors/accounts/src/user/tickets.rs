//! Short-lived secrets, kept in memory: a restart makes their holders ask again.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use parking_lot::Mutex;
use weft_runtime::Clock;
use weft_store::StoreLayer;

/// Past this many issued, the oldest is forgotten.
const MAX_TICKETS: usize = 10_000;

pub(super) struct Tickets<V>(Mutex<Inner<V>>);

struct Inner<V> {
    /// Each ticket's value, with the uptime at which it expires.
    live: BTreeMap<String, (Duration, V)>,
    issued: VecDeque<String>,
}

impl<V> Default for Tickets<V> {
    fn default() -> Self {
        Self(Mutex::new(Inner { live: BTreeMap::new(), issued: VecDeque::new() }))
    }
}

impl<V: Clone> Tickets<V> {
    pub fn issue(&self, hs: &StoreLayer, lifetime: Duration, value: V) -> String {
        let (ticket, mut inner) = (hs.rt.entropy.token(32), self.0.lock());
        if inner.issued.len() == MAX_TICKETS
            && let Some(oldest) = inner.issued.pop_front()
        {
            inner.live.remove(&oldest);
        }
        inner.issued.push_back(ticket.clone());
        inner.live.insert(ticket.clone(), (hs.rt.clock.uptime() + lifetime, value));
        ticket
    }

    pub fn get(&self, clock: &dyn Clock, ticket: &str) -> Option<V> {
        let inner = self.0.lock();
        inner.live.get(ticket).filter(|(expiry, _)| *expiry > clock.uptime()).map(|(_, value)| value.clone())
    }

    pub fn replace(&self, ticket: &str, value: V) {
        if let Some((_, old)) = self.0.lock().live.get_mut(ticket) {
            *old = value;
        }
    }

    /// Uses the ticket up.
    pub fn take(&self, clock: &dyn Clock, ticket: &str) -> Option<V> {
        self.0.lock().live.remove(ticket).filter(|(expiry, _)| *expiry > clock.uptime()).map(|(_, value)| value)
    }
}

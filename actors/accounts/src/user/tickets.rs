//! Short-lived secrets, kept in memory: a restart makes their holders ask again.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use ruma::OwnedUserId;
use weft_runtime::Clock;
use weft_store::StoreLayer;

/// Past this many, the oldest is forgotten.
const MAX_TICKETS: usize = 10_000;
/// Past this many of one user's, that user's oldest is forgotten, so that nobody else's is.
const MAX_OF_ONE: usize = 32;

pub(super) struct Tickets<V>(Mutex<Inner<V>>);

struct Inner<V> {
    /// Each ticket's value, with the uptime at which it expires.
    live: BTreeMap<String, (Duration, V)>,
    /// Each ticket with the user who asked for it, oldest first.
    issued: Vec<(Option<OwnedUserId>, String)>,
}

impl<V> Default for Tickets<V> {
    fn default() -> Self {
        Self(Mutex::new(Inner { live: BTreeMap::new(), issued: Vec::new() }))
    }
}

impl<V> Inner<V> {
    fn insert(&mut self, holder: Option<OwnedUserId>, ticket: String, expiry: Duration, value: V) {
        let mut own =
            self.issued.iter().enumerate().rev().filter(|(_, (known, _))| known.is_some() && *known == holder);
        let surplus = own.nth(MAX_OF_ONE - 1).map(|(index, _)| index);
        if let Some(index) = surplus.or((self.issued.len() >= MAX_TICKETS).then_some(0)) {
            self.live.remove(&self.issued.remove(index).1);
        }
        self.issued.push((holder, ticket.clone()));
        self.live.insert(ticket, (expiry, value));
    }
}

impl<V: Clone> Tickets<V> {
    /// A ticket with no `holder` is bounded by the rate of the address that asks for it.
    pub fn issue(&self, hs: &StoreLayer, holder: Option<OwnedUserId>, lifetime: Duration, value: V) -> String {
        let ticket = hs.rt.entropy.token(32);
        self.0.lock().insert(holder, ticket.clone(), hs.rt.clock.uptime() + lifetime, value);
        ticket
    }

    pub fn get(&self, clock: &dyn Clock, ticket: &str) -> Option<V> {
        let inner = self.0.lock();
        inner.live.get(ticket).filter(|(expiry, _)| *expiry > clock.uptime()).map(|(_, value)| value.clone())
    }

    pub fn update(&self, ticket: &str, change: impl FnOnce(&mut V)) {
        if let Some((_, value)) = self.0.lock().live.get_mut(ticket) {
            change(value);
        }
    }

    /// `expiry` is an uptime.
    pub fn end_at(&self, ticket: &str, expiry: Duration) {
        if let Some((old, _)) = self.0.lock().live.get_mut(ticket) {
            *old = expiry;
        }
    }

    /// Uses the ticket up.
    pub fn take(&self, clock: &dyn Clock, ticket: &str) -> Option<V> {
        self.0.lock().live.remove(ticket).filter(|(expiry, _)| *expiry > clock.uptime()).map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_who_asks_for_many_tickets_loses_only_their_own() {
        let mut tickets = Tickets::default().0.into_inner();
        tickets.insert(None, "another's".to_owned(), Duration::ZERO, ());
        for number in 0..=MAX_TICKETS {
            tickets.insert(Some(crate::testing::alice().to_owned()), number.to_string(), Duration::ZERO, ());
        }
        assert_eq!(tickets.live.len(), 1 + MAX_OF_ONE);
        assert!(tickets.live.contains_key("another's") && tickets.live.contains_key(&MAX_TICKETS.to_string()));
    }
}

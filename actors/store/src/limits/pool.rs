//! A fixed amount of something, of which each party may hold a share.
//!
//! The last quarter is kept for parties that hold next to nothing, so several greedy ones together still leave room for
//! ordinary requests.

use std::sync::Arc;

use http::StatusCode;
use parking_lot::Mutex;
use ruma::api::error::ErrorCode;

use super::Party;
use crate::{Error, Result, unordered::Unordered};

/// A party may use the last quarter while it holds at most one part in this many of the whole.
const MODEST: usize = 1024;

pub struct Pool {
    /// Completes the sentence "You have too many …".
    what: &'static str,
    usage: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    total: usize,
    share: Option<usize>,
    all: usize,
    by_party: Unordered<Party, usize>,
}

/// What one request holds of a pool, until it is dropped.
pub struct Held {
    pool: Arc<Pool>,
    party: Party,
    amount: usize,
}

/// The refusal for a pool that many parties have filled together.
pub fn overloaded() -> Error {
    Error::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, "The server is too busy, or is stopping.")
        .with("retry_after_ms", 1000)
}

impl Pool {
    /// With no `share`, one party may take everything.
    pub fn new(what: &'static str, total: usize, share: Option<usize>) -> Arc<Self> {
        Arc::new(Self { what, usage: Mutex::new(Usage { total, share, ..Usage::default() }) })
    }

    /// What is held already stays so.
    pub fn resize(&self, total: usize, share: Option<usize>) {
        let mut usage = self.usage.lock();
        (usage.total, usage.share) = (total, share);
    }

    pub fn take(self: &Arc<Self>, party: &Party, amount: usize) -> Result<Held> {
        let mut held = Held { pool: self.clone(), party: party.clone(), amount: 0 };
        held.grow(amount).map(|()| held)
    }

    /// The most that one party can hold.
    pub fn share(&self) -> usize {
        let usage = self.usage.lock();
        usage.share.unwrap_or(usize::MAX).min(usage.total - usage.reserve())
    }

    pub fn used(&self) -> usize {
        self.usage.lock().all
    }

    /// Whether a party that holds nothing would get `amount`.
    pub fn has_room_for(&self, amount: usize) -> bool {
        let usage = self.usage.lock();
        usage.all.saturating_add(amount) <= usage.total
    }
}

impl Usage {
    fn reserve(&self) -> usize {
        self.share.map_or(0, |_| self.total / 4)
    }
}

impl Held {
    pub fn grow(&mut self, more: usize) -> Result<()> {
        let (pool, mut usage) = (&self.pool, self.pool.usage.lock());
        let own = usage.by_party.get(&self.party).unwrap_or(&0).saturating_add(more);
        if self.party != Party::Unlimited && usage.share.is_some_and(|share| own > share) {
            return Err(Error::busy(format!("You have too many {}.", pool.what)));
        }
        let reserve = if own > (usage.total / MODEST).max(1) { usage.reserve() } else { 0 };
        if usage.all.saturating_add(more) > usage.total - reserve {
            return Err(overloaded());
        }
        usage.by_party.insert(self.party.clone(), own);
        usage.all += more;
        self.amount += more;
        Ok(())
    }

    /// Makes this count against `party` instead.
    pub fn pass_to(self, party: &Party) -> Result<Self> {
        let (pool, amount) = (self.pool.clone(), self.amount);
        drop(self);
        pool.take(party, amount)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let mut usage = self.pool.usage.lock();
        usage.all -= self.amount;
        match usage.by_party.get_mut(&self.party) {
            Some(own) if *own > self.amount => *own -= self.amount,
            _ => drop(usage.by_party.remove(&self.party)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn party(number: u8) -> Party {
        Party::at([192, 0, 2, number].into())
    }

    fn status(outcome: Result<Held>) -> u16 {
        if let Err(Error::Refused(refusal)) = outcome { refusal.status.as_u16() } else { 200 }
    }

    #[test]
    fn a_party_gets_its_share_and_no_more_until_it_gives_some_back() {
        let pool = Pool::new("things", 4096, Some(100));
        let (mut first, second) = (pool.take(&party(1), 60).unwrap(), pool.take(&party(1), 40).unwrap());
        assert_eq!([status(pool.take(&party(1), 1)), status(pool.take(&party(2), 100))], [429, 200]);
        assert!(first.grow(1).is_err());
        let second = second.pass_to(&party(2)).unwrap();
        first.grow(40).unwrap();
        assert_eq!([status(pool.take(&party(2), 61)), status(pool.take(&Party::Unlimited, 1000))], [429, 200]);
        drop((first, second));
        assert!(pool.used() == 0 && pool.usage.lock().by_party.is_empty());
    }

    #[test]
    fn greedy_parties_together_leave_the_last_quarter_to_modest_ones() {
        let pool = Pool::new("things", 4096, Some(1024));
        let _greedy = [1, 2, 3].map(|number| pool.take(&party(number), 1024).unwrap());
        assert_eq!([status(pool.take(&party(4), 5)), status(pool.take(&party(4), 4))], [503, 200]);
    }

    #[test]
    fn without_shares_only_the_total_counts() {
        let pool = Pool::new("things", 8, None);
        let _all = pool.take(&party(1), 8).unwrap();
        assert_eq!((status(pool.take(&party(2), 1)), pool.has_room_for(1)), (503, false));
    }
}

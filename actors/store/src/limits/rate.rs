//! Token buckets by key, on the runtime's clock. A charge can be given back, for limits that count only one outcome,
//! such as a wrong password.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use weft_runtime::Clock;

use crate::{
    Error, Result, StoreLayer,
    config::{Rate, RateLimits},
    unordered::Unordered,
};

const FIRST_SWEEP: usize = 1024;

pub struct Limiter {
    /// The rate as it is now. `None` when rate limits are off.
    rate: Box<dyn Fn() -> Option<Rate> + Send + Sync>,
    /// The sentence that says which limit was reached.
    reason: &'static str,
    clock: Arc<dyn Clock>,
    buckets: Mutex<Buckets>,
}

#[derive(Default)]
struct Buckets {
    /// The uptime at which each bucket is full again. A bucket that is not listed is full.
    full_at: Unordered<String, Duration>,
    /// How many buckets the last sweep left.
    swept_to: usize,
    /// What each key has taken lately, if another node is to be told.
    accounts: Option<BTreeMap<String, Duration>>,
}

impl Buckets {
    /// How long the bucket takes to fill.
    fn debt(&self, key: &str, now: Duration) -> Duration {
        self.full_at.get(key).map_or(Duration::ZERO, |at| at.saturating_sub(now))
    }

    fn account(&mut self, key: &str, amount: Duration) {
        self.accounts.iter_mut().for_each(|accounts| *accounts.entry(key.to_owned()).or_default() += amount);
    }

    fn set_debt(&mut self, key: &str, now: Duration, debt: Duration) {
        if let Some(full_at) = self.full_at.get_mut(key) {
            *full_at = now + debt;
            return;
        }
        if self.full_at.len() >= FIRST_SWEEP.max(2 * self.swept_to) {
            self.full_at.retain(|_, at| *at > now);
            self.swept_to = self.full_at.len();
        }
        self.full_at.insert(key.to_owned(), now + debt);
    }
}

impl Limiter {
    pub fn new(
        hs: &StoreLayer,
        pick: impl Fn(&RateLimits) -> Rate + Send + Sync + 'static,
        reason: &'static str,
    ) -> Self {
        let rates = hs.config.rate_limits.clone();
        let rate = move || Some(rates.get()).filter(|rates| rates.enabled).map(|rates| pick(&rates));
        Self { rate: Box::new(rate), reason, clock: hs.rt.clock.clone(), buckets: Mutex::default() }
    }

    /// Takes one token from the bucket of `key`, or says when there will be one.
    pub fn charge(&self, key: &str) -> Result<()> {
        self.charge_at(key, None)
    }

    /// As [`Self::charge`], for a key that may have a rate of its `own`.
    pub fn charge_at(&self, key: &str, own: Option<Rate>) -> Result<()> {
        let Some(rate) = (self.rate)().map(|usual| own.unwrap_or(usual)) else { return Ok(()) };
        let (now, mut buckets) = (self.clock.uptime(), self.buckets.lock());
        let debt = buckets.debt(key, now) + rate.interval;
        if debt > rate.span() {
            let wait_ms = u64::try_from((debt - rate.span()).as_micros().div_ceil(1000)).unwrap_or(u64::MAX);
            return Err(Error::busy(format!("Too many requests. {}", self.reason)).with("retry_after_ms", wait_ms));
        }
        buckets.set_debt(key, now, debt);
        buckets.account(key, rate.interval);
        Ok(())
    }

    /// Takes `count` tokens for something that has already happened. The bucket then owes for at most `longest`.
    pub fn overdraw(&self, key: &str, count: u32, longest: Duration) {
        let Some(rate) = (self.rate)() else { return };
        self.add(key, rate.interval * count, longest);
        self.buckets.lock().account(key, rate.interval * count);
    }

    /// As [`Self::overdraw`], with the time in which the rate gives those tokens. Gives how long the bucket takes to fill.
    pub fn add(&self, key: &str, amount: Duration, longest: Duration) -> Duration {
        let Some(rate) = (self.rate)() else { return Duration::ZERO };
        let (now, mut buckets) = (self.clock.uptime(), self.buckets.lock());
        let debt = buckets.debt(key, now).saturating_add(amount).min(rate.span() + longest);
        buckets.set_debt(key, now, debt);
        debt
    }

    /// Makes the bucket take at least `debt` to fill.
    pub fn raise(&self, key: &str, debt: Duration) {
        let (now, mut buckets) = (self.clock.uptime(), self.buckets.lock());
        let debt = debt.max(buckets.debt(key, now));
        buckets.set_debt(key, now, debt);
    }

    /// From now on, the caller must take the accounts again and again.
    pub fn keep_accounts(&self) {
        self.buckets.lock().accounts.get_or_insert_default();
    }

    /// Up to `most` of the keys that have taken `least` or more since the last call, the heaviest first.
    pub fn take_accounts(&self, least: Duration, most: usize) -> Vec<(String, Duration)> {
        let accounts = self.buckets.lock().accounts.as_mut().map(std::mem::take).unwrap_or_default();
        let mut heavy = Vec::from_iter(accounts.into_iter().filter(|(_, amount)| *amount >= least));
        heavy.sort_by_key(|(_, amount)| Reverse(*amount));
        heavy.truncate(most);
        heavy
    }

    /// How long an overdrawn bucket goes on owing.
    pub fn owed(&self, key: &str) -> Duration {
        (self.rate)().map_or(Duration::ZERO, |rate| self.debt(key).saturating_sub(rate.span()))
    }

    pub fn is_full(&self, key: &str) -> bool {
        self.debt(key).is_zero()
    }

    fn debt(&self, key: &str) -> Duration {
        self.buckets.lock().debt(key, self.clock.uptime())
    }

    fn refund(&self, key: &str) {
        if let Some((rate, at)) = (self.rate)().zip(self.buckets.lock().full_at.get_mut(key)) {
            *at = at.saturating_sub(rate.interval);
        }
    }
}

/// The charges for one act. They stand unless they are given back, so hanging up on a request does not make it free.
#[derive(Default)]
pub struct Bill<'a>(Vec<(&'a Limiter, String)>);

impl<'a> Bill<'a> {
    /// Adds a charge. If that is refused, the earlier ones are given back.
    pub fn and(mut self, limiter: &'a Limiter, key: impl ToString) -> Result<Self> {
        let key = key.to_string();
        if let Err(refusal) = limiter.charge(&key) {
            self.refund();
            return Err(refusal);
        }
        self.0.push((limiter, key));
        Ok(self)
    }

    pub fn refund(self) {
        self.0.iter().for_each(|(limiter, key)| limiter.refund(key));
    }

    /// Gives the charges back if the act was refused, and so changed nothing.
    pub fn settle<T>(self, outcome: Result<T>) -> Result<T> {
        if matches!(outcome, Err(Error::Refused(_))) {
            self.refund();
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Hand(Mutex<Duration>);

    #[async_trait::async_trait]
    impl Clock for Hand {
        fn now_ms(&self) -> u64 {
            0
        }

        fn uptime(&self) -> Duration {
            *self.0.lock()
        }

        async fn sleep(&self, _: Duration) {}
    }

    fn one_a_second(burst: u32) -> (Arc<Hand>, Limiter) {
        let clock = Arc::new(Hand::default());
        let rate = Box::new(move || Some(Rate::per_minute(60, burst)));
        (clock.clone(), Limiter { rate, reason: "", clock, buckets: Mutex::default() })
    }

    #[test]
    fn a_burst_passes_and_the_next_token_comes_exactly_when_it_was_promised() {
        let (clock, limiter) = one_a_second(3);
        assert_eq!([0; 4].map(|_| limiter.charge("a").is_ok()), [true, true, true, false]);
        limiter.charge("b").unwrap();
        *clock.0.lock() = Duration::from_millis(999);
        let Err(Error::Refused(refusal)) = limiter.charge("a") else { panic!("the token came early") };
        assert_eq!(refusal.details["retry_after_ms"], 1);
        *clock.0.lock() = Duration::from_secs(1);
        assert_eq!([0; 2].map(|_| limiter.charge("a").is_ok()), [true, false]);
    }

    #[test]
    fn a_bill_that_can_not_be_paid_in_full_costs_nothing() {
        let (_, limiter) = one_a_second(1);
        let bill = Bill::default().and(&limiter, "b").unwrap();
        assert!(Bill::default().and(&limiter, "a").unwrap().and(&limiter, "b").is_err());
        assert!(limiter.is_full("a") && !limiter.is_full("b"));
        assert!(bill.settle::<()>(Err(Error::forbidden(""))).is_err() && limiter.is_full("b"));
    }

    #[test]
    fn an_overdraft_is_owed_for_a_bounded_time_and_full_buckets_are_forgotten() {
        let (clock, limiter) = one_a_second(2);
        let owed_after = |count| {
            limiter.overdraw("a", count, Duration::from_secs(10));
            limiter.owed("a").as_secs()
        };
        assert_eq!([2, 3, 1000].map(owed_after), [0, 3, 10]);
        for second in 0..10_000 {
            *clock.0.lock() = Duration::from_secs(second);
            limiter.charge(&second.to_string()).unwrap();
        }
        assert!(limiter.buckets.lock().full_at.len() <= FIRST_SWEEP);
    }
}

//! The limits on wrong passwords, which slow a guesser down without letting them lock the owner out.
//!
//! Each source has a few tries of its own for an account. Sources that the account has never been used from also share
//! the account's tries. Once those are gone, a source that has not been wrong lately still gets one.

use std::net::{IpAddr, Ipv6Addr};

use ruma::{OwnedDeviceId, UserId};
use tokio::sync::OwnedMutexGuard;
use weft_store::{
    Result, StoreLayer,
    config::Rate,
    limits::{Bill, Limiter, address_block},
    shell::KeyedLock,
};

use crate::records::devices;

/// How many times an account's tries there are for sources' first tries. A guesser needs a new source for each.
const FIRST_TRIES: u32 = 10;
const REASON: &str = "There have been too many wrong passwords for this account.";

/// Where a password comes from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Login(IpAddr),
    /// One of the account's own devices, which is asked to confirm something.
    Device(OwnedDeviceId),
}

pub(crate) struct Guesses {
    by_source: Limiter,
    by_account: Limiter,
    first_tries: Limiter,
    hashing: KeyedLock<String>,
}

/// A /48 is what one party can easily have.
fn network(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 80 << 80).into(),
        address => address,
    }
}

fn is_used_from(hs: &StoreLayer, user: &UserId, address: IpAddr) -> Result<bool> {
    let mut seen = devices(&hs.reader(), user)?.into_iter().filter_map(|(_, device)| device.seen?.ip?.parse().ok());
    Ok(seen.any(|seen| address_block(seen) == address_block(address)))
}

impl Guesses {
    pub fn new(hs: &StoreLayer) -> Self {
        let half = |rate: Rate| Rate { interval: rate.interval * 2, burst: rate.burst.div_ceil(2) };
        Self {
            by_source: Limiter::new(hs, move |rates| half(rates.wrong_passwords), REASON),
            by_account: Limiter::new(hs, |rates| rates.wrong_passwords, REASON),
            first_tries: Limiter::new(hs, |rates| rates.wrong_passwords.times(FIRST_TRIES), REASON),
            hashing: KeyedLock::default(),
        }
    }

    /// Waits until no other password from `source` is being hashed. So one source can't fill the threads that hash, and
    /// its right passwords are never held against each other.
    pub async fn turn(&self, hs: &StoreLayer, user: &UserId, source: &Source) -> Option<OwnedMutexGuard<()>> {
        let key = match source {
            _ if !hs.config.rate_limits.get().enabled => return None,
            Source::Login(address) => address_block(*address).to_string(),
            Source::Device(_) => user.to_string(),
        };
        Some(self.hashing.lock(key).await)
    }

    /// Counts a try as wrong. The caller gives the charge back if it was right.
    pub fn charge(&self, hs: &StoreLayer, user: &UserId, source: &Source) -> Result<Bill<'_>> {
        let address = match source {
            _ if !hs.config.rate_limits.get().enabled => return Ok(Bill::default()),
            Source::Device(device) => return Bill::default().and(&self.by_source, format!("device {user} {device}")),
            Source::Login(address) => *address,
        };
        if is_used_from(hs, user, address)? {
            return Bill::default().and(&self.by_source, format!("known {} {user}", address_block(address)));
        }
        let key = format!("new {} {user}", network(address));
        let is_first = self.by_source.is_full(&key);
        match Bill::default().and(&self.by_source, &key)?.and(&self.by_account, user) {
            Err(_) if is_first => Bill::default().and(&self.by_source, &key)?.and(&self.first_tries, user),
            outcome => outcome,
        }
    }
}

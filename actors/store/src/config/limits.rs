//! The settings that bound what the server takes on, and what one party may have of that.

use std::{num::NonZeroU32, time::Duration};

use serde::Deserialize;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RateLimits {
    pub enabled: bool,
    /// All requests from one address.
    pub address: Rate,
    /// Writes with no token, such as logins, from one address.
    pub anonymous: Rate,
    /// One user's writes.
    pub user: Rate,
    /// All requests from one server.
    pub server: Rate,
    /// Milliseconds spent on one party's reads.
    pub read_ms: Rate,
    /// Wrong passwords for one account.
    pub wrong_passwords: Rate,
    pub room_creation: Rate,
    pub joins: Rate,
    /// One user's invites to anyone.
    pub invites: Rate,
    /// One user's invites to one person.
    pub invites_to_one: Rate,
    /// Mail that is asked for to one recipient. One client's address may ask for four times as much.
    pub emails: Rate,
    /// Apps that one address registers for OAuth 2.0, and that were not known.
    pub new_clients: Rate,
    /// Open connections from one address that is no trusted proxy.
    pub connections: NonZeroU32,
    /// Reads that one party may have open.
    pub reads: NonZeroU32,
    /// One party's shares of [`Limits`].
    pub writes: NonZeroU32,
    pub bodies_mib: NonZeroU32,
    pub answers_mib: NonZeroU32,
    /// The events of one answer that is built whole.
    pub largest_answer_mib: NonZeroU32,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "WrittenRate")]
pub struct Rate {
    /// The time in which one token comes back.
    pub interval: Duration,
    pub burst: u32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenRate {
    per_minute: Option<NonZeroU32>,
    per_hour: Option<NonZeroU32>,
    burst: NonZeroU32,
}

impl TryFrom<WrittenRate> for Rate {
    type Error = &'static str;

    fn try_from(WrittenRate { per_minute, per_hour, burst }: WrittenRate) -> Result<Self, Self::Error> {
        match (per_minute, per_hour) {
            (Some(count), None) => Ok(Self::per_minute(count.get(), burst.get())),
            (None, Some(count)) => Ok(Self::per_hour(count.get(), burst.get())),
            _ => Err("a rate needs either `per_minute` or `per_hour`"),
        }
    }
}

impl Rate {
    pub fn per_minute(count: u32, burst: u32) -> Self {
        Self { interval: Duration::from_secs(60) / count, burst }
    }

    pub fn per_hour(count: u32, burst: u32) -> Self {
        Self { interval: Duration::from_secs(3600) / count, burst }
    }

    /// The rate of `count` parties together.
    pub fn times(self, count: u32) -> Self {
        Self { interval: self.interval / count, burst: self.burst.saturating_mul(count) }
    }

    /// The time in which an empty bucket fills.
    pub fn span(self) -> Duration {
        self.interval * self.burst
    }
}

fn positive(number: u32) -> NonZeroU32 {
    NonZeroU32::new(number).unwrap_or(NonZeroU32::MIN)
}

impl Default for RateLimits {
    fn default() -> Self {
        Self {
            enabled: true,
            address: Rate::per_minute(12_000, 2000),
            anonymous: Rate::per_minute(30, 30),
            user: Rate::per_minute(600, 200),
            server: Rate::per_minute(6000, 1000),
            read_ms: Rate::per_minute(30_000, 2000),
            wrong_passwords: Rate::per_hour(10, 10),
            room_creation: Rate::per_minute(6, 50),
            joins: Rate::per_minute(20, 100),
            invites: Rate::per_minute(20, 200),
            invites_to_one: Rate::per_hour(30, 10),
            emails: Rate::per_hour(5, 5),
            new_clients: Rate::per_hour(20, 20),
            connections: positive(2000),
            reads: positive(512),
            writes: positive(128),
            bodies_mib: positive(16),
            answers_mib: positive(32),
            largest_answer_mib: positive(128),
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: NonZeroU32,
    /// Writes that may be under way at once.
    pub writes: NonZeroU32,
    /// Memory for the bodies of all requests together.
    pub bodies_mib: NonZeroU32,
    /// Memory for all answers that wait to be read.
    pub answers_mib: NonZeroU32,
    /// How long a client may take over a handshake, a request's head or its body, or go without reading an answer.
    pub slow_client_seconds: NonZeroU32,
}

impl Limits {
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.slow_client_seconds.get().into())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: positive(20_000),
            writes: positive(4096),
            bodies_mib: positive(128),
            answers_mib: positive(256),
            slow_client_seconds: positive(120),
        }
    }
}

//! Time.

use std::{pin::pin, time::Duration};

use async_trait::async_trait;
use futures_util::future::{Either, select};

#[async_trait]
pub trait Clock: Send + Sync {
    /// Wall-clock milliseconds since the Unix epoch. May jump either way.
    fn now_ms(&self) -> u64;

    /// Time since this runtime started. Never goes back.
    fn uptime(&self) -> Duration;

    async fn sleep(&self, duration: Duration);
}

#[derive(Debug, thiserror::Error)]
#[error("timed out after {0:?}")]
pub struct TimedOut(pub Duration);

impl dyn Clock {
    /// Runs `work` for at most `limit`, then drops it.
    pub async fn timeout<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Result<T, TimedOut> {
        match select(pin!(work), self.sleep(limit)).await {
            Either::Left((value, _)) => Ok(value),
            Either::Right(_) => Err(TimedOut(limit)),
        }
    }
}

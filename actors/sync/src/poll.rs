//! The long poll that every kind of sync shares.

use std::{pin::pin, time::Duration};

use futures_util::future::{Either, select};
use tokio::sync::watch;
use weft_accounts::user;
use weft_store::{Result, StoreLayer, token::SyncToken};

use crate::SyncLayer;

const LONGEST: Duration = Duration::from_secs(300);

pub fn timeout(asked_ms: Option<u64>) -> Duration {
    Duration::from_millis(asked_ms.unwrap_or(0)).min(LONGEST)
}

/// Returns once a sync with these tokens may have news that should not wait, or at once if that is not known.
pub async fn outlast_lull(hs: &SyncLayer, access_token: &str, SyncToken(since): SyncToken) {
    let Some(user) = user::likely_owner(hs, access_token) else { return };
    while let Some(mut wake) = hs.trackers().lull(&user, since)
        && wake.changed().await.is_ok()
    {}
}

/// What one look gives. It does not keep its snapshot, which a long poll must not pin.
pub(crate) enum Attempt<T> {
    Answer(T),
    /// Nothing is worth sending before this fires.
    Wait(watch::Receiver<()>),
}

/// Looks, and again at each change, until there is an answer. `look` is told when the time is up, and must then give one.
///
/// That last look is needed because some parts of an answer, such as the count of one-time keys, change without waking anyone.
pub(crate) async fn poll<T>(
    hs: &StoreLayer,
    timeout: Duration,
    mut look: impl FnMut(bool) -> Result<Attempt<T>>,
) -> Result<T> {
    let (deadline, mut is_last) = (hs.rt.clock.uptime() + timeout, timeout.is_zero());
    let mut timer = pin!(async { hs.rt.clock.sleep(deadline.saturating_sub(hs.rt.clock.uptime())).await });
    loop {
        hs.metrics.sync_looks.inc();
        // The answer is not held across a wait, so that a poll which waits is small.
        let mut wake = match Box::pin(hs.read(|| look(is_last))).await? {
            Attempt::Answer(answer) => return Ok(answer),
            Attempt::Wait(_) if is_last => return Err(weft_store::Error::invariant("a sync outlived its timeout")),
            Attempt::Wait(wake) => wake,
        };
        is_last = matches!(select(timer.as_mut(), pin!(wake.changed())).await, Either::Left(_));
    }
}

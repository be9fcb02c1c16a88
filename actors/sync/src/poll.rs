//! The long poll that every kind of sync shares.

use std::time::Duration;

use tokio::sync::watch;
use weft_store::{Result, StoreLayer};

const LONGEST: Duration = Duration::from_secs(300);

pub(crate) fn timeout(asked_ms: Option<u64>) -> Duration {
    Duration::from_millis(asked_ms.unwrap_or(0)).min(LONGEST)
}

/// The answer that one snapshot gives. It does not keep the snapshot, which a long poll must not pin.
pub(crate) struct Attempt<T> {
    pub answer: T,
    /// Whether the answer is worth sending at once.
    pub news: bool,
    pub wake: watch::Receiver<()>,
}

/// Builds an answer, and again at each change, until one has news or the timeout passes.
///
/// It looks once more at the timeout, because some parts of an answer, such as the count of one-time keys, change
/// without waking anyone.
pub(crate) async fn poll<T>(
    hs: &StoreLayer,
    timeout: Duration,
    mut look: impl FnMut() -> Result<Attempt<T>>,
) -> Result<T> {
    let (deadline, mut timed_out) = (hs.rt.clock.uptime() + timeout, false);
    loop {
        hs.metrics.sync_looks.inc();
        let Attempt { answer, news, mut wake } = look()?;
        let left = deadline.saturating_sub(hs.rt.clock.uptime());
        if news || timed_out || left.is_zero() {
            return Ok(answer);
        }
        drop(answer);
        timed_out = hs.rt.clock.timeout(left, wake.changed()).await.is_err();
    }
}

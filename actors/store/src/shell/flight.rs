//! Identical work that is asked for while it is under way is done once.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::OnceCell;

pub struct InFlight<K, V>(Mutex<BTreeMap<K, Weak<OnceCell<V>>>>);

impl<K, V> Default for InFlight<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord, V: Clone> InFlight<K, V> {
    /// The outcome of `work`, or of another caller's for the same key. If that caller stops waiting, the next takes over.
    pub async fn share(&self, key: K, work: impl Future<Output = V>) -> V {
        let flight = {
            let mut flights = self.0.lock();
            flights.get(&key).and_then(Weak::upgrade).filter(|flight| !flight.initialized()).unwrap_or_else(|| {
                flights.retain(|_, flight| flight.strong_count() > 0);
                let flight = Arc::default();
                flights.insert(key, Arc::downgrade(&flight));
                flight
            })
        };
        flight.get_or_init(|| work).await.clone()
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::{FutureExt, future::join_all};

    use super::*;

    #[tokio::test]
    async fn those_who_ask_together_share_one_outcome_even_if_the_first_hangs_up() {
        let (flights, runs) = (InFlight::default(), Cell::new(0));
        let work = async || {
            tokio::task::yield_now().await;
            runs.replace(runs.get() + 1)
        };
        assert_eq!(join_all(["a", "a", "b", "a"].map(|key| flights.share(key, work()))).await, [0, 0, 1, 0]);
        let [mut first, mut second] = [(); 2].map(|()| flights.share("a", work()).boxed_local());
        assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
        drop(first);
        assert_eq!(second.await, 2);
    }
}

//! Mutual exclusion per key, for work that waits on the network and so can't be an actor's turn.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

const FIRST_SWEEP: usize = 16;

pub struct KeyedLock<K>(Mutex<Locks<K>>);

struct Locks<K> {
    by_key: BTreeMap<K, Weak<AsyncMutex<()>>>,
    /// How many were in use at the last sweep.
    swept_to: usize,
}

impl<K> Default for KeyedLock<K> {
    fn default() -> Self {
        Self(Mutex::new(Locks { by_key: BTreeMap::new(), swept_to: 0 }))
    }
}

impl<K: Ord> KeyedLock<K> {
    pub fn is_held(&self, key: &K) -> bool {
        self.0.lock().by_key.get(key).is_some_and(|lock| lock.strong_count() > 0)
    }

    pub fn is_any_held(&self) -> bool {
        self.0.lock().by_key.values().any(|lock| lock.strong_count() > 0)
    }

    pub async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        let lock = {
            let Locks { by_key, swept_to } = &mut *self.0.lock();
            if by_key.len() >= FIRST_SWEEP.max(2 * *swept_to) {
                by_key.retain(|_, lock| lock.strong_count() > 0);
                *swept_to = by_key.len();
            }
            by_key.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let lock = Arc::default();
                by_key.insert(key, Arc::downgrade(&lock));
                lock
            })
        };
        lock.lock_owned().await
    }
}

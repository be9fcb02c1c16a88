//! Mutual exclusion per key, for work that waits on the network and so can't be an actor's turn.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

pub struct KeyedLock<K>(Mutex<BTreeMap<K, Weak<AsyncMutex<()>>>>);

impl<K> Default for KeyedLock<K> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Ord> KeyedLock<K> {
    pub fn is_held(&self, key: &K) -> bool {
        self.0.lock().get(key).is_some_and(|lock| lock.strong_count() > 0)
    }

    pub fn is_any_held(&self) -> bool {
        self.0.lock().values().any(|lock| lock.strong_count() > 0)
    }

    pub async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock();
            locks.retain(|_, lock| lock.strong_count() > 0);
            locks.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
                let lock = Arc::default();
                locks.insert(key, Arc::downgrade(&lock));
                lock
            })
        };
        lock.lock_owned().await
    }
}

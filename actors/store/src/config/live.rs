//! Settings that a running server can take anew.

use std::sync::Arc;

use parking_lot::RwLock;
use serde::{Deserialize, Deserializer};

/// Clones share one value.
#[derive(Default)]
pub struct Live<T>(Arc<RwLock<Arc<T>>>);

impl<T> Clone for Live<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> From<T> for Live<T> {
    fn from(value: T) -> Self {
        Self(Arc::new(RwLock::new(Arc::new(value))))
    }
}

impl<T> Live<T> {
    pub fn get(&self) -> Arc<T> {
        self.0.read().clone()
    }

    pub(super) fn follow(&self, new: &Self) {
        let value = new.get();
        *self.0.write() = value;
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Live<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::deserialize(from).map(Self::from)
    }
}

//! A hash map that does not show its order, which differs between runs, and so can't break replay.

#![expect(clippy::disallowed_types, reason = "no method gives the order away")]

use std::{
    borrow::Borrow,
    collections::{HashMap, hash_map::Entry},
    hash::Hash,
};

/// Dropping a value must have no effect whose order matters.
pub struct Unordered<K, V>(HashMap<K, V>);

impl<K, V> Default for Unordered<K, V> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<K: Eq + Hash, V> Unordered<K, V> {
    pub fn get<Q: Eq + Hash + ?Sized>(&self, key: &Q) -> Option<&V>
    where
        K: Borrow<Q>,
    {
        self.0.get(key)
    }

    pub fn get_mut<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<&mut V>
    where
        K: Borrow<Q>,
    {
        self.0.get_mut(key)
    }

    pub fn remove<Q: Eq + Hash + ?Sized>(&mut self, key: &Q) -> Option<V>
    where
        K: Borrow<Q>,
    {
        self.0.remove(key)
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.0.insert(key, value);
    }

    pub fn entry(&mut self, key: K) -> Entry<'_, K, V> {
        self.0.entry(key)
    }

    /// `keeps` can change only the value that it is given, so the order of its calls does not show.
    pub fn retain(&mut self, keeps: impl Fn(&K, &mut V) -> bool) {
        self.0.retain(keeps);
    }

    /// For values whose end has an effect.
    pub fn drop_in_order(self)
    where
        K: Ord,
    {
        drop(std::collections::BTreeMap::from_iter(self.0));
    }

    pub fn sum(&self, measure: impl Fn(&V) -> usize) -> usize {
        self.0.values().map(measure).sum()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

//! Keys in the order in which they last changed.

use std::collections::BTreeMap;

use weft_store::db::Position;

pub(crate) struct Recency<K, V = ()> {
    changed: BTreeMap<K, Position>,
    by_position: BTreeMap<(Position, K), V>,
}

impl<K, V> Default for Recency<K, V> {
    fn default() -> Self {
        Self { changed: BTreeMap::new(), by_position: BTreeMap::new() }
    }
}

impl<K: Ord + Clone, V> Recency<K, V> {
    /// Moves `key` to `position`, unless it is at a later one.
    pub fn put(&mut self, key: &K, position: Position, value: V) {
        let entry = (*self.changed.get(key).unwrap_or(&position), key.clone());
        if entry.0 > position {
            return;
        }
        self.by_position.remove(&entry);
        match self.changed.get_mut(key) {
            Some(at) => *at = position,
            None => drop(self.changed.insert(key.clone(), position)),
        }
        self.by_position.insert((position, entry.1), value);
    }

    /// Changes the value of `key`, if it has one, and leaves it where it is.
    pub fn replace(&mut self, key: &K, value: V) {
        if let Some(position) = self.changed.get(key) {
            self.by_position.insert((*position, key.clone()), value);
        }
    }

    pub fn remove(&mut self, key: &K) {
        if let Some((key, position)) = self.changed.remove_entry(key) {
            self.by_position.remove(&(position, key));
        }
    }

    pub fn newest_first(&self) -> impl ExactSizeIterator<Item = (Position, &K, &V)> {
        self.by_position.iter().rev().map(|((position, key), value)| (*position, key, value))
    }

    pub fn after(&self, since: Position) -> impl Iterator<Item = (Position, &K, &V)> {
        self.newest_first().take_while(move |(at, ..)| *at > since)
    }

    pub fn keys_after(&self, since: Position) -> Vec<K> {
        self.after(since).map(|(_, key, _)| key.clone()).collect()
    }
}

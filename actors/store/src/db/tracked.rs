//! Maps that can list what changed after a position, at a cost that follows the changes.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Direction, Snapshot,
    key::{Key, Position, Seq},
    table::{Rows, Stamped},
    txn::Txn,
};
use crate::error::Result;

/// A map, and a log that names each of its keys once, at the position of its last change.
pub struct Tracked<K, V> {
    pub rows: Rows<K, Stamped<V>>,
    pub log: Rows<Seq, K>,
}

impl<K: Key + PartialEq + Serialize + DeserializeOwned, V: Serialize + DeserializeOwned> Tracked<K, V> {
    pub fn put(self, txn: &mut Txn, key: &K, value: &V) -> Result<()> {
        let old = self.rows.get(txn, key)?.map(|old| old.at);
        self.rows.stamp(txn, key, value);
        match old {
            // This turn has logged the key already.
            Some(Position(u64::MAX)) => return Ok(()),
            Some(position) => {
                let batch = Seq { position, index: 0 }..Seq::after(position);
                let logged = self.log.range(txn, batch, Direction::Forward, usize::MAX)?;
                logged.iter().filter(|(_, logged)| logged == key).for_each(|(seq, _)| self.log.delete(txn, seq));
            }
            None => {}
        }
        self.log.append(txn, key);
        Ok(())
    }

    pub fn last_change(&self, read: &dyn Snapshot) -> Result<Option<Position>> {
        Ok(self.log.last(read, ..)?.map(|(seq, _)| seq.position))
    }

    /// The last `limit` rows to change after `since`, or ever, oldest first.
    pub fn changed(&self, read: &dyn Snapshot, since: Option<Position>, limit: usize) -> Result<Vec<(K, Stamped<V>)>> {
        // The row cache can answer this, since it names no position.
        if since.is_some() && self.last_change(read)? <= since {
            return Ok(Vec::new());
        }
        let keys = self.log.range(read, Seq::after(since.unwrap_or_default()).., Direction::Backward, limit)?;
        let rows = keys.into_iter().rev().map(|(_, key)| self.rows.require(read, &key).map(|row| (key, row)));
        rows.collect()
    }
}

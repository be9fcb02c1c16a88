//! How much one user may keep in a table that only their own requests fill.

use std::ops::ControlFlow;

use ruma::UserId;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use weft_store::{
    Error, Result,
    db::{Direction, Key, Rows, Table, Txn},
};

/// By the quota's name. A missing row is worked out from the table.
const USAGE: Table<UserId, String, Usage> = Table::new("usage");

#[derive(Default, Serialize, Deserialize)]
struct Usage {
    items: u64,
    bytes: u64,
}

pub(crate) struct Quota<K, V> {
    /// What is counted, as a refusal names it. It is also the key of the stored count.
    pub name: &'static str,
    pub table: Table<UserId, K, V>,
    pub size: fn(&V) -> usize,
    pub max_items: u64,
    pub max_mib: u64,
}

impl<K: Key, V: Serialize + DeserializeOwned> Quota<K, V> {
    /// Counts a row of `new` bytes that is about to replace `old`, and says whether that takes the user further past the
    /// quota.
    pub fn count(&self, txn: &mut Txn, user: &UserId, old: Option<&V>, new: usize) -> Result<bool> {
        let usage = USAGE.of(user).get(txn, self.name)?.map_or_else(|| self.measure(txn, self.table.of(user)), Ok)?;
        let items = usage.items + u64::from(old.is_none());
        let bytes = (usage.bytes + new as u64).saturating_sub(old.map_or(0, self.size) as u64);
        if (items, bytes) != (usage.items, usage.bytes) {
            USAGE.of(user).put(txn, self.name, &Usage { items, bytes });
        }
        Ok(items > usage.items.max(self.max_items) || bytes > usage.bytes.max(self.max_mib << 20))
    }

    pub fn refusal(&self) -> Error {
        let Self { name, max_items, max_mib, .. } = self;
        Error::too_large(format!("Your {name} may have {max_items} items, and {max_mib} MiB in all."))
    }

    fn measure(&self, txn: &Txn, rows: Rows<K, V>) -> Result<Usage> {
        let mut usage = Usage::default();
        rows.scan(txn, .., Direction::Forward, |_, value| {
            usage = Usage { items: usage.items + 1, bytes: usage.bytes + (self.size)(&value) as u64 };
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(usage)
    }
}

weft_store::catalog!(USAGE);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::alice;

    #[test]
    fn rows_from_before_the_count_are_counted_and_a_user_past_the_quota_can_shrink() {
        let quota: Quota<u64, String> =
            Quota { name: "notes", table: Table::new("notes"), size: String::len, max_items: 3, max_mib: 1 };
        let (txn, large) = (&mut Txn::in_memory(), "x".repeat(2 << 20));
        quota.table.of(alice()).put(txn, 0, &large);
        txn.keep(weft_store::db::Position(1));
        assert!(quota.count(txn, alice(), None, 1).unwrap());
        txn.discard();
        assert!(!quota.count(txn, alice(), Some(&large), large.len() - 1).unwrap());
        assert!(!quota.count(txn, alice(), Some(&large[1..].to_owned()), 1).unwrap());
        assert_eq!([0; 3].map(|_| quota.count(txn, alice(), None, 1).unwrap()), [false, false, true]);
    }
}

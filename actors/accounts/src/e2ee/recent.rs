//! A durable set of the latest things seen, for telling a repeat from something new.

use sha2::{Digest, Sha256};
use weft_store::{
    Result,
    db::{Rows, Snapshot, Txn},
};

pub(super) type Fingerprint = [u8; 16];

pub(super) struct Recent {
    pub members: Rows<Fingerprint, ()>,
    pub order: Rows<u64, Fingerprint>,
}

/// The set keeps many times as many entries as a transaction holds or a client has in flight, so that a retry is always
/// recognized.
const KEPT: u64 = 2000;

fn fingerprint(parts: &[&str]) -> Fingerprint {
    let hash = parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(Sha256::digest(part))).finalize();
    std::array::from_fn(|index| hash[index])
}

impl Recent {
    pub fn contains(&self, read: &dyn Snapshot, parts: &[&str]) -> Result<bool> {
        Ok(self.members.get(read, fingerprint(parts))?.is_some())
    }

    /// Adds `parts`, and says whether it was new. A full set drops its oldest member.
    pub fn insert(&self, txn: &mut Txn, parts: &[&str]) -> Result<bool> {
        if self.contains(txn, parts)? {
            return Ok(false);
        }
        let number = self.order.last(txn, ..)?.map_or(0, |(last, _)| last + 1);
        self.members.put(txn, fingerprint(parts), &());
        self.order.put(txn, number, &fingerprint(parts));
        if let Some(oldest) = number.checked_sub(KEPT) {
            let member = self.order.require(txn, oldest)?;
            self.members.delete(txn, member);
            self.order.delete(txn, oldest);
        }
        Ok(true)
    }

    pub fn clear(&self, txn: &mut Txn) -> Result<()> {
        self.members.clear(txn)?;
        self.order.clear(txn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use weft_store::db::Global;
    use weft_store::db::Table;

    #[test]
    fn only_the_oldest_is_forgotten() {
        let recent = Recent { members: Table::new("members").of(&Global), order: Table::new("order").of(&Global) };
        let txn = &mut Txn::in_memory();
        assert!((0..=KEPT).all(|number| recent.insert(txn, &[&number.to_string()]).unwrap()));
        assert!(!recent.insert(txn, &["1"]).unwrap());
        assert!(!recent.contains(txn, &["0"]).unwrap());
    }
}

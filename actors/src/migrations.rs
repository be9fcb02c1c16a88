//! The steps that bring a store of an earlier format up to date.

use weft_runtime::{Snapshot, Store};
use weft_store::{
    Result,
    db::offline::{self, Step},
};

const STEPS: usize = 5;

/// The version of every key and record in the store.
pub const FORMAT: u32 = 2;

pub(crate) fn is_migrated(read: &dyn Snapshot) -> Result<bool> {
    Ok(offline::migrated(read)?.0 == STEPS)
}

/// The steps all lead from format 1 to format 2.
pub(crate) async fn migrate(store: &dyn Store, now_ms: u64) -> Result<()> {
    let steps: [Step<'_>; STEPS] = [
        &crate::features::audience::enrol_followers,
        &weft_room::index_kin,
        &weft_room::index_stems,
        &weft_accounts::user::index_accounts,
        &|txn, cursor| weft_room::reindex_logs(txn, cursor, now_ms),
    ];
    offline::run(store, &steps).await
}

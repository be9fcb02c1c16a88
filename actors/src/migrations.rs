//! The steps that bring a store of an earlier format up to date.

use weft_runtime::{Snapshot, Store};
use weft_store::{
    Result,
    db::offline::{self, Step},
};

/// These all lead from format 1 to format 2.
const STEPS: &[Step] = &[
    crate::features::audience::enrol_followers,
    weft_room::index_kin,
    weft_room::index_stems,
    weft_accounts::user::index_accounts,
    weft_room::reindex_logs,
];

/// The version of every key and record in the store.
pub const FORMAT: u32 = 2;

pub(crate) fn is_migrated(read: &dyn Snapshot) -> Result<bool> {
    Ok(offline::migrated(read)?.0 == STEPS.len())
}

pub(crate) async fn migrate(store: &dyn Store) -> Result<()> {
    offline::run(store, STEPS).await
}

//! The steps from each format of the store to the next.

use weft_runtime::{Snapshot, Store};
use weft_store::{
    Result,
    db::offline::{self, Step},
};

/// The first leads from format 1 to format 2, and so on.
const STEPS: &[Step] = &[crate::features::audience::enrol_followers];

/// The version of every key and record in the store.
pub const FORMAT: u32 = 1 + STEPS.len() as u32;

pub(crate) fn is_migrated(read: &dyn Snapshot) -> Result<bool> {
    Ok(offline::migrated(read)?.0 == STEPS.len())
}

pub(crate) async fn migrate(store: &dyn Store) -> Result<()> {
    offline::run(store, STEPS).await
}

//! How much one user may upload in all. The total is kept in memory, and added up again from the records.

use std::{collections::BTreeMap, time::Duration};

use parking_lot::Mutex;
use ruma::{OwnedUserId, UserId};
use weft_accounts::user::account;
use weft_store::{Error, Result, StoreLayer};

use crate::records;

/// A total that would refuse an upload is added up again if it is older than this, since files may have been deleted.
const TRUSTED_FOR: Duration = Duration::from_secs(10);
const MAX_TOTALS: usize = 10_000;
/// What a file counts for at least, because an empty one has a record and takes a block too.
const SMALLEST_BYTES: u64 = 16 << 10;

/// Each user's bytes, with the uptime at which they were last added up.
#[derive(Default)]
pub(crate) struct Quota(Mutex<BTreeMap<OwnedUserId, (u64, Duration)>>);

impl Quota {
    /// Counts a file of `length` bytes, unless it does not fit. A bridge's users have no quota.
    pub fn add(&self, hs: &StoreLayer, user: &UserId, length: u64) -> Result<()> {
        let (mib, now, length) =
            (*hs.config.media.max_user_mib.get(), hs.rt.clock.uptime(), length.max(SMALLEST_BYTES));
        if account(&hs.reader(), user)?.is_some_and(|account| account.bridged) {
            return Ok(());
        }
        let fits = |bytes: u64| bytes + length <= u64::from(mib) << 20;
        let known = self.0.lock().get(user).copied().filter(|(bytes, at)| fits(*bytes) || now < *at + TRUSTED_FOR);
        let recounted = known.is_none().then(|| stored(hs, user)).transpose()?;
        let mut totals = self.0.lock();
        if totals.len() >= MAX_TOTALS {
            totals.pop_first();
        }
        totals.extend(recounted.map(|bytes| (user.to_owned(), (bytes, now))));
        let (bytes, _) = totals.entry(user.to_owned()).or_insert(known.unwrap_or_default());
        if !fits(*bytes) {
            return Err(Error::forbidden(format!("Your uploads may have {mib} MiB in all. An admin can delete some.")));
        }
        *bytes += length;
        Ok(())
    }
}

fn stored(hs: &StoreLayer, user: &UserId) -> Result<u64> {
    let files = records::of_user(&hs.reader(), user)?.into_iter().filter_map(|(_, record)| record.file);
    Ok(files.map(|file| file.length.max(SMALLEST_BYTES)).sum())
}

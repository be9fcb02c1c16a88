//! What is known of each piece of media: by server, by uploader, and by when it expires.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedServerName, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_store::{
    Error, Result, ServerWideWriter, StoreLayer,
    db::{Direction, Global, Reader, Snapshot, Table, Txn},
    key_as,
};

use crate::{MediaLayer, Mxc, file::File, picture::Size};

key_as!(Mxc, (OwnedServerName, String), |mxc| (mxc.server.clone(), mxc.id.clone()), |(server, id)| Mxc { server, id });

pub(crate) const RECORDS: Table<Global, (OwnedServerName, String), Record> = Table::new("media");
pub(crate) const THUMBNAILS: Table<Global, (Mxc, Size), File> = Table::new("thumbnails");
const EXPIRIES: Table<Global, (u64, Mxc), ()> = Table::new("media_expiries");
const UPLOADS: Table<UserId, Mxc, ()> = Table::new("uploads");
/// The IDs that a user has reserved and not filled.
pub(crate) const RESERVATIONS: Table<UserId, Mxc, ()> = Table::new("media_reservations");

const SWEEP_EVERY: Duration = Duration::from_secs(3600);
const SWEEP_BATCH: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// `None` for another server's media, and for a preview's image.
    pub uploader: Option<OwnedUserId>,
    pub created_ms: u64,
    /// `None` for an upload, which stays until it is deleted.
    pub expires_ms: Option<u64>,
    /// `None` while the ID is only reserved.
    pub file: Option<File>,
}

impl Record {
    fn index(&self) -> Table<UserId, Mxc, ()> {
        if self.file.is_some() { UPLOADS } else { RESERVATIONS }
    }

    pub(crate) fn get(read: &dyn Snapshot, mxc: &Mxc) -> Result<Option<Self>> {
        RECORDS.of(&Global).get(read, (&mxc.server, &mxc.id))
    }

    pub(crate) fn insert(&self, txn: &mut Txn, mxc: &Mxc) {
        RECORDS.of(&Global).put(txn, (&mxc.server, &mxc.id), self);
        self.uploader.iter().for_each(|user| self.index().of(user).put(txn, mxc, &()));
        self.expires_ms.iter().for_each(|at| EXPIRIES.of(&Global).put(txn, (at, mxc), &()));
    }

    pub(crate) fn remove(&self, txn: &mut Txn, mxc: &Mxc) {
        RECORDS.of(&Global).delete(txn, (&mxc.server, &mxc.id));
        self.uploader.iter().for_each(|user| self.index().of(user).delete(txn, mxc));
        self.expires_ms.iter().for_each(|at| EXPIRIES.of(&Global).delete(txn, (at, mxc)));
    }

    /// Whether this is a reservation that was not filled in time.
    pub(crate) fn has_lapsed(&self, now_ms: u64) -> bool {
        self.file.is_none() && self.expires_ms.is_some_and(|at| at <= now_ms)
    }
}

pub(crate) async fn write<T: Send + 'static>(
    hs: &StoreLayer,
    decide: impl FnOnce(&mut Txn) -> Result<T> + Send + 'static,
) -> Result<T> {
    hs.server_wide.turn(ServerWideWriter("media"), |txn, ()| decide(txn)).await
}

/// Runs the turn that records `file`, and deletes the file if that turn is refused.
pub(crate) async fn adopt(
    hs: &StoreLayer,
    file: &File,
    decide: impl FnOnce(&mut Txn, File) -> Result<()> + Send + 'static,
) -> Result<()> {
    let adopted = file.clone();
    let outcome = write(hs, |txn| decide(txn, adopted)).await;
    if matches!(outcome, Err(Error::Refused(_))) {
        file.remove(hs).await?;
    }
    outcome
}

/// Records `file` as `mxc`, which is new, for `lifetime_ms` or for good.
pub(crate) async fn add(
    hs: &StoreLayer,
    mxc: &Mxc,
    file: &File,
    uploader: Option<OwnedUserId>,
    lifetime_ms: Option<u64>,
) -> Result<()> {
    let (mxc, created_ms) = (mxc.clone(), hs.now_ms());
    let expires_ms = lifetime_ms.map(|lifetime| created_ms + lifetime);
    adopt(hs, file, move |txn, file| {
        Record { uploader, created_ms, expires_ms, file: Some(file) }.insert(txn, &mxc);
        Ok(())
    })
    .await
}

pub fn record(hs: &StoreLayer, mxc: &Mxc) -> Result<Option<Record>> {
    Ok(Record::get(&hs.reader(), mxc)?.filter(|record| !record.has_lapsed(hs.now_ms())))
}

/// Everything that `user` has uploaded.
pub fn of_user(reader: &Reader, user: &UserId) -> Result<Vec<(Mxc, Record)>> {
    let load =
        |(mxc, ()): (Mxc, ())| RECORDS.of(&Global).require(reader, (&mxc.server, &mxc.id)).map(|record| (mxc, record));
    UPLOADS.of(user).all(reader)?.into_iter().map(load).collect()
}

/// Deletes the media and its thumbnails. Gives whether there was any.
pub async fn delete(hs: &StoreLayer, mxc: &Mxc) -> Result<bool> {
    delete_if(hs, mxc.clone(), |_| true).await
}

async fn delete_if(hs: &StoreLayer, mxc: Mxc, doomed: impl FnOnce(&Record) -> bool + Send + 'static) -> Result<bool> {
    let files = write(hs, move |txn| {
        let Some(record) = Record::get(txn, &mxc)?.filter(doomed) else { return Ok(None) };
        record.remove(txn, &mxc);
        forget_flags(txn, &mxc)?;
        let thumbnails = THUMBNAILS.of(&Global).within(&mxc);
        let files: Vec<File> = thumbnails.all(txn)?.into_iter().map(|(_, file)| file).chain(record.file).collect();
        thumbnails.clear(txn)?;
        Ok(Some(files))
    })
    .await?;
    for file in files.iter().flatten() {
        file.remove(hs).await?;
    }
    Ok(files.is_some())
}

async fn expire(hs: &StoreLayer) -> Result<()> {
    loop {
        let mut due = EXPIRIES.of(&Global).range(&hs.reader(), .., Direction::Forward, SWEEP_BATCH)?;
        due.retain(|((at, _), ())| *at <= hs.now_ms());
        if due.is_empty() {
            return Ok(());
        }
        for ((at, mxc), ()) in due {
            delete_if(hs, mxc, move |record| record.expires_ms == Some(at)).await?;
        }
    }
}

/// Deletes cached media, previews' images and reservations as their time runs out.
pub async fn expire_forever(hs: Arc<MediaLayer>) {
    loop {
        if let Err(error) = expire(&hs).await {
            hs.metrics.note(&error);
        }
        hs.rt.clock.sleep(SWEEP_EVERY).await;
    }
}

weft_store::catalog!(FLAGS, RECORDS, THUMBNAILS, EXPIRIES, UPLOADS, RESERVATIONS);

/// A quarantine outlives the record, so that another server's media is not just fetched again.
pub(crate) const FLAGS: Table<Global, Mxc, Flags> = Table::new("media_marks");

#[derive(Default, Serialize, Deserialize)]
pub struct Flags {
    pub quarantined_by: Option<OwnedUserId>,
    pub protected: bool,
    pub accessed_ms: Option<u64>,
}

/// Called in the batch that deletes `mxc`.
fn forget_flags(txn: &mut Txn, mxc: &Mxc) -> Result<()> {
    if FLAGS.of(&Global).get(txn, mxc)?.is_some_and(|flags| flags.quarantined_by.is_none()) {
        FLAGS.of(&Global).delete(txn, mxc);
    }
    Ok(())
}

//! What is known of each piece of media: by server, by uploader, and by when it expires.

use std::{sync::Arc, time::Duration};

use ruma::{OwnedServerName, OwnedUserId, UserId};
use serde::{Deserialize, Serialize};
use weft_runtime::BlobName;
use weft_store::{
    Error, Result, ServerWideWriter, StoreLayer,
    db::{Direction, Global, Reader, Snapshot, Table, Txn},
    duty::{Duty, Ticket},
    key_as,
};

use crate::{
    DAY_MS, MediaLayer, Mxc,
    file::{File, NewFile, failed},
    picture::Size,
};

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

/// Runs the turn that records a file, and deletes the file if that turn is refused.
pub(crate) async fn adopt(
    hs: &StoreLayer,
    NewFile { file, ticket }: NewFile,
    decide: impl FnOnce(&mut Txn, File) -> Result<()> + Send + 'static,
) -> Result<File> {
    let (adopted, held) = (file.clone(), ticket.clone());
    let outcome = write(hs, move |txn| decide(txn, adopted).map(|()| held.settle(txn))).await;
    if matches!(outcome, Err(Error::Refused(_))) {
        let removed = remove_blobs(hs, &ticket, vec![file.blob]).await;
        ticket.finish(hs, removed).await?;
    }
    outcome.map(|()| file)
}

/// Deletes `blobs` if that is still owed. The writer is asked, since it may be storing the record that settles this.
pub async fn remove_blobs(hs: &StoreLayer, ticket: &Ticket, blobs: Vec<BlobName>) -> Result<()> {
    let ticket = ticket.clone();
    if write(hs, move |txn| ticket.is_owed(txn)).await? {
        for blob in blobs {
            hs.rt.blobs.delete(blob).await.map_err(failed)?;
        }
    }
    Ok(())
}

/// Records a file as `mxc`, which is new, for `lifetime_ms` or for good.
pub(crate) async fn add(
    hs: &StoreLayer,
    mxc: &Mxc,
    file: NewFile,
    uploader: Option<OwnedUserId>,
    lifetime_ms: Option<u64>,
) -> Result<File> {
    let (mxc, created_ms) = (mxc.clone(), hs.now_ms());
    let expires_ms = lifetime_ms.map(|lifetime| created_ms + lifetime);
    adopt(hs, file, move |txn, file| {
        Record { uploader, created_ms, expires_ms, file: Some(file) }.insert(txn, &mxc);
        Ok(())
    })
    .await
}

/// How long another server's media is kept after its last use.
pub(crate) fn cache_lifetime_ms(hs: &StoreLayer) -> u64 {
    u64::from(hs.config.media.remote_days) * DAY_MS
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

/// Deletes media and their thumbnails, and gives those that existed.
pub async fn delete(hs: &StoreLayer, media: Vec<Mxc>) -> Result<Vec<Mxc>> {
    delete_chosen(hs, |_| Ok(media)).await
}

/// The records of what `choose` gives go in one batch, with the duty to delete their files.
async fn delete_chosen(
    hs: &StoreLayer,
    choose: impl FnOnce(&mut Txn) -> Result<Vec<Mxc>> + Send + 'static,
) -> Result<Vec<Mxc>> {
    let ticket = Ticket::new(hs).await;
    let held = ticket.clone();
    let turn = write(hs, move |txn| {
        let (mut deleted, mut blobs) = (Vec::new(), Vec::new());
        for mxc in choose(txn)? {
            let Some(record) = Record::get(txn, &mxc)? else { continue };
            record.remove(txn, &mxc);
            forget_flags(txn, &mxc)?;
            let thumbnails = THUMBNAILS.of(&Global).within(&mxc);
            blobs.extend(
                thumbnails.all(txn)?.into_iter().map(|(_, file)| file).chain(record.file).map(|file| file.blob),
            );
            if !weft_store::planted!("thumbnail_outlives_its_file") {
                thumbnails.clear(txn)?;
            }
            deleted.push(mxc);
        }
        if !blobs.is_empty() {
            held.owe(txn, Duty::RemoveBlobs(blobs.clone()));
        }
        Ok((deleted, blobs))
    });
    let (deleted, blobs) = turn.await?;
    let removed = remove_blobs(hs, &ticket, blobs).await;
    ticket.finish(hs, removed.map(|()| deleted)).await
}

fn due(read: &dyn Snapshot, now_ms: u64) -> Result<Vec<Mxc>> {
    let first = EXPIRIES.of(&Global).range(read, .., Direction::Forward, SWEEP_BATCH)?;
    Ok(first.into_iter().filter(|((at, _), ())| *at <= now_ms).map(|((_, mxc), ())| mxc).collect())
}

/// Moves the expiry of cached media to `lifetime_ms` after its last use, if that is still to come, and says so.
fn prolong(txn: &mut Txn, mxc: &Mxc, lifetime_ms: u64, now_ms: u64) -> Result<bool> {
    let record = RECORDS.of(&Global).require(txn, (&mxc.server, &mxc.id))?;
    let used_ms = FLAGS.of(&Global).get(txn, mxc)?.and_then(|flags| flags.accessed_ms);
    let expires_ms = used_ms.unwrap_or(record.created_ms).saturating_add(lifetime_ms);
    if expires_ms > now_ms {
        record.remove(txn, mxc);
        Record { expires_ms: Some(expires_ms), ..record }.insert(txn, mxc);
    }
    Ok(expires_ms > now_ms)
}

async fn expire(hs: &StoreLayer) -> Result<()> {
    while !due(&hs.reader(), hs.now_ms())?.is_empty() {
        let (here, lifetime_ms, now_ms) = (hs.name().to_owned(), cache_lifetime_ms(hs), hs.now_ms());
        let deleted = delete_chosen(hs, move |txn| {
            let mut expired = Vec::new();
            for mxc in due(txn, now_ms)? {
                if mxc.server == here || !prolong(txn, &mxc, lifetime_ms, now_ms)? {
                    expired.push(mxc);
                }
            }
            Ok(expired)
        });
        deleted.await?;
    }
    Ok(())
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

//! Uploads: at once, or into an ID that was reserved earlier.

use http::StatusCode;
use ruma::{UserId, api::error::ErrorCode};
use weft_accounts::user::is_banned;
use weft_federation::bans::Bans;
use weft_runtime::Chunks;
use weft_store::{Error, Result, StoreLayer, db::Snapshot};

use crate::{
    DAY_MS, MediaLayer, Mxc,
    file::{File, Label, NewFile},
    missing,
    records::{self, RESERVATIONS, Record},
};

const MAX_RESERVATIONS: usize = 50;

/// Stores a user's file. One that does not fit in their quota gets no record, so its duty deletes it.
async fn keep(hs: &MediaLayer, user: &UserId, label: Label, content: Chunks<'_>) -> Result<NewFile> {
    if is_banned(&Bans::now(hs)?, &hs.reader(), user)? {
        return Err(Error::forbidden("A policy list that this server follows has banned you."));
    }
    let new = File::keep(hs, label, content).await?;
    hs.media.quota.add(hs, user, new.file.length).map(|()| new)
}

pub async fn upload(hs: &MediaLayer, user: &UserId, label: Label, content: Chunks<'_>) -> Result<Mxc> {
    let (mxc, file) = (Mxc::fresh(hs), keep(hs, user, label, content).await?);
    records::add(hs, &mxc, file, Some(user.to_owned()), None).await?;
    Ok(mxc)
}

/// An ID for `user` to fill later, and when that chance ends.
pub async fn reserve(hs: &StoreLayer, user: &UserId) -> Result<(Mxc, u64)> {
    let (mxc, user, now) = (Mxc::fresh(hs), user.to_owned(), hs.now_ms());
    records::write(hs, move |txn| {
        if RESERVATIONS.of(&user).all(txn)?.len() >= MAX_RESERVATIONS {
            return Err(Error::busy("You have too many media IDs that wait for their content."));
        }
        Record { uploader: Some(user), created_ms: now, expires_ms: Some(now + DAY_MS), file: None }.insert(txn, &mxc);
        Ok((mxc, now + DAY_MS))
    })
    .await
}

fn reservation(read: &dyn Snapshot, user: &UserId, mxc: &Mxc, now_ms: u64) -> Result<Record> {
    let record = Record::get(read, mxc)?.filter(|record| !record.has_lapsed(now_ms)).ok_or_else(missing)?;
    if record.uploader.as_deref() != Some(user) {
        return Err(Error::forbidden("You did not reserve that media ID."));
    }
    if record.file.is_some() {
        return Err(Error::refuse(StatusCode::CONFLICT, ErrorCode::CannotOverwriteMedia, "That ID has its content."));
    }
    Ok(record)
}

pub async fn fill(hs: &MediaLayer, user: &UserId, mxc: Mxc, label: Label, content: Chunks<'_>) -> Result<()> {
    let (user, now) = (user.to_owned(), hs.now_ms());
    reservation(&hs.reader(), &user, &mxc, now)?;
    records::adopt(hs, keep(hs, &user, label, content).await?, move |txn, file| {
        let reserved = reservation(txn, &user, &mxc, now)?;
        reserved.remove(txn, &mxc);
        Record { expires_ms: None, file: Some(file), ..reserved }.insert(txn, &mxc);
        Ok(())
    })
    .await?;
    hs.media.filled.send_replace(());
    Ok(())
}

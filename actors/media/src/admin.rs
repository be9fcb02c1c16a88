//! What admins do to media: quarantine it, protect it from that, and delete what nobody uses.

use std::{collections::BTreeSet, sync::Arc};

use ruma::{
    UserId,
    events::{StaticEventContent, room::avatar::RoomAvatarEventContent},
};
use weft_accounts::profile;
use weft_room::AdminView;
use weft_store::{
    AdminOn, Result, StoreLayer,
    db::{Global, Reader, Txn},
};

use crate::{
    MediaLayer, Mxc, missing,
    records::{self, FLAGS, Flags, RECORDS, Record},
};

/// The time of the last download is stored at most this often, since otherwise every download would cause a write.
const ACCESS_EVERY_MS: u64 = 3_600_000;

pub struct StoredMedia {
    pub mxc: Mxc,
    pub record: Record,
    pub flags: Flags,
}

fn flags(reader: &Reader, mxc: &Mxc) -> Result<Flags> {
    Ok(FLAGS.of(&Global).get(reader, mxc)?.unwrap_or_default())
}

fn mark<T>(txn: &mut Txn, mxc: &Mxc, change: impl FnOnce(&mut Flags) -> T) -> Result<T> {
    let mut flags = FLAGS.of(&Global).get(txn, mxc)?.unwrap_or_default();
    let outcome = change(&mut flags);
    FLAGS.of(&Global).put(txn, mxc, &flags);
    Ok(outcome)
}

/// Refuses media that is in quarantine, and notes that any other was asked for.
pub(crate) fn admit(hs: &Arc<StoreLayer>, mxc: &Mxc) -> Result<()> {
    let (flags, now) = (flags(&hs.reader(), mxc)?, hs.now_ms());
    if flags.quarantined_by.is_some() {
        return Err(missing());
    }
    if flags.accessed_ms.is_none_or(|at| now.abs_diff(at) >= ACCESS_EVERY_MS) && records::record(hs, mxc)?.is_some() {
        let (this, mxc) = (hs.clone(), mxc.clone());
        // The time is written in the background, so that the download neither waits for that write nor fails with it.
        hs.rt.tasks.spawn(async move {
            if let Err(error) =
                records::write(&this, move |txn| mark(txn, &mxc, |flags| flags.accessed_ms = Some(now))).await
            {
                this.metrics.note(&error);
            }
        });
    }
    Ok(())
}

/// What an admin may do with media.
pub struct MediaAdmin(pub AdminOn<MediaLayer>);

impl MediaAdmin {
    pub fn uploads(&self, user: &UserId) -> Result<Vec<StoredMedia>> {
        weft_accounts::user::local_account(&self.0.hs, user)?;
        let uploads = records::of_user(&self.0.hs.reader(), user)?.into_iter();
        uploads.map(|(mxc, record)| Ok(StoredMedia { flags: flags(&self.0.hs.reader(), &mxc)?, mxc, record })).collect()
    }

    pub fn one(&self, mxc: Mxc) -> Result<StoredMedia> {
        let record = records::record(&self.0.hs, &mxc)?.ok_or_else(missing)?;
        Ok(StoredMedia { flags: flags(&self.0.hs.reader(), &mxc)?, mxc, record })
    }

    /// This server's media, or else other servers', that nobody has asked for since `before_ms`. What is protected or
    /// in quarantine is left out.
    pub fn unused_media(&self, local: bool, before_ms: u64) -> Result<Vec<StoredMedia>> {
        let mut unused = Vec::new();
        for ((server, id), record) in RECORDS.of(&Global).all(&self.0.hs.reader())? {
            let mxc = Mxc { server, id };
            let flags = flags(&self.0.hs.reader(), &mxc)?;
            let latest_use = flags.accessed_ms.map_or(record.created_ms, |at| at + ACCESS_EVERY_MS);
            let spared = flags.protected || flags.quarantined_by.is_some() || record.file.is_none();
            if (mxc.server == self.0.hs.name()) == local && latest_use < before_ms && !spared {
                unused.push(StoredMedia { mxc, record, flags });
            }
        }
        Ok(unused)
    }

    /// The avatars of this server's users and rooms.
    pub fn avatars(&self) -> Result<BTreeSet<String>> {
        let mut uris = BTreeSet::new();
        for (user, _) in weft_accounts::user::all_accounts(&self.0.hs.reader())? {
            let profile = profile::local(&self.0.hs.reader(), &user, None)?;
            uris.extend(profile.get("avatar_url").and_then(|uri| uri.as_str()).map(str::to_owned));
        }
        for room in AdminView::all(&self.0)? {
            uris.extend(room.text(RoomAvatarEventContent::TYPE, "url")?);
        }
        Ok(uris)
    }

    /// Puts media in quarantine unless it is protected, or takes it out. Gives how much that changed.
    pub async fn quarantine(&self, media: Vec<Mxc>, quarantined: bool) -> Result<usize> {
        tracing::info!(admin = %self.0.user(), count = media.len(), quarantined, "an admin sets media's quarantine");
        let by = quarantined.then(|| self.0.user().to_owned());
        let change = move |flags: &mut Flags| {
            let changes = flags.quarantined_by.is_some() != quarantined && !(quarantined && flags.protected);
            if changes {
                flags.quarantined_by.clone_from(&by);
            }
            usize::from(changes)
        };
        records::write(&self.0.hs, move |txn| media.iter().map(|mxc| mark(txn, mxc, &change)).sum()).await
    }

    pub async fn protect(&self, mxc: Mxc, protected: bool) -> Result<()> {
        tracing::info!(admin = %self.0.user(), protected, "an admin sets a file's protection");
        records::record(&self.0.hs, &mxc)?.ok_or_else(missing)?;
        records::write(&self.0.hs, move |txn| mark(txn, &mxc, |flags| flags.protected = protected)).await
    }

    /// Deletes media, and gives the IDs of those that existed.
    pub async fn delete_media(&self, media: Vec<Mxc>) -> Result<Vec<String>> {
        tracing::info!(admin = %self.0.user(), count = media.len(), "an admin deletes media");
        Ok(records::delete(&self.0.hs, media).await?.into_iter().map(|mxc| mxc.id).collect())
    }
}

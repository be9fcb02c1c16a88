//! Uploads, and the cache of other servers' media. Thumbnails and previews are made again when they are asked for.

use std::{fs::File, io::ErrorKind, path::PathBuf};

use anyhow::{Context, Result};
use ruma::{OwnedServerName, OwnedUserId};
use sha2::{Digest, Sha256};
use weft_accounts::user::account::NOTICES_LOCALPART;
use weft_media::{
    Flags, Mxc,
    import::{ImportedFile, ImportedMedia, import_flags, import_media},
};
use weft_runtime::BlobName;

use crate::{
    Job,
    accounts::local_user,
    run::{Run, Stage},
    source::{Db, refusal},
};

const DAY_MS: u64 = 24 * 3600 * 1000;

/// A null server is this one. A null length is an ID that was reserved and never filled.
const SQL: &str = "SELECT NULL, media_id, media_id, media_type, upload_name, media_length, created_ts, last_access_ts, user_id,
        quarantined_by, safe_from_quarantine FROM local_media_repository WHERE url_cache IS NULL UNION ALL
    SELECT media_origin, media_id, filesystem_id, media_type, upload_name, media_length, created_ts, last_access_ts, NULL,
        quarantined_by, FALSE FROM remote_media_cache ORDER BY 1, 2";
type Text = Option<String>;
type Time = Option<u64>;
type Row =
    (Option<OwnedServerName>, String, String, Text, Text, Option<u64>, Time, Time, Option<OwnedUserId>, Text, bool);

/// Where Synapse keeps a file, inside a media folder.
fn relative_path(server: Option<&OwnedServerName>, file: &str) -> Result<PathBuf> {
    let is_plain = file.len() > 4 && file.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    if !is_plain || server.is_some_and(|server| server.as_str().starts_with('.')) {
        return Err(refusal("its ID can't name a file"));
    }
    let top = server.map_or("local_content".into(), |server| PathBuf::from("remote_content").join(server.as_str()));
    Ok(top.join(&file[..2]).join(&file[2..4]).join(&file[4..]))
}

/// The first of `folders` that has the file. One that may not be read ends the import, since all the others are likely the same.
fn open(folders: &[PathBuf], relative: &PathBuf) -> Result<Option<(File, PathBuf)>> {
    for path in folders.iter().map(|folder| folder.join(relative)) {
        match File::open(&path) {
            Ok(file) => return Ok(Some((file, path.canonicalize()?))),
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).with_context(|| format!("can't read {}", path.display())),
        }
    }
    Ok(None)
}

pub fn import(run: &mut Run<'_>, db: &mut Db, job: &Job<'_>) -> Result<()> {
    let (folders, server) = (job.settings.media_folders(), local_user(job, NOTICES_LOCALPART)?);
    run.rows(db, Stage { what: "media files", named_by: 2, sql: SQL }, |run, row: Row| {
        let (
            origin,
            id,
            file,
            content_type,
            filename,
            length,
            created_ms,
            accessed_ms,
            uploader,
            quarantined_by,
            protected,
        ) = row;
        let mxc = Mxc::new(origin.as_ref().unwrap_or(&job.config.server_name).as_str(), &id);
        let (mxc, created_ms) = (mxc.map_err(|_| refusal("its ID is not valid"))?, created_ms.unwrap_or(0));
        let quarantined_by = quarantined_by.map(|admin| admin.try_into().unwrap_or_else(|_| server.clone()));
        let is_quarantined = quarantined_by.is_some();
        if is_quarantined || protected || accessed_ms.is_some() {
            import_flags(&mut run.txn, &mxc, &Flags { quarantined_by, protected, accessed_ms });
        }
        if length.is_none() && origin.is_none() {
            let expires_ms = Some(created_ms + DAY_MS);
            import_media(&mut run.txn, &mxc, ImportedMedia { uploader, created_ms, expires_ms, file: None });
            return Ok(());
        }
        let relative = relative_path(origin.as_ref(), &file)?;
        let Some((source, path)) = open(&folders, &relative)? else {
            // Admins do delete such files by hand, and nobody could have had this one.
            return if is_quarantined {
                Ok(())
            } else {
                Err(refusal(format!("{} is not in the media store", relative.display())))
            };
        };
        // A second attempt gives a file the same name, and so leaves no stray.
        let digest = Sha256::digest(mxc.uri());
        let blob = BlobName(std::array::from_fn(|index| digest[index]));
        let adopted = run.folder.adopt(blob, source, (!job.copy_media).then_some(&path));
        let ((sha256, found), was_copied) = adopted.with_context(|| format!("can't bring {}", path.display()))?;
        if was_copied {
            run.count("media files copied, and not linked", 1);
        }
        let expires_ms = origin.map(|_| run.now_ms + u64::from(job.config.media.remote_days) * DAY_MS);
        let file = Some(ImportedFile { blob, sha256, length: found, content_type, filename });
        import_media(&mut run.txn, &mxc, ImportedMedia { uploader, created_ms, expires_ms, file });
        if let Some(length) = length.filter(|length| found < *length) {
            run.lose(&format!("media files: {}: it has {found} of its {length} bytes, and is kept so", mxc.uri()));
        }
        Ok(())
    })
}

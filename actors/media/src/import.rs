//! Records for the media of an imported server.

use http::{HeaderMap, header};
use ruma::OwnedUserId;
use weft_runtime::BlobName;
use weft_store::db::{Global, Txn};

use crate::{
    Label, Mxc,
    file::File,
    records::{FLAGS, Flags, Record},
};

/// A blob that is in place already.
pub struct ImportedFile {
    pub blob: BlobName,
    pub sha256: [u8; 32],
    pub length: u64,
    pub content_type: Option<String>,
    pub filename: Option<String>,
}

pub struct ImportedMedia {
    pub uploader: Option<OwnedUserId>,
    pub created_ms: u64,
    /// For another server's media, and for an ID that is only reserved.
    pub expires_ms: Option<u64>,
    pub file: Option<ImportedFile>,
}

pub fn import_media(txn: &mut Txn, mxc: &Mxc, media: ImportedMedia) {
    let ImportedMedia { uploader, created_ms, expires_ms, file } = media;
    let file = file.map(|ImportedFile { blob, sha256, length, content_type, filename }| {
        let stated = content_type.and_then(|text| text.try_into().ok()).map(|value| (header::CONTENT_TYPE, value));
        File { blob, sha256, length, label: Label::new(&HeaderMap::from_iter(stated), filename.as_deref()) }
    });
    Record { uploader, created_ms, expires_ms, file }.insert(txn, mxc);
}

/// A quarantine holds whether or not the file is here.
pub fn import_flags(txn: &mut Txn, mxc: &Mxc, flags: &Flags) {
    FLAGS.of(&Global).put(txn, mxc, flags);
}

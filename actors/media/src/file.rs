//! Content on its way into a blob and out of one.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, header};
use ruma::{
    api::error::ErrorCode,
    http_headers::{ContentDisposition, ContentDispositionType},
};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use weft_runtime::{BlobName, Chunks, StoreError};
use weft_store::{
    Error, Result, StoreLayer,
    duty::{Duty, Ticket},
};

use crate::missing;

const LONGEST_SILENCE: Duration = Duration::from_secs(60);
const MAX_LABEL: usize = 255;

/// The types that the spec holds safe for a browser to show.
const INLINE: &str = "text/css text/plain text/csv application/json application/ld+json image/jpeg image/gif image/png \
    image/apng image/webp image/avif video/mp4 video/webm video/ogg video/quicktime audio/mp4 audio/webm audio/aac \
    audio/mpeg audio/ogg audio/wave audio/wav audio/x-wav audio/x-pn-wav audio/flac audio/x-flac";
/// The types of text that are not `text/`.
const OTHER_TEXT: [&str; 3] = ["application/json", "application/ld+json", "image/svg+xml"];

/// What its sender says of some content, made safe to put in a header.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Label {
    pub content_type: String,
    pub filename: Option<String>,
}

impl Label {
    /// The type in `headers`, and `filename` or else the name in `headers`.
    pub fn new(headers: &HeaderMap, filename: Option<&str>) -> Self {
        let stated = headers.get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        // Of a list of types a browser takes the last, so `image/png;,text/html` must not pass for an image.
        let stated =
            stated.and_then(|types| types.split(',').next()).filter(|one| (1..=MAX_LABEL).contains(&one.len()));
        let disposition = headers.get(header::CONTENT_DISPOSITION).map(|value| value.as_bytes());
        let named = disposition.and_then(|value| ContentDisposition::try_from(value).ok()?.filename);
        let mut label = Self { content_type: stated.unwrap_or("application/octet-stream").to_owned(), filename: None };
        label.rename(filename.or(named.as_deref()).unwrap_or_default());
        label
    }

    pub fn rename(&mut self, filename: &str) {
        let filename: String = filename.chars().filter(|c| !c.is_control()).take(MAX_LABEL).collect();
        self.filename = Some(filename).filter(|filename| !filename.is_empty());
    }

    /// The type without its parameters, in lower case.
    pub(crate) fn essence(&self) -> String {
        self.content_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
    }

    pub(crate) fn charset(&self) -> Option<String> {
        Some(self.content_type.parse::<mime::Mime>().ok()?.get_param(mime::CHARSET)?.to_string())
    }

    /// The type to give a client. Text that names no charset is taken as UTF-8, which a browser would not assume.
    pub fn served_type(&self) -> String {
        let essence = self.essence();
        let is_text = essence.starts_with("text/") || OTHER_TEXT.contains(&essence.as_str());
        if is_text && !self.content_type.to_ascii_lowercase().contains("charset=") {
            return format!("{}; charset=UTF-8", self.content_type.trim_end_matches([';', ' ']));
        }
        self.content_type.clone()
    }

    pub fn disposition(&self) -> String {
        let essence = self.essence();
        let safe = INLINE.split(' ').any(|safe| safe == essence);
        let kind = if safe { ContentDispositionType::Inline } else { ContentDispositionType::Attachment };
        ContentDisposition::new(kind).with_filename(self.filename.clone()).to_string()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct File {
    pub(crate) blob: BlobName,
    pub(crate) sha256: [u8; 32],
    pub length: u64,
    pub label: Label,
}

/// A file that no record names yet. It comes with the duty to delete it, which the batch of its record settles.
pub(crate) struct NewFile {
    pub file: File,
    pub ticket: Ticket,
}

pub(crate) fn failed(error: io::Error) -> Error {
    StoreError(error.to_string()).into()
}

pub fn too_large(limit: u64) -> Error {
    Error::too_large(format!("A file may have {limit} bytes."))
}

pub(crate) fn once(bytes: impl Into<Bytes>) -> Chunks<'static> {
    stream::iter([Ok(bytes.into())]).boxed()
}

impl File {
    /// Writes `content` to a new blob. If the content is too large, breaks off or stalls, that is a refusal.
    pub(crate) async fn keep(hs: &StoreLayer, label: Label, content: Chunks<'_>) -> Result<NewFile> {
        let limit = hs.config.media.max_bytes();
        let bounded = stream::try_unfold((content, 0), move |(mut content, length): (Chunks<'_>, u64)| async move {
            let next = hs.rt.clock.timeout(LONGEST_SILENCE, content.try_next()).await.map_err(io::Error::other);
            let torn = |cause| Error::bad_request(ErrorCode::Unknown, format!("The file broke off: {cause}"));
            let Some(chunk) = next.flatten().map_err(torn)? else { return Ok(None) };
            let length = length + chunk.len() as u64;
            if length > limit { Err(too_large(limit)) } else { Ok(Some((chunk, (content, length)))) }
        });
        let blob = BlobName(hs.rt.entropy.bytes());
        let ticket = Ticket::stored(hs, Duty::RemoveBlobs(vec![blob])).await?;
        let mut hash = Sha256::new();
        let bounded = bounded.inspect_ok(|chunk| hash.update(chunk));
        let written = hs.rt.blobs.write(blob, bounded.map_err(io::Error::other).boxed()).await;
        let length = written.map_err(|error| error.downcast().unwrap_or_else(failed))?;
        Ok(NewFile { file: Self { blob, sha256: hash.finalize().into(), length, label }, ticket })
    }

    pub async fn open(&self, hs: &StoreLayer) -> Result<Chunks<'static>> {
        hs.rt.blobs.read(self.blob, 0).await.map_err(failed)?.ok_or_else(missing)
    }

    /// `length` bytes from `start` on.
    pub async fn open_part(&self, hs: &StoreLayer, start: u64, length: u64) -> Result<Chunks<'static>> {
        let content = hs.rt.blobs.read(self.blob, start).await.map_err(failed)?.ok_or_else(missing)?;
        let part = stream::try_unfold((content, length), |(mut content, left): (Chunks<'static>, u64)| async move {
            let Some(mut chunk) = (if left == 0 { None } else { content.try_next().await? }) else { return Ok(None) };
            chunk.truncate(usize::try_from(left).unwrap_or(usize::MAX));
            let left = left - chunk.len() as u64;
            Ok(Some((chunk, (content, left))))
        });
        Ok(part.boxed())
    }

    pub(crate) async fn whole(&self, hs: &StoreLayer) -> Result<Vec<u8>> {
        Ok(self.open(hs).await?.try_collect::<Vec<_>>().await.map_err(failed)?.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_safe_types_are_inline_and_no_name_breaks_its_header() {
        for (filename, content_type, served, disposition) in [
            ("a b.txt", "Text/Plain; charset=utf-8", "Text/Plain; charset=utf-8", "inline; filename=\"a b.txt\""),
            ("", "image/svg+xml", "image/svg+xml", "attachment"),
            ("é\r\n.html", "text/html", "text/html", "attachment; filename*=utf-8''%C3%A9.html"),
            ("", "image/png;,text/html", "image/png;", "inline"),
        ] {
            let headers = HeaderMap::from_iter([(header::CONTENT_TYPE, content_type.parse().unwrap())]);
            let label = Label::new(&headers, Some(filename));
            assert_eq!([&label.content_type, &label.disposition()], [served, disposition]);
        }
    }
}

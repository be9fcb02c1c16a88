//! Thumbnails, which are made when first asked for. Only so many sizes of one image are kept.

use std::sync::Arc;

use bytes::Bytes;
use weft_runtime::Chunks;
use weft_store::{Error, Result, StoreLayer, db::Global};

use crate::{
    MediaLayer, Mxc, animation,
    file::{File, Label, once},
    missing,
    picture::{Size, not_an_image, shrink},
    records::{self, Record, THUMBNAILS},
};

const SIZES_KEPT: usize = 16;

/// The label, length and content of a thumbnail of `original`, which is the content of `mxc`. If it has to be made,
/// `turn` is awaited first, so that one party's requests do not fill the queue for the decoders.
pub async fn thumbnail(
    hs: &Arc<MediaLayer>,
    mxc: &Mxc,
    original: &File,
    size: Size,
    turn: impl Future<Output = ()>,
) -> Result<(Label, u64, Chunks<'static>)> {
    if size.width == 0 || size.height == 0 {
        return Err(Error::bad_request(ruma::api::error::ErrorCode::Unknown, "A thumbnail's sides must be positive."));
    }
    let kept = THUMBNAILS.of(&Global).within(mxc);
    if let Some(file) = kept.get(&hs.reader(), size)? {
        let content = file.open(hs).await?;
        return Ok((file.label, file.length, content));
    }
    // Each party waits for its own turn first, so that a busy one holds up nobody who asks for the same.
    turn.await;
    let (label, bytes) = hs.media.thumbnails.share((mxc.clone(), size), make(hs, mxc, original, size)).await?;
    Ok((label, bytes.len() as u64, once(bytes)))
}

async fn make(hs: &Arc<MediaLayer>, mxc: &Mxc, original: &File, size: Size) -> Result<(Label, Bytes)> {
    let kept = THUMBNAILS.of(&Global).within(mxc);
    if let Some(file) = kept.get(&hs.reader(), size)? {
        return Ok((file.label.clone(), file.whole(hs).await?.into()));
    }
    // The permit is held to the end of the decoding, even if the client hangs up.
    let permit = hs.media.decoders.clone().acquire_owned().await;
    let (this, original) = (hs.clone(), original.clone());
    let made = hs.rt.tasks.detached(async move {
        let _permit = permit;
        let (bytes, max_pixels) =
            (original.whole(&this).await?, u64::from(this.config.media.max_megapixels) * 1_000_000);
        let work = move || {
            let moving = size.animated.then(|| animation::shrink(&bytes, size, max_pixels)).flatten();
            moving.map_or_else(|| shrink(&bytes, size, max_pixels), Ok)
        };
        this.rt.tasks.blocking(work).await.ok_or_else(not_an_image)?
    });
    let (bytes, content_type) = made.await.ok_or_else(not_an_image)??;
    let filename = Some(content_type.replace("image/", "thumbnail."));
    let label = Label { content_type: content_type.to_owned(), filename };
    if kept.all(&hs.reader())?.len() < SIZES_KEPT {
        match keep(hs, mxc.clone(), size, label.clone(), once(bytes.clone())).await {
            Ok(()) | Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
    }
    Ok((label, bytes.into()))
}

/// Stores a thumbnail. This is refused if another request stored it first, or if the media has been deleted.
async fn keep(hs: &StoreLayer, mxc: Mxc, size: Size, label: Label, content: Chunks<'_>) -> Result<()> {
    records::adopt(hs, File::keep(hs, label, content).await?, move |txn, file| {
        let kept = THUMBNAILS.of(&Global).within(&mxc);
        if Record::get(txn, &mxc)?.is_none() || kept.get(txn, size)?.is_some() || kept.all(txn)?.len() >= SIZES_KEPT {
            return Err(missing());
        }
        kept.put(txn, size, &file);
        Ok(())
    })
    .await
    .map(drop)
}

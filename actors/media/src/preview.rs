//! URL previews.

use std::{collections::BTreeMap, time::Duration};

use futures_util::TryStreamExt;
use http::StatusCode;
use parking_lot::Mutex;
use ruma::api::error::ErrorCode;
use serde_json::{Map, Value};
use url::Url;
use weft_room::RoomLayer;
use weft_runtime::Chunks;
use weft_store::{Error, Result, shell::InFlight};

use crate::{
    DAY_MS, MediaLayer, Mxc,
    file::{File, Label},
    markup, picture, records,
};

const DEADLINE: Duration = Duration::from_secs(30);
/// Only this much of a page is read, since what a preview needs is near its start.
const PAGE_BYTES: usize = 1 << 20;
const CACHED: usize = 256;
const FRESH_MS: u64 = 3_600_000;
const IMAGE_LIFETIME_MS: u64 = 2 * DAY_MS;

type Preview = Map<String, Value>;

/// Previews are cached, because every reader of a message asks for the same one.
#[derive(Default)]
pub(crate) struct Cache {
    made: Mutex<BTreeMap<Url, (u64, Preview)>>,
    making: InFlight<Url, Result<Preview>>,
}

/// The error names no cause, because causes would let a user map the server's network.
fn unavailable<E>(_: E) -> Error {
    Error::refuse(StatusCode::BAD_GATEWAY, ErrorCode::Unknown, "That URL can't be previewed.")
}

pub async fn preview(hs: &MediaLayer, url: &str) -> Result<Preview> {
    if !hs.config.media.url_previews {
        return Err(Error::forbidden("This server does not preview URLs."));
    }
    let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let mut url = url.ok_or_else(|| Error::invalid_param("That is not an http or https URL."))?;
    url.set_fragment(None);
    let (cache, now) = (&hs.media.previews.made, hs.now_ms());
    if let Some((_, preview)) = cache.lock().get(&url).filter(|(at, _)| now.abs_diff(*at) < FRESH_MS) {
        return Ok(preview.clone());
    }
    let making = async { hs.rt.clock.timeout(DEADLINE, describe(hs, url.clone())).await.map_err(unavailable)? };
    let preview = hs.media.previews.making.share(url.clone(), making).await?;
    let mut cache = cache.lock();
    if cache.len() >= CACHED {
        cache.clear();
    }
    cache.insert(url, (now, preview.clone()));
    Ok(preview)
}

async fn get(hs: &MediaLayer, url: Url) -> Result<(Url, Label, Chunks<'static>)> {
    let (url, response) = hs.media.web.follow(url).await.map_err(unavailable)?;
    if !response.status().is_success() {
        return Err(unavailable(()));
    }
    Ok((url, Label::new(response.headers(), None), response.into_body()))
}

async fn start_of(mut content: Chunks<'_>) -> Result<Vec<u8>> {
    let mut start = Vec::new();
    while start.len() < PAGE_BYTES
        && let Some(chunk) = content.try_next().await.map_err(unavailable)?
    {
        start.extend_from_slice(&chunk);
    }
    Ok(start)
}

async fn describe(hs: &MediaLayer, url: Url) -> Result<Preview> {
    let (url, label, content) = get(hs, url).await?;
    if !matches!(label.essence().as_str(), "text/html" | "application/xhtml+xml") {
        return image(hs, label, content).await;
    }
    let page = start_of(content).await?;
    let properties = hs.rt.tasks.blocking(move || markup::properties(&page, label.charset().as_deref())).await;
    let mut properties = properties.ok_or(()).map_err(unavailable)?;
    let pictured = properties.get("og:image").and_then(|link| url.join(link).ok());
    let pictured = pictured.filter(|url| matches!(url.scheme(), "http" | "https"));
    properties.retain(|name, _| !name.starts_with("og:image") || name == "og:image:alt");
    let mut preview: Preview = properties.into_iter().map(|(name, value)| (name, value.into())).collect();
    // A failure to fetch the image is ignored, since the preview is useful without it.
    if let Some(url) = pictured
        && let Ok((_, label, content)) = get(hs, url).await
    {
        preview.extend(image(hs, label, content).await.unwrap_or_default());
    }
    Ok(preview)
}

/// Keeps `content` and describes it, if it is an image.
async fn image(hs: &RoomLayer, label: Label, content: Chunks<'_>) -> Result<Preview> {
    let (mxc, essence) = (Mxc::fresh(hs), label.essence());
    if !essence.starts_with("image/") {
        return Ok(Preview::new());
    }
    let file = File::keep(hs, label, content).await.map_err(unavailable)?;
    let file = records::add(hs, &mxc, file, None, Some(IMAGE_LIFETIME_MS)).await?;
    let mut described: Vec<(&str, Value)> = vec![
        ("og:image", mxc.uri().into()),
        ("og:image:type", essence.into()),
        ("matrix:image:size", file.length.into()),
    ];
    let start = start_of(file.open(hs).await?).await?;
    if let Some((width, height)) = hs.rt.tasks.blocking(move || picture::dimensions(&start)).await.flatten() {
        described.extend([("og:image:width", width.into()), ("og:image:height", height.into())]);
    }
    Ok(described.into_iter().map(|(name, value)| (name.to_owned(), value)).collect())
}

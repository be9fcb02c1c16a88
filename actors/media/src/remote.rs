//! Other servers' media, which is fetched once and then served from the cache.

use std::{fmt::Display, io, time::Duration};

use futures_util::{StreamExt, TryStreamExt};
use http::{HeaderMap, Response, StatusCode, header};
use multer::{Constraints, Multipart, SizeLimit};
use ruma::api::error::ErrorCode;
use url::Url;
use weft_federation::FederationLayer;
use weft_runtime::Chunks;
use weft_store::{Error, PeerFault, Result, StoreLayer};

use crate::{
    MediaLayer, Mxc,
    file::{File, Label, NewFile, too_large},
    missing, not_yet_uploaded,
    records::{self, record},
};

const LONGEST_FETCH: Duration = Duration::from_secs(600);
/// How long the peer is asked to wait for a promised upload. It must answer before our request for the headers times
/// out.
const LONGEST_WAIT: Duration = Duration::from_secs(20);
/// What a multipart answer may hold beside the file.
const ENVELOPE_BYTES: u64 = 1 << 16;

pub(crate) async fn cached(hs: &MediaLayer, mxc: &Mxc, wait: Duration) -> Result<File> {
    let until = hs.rt.clock.uptime() + wait.min(LONGEST_WAIT);
    loop {
        let (wait, mut is_own) = (until.saturating_sub(hs.rt.clock.uptime()), false);
        let fetch = async {
            is_own = true;
            fetch_unless_cached(hs, mxc, wait).await
        };
        let outcome = hs.media.fetches.share(mxc.clone(), fetch).await;
        // Whoever made the fetch may have had less patience.
        let is_early = matches!(&outcome, Err(Error::Refused(refusal)) if refusal.code == ErrorCode::NotYetUploaded);
        if is_own || !is_early || hs.rt.clock.uptime() >= until {
            return outcome;
        }
    }
}

async fn fetch_unless_cached(hs: &MediaLayer, mxc: &Mxc, wait: Duration) -> Result<File> {
    if let Some(file) = record(hs, mxc)?.and_then(|record| record.file) {
        return Ok(file);
    }
    let fetched = hs.rt.clock.timeout(LONGEST_FETCH, fetch(hs, mxc, wait.min(LONGEST_WAIT))).await;
    let file = fetched.map_err(|cause| unreachable(mxc, cause))?.map_err(|error| client_error(mxc, error))?;
    records::add(hs, mxc, file, None, Some(records::cache_lifetime_ms(hs))).await
}

fn unreachable(mxc: &Mxc, cause: impl Display) -> Error {
    PeerFault::Unreachable(cause.to_string()).of(&mxc.server)
}

/// Turns a failed fetch into the error for the client, who is not at fault.
fn client_error(mxc: &Mxc, error: Error) -> Error {
    match (&error, error.peer_refusal()) {
        (Error::Refused(refusal), _) => Error::refuse(StatusCode::BAD_GATEWAY, refusal.code.clone(), &refusal.message),
        (_, Some(refusal)) if refusal.code == ErrorCode::NotYetUploaded => not_yet_uploaded(),
        (_, Some(refusal)) if refusal.status == StatusCode::NOT_FOUND => missing(),
        (_, Some(refusal)) => Error::bad_answer(&mxc.server, refusal.status),
        _ => error,
    }
}

async fn fetch(hs: &FederationLayer, mxc: &Mxc, wait: Duration) -> Result<NewFile> {
    let (Mxc { server, id }, wait) = (mxc, wait.as_millis());
    let path = format!("/_matrix/federation/v1/media/download/{id}?timeout_ms={wait}");
    let error = match weft_federation::download(hs, server, &path).await {
        Ok(response) => return unpack(hs, mxc, response).await,
        Err(error) => error,
    };
    let predates_the_route = error.peer_refusal().is_some_and(|refusal| {
        matches!(refusal.status.as_u16(), 400 | 404 | 405) && refusal.code != ErrorCode::NotFound
    });
    if !predates_the_route {
        return Err(error);
    }
    let path = format!("/_matrix/media/v3/download/{server}/{id}?allow_remote=false&timeout_ms={wait}");
    keep(hs, weft_federation::download(hs, server, &path).await?).await
}

async fn keep(hs: &StoreLayer, response: Response<Chunks<'_>>) -> Result<NewFile> {
    File::keep(hs, Label::new(response.headers(), None), response.into_body()).await
}

fn boundary(headers: &HeaderMap) -> Option<String> {
    let (_, parameters) = headers.get(header::CONTENT_TYPE)?.to_str().ok()?.split_once(';')?;
    multer::parse_boundary(format!("multipart/form-data;{parameters}")).ok()
}

/// The first part is metadata, and the second is the file or says where it is.
async fn unpack(hs: &StoreLayer, mxc: &Mxc, response: Response<Chunks<'_>>) -> Result<NewFile> {
    let bad = |cause: &dyn Display| Error::bad_answer(&mxc.server, cause);
    let limit = hs.config.media.max_bytes();
    let stated = response.headers().get(header::CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    if stated.is_some_and(|stated: u64| stated > limit + ENVELOPE_BYTES) {
        return Err(too_large(limit));
    }
    let boundary = boundary(response.headers()).ok_or_else(|| bad(&"no multipart boundary"))?;
    let constraints = Constraints::new().size_limit(SizeLimit::new().whole_stream(limit + ENVELOPE_BYTES));
    let mut parts = Multipart::with_constraints(response.into_body(), boundary, constraints);
    parts.next_field().await.map_err(|cause| bad(&cause))?;
    let part = parts.next_field().await.map_err(|cause| bad(&cause))?.ok_or_else(|| bad(&"no second part"))?;
    let Some(location) = part.headers().get(header::LOCATION) else {
        return File::keep(hs, Label::new(part.headers(), None), part.map_err(io::Error::other).boxed()).await;
    };
    let url = Url::parse(&String::from_utf8_lossy(location.as_bytes())).map_err(|cause| bad(&cause))?;
    let (_, response) = hs.outbound.follow(url).await.map_err(|cause| unreachable(mxc, cause))?;
    if !response.status().is_success() {
        return Err(bad(&response.status()));
    }
    keep(hs, response).await
}

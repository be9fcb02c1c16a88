//! The content repository's routes, for clients and for servers. They stream, so they do not use ruma's types.

use std::{io, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, Response, StatusCode, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use ruma::{
    MilliSecondsSinceUnixEpoch, UInt,
    api::{
        client::{
            authenticated_media::get_media_config,
            media::{create_content, create_mxc_uri},
        },
        error::ErrorCode,
    },
};
use serde::Deserialize;
use weft_accounts::user::Callers;
use weft_media::{Label, Mxc, Size};
use weft_room::Viewer;
use weft_runtime::Chunks;
use weft_store::{Error, Result};

use crate::http::{Anyone, Body, Call, Class, Json, Router, Signed, failure, json, respond};

const POLICY: &str = "sandbox; default-src 'none'; script-src 'none'; plugin-types application/pdf; \
    style-src 'unsafe-inline'; media-src 'self'; object-src 'self';";
const USUAL_WAIT_MS: u64 = 20_000;

/// Which family of routes a request came by.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Api {
    Client,
    Legacy,
    Federation,
}

#[derive(Clone, Copy)]
enum Form {
    Original,
    Thumbnail,
}

pub fn routes(router: &mut Router) {
    let legacy = ["/_matrix/media/r0", "/_matrix/media/v3"];
    for (api, base) in
        legacy.map(|base| (Api::Legacy, base)).into_iter().chain([(Api::Client, "/_matrix/client/v1/media")])
    {
        for (path, form) in [
            ("download/{server}/{id}", Form::Original),
            ("download/{server}/{id}/{filename}", Form::Original),
            ("thumbnail/{server}/{id}", Form::Thumbnail),
        ] {
            let (mut router, path) = (router.open_to(Callers::GUESTS_AND_SUSPENDED), format!("{base}/{path}"));
            match api {
                Api::Legacy => router.raw(Method::GET, &path, move |call, Anyone| download(call, api, form)),
                _ => router.raw(Method::GET, &path, move |call, _: Viewer| download(call, api, form)),
            };
        }
        router.open_to(Callers::SUSPENDED).raw(Method::GET, &format!("{base}/config"), config);
        let path = format!("{base}/preview_url");
        router.open_to(Callers::SUSPENDED).classed(Class::Costly, |router| router.raw(Method::GET, &path, preview));
    }
    for base in legacy {
        router.raw(Method::POST, &format!("{base}/upload"), upload);
    }
    router.raw(Method::POST, "/_matrix/media/v1/create", reserve);
    router.raw(Method::PUT, "/_matrix/media/v3/upload/{server}/{id}", fill);
    for (path, form) in [("download", Form::Original), ("thumbnail", Form::Thumbnail)] {
        let path = format!("/_matrix/federation/v1/media/{path}/{{id}}");
        router.raw(Method::GET, &path, move |call, _: Signed| download(call, Api::Federation, form));
    }
}

async fn config(call: Call, _: Viewer) -> Result<Response<Body>> {
    respond(get_media_config::v1::Response::new(UInt::new_saturating(call.hs.config.media.max_bytes())))
}

async fn preview(call: Call, _: Viewer) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Query {
        url: String,
    }
    json(weft_media::preview(&call.hs, &call.query::<Query>()?.url).await?)
}

/// The file that a request brings.
fn uploaded_file(call: Call) -> Result<(Label, Chunks<'static>)> {
    #[derive(Deserialize)]
    struct Query {
        filename: Option<String>,
    }
    let limit = call.hs.config.media.max_bytes();
    if call.request.body().size_hint().lower() > limit {
        return Err(weft_media::too_large(limit));
    }
    let label = Label::new(call.request.headers(), call.query::<Query>()?.filename.as_deref());
    Ok((label, call.request.into_body().into_data_stream().map_err(io::Error::other).boxed()))
}

async fn upload(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let hs = call.hs.clone();
    let (label, content) = uploaded_file(call)?;
    let mxc = weft_media::upload(&hs, &viewer.user, label, content).await?;
    respond(create_content::v3::Response::new(mxc.uri().into()))
}

async fn reserve(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let (mxc, expires_ms) = weft_media::reserve(&call.hs, &viewer.user).await?;
    let mut response = create_mxc_uri::v1::Response::new(mxc.uri().into());
    response.unused_expires_at = Some(MilliSecondsSinceUnixEpoch(UInt::new_saturating(expires_ms)));
    respond(response)
}

async fn fill(call: Call, viewer: Viewer) -> Result<Response<Body>> {
    let hs = call.hs.clone();
    let mxc = Mxc::new(&call.args[0], &call.args[1])?;
    let (label, content) = uploaded_file(call)?;
    weft_media::fill(&hs, &viewer.user, mxc, label, content).await?;
    respond(Json::empty())
}

fn size(call: &Call) -> Result<Size> {
    #[derive(Deserialize)]
    struct Query {
        width: u32,
        height: u32,
        method: Option<String>,
        #[serde(default)]
        animated: bool,
    }
    let Query { width, height, method, animated } = call.query()?;
    match method.as_deref().unwrap_or("scale") {
        method @ ("crop" | "scale") => Ok(Size { width, height, crop: method == "crop", animated }),
        _ => Err(Error::invalid_param("The method must be crop or scale.")),
    }
}

/// The part of a file that a request asks for.
enum Part {
    Whole,
    Bytes { first: u64, last: u64 },
    BeyondTheEnd,
}

impl Part {
    /// HTTP lets a server ignore a `Range`. This one does so if it is malformed, has several ranges, or depends on an
    /// `If-Range`, for which no validator was given out.
    fn of(headers: &HeaderMap, length: u64) -> Self {
        let stated = headers.get(header::RANGE).filter(|_| !headers.contains_key(header::IF_RANGE));
        let ranges = stated.and_then(|value| http_range_header::parse_range_header(value.to_str().ok()?).ok());
        match ranges.filter(|ranges| ranges.len() == 1).map(|ranges| ranges.validate(length)) {
            Some(Ok(ranges)) => {
                ranges.first().map_or(Self::Whole, |range| Self::Bytes { first: *range.start(), last: *range.end() })
            }
            Some(Err(_)) => Self::BeyondTheEnd,
            None => Self::Whole,
        }
    }
}

fn beyond_the_end(length: u64) -> Result<Response<Body>> {
    let status = StatusCode::RANGE_NOT_SATISFIABLE;
    let mut response = failure(Error::refuse(status, ErrorCode::Unknown, format!("The file has {length} bytes.")));
    let range = format!("bytes */{length}").try_into().map_err(Error::invariant)?;
    response.headers_mut().insert(header::CONTENT_RANGE, range);
    Ok(response)
}

async fn download(call: Call, api: Api, form: Form) -> Result<Response<Body>> {
    #[derive(Deserialize)]
    struct Query {
        timeout_ms: Option<u64>,
        allow_remote: Option<bool>,
    }
    let hs = &call.hs;
    let mxc = match api {
        Api::Federation => Mxc::new(hs.name().as_str(), &call.args[0]),
        Api::Legacy if !hs.config.media.unauthenticated => Err(weft_media::missing()),
        Api::Client | Api::Legacy => Mxc::new(&call.args[0], &call.args[1]),
    }?;
    let Query { timeout_ms, allow_remote } = call.query()?;
    let size = matches!(form, Form::Thumbnail).then(|| size(&call)).transpose()?;
    let wait = Duration::from_millis(timeout_ms.unwrap_or(USUAL_WAIT_MS));
    let file = weft_media::find(hs, &mxc, wait, api == Api::Client || allow_remote != Some(false)).await?;
    let takes_ranges = size.is_none() && api != Api::Federation;
    let part = if takes_ranges { Part::of(call.request.headers(), file.length) } else { Part::Whole };
    let (mut label, length, content) = match (size, &part) {
        (Some(size), _) => weft_media::thumbnail(hs, &mxc, &file, size, call.admission.take_turn()).await?,
        (None, Part::Whole) => (file.label.clone(), file.length, file.open(hs).await?),
        (None, &Part::Bytes { first, last }) => {
            let length = last - first + 1;
            (file.label.clone(), length, file.open_part(hs, first, length).await?)
        }
        (None, Part::BeyondTheEnd) => return beyond_the_end(file.length),
    };
    if let Some(filename) = call.args.get(2) {
        label.rename(filename);
    }
    let (mut response, length, content) = if api == Api::Federation {
        multipart(&hs.rt.entropy.token(32), &label, length, content)
    } else {
        let response = Response::builder()
            .header(header::CONTENT_TYPE, label.served_type())
            .header(header::CONTENT_DISPOSITION, label.disposition());
        (response, length, content)
    };
    if takes_ranges {
        response = response
            .header(header::ACCEPT_RANGES, "bytes")
            .header(header::ACCESS_CONTROL_EXPOSE_HEADERS, "Accept-Ranges, Content-Range");
    }
    if let Part::Bytes { first, last } = part {
        let range = format!("bytes {first}-{last}/{}", file.length);
        response = response.status(StatusCode::PARTIAL_CONTENT).header(header::CONTENT_RANGE, range);
    }
    response
        .header(header::CONTENT_LENGTH, length)
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header("cross-origin-resource-policy", "cross-origin")
        .header(header::CACHE_CONTROL, "private, max-age=86400, immutable")
        .body(StreamBody::new(content.map_ok(Frame::data)).boxed_unsync())
        .map_err(Error::invariant)
}

/// Wraps a file as servers exchange it: empty metadata, then the content.
fn multipart(
    boundary: &str,
    label: &Label,
    length: u64,
    content: Chunks<'static>,
) -> (http::response::Builder, u64, Chunks<'static>) {
    let head = format!(
        "--{boundary}\r\nContent-Type: application/json\r\n\r\n{{}}\r\n\
         --{boundary}\r\nContent-Type: {}\r\nContent-Disposition: {}\r\n\r\n",
        label.content_type,
        label.disposition()
    );
    let tail = format!("\r\n--{boundary}--\r\n");
    let length = length + (head.len() + tail.len()) as u64;
    let [head, tail] = [head, tail].map(|text| stream::iter([Ok(Bytes::from(text))]));
    let response = Response::builder().header(header::CONTENT_TYPE, format!("multipart/mixed; boundary={boundary}"));
    (response, length, head.chain(content).chain(tail).boxed())
}

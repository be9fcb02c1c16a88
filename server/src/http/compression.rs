//! Compressing JSON answers, for clients that ask.

use std::{
    io::{self, Write},
    mem,
};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{TryStreamExt, stream};
use http::{HeaderMap, HeaderValue, Response, header};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body as _, Frame};
use weft_store::{Error, Result};

use super::{Body, full};

/// A smaller answer takes a few packets as it is, and compressing it would cost more CPU than making it did.
const LEAST_BYTES: u64 = 4 << 10;
/// Other requests get their turn after this many bytes.
const BYTES_AT_ONCE: usize = 64 << 10;
const LEVEL: Compression = Compression::new(2);

pub(super) fn accepts_gzip(headers: &HeaderMap) -> bool {
    let weight_of = |wanted: &str| {
        let values = headers.get_all(header::ACCEPT_ENCODING).iter().filter_map(|value| value.to_str().ok());
        values.flat_map(|value| value.split(',')).find_map(|choice| {
            let (coding, weight) = choice.split_once(';').unwrap_or((choice, "q=1"));
            coding.trim().eq_ignore_ascii_case(wanted).then(|| weight.split_once('=')?.1.trim().parse::<f32>().ok())
        })
    };
    weight_of("gzip").or_else(|| weight_of("*")).flatten().is_some_and(|weight| weight > 0.0)
}

/// An uploaded file has a disposition, and is sent as it is whatever its type.
fn pays(response: &Response<Body>) -> bool {
    let headers = response.headers();
    response.body().size_hint().exact().is_none_or(|length| length >= LEAST_BYTES)
        && headers.get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json")
        && !headers.contains_key(header::CONTENT_DISPOSITION)
}

fn in_pieces(body: Body) -> Body {
    let start = Some((body.into_data_stream(), GzEncoder::new(Vec::new(), LEVEL)));
    let pieces = stream::try_unfold(start, async |going| {
        let Some((mut pieces, mut encoder)) = going else { return Ok::<_, io::Error>(None) };
        let Some(piece) = pieces.try_next().await? else { return Ok(Some((encoder.finish()?, None))) };
        encoder.write_all(&piece)?;
        Ok(Some((mem::take(encoder.get_mut()), Some((pieces, encoder)))))
    });
    StreamBody::new(pieces.map_ok(|piece| Frame::data(Bytes::from(piece)))).boxed_unsync()
}

/// Compresses `response` if that pays and the client `accepts` it.
pub(super) async fn compressed(accepts: bool, mut response: Response<Body>) -> Result<Response<Body>> {
    if !pays(&response) {
        return Ok(response);
    }
    response.headers_mut().insert(header::VARY, HeaderValue::from_static("Accept-Encoding"));
    if !accepts {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    head.headers.insert(header::CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    head.headers.remove(header::CONTENT_LENGTH);
    if body.size_hint().exact().is_none() {
        return Ok(Response::from_parts(head, in_pieces(body)));
    }
    let whole = body.collect().await.map_err(Error::invariant)?.to_bytes();
    let mut encoder = GzEncoder::new(Vec::new(), LEVEL);
    for (index, part) in whole.chunks(BYTES_AT_ONCE).enumerate() {
        if index > 0 {
            tokio::task::yield_now().await;
        }
        encoder.write_all(part).map_err(Error::invariant)?;
    }
    Ok(Response::from_parts(head, full(encoder.finish().map_err(Error::invariant)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gzip_is_used_only_if_it_is_accepted() {
        for (asked, expected) in [
            ("gzip", true),
            ("br, GZIP ; q=0.5, deflate", true),
            ("*", true),
            ("gzip;q=0, *", false),
            ("gzip;q=", false),
            ("identity, br", false),
            ("", false),
        ] {
            let headers = HeaderMap::from_iter([(header::ACCEPT_ENCODING, HeaderValue::from_static(asked))]);
            assert_eq!(accepts_gzip(&headers), expected, "{asked}");
        }
    }
}

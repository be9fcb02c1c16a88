//! Responses, and errors as the spec words them.

use std::io;

use bytes::Bytes;
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Full, combinators::UnsyncBoxBody};
use ruma::api::{
    OutgoingResponse, OutgoingResponseExt,
    error::{DeserializationError, ErrorCode, FromHttpRequestError},
};
use serde::Serialize;
use serde_json::{Map, Value};
use weft_store::{Error, Refusal, Result};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub fn full(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(|never| match never {}).boxed_unsync()
}

pub fn json(answer: impl Serialize) -> Result<Response<Body>> {
    serde_json::to_string(&answer).map(json_text).map_err(Error::invariant)
}

/// A ruma endpoint's answer, or a [`super::Json`].
pub fn respond(answer: impl OutgoingResponse) -> Result<Response<Body>> {
    Ok(answer.try_into_http_response::<Vec<u8>>().map_err(Error::invariant)?.map(full))
}

fn json_text(text: String) -> Response<Body> {
    let mut response = Response::new(full(text));
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}

/// What a caller is told of `error`.
pub fn refusal(error: Error) -> Refusal {
    let unknown = |status: StatusCode, message: String| Refusal {
        status,
        code: ErrorCode::Unknown,
        message,
        details: Map::new(),
    };
    // A peer's verdict on what the user asked for is passed on. Its verdict on this server is not the user's fault.
    let verdict =
        error.peer_refusal().filter(|refusal| matches!(refusal.status.as_u16(), 400 | 403 | 404 | 429)).cloned();
    match error {
        Error::Refused(refusal) => *refusal,
        Error::Peer(error) => verdict.unwrap_or_else(|| unknown(StatusCode::BAD_GATEWAY, error.to_string())),
        Error::Store(_) => {
            unknown(StatusCode::SERVICE_UNAVAILABLE, "The server can't use its storage just now.".to_owned())
        }
        Error::Invariant(_) => {
            unknown(StatusCode::INTERNAL_SERVER_ERROR, "The server failed; its log says why.".to_owned())
        }
    }
}

pub fn failure(error: Error) -> Response<Body> {
    let Refusal { status, code, message, mut details } = refusal(error);
    let retry_after = details.get("retry_after_ms").and_then(Value::as_u64).map(|millis| millis.div_ceil(1000).max(1));
    // The first challenge of interactive authentication has no code, which clients would show as a failure.
    if !code.as_str().is_empty() {
        details.extend([("errcode".to_owned(), code.as_str().into()), ("error".to_owned(), message.into())]);
    }
    let mut response = json_text(Value::from(details).to_string());
    *response.status_mut() = status;
    response.headers_mut().extend(retry_after.map(|seconds| (header::RETRY_AFTER, seconds.into())));
    response
}

pub fn bad_json(error: &serde_json::Error) -> Error {
    if error.is_data() { Error::bad_json(error) } else { Error::bad_request(ErrorCode::NotJson, error) }
}

pub fn unparsable(error: FromHttpRequestError) -> Error {
    match error {
        FromHttpRequestError::Deserialization(DeserializationError::Json(error)) => bad_json(&error),
        FromHttpRequestError::Deserialization(DeserializationError::Query(error))
            if error.to_string().starts_with("missing field") =>
        {
            Error::bad_request(ErrorCode::MissingParam, error)
        }
        error => Error::invalid_param(error),
    }
}

/// For the answer to a `HEAD`. hyper leaves its body out only in HTTP/1.
pub fn drop_body(response: &mut Response<Body>) {
    let length = hyper::body::Body::size_hint(&std::mem::take(response.body_mut())).exact();
    response.headers_mut().extend(length.map(|length| (header::CONTENT_LENGTH, length.into())));
}

/// `303`, so that a browser never sends a form on to another site.
pub fn redirect(to: &str) -> Result<Response<Body>> {
    let response = Response::builder().status(StatusCode::SEE_OTHER).header(header::LOCATION, to);
    response.header(header::CACHE_CONTROL, "no-store").body(full("")).map_err(Error::invalid_param)
}

/// Apps in browsers must be able to read every answer, errors too. Only the pages, which no site may frame, are closed to them.
pub fn allow_cross_origin(response: &mut Response<Body>) {
    if response.headers().contains_key(header::X_FRAME_OPTIONS) {
        return;
    }
    for (name, value) in [
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, "*"),
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, HEAD, POST, PUT, DELETE, OPTIONS"),
        (header::ACCESS_CONTROL_ALLOW_HEADERS, "X-Requested-With, Content-Type, Authorization"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
}

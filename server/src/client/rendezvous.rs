//! The routes of MSC4108's rendezvous.

use std::time::{Duration, UNIX_EPOCH};

use http::{Method, Response, StatusCode, header, response::Builder};
use ruma::api::error::ErrorCode;
use serde_json::json;
use weft_signin::{
    oauth::metadata::issuer,
    rendezvous::{self, MAX_BYTES, State},
};
use weft_store::{Error, Result, config::PAGES};

use crate::http::{Anyone, Body, Call, Class, Router, full};

const PATH: &str = "/_matrix/client/unstable/org.matrix.msc4108/rendezvous";
const TEXT: &str = "text/plain";

pub fn routes(router: &mut Router) {
    let one = format!("{PATH}/{{id}}");
    router.raw(Method::POST, PATH, open).raw(Method::GET, &one, read).raw(Method::OPTIONS, &one, preflight);
    router.classed(Class::WriteChargedLater, |router| {
        router.raw(Method::PUT, &one, write).raw(Method::DELETE, &one, close)
    });
}

fn head(status: StatusCode, state: &State) -> Builder {
    let date = |ms| httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_millis(ms));
    Response::builder()
        .status(status)
        .header(header::ETAG, &state.etag)
        .header(header::EXPIRES, date(state.end_ms))
        .header(header::LAST_MODIFIED, date(state.written_ms))
        .header(header::CACHE_CONTROL, "no-store, no-transform")
        .header(header::ACCESS_CONTROL_EXPOSE_HEADERS, "ETag")
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CONTENT_SECURITY_POLICY, "sandbox; default-src 'none'")
}

/// A proxy that compresses an answer marks its tag as weak.
fn tag(call: &Call, name: header::HeaderName) -> Option<String> {
    Some(call.request.headers().get(name)?.to_str().ok()?.trim_start_matches("W/").to_owned())
}

async fn value(call: &mut Call) -> Result<Vec<u8>> {
    let kind = call.request.headers().get(header::CONTENT_TYPE);
    if !kind.is_some_and(|kind| kind.as_bytes().starts_with(TEXT.as_bytes())) {
        return Err(Error::invalid_param("The content type must be text/plain."));
    }
    Ok(call.body(MAX_BYTES).await?.into())
}

async fn open(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    let (base, value) = (issuer(&call.hs)?, value(&mut call).await?);
    let (id, state) = rendezvous::open(&call.hs, value).await?;
    let body = json!({"url": format!("{}{PATH}/{id}", base.trim_end_matches(PAGES))}).to_string();
    head(StatusCode::CREATED, &state)
        .header(header::CONTENT_TYPE, "application/json")
        .body(full(body))
        .map_err(Error::invariant)
}

async fn read(call: Call, _: Anyone) -> Result<Response<Body>> {
    let state = rendezvous::read(&call.hs, &call.args[0])?;
    let response = match tag(&call, header::IF_NONE_MATCH).as_ref() == Some(&state.etag) {
        true => head(StatusCode::NOT_MODIFIED, &state).body(full("")),
        false => head(StatusCode::OK, &state).header(header::CONTENT_TYPE, TEXT).body(full(state.value)),
    };
    response.map_err(Error::invariant)
}

async fn write(mut call: Call, _: Anyone) -> Result<Response<Body>> {
    let seen =
        tag(&call, header::IF_MATCH).ok_or_else(|| Error::bad_request(ErrorCode::MissingParam, "Send If-Match."))?;
    let value = value(&mut call).await?;
    let state = rendezvous::write(&call.hs, &call.args[0], seen, value).await?;
    head(StatusCode::ACCEPTED, &state).header(header::CONTENT_TYPE, TEXT).body(full("")).map_err(Error::invariant)
}

async fn close(call: Call, _: Anyone) -> Result<Response<Body>> {
    call.admission.begin().await?;
    rendezvous::close(&call.hs, &call.args[0]).await?;
    Response::builder().status(StatusCode::NO_CONTENT).body(full("")).map_err(Error::invariant)
}

async fn preflight(_: Call, _: Anyone) -> Result<Response<Body>> {
    let response =
        Response::builder().header(header::ACCESS_CONTROL_ALLOW_HEADERS, "Content-Type, If-Match, If-None-Match");
    response.body(full("")).map_err(Error::invariant)
}

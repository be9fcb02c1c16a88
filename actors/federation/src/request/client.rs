//! Requests to other servers, as ruma's types.

use std::time::Duration;

use bytes::Bytes;
use http::{Response, header};
use ruma::{
    ServerName,
    api::{
        IncomingResponseExt, OutgoingBody, OutgoingRequest,
        auth_scheme::{AuthScheme, NoAuthentication},
        federation::authentication::ServerSignatures,
        path_builder::SinglePath,
    },
};
use serde::{
    Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use weft_store::{Error, PeerFault, Result, outbound::Limits, reserved_key};

use super::{discovery::discover, outcome, x_matrix};
use crate::{
    FederationLayer,
    contact::{self, Traffic},
};

/// The time and size limits for an endpoint. None is less than what Synapse allows for the headers and the body
/// together.
fn limits(path: &str) -> Limits {
    let (seconds, mib) = match path.split('/').nth(4).unwrap_or_default() {
        "state" => (1200, 500),
        "send_join" | "state_ids" => (120, 500),
        // These answers are a few lines, so that only the wait for their headers counts.
        "send" => (60, 100),
        "server" => (40, 1),
        "query" | "make_join" | "make_knock" | "make_leave" => (40, 100),
        _ => (120, 100),
    };
    Limits { time: Duration::from_secs(seconds), bytes: mib << 20 }
}

/// The kind of traffic that a request counts as. It is `None` for what a user asks for by name: a refusal of that is
/// passed on to the user, and holds back no other request.
fn traffic(path: &str) -> Option<Traffic> {
    match path.split('/').nth(4)? {
        _ if path.starts_with("/_matrix/key/") => Some(Traffic::ServerKeys),
        "send" => Some(Traffic::Transactions),
        "user" => Some(Traffic::DeviceKeys),
        "backfill" | "event" | "event_auth" | "get_missing_events" | "state" | "state_ids" => Some(Traffic::History),
        _ => None,
    }
}

/// How a server-to-server request proves who sent it.
pub trait Credentials: AuthScheme {
    fn add(hs: &FederationLayer, destination: &ServerName, request: &mut http::Request<Vec<u8>>) -> Result<()>;
}

impl Credentials for NoAuthentication {
    fn add(_: &FederationLayer, _: &ServerName, _: &mut http::Request<Vec<u8>>) -> Result<()> {
        Ok(())
    }
}

impl Credentials for ServerSignatures {
    fn add(hs: &FederationLayer, destination: &ServerName, request: &mut http::Request<Vec<u8>>) -> Result<()> {
        x_matrix::sign(&hs.signer, destination, request)
    }
}

/// Fails at once while `server` is in back-off.
pub(crate) async fn request<R>(hs: &FederationLayer, server: &ServerName, request: R) -> Result<R::IncomingResponse>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    contact::require_due(hs, server)?;
    request_now(hs, server, request).await
}

/// As [`request`], for a caller that reads the answer's body itself.
pub async fn request_raw<R>(hs: &FederationLayer, server: &ServerName, request: R) -> Result<Response<Bytes>>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    contact::require_due(hs, server)?;
    answer(hs, server, request).await
}

/// Sends a request even if `server` is in back-off. It is for what a user has just asked of that server by name, and
/// for a server that has just contacted us.
pub async fn request_now<R>(hs: &FederationLayer, server: &ServerName, request: R) -> Result<R::IncomingResponse>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    let (parts, body) = answer(hs, server, request).await?.into_parts();
    let response = R::IncomingResponse::try_from_http_response(Response::from_parts(parts, &body[..]));
    response.map_err(|error| Error::bad_answer(server, error))
}

/// For a request whose answer says nothing that we need. Any JSON object acknowledges it, but a proxy's page does not.
/// The caller sees to the back-off.
pub(crate) async fn deliver<R>(hs: &FederationLayer, server: &ServerName, request: R) -> Result<()>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    let body = answer(hs, server, request).await?.into_body();
    let is_object = body.trim_ascii_start().starts_with(b"{") && serde_json::from_slice::<IgnoredAny>(&body).is_ok();
    if is_object { Ok(()) } else { Err(Error::bad_answer(server, "it is no JSON object")) }
}

pub(crate) async fn answer<R>(hs: &FederationLayer, server: &ServerName, request: R) -> Result<Response<Bytes>>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    let (mut parts, body) = request.try_into_http_request_inner("", ()).map_err(Error::bad_json)?.into_parts();
    parts.headers.extend(body.content_type().map(|kind| (header::CONTENT_TYPE, kind)));
    let body =
        body.try_into_buf().map_err(|error| Error::bad_json(Into::<ruma::api::error::IntoHttpError>::into(error)))?;
    let mut request = http::Request::from_parts(parts, body);
    R::Authentication::add(hs, server, &mut request)?;
    Ok(exchange(hs, server, request).await?.map(|body| reserved_key::renamed(&body).map_or(body, Bytes::from)))
}

/// A signed `POST` of JSON to an endpoint of our own, which must be answered within `time`. It ignores any back-off.
pub async fn post<T: DeserializeOwned>(
    hs: &FederationLayer,
    server: &ServerName,
    path: &str,
    body: &impl Serialize,
    time: Duration,
) -> Result<T> {
    let request = signed(hs, server, http::Request::post(path), body)?;
    let Ok(response) = hs.rt.clock.timeout(time, exchange(hs, server, request)).await else {
        // The pooled connections to this server may be dead too, so the next request dials afresh.
        hs.outbound.close_idle();
        return Err(PeerFault::Unreachable(format!("no answer came within {time:?}")).of(server));
    };
    serde_json::from_slice(response?.body()).map_err(|error| Error::bad_answer(server, error))
}

/// A signed `PUT` of JSON to an endpoint that ruma has no types for. It ignores any back-off.
pub(super) async fn put<T: DeserializeOwned>(
    hs: &FederationLayer,
    server: &ServerName,
    path: &str,
    body: &impl Serialize,
) -> Result<T> {
    let body = exchange(hs, server, signed(hs, server, http::Request::put(path), body)?).await?.into_body();
    let body = reserved_key::renamed(&body).map_or(body, Bytes::from);
    serde_json::from_slice(&body).map_err(|error| Error::bad_answer(server, error))
}

fn signed(
    hs: &FederationLayer,
    server: &ServerName,
    head: http::request::Builder,
    body: &impl Serialize,
) -> Result<http::Request<Vec<u8>>> {
    let request = head.header(header::CONTENT_TYPE, "application/json");
    let mut request = request.body(serde_json::to_vec(body).map_err(Error::bad_json)?).map_err(Error::bad_json)?;
    ServerSignatures::add(hs, server, &mut request).map(|()| request)
}

async fn exchange(
    hs: &FederationLayer,
    server: &ServerName,
    mut request: http::Request<Vec<u8>>,
) -> Result<Response<Bytes>> {
    let traffic = traffic(request.uri().path());
    // A room's state can hold events of a server that is shut out, and those can't be verified without its keys.
    if traffic != Some(Traffic::ServerKeys) || !*hs.config.federation.enabled.get() {
        crate::bans::require_admitted(hs, server)?;
    }
    traffic.map_or(Ok(()), |traffic| contact::require_welcome(hs, server, traffic))?;
    hs.signer.stand_by(&request);
    let (began, limits) = (hs.rt.clock.uptime(), limits(request.uri().path()));
    let route = discover(hs, server).await;
    let headers = request.headers_mut();
    headers.insert(header::HOST, route.authority.as_str().try_into().map_err(Error::invalid_param)?);
    let (request, mut response) = (request.map(Bytes::from), Err(String::new()));
    for target in &route.targets {
        response = hs.outbound.send(target, request.clone(), limits).await;
        if response.is_ok() {
            break;
        }
    }
    match response {
        Ok(response) if response.status().is_success() => {
            contact::note_answer(hs, server, true);
            Ok(response)
        }
        Ok(response) => {
            let (head, body) = response.into_parts();
            Err(outcome::refused(hs, server, (began, traffic), &head, &body).await)
        }
        Err(cause) => Err(outcome::unanswered(hs, server, began, cause).await),
    }
}

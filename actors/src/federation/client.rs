//! Requests to other servers, as ruma's types.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Response, header};
use ruma::{
    ServerName,
    api::{
        IncomingResponseExt, OutgoingRequest, OutgoingRequestExt,
        auth_scheme::{AuthScheme, NoAuthentication},
        federation::authentication::{ServerSignatures, XMatrixSigningInput},
        path_builder::SinglePath,
    },
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use super::discovery::discover;
use crate::{Error, Homeserver, PeerFault, Refusal, Result, outbound::Limits};

pub(super) const USER_AGENT: &str = concat!("Weft/", env!("CARGO_PKG_VERSION"));
const USUAL: Limits = Limits { time: Duration::from_secs(30), bytes: 16 << 20 };
/// For answers that hold a room's whole state.
const WHOLE_ROOM: Limits = Limits { time: Duration::from_secs(120), bytes: 256 << 20 };

/// How a server-to-server request proves who sent it.
pub(crate) trait Credentials: AuthScheme {
    fn of<'a>(hs: &'a Homeserver, destination: &ServerName) -> Self::Input<'a>;
}

impl Credentials for NoAuthentication {
    fn of(_: &Homeserver, _: &ServerName) {}
}

impl Credentials for ServerSignatures {
    fn of<'a>(hs: &'a Homeserver, destination: &ServerName) -> XMatrixSigningInput<'a> {
        XMatrixSigningInput::new(hs.name().to_owned(), destination.to_owned(), hs.signer.pair())
    }
}

pub(crate) async fn request<R>(hs: &Homeserver, server: &ServerName, request: R) -> Result<R::IncomingResponse>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    let (parts, body) = answer(hs, server, request).await?.into_parts();
    let response = R::IncomingResponse::try_from_http_response(Response::from_parts(parts, &body[..]));
    response.map_err(|error| Error::bad_answer(server, error))
}

/// For a request whose answer says nothing that we need. Any JSON object acknowledges it, but a proxy's page does not.
pub(crate) async fn deliver<R>(hs: &Homeserver, server: &ServerName, request: R) -> Result<()>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    let object = serde_json::from_slice::<Map<String, Value>>(answer(hs, server, request).await?.body());
    object.map(drop).map_err(|error| Error::bad_answer(server, error))
}

async fn answer<R>(hs: &Homeserver, server: &ServerName, request: R) -> Result<Response<Bytes>>
where
    R: OutgoingRequest<Authentication: Credentials, PathBuilder = SinglePath>,
{
    let request = request.try_into_http_request::<Vec<u8>>("", R::Authentication::of(hs, server), ());
    exchange(hs, server, request.map_err(Error::bad_json)?).await
}

/// A signed `POST` of JSON to an endpoint of our own, which must be answered within `time`.
pub(crate) async fn post<T: DeserializeOwned>(
    hs: &Homeserver,
    server: &ServerName,
    path: &str,
    body: &impl Serialize,
    time: Duration,
) -> Result<T> {
    let request = http::Request::post(path).header(header::CONTENT_TYPE, "application/json");
    let mut request = request.body(serde_json::to_vec(body).map_err(Error::bad_json)?).map_err(Error::bad_json)?;
    ServerSignatures::add_authentication(&mut request, ServerSignatures::of(hs, server)).map_err(Error::bad_json)?;
    let Ok(response) = hs.rt.clock.timeout(time, exchange(hs, server, request)).await else {
        // The other connections to it may be just as dead.
        hs.outbound.close_idle();
        return Err(PeerFault::Unreachable(format!("no answer came within {time:?}")).of(server));
    };
    serde_json::from_slice(response?.body()).map_err(|error| Error::bad_answer(server, error))
}

async fn exchange(
    hs: &Homeserver,
    server: &ServerName,
    mut request: http::Request<Vec<u8>>,
) -> Result<Response<Bytes>> {
    hs.signer.stand_by(&request);
    let route = discover(hs, server).await;
    let whole_room = ["send_join", "state", "state_ids"].map(Some).contains(&request.uri().path().split('/').nth(4));
    let headers = request.headers_mut();
    headers.insert(header::HOST, route.authority.as_str().try_into().map_err(Error::invalid_param)?);
    headers.insert(header::USER_AGENT, HeaderValue::from_static(USER_AGENT));
    let (request, mut response) = (request.map(Bytes::from), Err(String::new()));
    for target in &route.targets {
        response = hs.outbound.send(target, request.clone(), if whole_room { WHOLE_ROOM } else { USUAL }).await;
        if response.is_ok() {
            break;
        }
    }
    let response = response.map_err(|cause| PeerFault::Unreachable(cause).of(server))?;
    if response.status().is_success() {
        return Ok(response);
    }
    Err(refusal(server, response.status(), response.body()))
}

pub(super) fn refusal(server: &ServerName, status: http::StatusCode, body: &[u8]) -> Error {
    let mut details: Map<String, Value> = serde_json::from_slice(body).unwrap_or_default();
    let mut text = |name: &str| details.remove(name).and_then(|value| value.as_str().map(str::to_owned));
    let code = text("errcode").as_deref().unwrap_or("M_UNKNOWN").into();
    let message = text("error").unwrap_or_default();
    PeerFault::Refused(Refusal { status, code, message, details }).of(server)
}

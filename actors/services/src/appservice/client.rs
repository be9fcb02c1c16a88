//! Requests to a service.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use ruma::api::error::ErrorCode;
use serde::Serialize;
use serde_json::Value;
use url::{Host, Position};
use weft_store::{
    Error, Result,
    config::services::Service,
    outbound::{Limits, Target},
};

use super::Bridges;
use crate::ServiceLayer;

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_ANSWER_BYTES: usize = 4 << 20;
const MAX_QUOTED_BYTES: usize = 1024;

pub(super) struct Call<'a> {
    pub method: Method,
    /// The segments after the API's prefix, not yet escaped.
    pub path: &'a [&'a str],
    pub query: &'a [(String, String)],
    pub body: Bytes,
}

impl<'a> Call<'a> {
    pub fn get(path: &'a [&'a str], query: &'a [(String, String)]) -> Self {
        Self { method: Method::GET, path, query, body: Bytes::new() }
    }

    /// Tries the spec's path, and the legacy one if the service does not know that. Any status is an answer.
    pub async fn send(&self, hs: &ServiceLayer, service: &Service) -> Result<Response<Bytes>> {
        let response = self.send_under(hs, service, &["_matrix", "app", "v1"]).await?;
        // A service says "no such user" in JSON, while a web framework's "no such route" is not JSON. That tells the
        // two 404s apart.
        let body = || serde_json::from_slice::<Value>(response.body());
        let unknown = matches!(response.status().as_u16(), 404 | 405 | 501)
            && body().ok().is_none_or(|body| body["errcode"] == "M_UNRECOGNIZED");
        match self.path {
            ["thirdparty", ..] if unknown => self.send_under(hs, service, &["_matrix", "app", "unstable"]).await,
            ["transactions" | "users" | "rooms", ..] if unknown => self.send_under(hs, service, &[]).await,
            _ => Ok(response),
        }
    }

    async fn send_under(&self, hs: &ServiceLayer, service: &Service, prefix: &[&str]) -> Result<Response<Bytes>> {
        let unset = || Error::bad_request(ErrorCode::UrlNotSet, "The application service has no `url`.");
        let mut url = service.url.clone().ok_or_else(unset)?;
        url.path_segments_mut().map_err(|()| unset())?.pop_if_empty().extend(prefix).extend(self.path);
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(self.query);
        }
        let host = match url.host().ok_or_else(unset)? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string(),
        };
        let tls_name = (url.scheme() == "https").then(|| host.clone());
        let target = Target { host, port: url.port_or_known_default().ok_or_else(unset)?, tls_name };
        let request = Request::builder()
            .method(&self.method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
            .header(header::AUTHORIZATION, &service.authorization)
            .header(header::CONTENT_TYPE, "application/json")
            .body(self.body.clone());
        let (started, limits) = (hs.rt.clock.uptime(), Limits { time: PATIENCE, bytes: MAX_ANSWER_BYTES });
        hs.bridges.outbound.send(&target, request.map_err(Error::invalid_param)?, limits).await.map_err(|cause| {
            let message = format!("The application service can't be reached: {cause}");
            if hs.rt.clock.uptime() >= started + PATIENCE {
                Error::refuse(StatusCode::GATEWAY_TIMEOUT, ErrorCode::ConnectionTimeout, message)
            } else {
                Error::refuse(StatusCode::BAD_GATEWAY, ErrorCode::ConnectionFailed, message)
            }
        })
    }
}

/// The body of a successful answer.
pub(super) fn accepted(response: Response<Bytes>) -> Result<Bytes> {
    let (status, body) = (response.status(), response.into_body());
    if status.is_success() {
        return Ok(body);
    }
    let refusal = format!("The application service answered {status}.");
    Err(Error::refuse(StatusCode::BAD_GATEWAY, ErrorCode::BadStatus, refusal)
        .with("status", status.as_u16())
        .with("body", String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)])))
}

/// Calls the service that asked for it, and says how long that took.
pub async fn ping(hs: &ServiceLayer, service: &Service, id: &str, transaction: Option<&str>) -> Result<Duration> {
    if service.id != id {
        return Err(Error::forbidden("That is the ID of another application service."));
    }
    #[derive(Serialize)]
    struct Ping<'a> {
        #[serde(skip_serializing_if = "Option::is_none")]
        transaction_id: Option<&'a str>,
    }
    let body = serde_json::to_vec(&Ping { transaction_id: transaction }).map_err(Error::invariant)?.into();
    let started = hs.rt.clock.uptime();
    accepted(Call { method: Method::POST, path: &["ping"], query: &[], body }.send(hs, service).await?)?;
    Bridges::heard_from(hs, service);
    Ok(hs.rt.clock.uptime().saturating_sub(started))
}

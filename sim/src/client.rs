//! HTTP from the driver to the simulated servers, as a user or as another server.

use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use http::{Method, Request, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ruma::api::federation::authentication::{XMatrix, XMatrixSigningInput};
use serde_json::Value;
use weft_actors::{
    federation::Signer,
    outbound::{Limits, Outbound, Target},
};
use weft_runtime::Runtime;

use crate::{
    Journal,
    world::{PORT, server_name},
};

const LIMITS: Limits = Limits { time: Duration::from_secs(60), bytes: 64 << 20 };

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub struct User {
    pub server: usize,
    pub id: String,
    pub token: String,
}

pub struct Reply {
    pub status: u16,
    pub body: Value,
}

impl Reply {
    pub fn ok(self) -> anyhow::Result<Value> {
        ensure!(self.status == 200, "a server answered {} {}", self.status, self.body);
        Ok(self.body)
    }
}

pub struct Client {
    outbound: Outbound,
    journal: Journal,
}

impl Client {
    pub fn new(rt: &Runtime, journal: Journal) -> anyhow::Result<Self> {
        Ok(Self { outbound: Outbound::new(rt, &["0.0.0.0/0".parse()?]), journal })
    }

    async fn send(&self, server: usize, mut request: Request<Bytes>) -> anyhow::Result<Reply> {
        let target = Target { host: server_name(server), port: PORT, tls_name: None };
        request.headers_mut().insert(header::HOST, target.host.parse()?);
        self.journal.record(request.uri().path().as_bytes());
        let response = self.outbound.send(&target, request, LIMITS).await.map_err(|cause| anyhow!(cause))?;
        self.journal.record(response.body());
        Ok(Reply { status: response.status().as_u16(), body: serde_json::from_slice(response.body())? })
    }

    /// `path` follows `/_matrix/client/v3`.
    pub async fn call(&self, user: &User, method: Method, path: &str, body: &Value) -> anyhow::Result<Reply> {
        let request = Request::builder().method(method).uri(format!("/_matrix/client/v3{path}"));
        let request = request.header(header::AUTHORIZATION, format!("Bearer {}", user.token));
        self.send(user.server, request.body(if body.is_null() { Bytes::new() } else { body.to_string().into() })?).await
    }

    pub async fn get(&self, user: &User, path: &str) -> anyhow::Result<Value> {
        self.call(user, Method::GET, path, &Value::Null).await?.ok()
    }

    /// `path` follows `/_matrix/federation/v1`.
    pub async fn ask(&self, origin: &Signer, server: usize, path: &str) -> anyhow::Result<Reply> {
        let mut request = Request::get(format!("/_matrix/federation/v1{path}")).body(Bytes::new())?;
        let input = XMatrixSigningInput::new(origin.name().to_owned(), server_name(server).try_into()?, origin.pair());
        let signature = XMatrix::sign_http_request(&request, input)?;
        request.headers_mut().insert(header::AUTHORIZATION, (&signature).into());
        self.send(server, request).await
    }
}

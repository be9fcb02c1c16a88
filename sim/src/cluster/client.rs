//! HTTP from a script to the simulated servers, as a user or as another server.

use std::{pin::pin, rc::Rc, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use bytes::Bytes;
use futures_util::future::{Either, select};
use http::{Method, Request, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ring::hmac;
use ruma::signatures::KeyPair;
use serde_json::{Value, json};
use weft_event::Signer;
use weft_runtime::{Clock, Runtime};
use weft_store::outbound::{Limits, Outbound, Target};

use super::{Machine, PORT, SHARED_SECRET, server_name};
use crate::Journal;

/// Longer than any server takes to give up, so that no request is still being worked on after its caller has left.
const LIMITS: Limits = Limits { time: Duration::from_secs(3600), bytes: 64 << 20 };

pub fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

pub fn text(value: &Value) -> anyhow::Result<String> {
    value.as_str().map(str::to_owned).with_context(|| format!("{value} is not a string"))
}

/// The items of an array, and none of anything else.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// One device of one user.
#[derive(Clone)]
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
    /// How long to wait, if this is the refusal of a rate limit and not of a full queue.
    fn wait_for_rate(&self) -> Option<Duration> {
        let is_rate = self.status == 429 && self.body["error"].as_str()?.starts_with("Too many requests. ");
        self.body["retry_after_ms"].as_u64().filter(|_| is_rate).map(Duration::from_millis)
    }

    pub fn ok(self) -> anyhow::Result<Value> {
        ensure!(self.status == 200, "a server answered {} {}", self.status, self.body);
        Ok(self.body)
    }
}

pub struct Client {
    outbound: Outbound,
    journal: Journal,
    machines: Vec<Rc<Machine>>,
    clock: Arc<dyn Clock>,
    rate_limits: bool,
    positions: crate::check::time::Positions,
}

fn bytes(body: &Value) -> Bytes {
    if body.is_null() { Bytes::new() } else { body.to_string().into() }
}

impl Client {
    pub const PASSWORD: &str = "secret";
    /// The device that registration makes.
    pub const DEVICE: &str = "MAIN";

    pub(super) fn new(
        rt: &Runtime,
        journal: Journal,
        machines: Vec<Rc<Machine>>,
        rate_limits: bool,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            outbound: Outbound::new(rt, &["0.0.0.0/0".parse()?]),
            journal,
            machines,
            clock: rt.clock.clone(),
            rate_limits,
            positions: Default::default(),
        })
    }

    /// Any request that is answered with JSON. An error means that no whole answer came. One that is past a rate is
    /// sent again when the server says, as clients do.
    pub async fn send(&self, server: usize, request: Request<Bytes>) -> anyhow::Result<Reply> {
        loop {
            let (is_cluster, before) = (self.machines[server].rack.is_some(), self.positions.latest(server));
            if is_cluster {
                // A new connection goes to any node.
                self.close_idle();
            }
            let reply = self.send_once(server, request.clone()).await?;
            if is_cluster {
                self.positions.of_reply(&self.journal, server, before, request.uri().path(), &reply);
            }
            let Some(wait) = reply.wait_for_rate().filter(|_| self.rate_limits) else {
                crate::check::health::of_reply(&self.journal, server, request.uri().path(), &reply);
                return Ok(reply);
            };
            self.journal.mark("rate_limited", 1);
            self.clock.sleep(wait).await;
            self.close_idle();
        }
    }

    async fn send_once(&self, server: usize, mut request: Request<Bytes>) -> anyhow::Result<Reply> {
        let target = Target { host: server_name(server), port: PORT, tls_name: None };
        request.headers_mut().insert(header::HOST, target.host.parse()?);
        self.journal.record(request.uri().path().as_bytes());
        let (dead, sent) = (self.machines[server].until_dead(), self.outbound.send(&target, request, LIMITS));
        let response = match select(pin!(dead), pin!(sent)).await {
            Either::Left(_) => bail!("hs{server} is dead"),
            Either::Right((response, _)) => response.map_err(|cause| anyhow!(cause))?,
        };
        self.journal.record(response.body());
        Ok(Reply { status: response.status().as_u16(), body: serde_json::from_slice(response.body())? })
    }

    pub async fn register(&self, server: usize, name: &str) -> anyhow::Result<User> {
        let auth = json!({"type": "m.login.dummy"});
        let body = json!({"username": name, "password": Self::PASSWORD, "device_id": Self::DEVICE, "auth": auth});
        let account =
            self.send(server, Request::post("/_matrix/client/v3/register").body(bytes(&body))?).await?.ok()?;
        Ok(User { server, id: text(&account["user_id"])?, token: text(&account["access_token"])? })
    }

    pub async fn register_admin(&self, server: usize, name: &str) -> anyhow::Result<User> {
        const PATH: &str = "/_synapse/admin/v1/register";
        let nonce = text(&self.send(server, Request::get(PATH).body(Bytes::new())?).await?.ok()?["nonce"])?;
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, SHARED_SECRET.as_bytes());
        let mac = hex::encode(hmac::sign(&key, [&nonce, name, Self::PASSWORD, "admin"].join("\0").as_bytes()));
        let body = json!({"nonce": nonce, "username": name, "password": Self::PASSWORD, "admin": true, "mac": mac});
        let account = self.send(server, Request::post(PATH).body(bytes(&body))?).await?.ok()?;
        Ok(User { server, id: text(&account["user_id"])?, token: text(&account["access_token"])? })
    }

    /// `path` follows `/_matrix/client/v3`, unless it begins with `/_`. A null `body` is none.
    pub async fn call(&self, user: &User, method: Method, path: &str, body: &Value) -> anyhow::Result<Reply> {
        let prefix = if path.starts_with("/_") { "" } else { "/_matrix/client/v3" };
        let request = Request::builder().method(method).uri(format!("{prefix}{path}"));
        let request = request.header(header::AUTHORIZATION, format!("Bearer {}", user.token));
        self.send(user.server, request.body(bytes(body))?).await
    }

    /// Makes the next request open a connection. One that fails on a pooled connection is sent again.
    pub fn close_idle(&self) {
        self.outbound.close_idle();
    }

    pub async fn get(&self, user: &User, path: &str) -> anyhow::Result<Value> {
        let reply = self.call(user, Method::GET, path, &Value::Null).await;
        reply.and_then(Reply::ok).with_context(|| format!("{} asked for {path}", user.id))
    }

    pub async fn post(&self, user: &User, path: &str, body: &Value) -> anyhow::Result<Value> {
        let reply = self.call(user, Method::POST, path, body).await;
        reply.and_then(Reply::ok).with_context(|| format!("{} posted to {path}", user.id))
    }

    /// A request in the name of `origin`, with a `path` that follows `/_matrix/federation`: a `GET` if `body` is null,
    /// and otherwise a `PUT`.
    pub async fn ask(&self, origin: &Signer, server: usize, path: &str, body: &Value) -> anyhow::Result<Reply> {
        let method = if body.is_null() { Method::GET } else { Method::PUT };
        self.send(server, Self::signed(origin, server, method, path, body)?).await
    }

    /// The request that [`Self::ask`] sends.
    pub fn signed(
        origin: &Signer,
        server: usize,
        method: Method,
        path: &str,
        body: &Value,
    ) -> anyhow::Result<Request<Bytes>> {
        let request = Request::builder().method(method);
        let mut request = request.uri(format!("/_matrix/federation{path}")).body(bytes(body))?;
        let (from, to, key) = (origin.name(), server_name(server), origin.key_id());
        let (method, uri) = (request.method().as_str(), request.uri().to_string());
        // This is canonical JSON, but that it may hold floats.
        let mut signed = json!({"method": method, "uri": uri, "origin": from, "destination": to});
        if !body.is_null() {
            signed["content"] = body.clone();
        }
        let sig = origin.pair().sign(signed.to_string().as_bytes()).base64();
        let proof = format!(r#"X-Matrix origin="{from}",destination="{to}",key="{key}",sig="{sig}""#);
        request.headers_mut().insert(header::AUTHORIZATION, proof.parse()?);
        if body.is_null() {
            origin.stand_by(&request);
        }
        Ok(request)
    }
}

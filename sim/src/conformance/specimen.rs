//! A whole server whose output follows from a seed alone, and a peer that writes down what it is sent.
//!
//! Its wall clock stands still and its entropy has no state, so one more write or random draw elsewhere in the
//! server changes nothing here.

use std::{
    cell::{Cell, RefCell},
    net::Ipv4Addr,
    path::Path,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use ruma::api::federation::authentication::{XMatrix, XMatrixSigningInput};
use serde_json::{Value, json};
use tokio::task::spawn_local;
use weft_event::Signer;
use weft_runtime::{Clock, Entropy, Runtime};
use weft_store::outbound::{Limits, Outbound, Target};

use crate::cluster::{OUTSIDE, PORT, Simulation, derive, text};

const NOW_MS: u64 = 1_800_000_000_000;
const PEER_PORT: u16 = 9000;

struct Stopped(Arc<dyn Clock>);

#[async_trait]
impl Clock for Stopped {
    fn now_ms(&self) -> u64 {
        NOW_MS
    }

    fn uptime(&self) -> Duration {
        self.0.uptime()
    }

    async fn sleep(&self, duration: Duration) {
        self.0.sleep(duration).await;
    }
}

struct Stuck([u8; 32]);

impl Entropy for Stuck {
    fn fill(&self, bytes: &mut [u8]) {
        bytes.iter_mut().zip(self.0.iter().cycle()).for_each(|(byte, drawn)| *byte = *drawn);
    }
}

pub(super) struct Specimen {
    pub rt: Runtime,
    pub peer: Signer,
    /// Each request to the peer, with the status of its answer.
    pub transcript: RefCell<Vec<String>>,
    /// What the peer answers a transaction with.
    pub status: Cell<u16>,
    /// The access token that clients' requests bear.
    pub token: RefCell<String>,
    outbound: Outbound,
}

impl Specimen {
    /// Starts the server, and gives what `script` makes of it.
    pub fn run(seed: u64, script: impl AsyncFnOnce(&Self) -> Result<Vec<u8>> + 'static) -> Result<Vec<u8>> {
        let outcome = Rc::new(Cell::new(None));
        let bytes = outcome.clone();
        let report = Simulation::new(seed, 0).run(async move |cluster| {
            let (clock, entropy) =
                (Arc::new(Stopped(cluster.rt.clock.clone())), Arc::new(Stuck(derive(seed, "specimen"))));
            let rt = Runtime { clock, entropy, ..cluster.rt.clone() };
            let config = format!(
                "server_name = '{OUTSIDE}:{PORT}'
                listeners = [{{ address = '0.0.0.0:{PORT}' }}]
                registration.open = true
                passwords = {{ memory_kib = 8, iterations = 1 }}
                federation = {{ allow_networks = ['0.0.0.0/0'], notaries = [], device_names = true }}
                rooms.directory_over_federation = true
                rate_limits.enabled = false"
            );
            let _running = weft_server::start(weft_server::config::parse(&config, Path::new(""))?, rt.clone()).await?;
            let specimen = Rc::new(Self {
                peer: Signer::new(format!("{OUTSIDE}:{PEER_PORT}").try_into()?, "1", &derive(seed, "peer"))?,
                transcript: RefCell::default(),
                status: Cell::new(200),
                token: RefCell::default(),
                outbound: Outbound::new(&rt, &["0.0.0.0/0".parse()?]),
                rt,
            });
            spawn_local(specimen.clone().serve_as_peer());
            bytes.set(Some(script(&specimen).await?));
            Ok(())
        });
        outcome.take().filter(|_| report.violations.is_empty()).with_context(|| report.to_string())
    }

    async fn serve_as_peer(self: Rc<Self>) -> std::io::Result<()> {
        let listener = self.rt.network.listen((Ipv4Addr::UNSPECIFIED, PEER_PORT).into(), None).await?;
        loop {
            let (stream, this) = (listener.accept().await?.stream.await?.0, self.clone());
            spawn_local(async move {
                let service = service_fn(|request| this.answer(request));
                http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service).await
            });
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let (status, answer) = match head.uri.path() {
            path if path.starts_with("/_matrix/key/") => (200, json!(self.peer.published(NOW_MS)?)),
            path if path.contains("/send/") => (self.status.get(), json!({"pdus": {}})),
            _ => (404, json!({"errcode": "M_NOT_FOUND", "error": "Not here."})),
        };
        let (signature, body) = (head.headers.get(header::AUTHORIZATION), body.collect().await?.to_bytes());
        let entry = format!("{} {}\n{signature:?}\n{}\n{status}\n", head.method, head.uri, str::from_utf8(&body)?);
        self.transcript.borrow_mut().push(entry);
        Ok(Response::builder().status(status).body(Full::new(answer.to_string().into()))?)
    }

    /// Asks for `path`, which follows `/_matrix/`, as the peer or as the client. Any answer will do.
    pub async fn try_call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let request = Request::builder().method(method).uri(format!("/_matrix/{path}")).header(header::HOST, OUTSIDE);
        let mut request = request.body(if body.is_null() { Bytes::new() } else { body.to_string().into() })?;
        if path.starts_with("federation/") {
            let us = format!("{OUTSIDE}:{PORT}").try_into()?;
            let input = XMatrixSigningInput::new(self.peer.name().to_owned(), us, self.peer.pair());
            let signature = XMatrix::sign_http_request(&request, input)?;
            request.headers_mut().insert(header::AUTHORIZATION, (&signature).into());
        } else if !self.token.borrow().is_empty() {
            request.headers_mut().insert(header::AUTHORIZATION, format!("Bearer {}", self.token.borrow()).parse()?);
        }
        let target = Target { host: OUTSIDE.to_owned(), port: PORT, tls_name: None };
        let limits = Limits { time: Duration::from_secs(600), bytes: 1 << 20 };
        let response = self.outbound.send(&target, request, limits).await.map_err(|cause| anyhow!(cause))?;
        // Whatever the request set in motion ends before the next one, so that timing decides nothing.
        self.rt.clock.sleep(Duration::from_millis(400)).await;
        Ok(serde_json::from_slice(response.body())?)
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let answer = self.try_call(method, path, body).await?;
        ensure!(answer.get("errcode").is_none(), "{path} gave {answer}");
        Ok(answer)
    }

    /// Registers the client's user, and gives the session.
    pub async fn register(&self) -> Result<Value> {
        let body =
            json!({"username": "ann", "password": "secret", "refresh_token": true, "auth": {"type": "m.login.dummy"}});
        let session = self.call("POST", "client/v3/register", body).await?;
        self.token.replace(text(&session["access_token"])?);
        Ok(session)
    }
}

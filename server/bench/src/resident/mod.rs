//! A scripted server that is in an old room, and is a notary for that room's dead servers.
//!
//! It takes nothing into the room, so every server that joins finds the same one. It checks no signature.

mod room;
pub mod signer;

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::{Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use ruma::CanonicalJsonObject;
use serde_json::{Value, json, value::to_raw_value};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;

use self::{
    room::Room,
    signer::{DeadPort, Signer, VERSION, dead_server, now_ms},
};
use crate::client::bodies;

/// What other servers have sent.
#[derive(Default)]
pub struct Received {
    joins: Vec<String>,
    pub messages: Vec<String>,
}

pub struct Resident {
    signer: Signer,
    pub room: Room,
    /// The keys of every server in the room, with the notary's signature.
    vouched: BTreeMap<String, CanonicalJsonObject>,
    pub received: watch::Sender<Received>,
    _dead_ports: Vec<DeadPort>,
}

impl Resident {
    /// It listens until the set of tasks is dropped.
    pub async fn start(tls: TlsAcceptor, members: usize, dead_servers: u32) -> Result<(Arc<Self>, JoinSet<()>)> {
        rlimit::increase_nofile_limit(u64::MAX)?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let signer = Signer::new(listener.local_addr()?)?;
        let (dead, ports): (Vec<_>, Vec<_>) = (0..dead_servers).map(dead_server).collect::<Result<_>>()?;
        let vouch = |server: &Signer| Ok((server.name.clone(), signer.sign(server.published_keys()?)?));
        let vouched = dead.iter().chain([&signer]).map(vouch).collect::<Result<_>>()?;
        let room = Room::new(&signer, &dead, members)?;
        let resident = Arc::new(Self { signer, room, vouched, received: watch::Sender::default(), _dead_ports: ports });
        let (mut tasks, serving) = (JoinSet::new(), resident.clone());
        tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                connections.spawn(serving.clone().serve(tls.clone(), stream));
            }
        });
        Ok((resident, tasks))
    }

    pub fn name(&self) -> &str {
        &self.signer.name
    }

    async fn serve(self: Arc<Self>, tls: TlsAcceptor, stream: TcpStream) -> Result<()> {
        stream.set_nodelay(true)?;
        let stream = TokioIo::new(tls.accept(stream).await?);
        Ok(http1::Builder::new().serve_connection(stream, service_fn(|request| self.respond(request))).await?)
    }

    async fn respond(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default();
        let (status, answer) = match self.answer(&head.uri, &body)? {
            Some(answer) => (StatusCode::OK, answer),
            None => {
                eprintln!("the scripted server has no answer to {} {}", head.method, head.uri);
                (StatusCode::NOT_FOUND, json!({"errcode": "M_NOT_FOUND", "error": "Not in the script."}).to_string())
            }
        };
        Ok(Response::builder().status(status).header(header::CONTENT_TYPE, "application/json").body(answer.into())?)
    }

    fn answer(&self, uri: &Uri, body: &Value) -> Result<Option<String>> {
        let path: Vec<_> = uri.path().split('/').map(|part| percent_decode_str(part).decode_utf8_lossy()).collect();
        // What follows `/_matrix/API/VERSION`.
        let route: Vec<&str> = path.iter().skip(4).map(AsRef::as_ref).collect();
        let query: BTreeMap<_, _> = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
        let room = &self.room;
        let is_current = |id: &str| id == room.tip || self.received.borrow().joins.iter().any(|join| join == id);
        let at_tip = query.get("event_id").is_some_and(|id| is_current(id));
        Ok(Some(match route[..] {
            ["server", ..] => serde_json::to_string(&self.vouched[self.name()])?,
            ["query"] => {
                let asked = body["server_keys"].as_object().context("the query names no servers")?.keys();
                json!({"server_keys": Vec::from_iter(asked.filter_map(|name| self.vouched.get(name)))}).to_string()
            }
            ["make_join", _, user] => json!({"room_version": VERSION, "event": room.join_template(user)}).to_string(),
            ["send_join", _, id] => {
                self.received.send_modify(|received| received.joins.push(id.to_owned()));
                self.join_answer(query.get("omit_members").is_some_and(|value| value == "true"))?
            }
            ["state_ids", _] if at_tip => {
                let (state, chain) = room.state(false);
                json!({"pdu_ids": state, "auth_chain_ids": chain}).to_string()
            }
            ["state", _] if at_tip => {
                let (state, chain) = room.state(false);
                format!(r#"{{"pdus":{},"auth_chain":{}}}"#, room.pdus(&state)?, room.pdus(&chain)?)
            }
            ["event", id] if room.has(id) => {
                json!({"origin": self.name(), "origin_server_ts": now_ms(), "pdus": room.pdus(&[id])?}).to_string()
            }
            ["send", _] => {
                self.received.send_modify(|received| received.messages.extend(bodies(&body["pdus"])));
                json!({"pdus": {}}).to_string()
            }
            _ => return Ok(None),
        }))
    }

    fn join_answer(&self, omit_members: bool) -> Result<String> {
        let (state, chain) = self.room.state(omit_members);
        let mut answer = BTreeMap::from([
            ("origin", to_raw_value(self.name())?),
            ("state", self.room.pdus(&state)?),
            ("auth_chain", self.room.pdus(&chain)?),
            ("members_omitted", to_raw_value(&omit_members)?),
        ]);
        if omit_members {
            answer.insert("servers_in_room", to_raw_value(&Vec::from_iter(self.vouched.keys()))?);
        }
        Ok(serde_json::to_string(&answer)?)
    }
}

//! A fake homeserver on loopback, with TLS and a signing key of its own.
//!
//! By itself it publishes its key, accepts every transaction, and answers the rest with 404. It records every request.

use std::{
    convert::Infallible,
    fs,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use ruma::signatures::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use weft_event::Signer;
use weft_runtime::{Network, TlsFiles, production::TcpNetwork};
use weft_store::version;

use super::{
    Daemon, Reply,
    daemon::{TLS, free_port},
    eventually, request,
};

const SEND: &str = "/_matrix/federation/v1/send/";

pub fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as u64
}

/// A request that the peer received.
#[derive(Clone, Debug)]
pub struct Heard {
    pub method: String,
    /// With its query, and percent-decoded.
    pub path: String,
    pub headers: HeaderMap,
    /// Null unless the body is JSON.
    pub json: Value,
}

/// A signed PDU.
#[derive(Clone, Debug)]
pub struct Event {
    pub id: String,
    pub json: Value,
}

type Script = Arc<dyn Fn(&Heard) -> Response<Vec<u8>> + Send + Sync>;

#[derive(Default)]
struct Memory {
    heard: Vec<Heard>,
    /// Each with the start of the paths that it answers. The latest that fits is used.
    scripts: Vec<(String, Script)>,
}

pub struct Peer {
    pub name: String,
    pub port: u16,
    pub signer: Arc<Signer>,
    memory: Arc<Mutex<Memory>>,
    _serving: Runtime,
}

async fn respond(memory: &Mutex<Memory>, request: Request<Incoming>) -> Response<Full<Bytes>> {
    let (parts, body) = request.into_parts();
    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    let heard = Heard {
        method: parts.method.to_string(),
        path: percent_decode_str(&parts.uri.to_string()).decode_utf8_lossy().into_owned(),
        headers: parts.headers,
        json: serde_json::from_slice(&body).unwrap_or_default(),
    };
    let script = {
        let mut memory = memory.lock().unwrap();
        memory.heard.push(heard.clone());
        memory.scripts.iter().rfind(|(start, _)| heard.path.starts_with(start)).map(|(_, script)| script.clone())
    };
    // A script may block, to play a slow server or to call the daemon back.
    let response = tokio::task::spawn_blocking(move || script.map(|script| script(&heard))).await.unwrap();
    response
        .unwrap_or_else(|| as_json(404, &json!({"errcode": "M_UNRECOGNIZED", "error": "No script."})))
        .map(Full::from)
}

fn as_json(status: u16, body: &Value) -> Response<Vec<u8>> {
    Response::builder().status(status).header("content-type", "application/json").body(body.to_string().into()).unwrap()
}

impl Peer {
    pub fn start() -> Self {
        Self::named(None)
    }

    /// With a `name` that is not its address, only a proxy leads to it. Its key follows from its name.
    pub fn named(name: Option<&str>) -> Self {
        let (port, folder) = (free_port(), TempDir::new().unwrap());
        let name = name.map_or_else(|| format!("127.0.0.1:{port}"), str::to_owned);
        let files = TlsFiles { cert: folder.path().join("cert.pem"), key: folder.path().join("key.pem") };
        fs::write(&files.cert, &TLS.cert).unwrap();
        fs::write(&files.key, &TLS.key).unwrap();
        let serving = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let network = TcpNetwork::new(None).unwrap();
        let listener = serving.block_on(network.listen(([127, 0, 0, 1], port).into(), Some(&files))).unwrap();
        let memory = Arc::<Mutex<Memory>>::default();
        let shared = memory.clone();
        serving.spawn(async move {
            while let Ok(incoming) = listener.accept().await {
                let memory = shared.clone();
                tokio::spawn(async move {
                    let Ok((stream, _)) = incoming.stream.await else { return };
                    let service = service_fn(|request| async { Ok::<_, Infallible>(respond(&memory, request).await) });
                    drop(http1::Builder::new().serve_connection(TokioIo::new(stream), service).await);
                });
            }
        });

        let seed = format!("{name:32}").into_bytes().try_into().unwrap();
        let signer = Arc::new(Signer::new(name.parse().unwrap(), "peer", &seed).unwrap());
        let peer = Self { name, port, signer: signer.clone(), memory, _serving: serving };
        peer.answer("/_matrix/key/v2/server", move |_| (200, json!(signer.published(now_ms()).unwrap())));
        peer.answer(SEND, |_| (200, json!({"pdus": {}})));
        peer
    }

    /// The ID of this server's user `name`.
    pub fn user(&self, name: &str) -> String {
        format!("@{name}:{}", self.name)
    }

    /// From now on, answers every path that starts with `start` with the status and JSON that `script` gives.
    pub fn answer(&self, start: &str, script: impl Fn(&Heard) -> (u16, Value) + Send + Sync + 'static) {
        self.answer_raw(start, move |heard| {
            let (status, body) = script(heard);
            as_json(status, &body)
        });
    }

    pub fn answer_raw(&self, start: &str, script: impl Fn(&Heard) -> Response<Vec<u8>> + Send + Sync + 'static) {
        self.memory.lock().unwrap().scripts.push((start.to_owned(), Arc::new(script)));
    }

    /// The requests so far whose paths start with `start`, oldest first.
    pub fn heard(&self, start: &str) -> Vec<Heard> {
        self.memory.lock().unwrap().heard.iter().filter(|heard| heard.path.starts_with(start)).cloned().collect()
    }

    /// The `"pdus"` or the `"edus"` of all transactions so far, oldest first.
    pub fn received(&self, list: &str) -> Vec<Value> {
        self.heard(SEND).iter().flat_map(|heard| heard.json[list].as_array().cloned().unwrap_or_default()).collect()
    }

    /// Waits for one of the `"pdus"` or the `"edus"` that `fits`.
    #[track_caller]
    pub fn await_received(&self, list: &str, fits: impl Fn(&Value) -> bool) -> Value {
        let what = format!("the peer receives the right one of its {list}");
        eventually(&what, || self.received(list), |seen| seen.iter().any(&fits)).into_iter().find(&fits).unwrap()
    }

    /// The `Authorization` header for a request. `body` is null if the request has none.
    pub fn authorization(&self, destination: &str, method: &str, path: &str, body: &Value) -> String {
        let mut signed = json!({"method": method, "uri": path, "origin": self.name, "destination": destination});
        if !body.is_null() {
            signed["content"] = body.clone();
        }
        let signature = self.signer.pair().sign(signed.to_string().as_bytes()).base64();
        let (origin, key) = (&self.name, self.signer.key_id());
        format!(r#"X-Matrix origin="{origin}",destination="{destination}",key="{key}",sig="{signature}""#)
    }

    /// A signed request. A `path` that does not start with `/_` follows `/_matrix/federation`.
    #[track_caller]
    pub fn call(&self, daemon: &Daemon, method: &str, path: &str, body: Value) -> Reply {
        let path = if path.starts_with("/_") { path.to_owned() } else { format!("/_matrix/federation{path}") };
        let authorization = self.authorization(&daemon.name, method, &path, &body);
        let body = if body.is_null() { String::new() } else { body.to_string() };
        request(method, &format!("{}{path}", daemon.url), &[("authorization", &authorization)], body.as_bytes())
            .unwrap()
    }

    #[track_caller]
    pub fn get(&self, daemon: &Daemon, path: &str) -> Reply {
        self.call(daemon, "GET", path, Value::Null)
    }

    /// The path and body of a new transaction.
    pub fn transaction(&self, pdus: &[&Event], edus: &[Value]) -> (String, Value) {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let pdus: Vec<_> = pdus.iter().map(|pdu| &pdu.json).collect();
        let body = json!({"origin": self.name, "origin_server_ts": now_ms(), "pdus": pdus, "edus": edus});
        (format!("{SEND}t{}", NEXT.fetch_add(1, Ordering::Relaxed)), body)
    }

    #[track_caller]
    pub fn push(&self, daemon: &Daemon, pdus: &[&Event], edus: &[Value]) -> Reply {
        let (path, body) = self.transaction(pdus, edus);
        self.call(daemon, "PUT", &path, body)
    }

    /// As [`Self::sign`], for an event that is not well-formed.
    pub fn sign_unchecked(&self, room_version: &str, event: Value) -> Event {
        let rules = version::rules(&room_version.parse().unwrap()).unwrap();
        let mut object = serde_json::from_value(event).unwrap();
        ruma::signatures::hash_and_sign_event(&self.name, self.signer.pair(), &mut object, &rules.redaction).unwrap();
        Event { id: format!("${}", ruma::signatures::reference_hash(&object, &rules).unwrap()), json: json!(object) }
    }

    /// Hashes and signs `event` as it is.
    #[track_caller]
    pub fn sign(&self, room_version: &str, event: Value) -> Event {
        let rules = version::rules(&room_version.parse().unwrap()).unwrap();
        let pdu = self.signer.sign_new_event(serde_json::from_value(event).unwrap(), &rules).unwrap();
        Event { id: pdu.id.to_string(), json: serde_json::from_str(pdu.json.get()).unwrap() }
    }
}

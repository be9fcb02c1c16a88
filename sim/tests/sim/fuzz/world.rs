//! The server that every input meets: a user, a peer, and a lived-in room of each of three versions.

use std::sync::{Arc, LazyLock};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use ruma::signatures::KeyPair;
use serde_json::{Value, json};
use weft_actors::{Hs, check};
use weft_event::Signer;
use weft_store::{db::Db, version};

use super::sandbox::{NOW_MS, Rows, Sandbox};

const NAME: &str = "weft.test:1";
pub const PEER: &str = "peer.test:1";
pub const ALICE: &str = "@alice:weft.test:1";
pub const BOB: &str = "@bob:peer.test:1";
const CONFIG: &str = "server_name = 'weft.test:1'
    registration.open = true
    passwords = { memory_kib = 8, iterations = 1 }
    cache.state_nodes = 64
    rooms.max_fork_window = 4
    federation.allow_networks = ['127.0.0.0/8']
    federation.notaries = []
    rate_limits.enabled = false";

static SIGNER: LazyLock<Signer> = LazyLock::new(|| Signer::new(PEER.parse().unwrap(), "k", &[7; 32]).unwrap());
static KEYS: LazyLock<String> = LazyLock::new(|| json!(SIGNER.published(NOW_MS).unwrap()).to_string());
pub static WORLD: LazyLock<World> = LazyLock::new(|| visit(Rows::default(), "", furnish).unwrap());

pub struct World {
    pub rows: Rows,
    pub token: String,
    pub rooms: Vec<Room>,
}

pub struct Room {
    pub id: String,
    pub version: &'static str,
    /// Oldest first. The last is the only forward extremity.
    pub events: Vec<String>,
    /// What an event of Bob's cites.
    pub auth: Vec<Value>,
}

pub struct Server {
    pub hs: Hs,
    sandbox: Arc<Sandbox>,
    token: String,
}

pub fn encoded(text: impl AsRef<[u8]>) -> String {
    percent_encode(text.as_ref(), NON_ALPHANUMERIC).to_string()
}

/// Starts a server on `rows`, and runs `script` against it. `None` if it refuses to start.
pub fn visit<T>(rows: Rows, token: &str, script: impl AsyncFnOnce(Server) -> T) -> Option<T> {
    let executor = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    tokio::task::LocalSet::new().block_on(&executor, async {
        let sandbox = Sandbox::new(rows, KEYS.clone());
        let config = weft_server::config::parse(CONFIG, "".as_ref()).unwrap();
        let running = weft_server::start(config, sandbox.runtime()).await.ok()?;
        Some(script(Server { hs: running.hs.clone(), sandbox, token: token.to_owned() }).await)
    })
}

/// The faults that `weft check` would print.
pub fn faults(rows: Rows) -> weft_store::Result<Vec<String>> {
    let reader = Db::open(Sandbox::new(rows, String::new()))?.reader();
    let report = check::check(
        &reader,
        NAME.try_into().unwrap(),
        &|_| Ok([0; 32]),
        std::num::NonZero::<usize>::MIN,
        &mut |_, _, _| {},
    )?;
    Ok(report.faults.into_iter().collect())
}

/// The ID and JSON of `event` as the peer signs it, if it can be signed.
pub fn signed(event: &Value, room_version: &str) -> Option<(String, Value)> {
    let (rules, mut object) =
        (version::rules(&room_version.parse().unwrap()).unwrap(), serde_json::from_value(event.clone()).ok()?);
    ruma::signatures::hash_and_sign_event(PEER, SIGNER.pair(), &mut object, &rules.redaction).ok()?;
    Some((format!("${}", ruma::signatures::reference_hash(&object, &rules).ok()?), json!(object)))
}

impl Server {
    pub fn rows(&self) -> Rows {
        self.sandbox.rows.lock().clone()
    }

    async fn request(&self, method: &str, path: &str, authorization: &str, body: &[u8]) -> (u16, Value) {
        let head = format!(
            "{method} {path} HTTP/1.1\r\nauthorization: {authorization}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        let answer = String::from_utf8(self.sandbox.exchange(&[head.as_bytes(), body].concat()).await).unwrap();
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        (head[9..12].parse().unwrap(), serde_json::from_str(body).unwrap_or_default())
    }

    /// A request of Alice's. `path` follows `/_matrix/client`.
    pub async fn client(&self, method: &str, path: &str, body: impl AsRef<[u8]>) -> (u16, Value) {
        self.request(method, &format!("/_matrix/client{path}"), &format!("Bearer {}", self.token), body.as_ref()).await
    }

    /// A request of the peer's. `path` follows `/_matrix/federation`.
    pub async fn peer(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let path = format!("/_matrix/federation{path}");
        let mut request = json!({"method": method, "uri": path, "origin": PEER, "destination": NAME});
        let text = if body.is_null() { String::new() } else { body.to_string() };
        if !body.is_null() {
            request["content"] = body;
        }
        let signature = SIGNER.pair().sign(request.to_string().as_bytes()).base64();
        let header = format!(r#"X-Matrix origin="{PEER}",destination="{NAME}",key="ed25519:k",sig="{signature}""#);
        self.request(method, &path, &header, text.as_bytes()).await
    }
}

#[track_caller]
pub fn ok((status, body): (u16, Value)) -> Value {
    assert_eq!(status, 200, "{body}");
    body
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

async fn furnish(mut server: Server) -> World {
    let account = json!({"username": "alice", "password": "secret", "auth": {"type": "m.login.dummy"}});
    server.token = text(&ok(server.client("POST", "/v3/register", account.to_string()).await)["access_token"]);
    let call = async |method: &str, path: &str, body: Value| ok(server.client(method, path, body.to_string()).await);
    let mut rooms = Vec::new();
    for version in ["5", "10", "12"] {
        let levels = json!({"events": {}, "users_default": 50});
        let options = json!({"visibility": "public", "room_version": version, "power_level_content_override": levels});
        let id = text(&call("POST", "/v3/createRoom", options).await["room_id"]);
        let template = format!("/v1/make_join/{}/{}?ver={version}", encoded(&id), encoded(BOB));
        let (join, pdu) = signed(&ok(server.peer("GET", &template, Value::Null).await)["event"], version).unwrap();
        ok(server.peer("PUT", &format!("/v2/send_join/{}/{}", encoded(&id), encoded(&join)), pdu).await);

        let send = format!("/v3/rooms/{id}/send/m.room.message");
        let root = call("PUT", &format!("{send}/1"), json!({"msgtype": "m.text", "body": "warp"})).await;
        let thread = json!({"rel_type": "m.thread", "event_id": root["event_id"]});
        call("PUT", &format!("{send}/2"), json!({"msgtype": "m.text", "body": "weft", "m.relates_to": thread})).await;
        call("POST", &format!("/v3/rooms/{id}/receipt/m.read/{}", encoded(text(&root["event_id"]))), json!({})).await;
        call("PUT", &format!("/v3/user/{ALICE}/rooms/{id}/tags/u.loom"), json!({})).await;

        let page = ok(server.client("GET", &format!("/v3/rooms/{id}/messages?dir=f&limit=99"), "").await);
        let events = page["chunk"].as_array().unwrap();
        let cited = ["m.room.power_levels", if version == "12" { "" } else { "m.room.create" }];
        let auth = events.iter().filter(|event| cited.iter().any(|kind| event["type"] == *kind));
        let auth = auth.map(|event| event["event_id"].clone()).chain([join.into()]).collect();
        rooms.push(Room { id, version, events: events.iter().map(|event| text(&event["event_id"])).collect(), auth });
    }
    call("POST", "/v3/keys/upload", json!({"one_time_keys": {"curve25519:a": "key"}})).await;
    call("PUT", "/v3/sendToDevice/weft.whisper/1", json!({"messages": {ALICE: {"*": {}}}})).await;
    // The outbox empties.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    World { rows: server.rows(), token: server.token.clone(), rooms }
}

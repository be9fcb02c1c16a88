//! A Matrix client on one kept-alive connection.

use std::{
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpStream;

const PATIENCE: Duration = Duration::from_secs(900);

/// A name that no earlier request, or earlier run, has used.
pub fn fresh() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("b{}x{}", std::process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

pub fn text(value: &Value) -> Result<String> {
    value.as_str().map(str::to_owned).with_context(|| format!("{value} is not a string"))
}

/// The bodies of those of `events` that are messages.
pub fn bodies(events: &Value) -> Vec<String> {
    events.as_array().into_iter().flatten().filter_map(|event| text(&event["content"]["body"]).ok()).collect()
}

pub struct Client {
    address: String,
    token: String,
    connection: Option<SendRequest<Full<Bytes>>>,
}

impl Clone for Client {
    /// The same user on another connection.
    fn clone(&self) -> Self {
        Self { address: self.address.clone(), token: self.token.clone(), connection: None }
    }
}

impl Client {
    pub fn anonymous(address: &str) -> Self {
        Self { address: address.to_owned(), token: String::new(), connection: None }
    }

    pub fn with_token(address: &str, token: &str) -> Self {
        Self { token: token.to_owned(), ..Self::anonymous(address) }
    }

    /// The same user on another node.
    pub fn at(&self, address: &str) -> Self {
        Self::with_token(address, &self.token)
    }

    /// Registers a new user on this connection, and becomes them.
    pub async fn register(mut self) -> Result<Self> {
        let body = json!({"username": fresh(), "password": "secret", "auth": {"type": "m.login.dummy"}});
        self.token.clear();
        self.token = text(&self.json("POST", "v3/register", &body).await?["access_token"])?;
        Ok(self)
    }

    /// `path` follows `/_matrix/client/`. The answer is left unparsed, so that timing it times the server.
    pub async fn call(&mut self, method: &str, path: &str, body: &Value) -> Result<Bytes> {
        self.fetch(method, &format!("/_matrix/client/{path}"), body).await
    }

    pub async fn fetch(&mut self, method: &str, path: &str, body: &Value) -> Result<Bytes> {
        let mut connection = match self.connection.take() {
            Some(connection) if !connection.is_closed() => connection,
            _ => {
                let stream = TcpStream::connect(&self.address).await?;
                stream.set_nodelay(true)?;
                let (connection, driver) = http1::handshake(TokioIo::new(stream)).await?;
                tokio::spawn(driver);
                connection
            }
        };
        let mut request = Request::builder().method(method).uri(path).header(header::HOST, &self.address);
        if !self.token.is_empty() {
            request = request.header(header::AUTHORIZATION, format!("Bearer {}", self.token));
        }
        let request = request.body(Full::from(if body.is_null() { String::new() } else { body.to_string() }))?;
        connection.ready().await?;
        let (parts, body) = tokio::time::timeout(PATIENCE, connection.send_request(request)).await??.into_parts();
        let body = body.collect().await?.to_bytes();
        ensure!(parts.status == 200, "{method} {path} at {}: {} {body:?}", self.address, parts.status);
        self.connection = Some(connection);
        Ok(body)
    }

    pub async fn json(&mut self, method: &str, path: &str, body: &Value) -> Result<Value> {
        Ok(serde_json::from_slice(&self.call(method, path, body).await?)?)
    }

    pub async fn get(&mut self, path: &str) -> Result<Value> {
        self.json("GET", path, &Value::Null).await
    }

    pub async fn create_room(&mut self, name: &str) -> Result<String> {
        let options = json!({"preset": "public_chat", "name": name, "room_version": "11"});
        text(&self.json("POST", "v3/createRoom", &options).await?["room_id"])
    }

    pub async fn join(&mut self, room: &str) -> Result<Bytes> {
        self.call("POST", &format!("v3/join/{room}"), &json!({})).await
    }

    /// Joins a room of another server, through the one that the room's ID names.
    pub async fn join_remote(&mut self, room: &str) -> Result<Bytes> {
        let (_, server) = room.split_once(':').context("the room's ID names no server")?;
        self.join(&format!("{room}?via={server}")).await
    }

    pub async fn say(&mut self, room: &str, body: &str) -> Result<Bytes> {
        self.call(
            "PUT",
            &format!("v3/rooms/{room}/send/m.room.message/{}", fresh()),
            &json!({"msgtype": "m.text", "body": body}),
        )
        .await
    }

    /// A token for now, from a sync whose filter leaves out every room.
    pub async fn sync_token(&mut self) -> Result<String> {
        let path = "v3/sync?set_presence=offline&filter=%7B%22room%22%3A%7B%22rooms%22%3A%5B%5D%7D%7D";
        text(&self.get(path).await?["next_batch"])
    }

    /// The first request of Element X's room list, for a window of 20 rooms.
    pub async fn sliding_window(&mut self) -> Result<Bytes> {
        let state = json!([
            ["m.room.name", ""],
            ["m.room.avatar", ""],
            ["m.room.encryption", ""],
            ["m.room.member", "$LAZY"],
            ["m.room.member", "$ME"]
        ]);
        let body = json!({"conn_id": "bench", "lists": {"all": {"ranges": [[0, 19]], "timeline_limit": 1, "required_state": state}}});
        self.call("POST", "unstable/org.matrix.simplified_msc3575/sync", &body).await
    }

    /// The bodies of the room's last `count` messages, newest first.
    pub async fn recent(&mut self, room: &str, count: usize) -> Result<Vec<String>> {
        let (mut found, mut from) = (Vec::new(), String::new());
        while found.len() < count {
            let page = self.get(&format!("v3/rooms/{room}/messages?dir=b&limit={}{from}", count.min(1000))).await?;
            found.extend(bodies(&page["chunk"]));
            let Ok(end) = text(&page["end"]) else { break };
            from = format!("&from={end}");
        }
        found.truncate(count);
        Ok(found)
    }
}

/// A line of chat of about 70 bytes, the same for the same number.
pub fn sentence(number: usize) -> String {
    const WORDS: &str = "the room server we should think about merge later today maybe after lunch did you see that patch \
        looks good to me but tests are slow on my laptop thanks for trying again tomorrow meeting notes link below";
    let words: Vec<&str> = WORDS.split(' ').collect();
    let mut state = number as u64;
    let mut pick = || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        words[(state >> 33) as usize % words.len()]
    };
    (0..12).fold(number.to_string(), |line, _| line + " " + pick())
}

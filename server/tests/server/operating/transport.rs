//! Compressed answers, and HTTP/2.

use std::{io::Read, sync::Arc};

use bytes::Bytes;
use flate2::read::GzDecoder;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::support::{Daemon, Peer, TLS, encoded, request};

#[test]
fn a_large_answer_is_compressed_for_a_client_that_asks_and_a_small_one_or_a_file_is_not() {
    let daemon = Daemon::start();
    let alice = daemon.register("alice");
    let (room, token) = (alice.create_room(json!({})), format!("Bearer {}", alice.token));
    let get = |path: &str, coding: &str| {
        let headers = [("authorization", token.as_str()), ("accept-encoding", coding)];
        request("GET", &format!("{}/_matrix/client/{path}", daemon.url), &headers, b"").unwrap()
    };
    let (state, mut stored) = (format!("v3/rooms/{room}/state"), 0);
    // The sizes are of an answer that is compressed at once, one that is compressed in parts, and one that is streamed.
    for count in [1, 8, 40] {
        for key in std::mem::replace(&mut stored, count)..count {
            alice.put(&format!("/rooms/{room}/state/a.note/{key}"), json!({"text": "word ".repeat(12_000)})).ok();
        }
        let (plain, packed, mut text) = (get(&state, "identity"), get(&state, "br, gzip"), String::new());
        assert!(packed.headers["content-encoding"] == "gzip" && !plain.headers.contains_key("content-encoding"));
        assert!(packed.bytes.len() * 10 < plain.bytes.len() && plain.headers["vary"] == "Accept-Encoding");
        GzDecoder::new(&packed.bytes[..]).read_to_string(&mut text).unwrap();
        let ids = |events: &Value| Vec::from_iter(events.as_array().unwrap().iter().map(|it| it["event_id"].clone()));
        assert_eq!(ids(&serde_json::from_str(&text).unwrap()), ids(&plain.json));
    }
    let headers = [("authorization", token.as_str()), ("content-type", "application/json")];
    let text = json!({"text": "word ".repeat(2000)}).to_string();
    let upload =
        request("POST", &format!("{}/_matrix/media/v3/upload", daemon.url), &headers, text.as_bytes()).unwrap();
    let file = upload.ok()["content_uri"].as_str().unwrap().replace("mxc:/", "v1/media/download");
    for path in ["v3/account/whoami", &file] {
        let reply = get(path, "gzip");
        assert!(reply.status == 200 && !reply.headers.contains_key("content-encoding"), "{path}");
    }
}

type Connection = SendRequest<Full<Bytes>>;

async fn connect(daemon: &Daemon) -> (Connection, JoinHandle<hyper::Result<()>>) {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(TLS.ca.as_bytes()).unwrap()).unwrap();
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, which loopback does not need")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let mut config = builder.with_no_client_auth();
    config.alpn_protocols = [&b"h2"[..], b"http/1.1"].map(Into::into).into();
    let socket = tokio::net::TcpStream::connect(&daemon.name).await.unwrap();
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
    let stream = connector.connect("127.0.0.1".try_into().unwrap(), socket).await.unwrap();
    let (connection, driver) = handshake(TokioExecutor::new(), TokioIo::new(stream)).await.unwrap();
    (connection, tokio::spawn(driver))
}

fn ask(
    (connection, daemon): (&mut Connection, &Daemon),
    (method, path): (&str, &str),
    authorization: &str,
    body: Vec<u8>,
) -> impl Future<Output = Response<Bytes>> + use<> {
    let request = Request::builder().method(method).uri(format!("https://{}{path}", daemon.name));
    let answer = connection.send_request(request.header("authorization", authorization).body(body.into()).unwrap());
    async {
        let (head, body) = answer.await.unwrap().into_parts();
        Response::from_parts(head, body.collect().await.unwrap().to_bytes())
    }
}

#[test]
fn a_tls_listener_serves_clients_and_servers_side_by_side_on_http_2_and_closes_what_is_idle() {
    let (daemon, peer) = (Daemon::with("limits.slow_client_seconds = 2"), Peer::start());
    tokio::runtime::Runtime::new().unwrap().block_on(converse(&daemon, &peer));
}

#[test]
fn an_answer_that_is_not_read_ends_its_connection_though_a_poll_waits_there() {
    let daemon = Daemon::with("limits.slow_client_seconds = 1");
    let alice = daemon.register("alice");
    let (since, token) = (alice.sync(&Value::Null)["next_batch"].take(), format!("Bearer {}", alice.token));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (mut connection, driver) = connect(&daemon).await;
        let uploaded = ask((&mut connection, &daemon), ("POST", "/_matrix/media/v3/upload"), &token, vec![7; 8 << 20]);
        let uploaded: Value = serde_json::from_slice(uploaded.await.body()).unwrap();
        let download = uploaded["content_uri"].as_str().unwrap().replace("mxc:/", "/_matrix/client/v1/media/download");
        let poll = format!("/_matrix/client/v3/sync?timeout=100000&since={}", since.as_str().unwrap());
        let [_poll, download] = [poll, download].map(|path| {
            let request = Request::get(format!("https://{}{path}", daemon.name)).header("authorization", &token);
            connection.send_request(request.body(Full::default()).unwrap())
        });
        let _unread = download.await.unwrap();
        drop(tokio::time::timeout(std::time::Duration::from_secs(50), driver).await.expect("the server closes it"));
    });
}

async fn converse(daemon: &Daemon, peer: &Peer) {
    let alice = daemon.register("alice");
    let (room, token) = (alice.create_room(json!({})), format!("Bearer {}", alice.token));
    let since = alice.sync(&Value::Null)["next_batch"].take();
    let (mut connection, driver) = connect(daemon).await;
    let mut ask = |method, path: &str, authorization: &str, body| {
        ask((&mut connection, daemon), (method, path), authorization, body)
    };
    let json = |response: Response<Bytes>| serde_json::from_slice::<Value>(response.body()).unwrap();

    let path = format!("/_matrix/client/v3/sync?timeout=50000&since={}", since.as_str().unwrap());
    let poll = ask("GET", &path, &token, Vec::new());
    let file = vec![7; 3 << 20];
    let uploaded = json(ask("POST", "/_matrix/media/v3/upload", &token, file.clone()).await);
    let path = uploaded["content_uri"].as_str().unwrap().replace("mxc:/", "/_matrix/client/v1/media/download");
    assert!(*ask("GET", &path, &token, Vec::new()).await.body() == file);
    let head = ask("HEAD", &path, &token, Vec::new()).await;
    assert!(head.body().is_empty() && head.headers()["content-length"] == file.len().to_string());
    let path = format!("/_matrix/federation/v1/query/profile?user_id={}", encoded(&alice.id));
    let signed = peer.authorization(&daemon.name, "GET", &path, &Value::Null);
    assert_eq!(json(ask("GET", &path, &signed, Vec::new()).await)["displayname"], "alice");

    // A poll that waits is not idle.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    alice.say(&room, "hello");
    assert_eq!(json(poll.await)["rooms"]["join"][&room]["timeline"]["events"][0]["content"]["body"], "hello");
    drop(tokio::time::timeout(std::time::Duration::from_secs(50), driver).await.expect("the server closes it"));
}

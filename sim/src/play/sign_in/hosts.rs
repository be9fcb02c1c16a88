//! An OpenID Connect provider and a mail server, on ports of the script's host. While they are down, they hang up.

use std::{collections::BTreeMap, convert::Infallible, io, net::Ipv4Addr, rc::Rc};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use ring::hmac;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    task::spawn_local,
};
use weft_runtime::Stream;

use crate::{
    cluster::{OUTSIDE, PORT, server_name},
    journal::now,
    play::Stage,
};

const PROVIDER_PORT: u16 = 8080;
const MAIL_PORT: u16 = 25;
const CLIENT_SECRET: &str = "a secret that is long enough for HS256";

fn issuer() -> String {
    format!("https://{OUTSIDE}:{PROVIDER_PORT}")
}

/// What a server needs in order to use them.
pub fn config(server: usize) -> String {
    format!(
        "discovery.base_url = 'http://{}:{PORT}'
        oidc.corp = {{ name = 'Corp', issuer = '{}', client_id = 'weft', client_secret = '{CLIENT_SECRET}' }}
        email = {{ from = 'weft@mail.test', host = '{OUTSIDE}', port = {MAIL_PORT}, tls = 'none' }}",
        server_name(server),
        issuer()
    )
}

/// A code is a subject and a nonce, with a dot between them.
fn provide(path: &str, body: &[u8]) -> Value {
    let (issuer, form) = (issuer(), BTreeMap::from_iter(url::form_urlencoded::parse(body)));
    match (path, form.get("code").and_then(|code| code.split_once('.'))) {
        ("/token", Some((subject, nonce))) => {
            let claims = json!({"iss": issuer, "aud": "weft", "sub": subject, "preferred_username": subject, "nonce": nonce, "iat": 0, "exp": u32::MAX});
            let signed =
                [json!({"alg": "HS256"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
            let mac = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, CLIENT_SECRET.as_bytes()), signed.as_bytes());
            json!({"access_token": "none", "token_type": "Bearer", "id_token": format!("{signed}.{}", URL_SAFE_NO_PAD.encode(mac))})
        }
        ("/keys", _) => json!({"keys": []}),
        _ => json!({
            "issuer": issuer, "authorization_endpoint": format!("{issuer}/authorize"), "token_endpoint": format!("{issuer}/token"),
            "jwks_uri": format!("{issuer}/keys"), "response_types_supported": ["code"], "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["HS256"],
        }),
    }
}

impl Stage {
    async fn accept_while_up(&self, port: u16, mut serve: impl FnMut(Stream)) -> io::Result<()> {
        let listener = self.cluster.rt.network.listen((Ipv4Addr::UNSPECIFIED, port).into(), None).await?;
        loop {
            let (stream, _) = listener.accept().await?.stream.await?;
            if self.sign_ins.down_until.get() <= now() {
                serve(stream);
            }
        }
    }

    pub(in crate::play) async fn serve_as_provider(self: Rc<Self>) -> io::Result<()> {
        let answer = |request: Request<Incoming>| async move {
            let path = request.uri().path().to_owned();
            let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            let response = Response::builder().header("content-type", "application/json");
            Ok::<_, Infallible>(
                response.body(Full::new(Bytes::from(provide(&path, &body).to_string()))).unwrap_or_default(),
            )
        };
        let serve = |stream| {
            drop(spawn_local(
                http1::Builder::new()
                    .auto_date_header(false)
                    .serve_connection(TokioIo::new(stream), service_fn(answer)),
            ))
        };
        self.accept_while_up(PROVIDER_PORT, serve).await
    }

    pub(in crate::play) async fn serve_mail(self: Rc<Self>) -> io::Result<()> {
        self.accept_while_up(MAIL_PORT, |stream| drop(spawn_local(self.clone().take_mail(stream)))).await
    }

    async fn take_mail(self: Rc<Self>, stream: Stream) -> io::Result<()> {
        let (mut stream, mut to, mut line) = (BufReader::new(stream), String::new(), String::new());
        stream.write_all(b"220 mail.test\r\n").await?;
        while stream.read_line(&mut line).await? > 0 {
            if let Some(address) = line.strip_prefix("RCPT TO:<") {
                to = address.trim_end_matches(['>', '\r', '\n']).to_owned();
            } else if line.starts_with("DATA") {
                stream.write_all(b"354 go on\r\n").await?;
                while !line.ends_with("\r\n.\r\n") {
                    if stream.read_line(&mut line).await? == 0 {
                        return Ok(());
                    }
                }
                self.cluster.journal.record(line.as_bytes());
                self.cluster.journal.mark("mail_received", 1);
                self.sign_ins.inboxes.borrow_mut().insert(to.clone(), line.replace("=\r\n", "").replace("=3D", "="));
            }
            stream.write_all(b"250 fine\r\n").await?;
            line.clear();
        }
        Ok(())
    }
}

//! All that the server has sent to one person.

use std::{cell::RefCell, future::pending, net::Ipv4Addr, rc::Rc};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::{sync::watch, task::spawn_local};
use weft_sim::cluster::Cluster;

#[derive(Default)]
pub struct Ear {
    heard: RefCell<String>,
    torn: watch::Sender<bool>,
}

impl Ear {
    pub fn heard(&self) -> String {
        self.heard.borrow().clone()
    }

    pub fn note(&self, body: &Value) {
        self.heard.borrow_mut().push_str(&format!("{body}\n"));
    }

    /// While it is torn, a client's poll is dropped, and a request from the server hangs.
    pub fn set_torn(&self, torn: bool) {
        self.torn.send_replace(torn);
    }

    /// Repeats `poll`, which takes the last answer and gives the next.
    pub fn poll(self: Rc<Self>, poll: impl AsyncFn(&Value) -> anyhow::Result<Value> + 'static) {
        spawn_local(async move {
            let (mut last, mut torn) = (Value::Null, self.torn.subscribe());
            while torn.wait_for(|torn| !torn).await.is_ok() {
                tokio::select! {
                    answer = poll(&last) => last = answer.expect("a sync failed"),
                    _ = torn.changed() => continue,
                }
                self.note(&last);
            }
        });
    }

    /// Takes the server's requests on `port` of the script's host, and gives `keys` to one that asks for them.
    pub async fn listen(self: Rc<Self>, cluster: &Cluster, port: u16, keys: Value) -> anyhow::Result<()> {
        let listener = cluster.rt.network.listen((Ipv4Addr::UNSPECIFIED, port).into(), None).await?;
        spawn_local(async move {
            loop {
                let stream = listener.accept().await.unwrap().stream.await.unwrap().0;
                let (ear, keys) = (self.clone(), keys.clone());
                spawn_local(async move {
                    let service = service_fn(|request| ear.answer(request, &keys));
                    http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service).await
                });
            }
        });
        Ok(())
    }

    async fn answer(&self, request: Request<Incoming>, keys: &Value) -> anyhow::Result<Response<Full<Bytes>>> {
        if *self.torn.borrow() {
            return pending().await;
        }
        let wants_keys = request.uri().path().starts_with("/_matrix/key/");
        self.note(&serde_json::from_slice(&request.collect().await?.to_bytes()).unwrap_or_default());
        let answer = if wants_keys { keys.clone() } else { json!({"pdus": {}, "rejected": []}) };
        Ok(Response::new(Full::new(answer.to_string().into())))
    }
}

//! Serves the model's push gateway, bridge and web site on the script's own host.

use std::{net::Ipv4Addr, rc::Rc};

use bytes::Bytes;
use http::{Request, Response, header};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use tokio::task::spawn_local;
use weft_oracle::account::{self, PORT};

use super::Player;
use crate::journal::now;

impl Player {
    pub(super) async fn listen(self: Rc<Self>) -> std::io::Result<()> {
        let listener = self.cluster.rt.network.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), None).await?;
        loop {
            let (stream, player) = (listener.accept().await?.stream.await?.0, self.clone());
            spawn_local(async move {
                let service = service_fn(|request| player.answer(request));
                http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service).await
            });
        }
    }

    async fn answer(&self, request: Request<Incoming>) -> anyhow::Result<Response<Full<Bytes>>> {
        let (head, body) = request.into_parts();
        let (path, body) = (percent_decode_str(head.uri.path()).decode_utf8()?, body.collect().await?.to_bytes());
        self.cluster.journal.record(&body);
        self.last_called.set(now());
        let (mut status, kind, answer) = self.outside.borrow_mut().answer(&account::Request {
            path: &path,
            query: head.uri.query().unwrap_or_default(),
            authorization: head.headers.get(header::AUTHORIZATION).map_or(Ok(""), |value| value.to_str())?,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        });
        if path.contains("/transactions/") {
            self.cluster.journal.mark(if status == 200 { "bridge_transaction" } else { "bridge_retry" }, 1);
        } else if let Some(ask) = self.when_asked.take() {
            self.judge(&ask, "the bridge was asked").await?;
            status = 200;
        }
        Ok(Response::builder().status(status).header(header::CONTENT_TYPE, kind).body(Full::new(answer.into()))?)
    }
}

//! An HTTP server on the script's own host.

use std::{convert::Infallible, net::Ipv4Addr, rc::Rc};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use weft_runtime::Runtime;

use super::PORT;

/// `answer` is given each request's decoded path and query, and its body. An error is sent as a 404, unless it is a status.
pub async fn serve(
    rt: Runtime,
    answer: impl Fn(&str, Value) -> anyhow::Result<Value> + 'static,
) -> std::io::Result<()> {
    let (listener, answer) = (rt.network.listen((Ipv4Addr::UNSPECIFIED, PORT).into(), None).await?, Rc::new(answer));
    loop {
        let (stream, answer) = (listener.accept().await?.stream.await?.0, answer.clone());
        tokio::task::spawn_local(async move {
            let service = service_fn(|request: Request<Incoming>| async {
                let uri = percent_decode_str(&request.uri().to_string()).decode_utf8_lossy().into_owned();
                let body = request.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                let (status, body) = match answer(&uri, serde_json::from_slice(&body).unwrap_or_default()) {
                    Ok(body) => (200, body),
                    Err(error) => match error.downcast_ref::<StatusCode>() {
                        Some(status) => (status.as_u16(), json!({"errcode": "M_UNKNOWN", "error": error.to_string()})),
                        None => (404, json!({"errcode": "M_NOT_FOUND", "error": error.to_string()})),
                    },
                };
                let response = Response::builder().status(status).body(Full::new(Bytes::from(body.to_string())));
                Ok::<_, Infallible>(response.unwrap_or_default())
            });
            http1::Builder::new().auto_date_header(false).serve_connection(TokioIo::new(stream), service).await
        });
    }
}

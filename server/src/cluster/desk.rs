//! What a node answers to the others.

use std::{convert::Infallible, net::IpAddr, sync::Arc};

use anyhow::anyhow;
use futures_util::FutureExt;
use http::{HeaderName, HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{io::AsyncReadExt, sync::Semaphore};
use tokio_io_timeout::TimeoutWriter;
use weft_actors::Homeserver;
use weft_runtime::{Listener, Side};

use super::{
    checkpoint,
    leader::Leading,
    line,
    link::{CUT, HANDSHAKE, LONGEST_REST, MAX_MESSAGE_BYTES, ORIGIN, Purpose, Question, UNTAKEN},
    member::{PATIENTLY, POLL},
    node::{Node, Role},
    rates, reads,
};
use crate::http::{Body, Exposure, Router, Unread, full};

/// Connections that have not yet proved that they know the secret.
const MAX_STRANGERS: usize = 4096;

pub async fn serve(node: Arc<Node>, listener: Box<dyn Listener>, router: &'static Router) {
    let (rt, strangers) = (&node.member.rt, Arc::new(Semaphore::new(MAX_STRANGERS)));
    loop {
        let Ok(incoming) = listener.accept().await else {
            rt.clock.sleep(POLL).await;
            continue;
        };
        let (Ok(stranger), node) = (strangers.clone().try_acquire_owned(), node.clone()) else { continue };
        rt.tasks.spawn(async move {
            let (rt, secret) = (&node.member.rt, &node.member.settings.secret);
            let sealed = async {
                let mut stream = rt.network.seal(incoming.stream.await?.0, Side::Accepted, secret).await?;
                stream.read_u8().await.map(|purpose| (stream, purpose))
            };
            let Ok(Ok((stream, purpose))) = rt.clock.timeout(HANDSHAKE, sealed).await else {
                return tracing::debug!(peer = %incoming.peer, "a connection did not prove that it is a node's");
            };
            drop(stranger);
            // The other node reads an answer as fast as its client does, or as its disk takes a checkpoint.
            let mut stream = TimeoutWriter::new(stream);
            stream.set_timeout(Some(2 * node.member.config.limits.get().patience() + 3 * PATIENTLY));
            let stream = Box::pin(stream);
            if purpose == Purpose::Line as u8 {
                return line::serve(&node, stream)
                    .await
                    .unwrap_or_else(|error| tracing::debug!("a line ends: {error:#}"));
            }
            if purpose != Purpose::Http as u8 {
                return tracing::debug!(peer = %incoming.peer, "a node speaks in a way that this one does not know");
            }
            let mut builder = http1::Builder::new();
            builder.auto_date_header(false).timer(TokioTimer::new()).header_read_timeout(2 * LONGEST_REST);
            let service = service_fn(|request| answer(&node, router, request).map(Ok::<_, Infallible>).boxed());
            drop(builder.serve_connection(TokioIo::new(stream), service).await);
        });
    }
}

fn bare(status: StatusCode, mark: Option<HeaderName>) -> Response<Body> {
    let mut response = Response::new(full(""));
    *response.status_mut() = status;
    response.headers_mut().extend(mark.map(|name| (name, HeaderValue::from_static("1"))));
    response
}

fn origin(header: &HeaderValue) -> Option<(IpAddr, Exposure)> {
    let (peer, apis) = header.to_str().ok()?.split_once(' ')?;
    Some((peer.parse().ok()?, Exposure::from_bits(apis.parse().ok()?)))
}

async fn answer(node: &Node, router: &'static Router, mut request: Request<Incoming>) -> Response<Body> {
    node.note_visit();
    let untaken = || bare(StatusCode::MISDIRECTED_REQUEST, Some(UNTAKEN));
    let origin = request.headers_mut().remove(ORIGIN).as_ref().map(origin);
    let leading = match (node.role(), origin) {
        (Role::Leader(leading), _) if !leading.term.left().is_zero() => leading,
        (Role::Follower(following), Some(Some((peer, exposure)))) => {
            let (head, body) = request.into_parts();
            let here = |gate| router.answer(gate, exposure, peer, Request::from_parts(head.clone(), Unread::new(body)));
            let answer = if reads::holder(&head).is_some() { following.serve(&head, here).await } else { None };
            return answer.unwrap_or_else(untaken);
        }
        _ => return untaken(),
    };
    let answer = async {
        match origin {
            Some(Some((peer, exposure))) => {
                router.answer(leading.gate.clone(), exposure, peer, request.map(Unread::new)).await
            }
            Some(None) => bare(StatusCode::BAD_REQUEST, None),
            None => reply(node, &leading, request.into_body()).await.unwrap_or_else(|error| {
                tracing::debug!("can't answer a follower: {error:#}");
                bare(StatusCode::SERVICE_UNAVAILABLE, None)
            }),
        }
    };
    leading.term.run(answer).await.unwrap_or_else(|| bare(StatusCode::SERVICE_UNAVAILABLE, Some(CUT)))
}

async fn reply(node: &Node, leading: &Leading, body: Incoming) -> anyhow::Result<Response<Body>> {
    let body = Limited::new(body, MAX_MESSAGE_BYTES).collect().await.map_err(|error| anyhow!(error))?;
    let (epoch, question): (u64, Question) = serde_json::from_slice(&body.to_bytes())?;
    if epoch != leading.epoch {
        return Ok(bare(StatusCode::MISDIRECTED_REQUEST, Some(UNTAKEN)));
    }
    let hs = &leading.gate.hs;
    match question {
        Question::Errand(errand) => {
            Homeserver::run_errand(hs, errand).await.inspect_err(|error| hs.metrics.note(error))?;
        }
        Question::Spent(spent) => {
            return Ok(Response::new(full(serde_json::to_vec(&rates::add(&leading.gate, spent))?)));
        }
        Question::Checkpoint => return Ok(Response::new(checkpoint::body(&node.member.rt))),
    }
    Ok(Response::new(full(serde_json::to_vec(&leading.place(&node.member).await?)?)))
}

//! Where a client's request goes: to this node's homeserver, or on to another node. During a change of leader it waits.

use std::{
    io,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use anyhow::anyhow;
use bytes::Bytes;
use futures_util::future::{Either, select};
use http::{HeaderMap, Method, Request, Response, StatusCode, Uri, Version, header, request::Parts};
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use ruma::api::error::ErrorCode;
use tokio::sync::watch;
use weft_runtime::Runtime;
use weft_store::{
    Error,
    config::Config,
    limits::{Held, overloaded},
};

use super::{
    follower::Following,
    link::{Link, Miss, ORIGIN},
    member::POLL,
    node::{Node, Role},
    reads::{self, is_served_by_followers},
    status,
};
use crate::http::{Body, Door, Exposure, Gate, Router, Unread, allow_cross_origin, drop_body, failure, full, seat};

/// How long a request waits for a leader.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// A body of up to this size is read before it is passed on, so that it can be passed to the next leader.
const KEPT_BYTES: u64 = 16 << 10;

enum Payload {
    Kept(Bytes),
    /// It can be read once.
    Stream(Unread),
}

struct Visit<'a> {
    node: &'a Node,
    router: &'static Router,
    exposure: Exposure,
    peer: IpAddr,
    head: Parts,
    payload: Payload,
}

struct Counted<'a>(&'a AtomicUsize);

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::SeqCst);
    }
}

fn unavailable(message: &str) -> Error {
    Error::refuse(StatusCode::SERVICE_UNAVAILABLE, ErrorCode::Unknown, message).with("retry_after_ms", 1000)
}

fn ended() -> Miss {
    Miss::Cut(anyhow!("the term has ended"))
}

/// These are about one connection.
fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in [header::CONNECTION, header::EXPECT, header::TE, header::TRANSFER_ENCODING, header::UPGRADE] {
        headers.remove(name);
    }
}

impl Door for Node {
    fn site(&self) -> (&Runtime, &Config) {
        (&self.member.rt, &self.member.config)
    }

    fn closing(&self) -> &watch::Sender<bool> {
        &self.stopping
    }

    fn admit_connection(&self, peer: IpAddr) -> Option<Held> {
        let seat = seat(&self.connections, &self.member.config, peer);
        if seat.is_none() {
            self.role().gate().map(|gate| gate.hs.metrics.refused_connections.inc());
        }
        seat
    }

    async fn answer(
        self: Arc<Self>,
        router: &'static Router,
        exposure: Exposure,
        peer: IpAddr,
        request: Request<Incoming>,
    ) -> Response<Body> {
        let (head, body) = request.into_parts();
        if !status::is_monitoring(router, peer, &head) {
            self.note_visit();
        }
        let (is_head, body) = (head.method == Method::HEAD, Unread::new(body));
        let outcome = if let Some(status) = status::answer(&self, router, &head).await {
            status
        } else if *self.stopping.borrow() {
            Err(overloaded())
        } else {
            let _counted = (!head.method.is_safe() && !is_served_by_followers(&head)).then(|| {
                self.writes.fetch_add(1, Ordering::SeqCst);
                Counted(&self.writes)
            });
            let payload =
                if body.is_end_stream() { Payload::Kept(Bytes::new()) } else { Payload::Stream(body.clone()) };
            match (Visit { node: &self, router, exposure, peer, head, payload }).answer().await {
                Ok(response) => return response,
                Err(error) => Err(error),
            }
        };
        body.discard(&self.member.rt, &self.member.config);
        let mut response = outcome.unwrap_or_else(failure);
        allow_cross_origin(&mut response);
        if is_head {
            drop_body(&mut response);
        }
        response
    }
}

impl Visit<'_> {
    async fn answer(mut self) -> weft_store::Result<Response<Body>> {
        let (member, mut roles, mut since) = (&self.node.member, self.node.role.subscribe(), None);
        let clock = &member.rt.clock;
        if let Some(response) = Box::pin(self.pass_to_holder()).await? {
            return Ok(response);
        }
        loop {
            let role = roles.borrow_and_update().clone();
            let outcome = match role {
                Role::Seeking(began) => {
                    since = Some(since.unwrap_or(began).min(began));
                    None
                }
                Role::Leader(leading) if leading.term.left().is_zero() => None,
                Role::Leader(leading) => {
                    Some(leading.term.run(self.here(leading.gate.clone())).await.ok_or_else(ended))
                }
                Role::Follower(following) => {
                    self.keep_small_body().await?;
                    let is_over = following.term.left().is_zero();
                    following.term.run(self.as_follower(&following)).await.or_else(|| (!is_over).then(|| Err(ended())))
                }
            };
            match (outcome, &self.payload) {
                (Some(Ok(response)), _) => return Ok(response),
                (None | Some(Err(Miss::Unsent(_))), _) | (Some(Err(Miss::Untaken(_))), Payload::Kept(_)) => {}
                (Some(Err(_)), Payload::Kept(_)) if is_served_by_followers(&self.head) => {}
                (Some(Err(_)), _) => {
                    return Err(unavailable("The server's leader went away. The request may have taken effect."));
                }
            }
            if clock.uptime() > *since.get_or_insert(clock.uptime()) + PATIENCE {
                return Err(unavailable("The server has no leader just now, or can't reach its database."));
            }
            drop(clock.timeout(POLL, roles.changed()).await);
        }
    }

    /// `None` unless another node remembers the connection of this sliding sync, and answers it.
    async fn pass_to_holder(&mut self) -> weft_store::Result<Option<Response<Body>>> {
        let (peers, Some(tag)) = (&self.node.peers, reads::holder(&self.head).map(str::to_owned)) else {
            return Ok(None);
        };
        self.keep_small_body().await?;
        let Some(link) = peers.link(&tag).filter(|_| matches!(self.payload, Payload::Kept(_))) else { return Ok(None) };
        let passed = self.node.member.rt.clock.timeout(reads::wait(&self.head) + PATIENCE, self.pass_on(&link));
        Ok(match select(pin!(passed), pin!(peers.gone(&tag))).await {
            Either::Left((Ok(answer), _)) => answer.ok(),
            Either::Left((Err(_), _)) => {
                // That node may be well, and out of this one's reach alone.
                link.close_idle();
                None
            }
            Either::Right(_) => None,
        })
    }

    async fn keep_small_body(&mut self) -> weft_store::Result<()> {
        let (rt, config) = self.node.site();
        if let Payload::Stream(body) = &self.payload
            && body.size_hint().exact().is_some_and(|length| length <= KEPT_BYTES)
        {
            let slow =
                |_| Error::refuse(StatusCode::REQUEST_TIMEOUT, ErrorCode::Unknown, "The body took too long to arrive.");
            let body = rt.clock.timeout(config.limits.get().patience(), body.clone().collect()).await.map_err(slow)?;
            self.payload =
                Payload::Kept(body.map_err(|error| Error::bad_request(ErrorCode::Unknown, error))?.to_bytes());
        }
        Ok(())
    }

    async fn here(&self, gate: Arc<Gate>) -> Response<Body> {
        let body = match &self.payload {
            Payload::Kept(body) => Unread::kept(body.clone()),
            Payload::Stream(body) => body.clone(),
        };
        self.router.answer(gate, self.exposure, self.peer, Request::from_parts(self.head.clone(), body)).await
    }

    async fn as_follower(&self, following: &Following) -> Result<Response<Body>, Miss> {
        if matches!(self.payload, Payload::Kept(_))
            && let Some(response) = following.serve(&self.head, |gate| self.here(gate)).await
        {
            return Ok(response);
        }
        self.pass_on(&following.link).await
    }

    async fn pass_on(&self, link: &Link) -> Result<Response<Body>, Miss> {
        let body = match &self.payload {
            Payload::Kept(body) => full(body.clone()),
            Payload::Stream(body) => body.clone().map_err(io::Error::other).boxed_unsync(),
        };
        let mut request = Request::from_parts(self.head.clone(), body);
        let origin = format!("{} {}", self.peer, self.exposure.bits_for(&request));
        drop_hop_headers(request.headers_mut());
        request.headers_mut().insert(ORIGIN, origin.try_into().map_err(|error| Miss::Unsent(anyhow!("{error}")))?);
        *request.uri_mut() = self.head.uri.path_and_query().cloned().map(Uri::from).unwrap_or_default();
        *request.version_mut() = Version::HTTP_11;
        let mut response = link.send(request).await?;
        drop_hop_headers(response.headers_mut());
        Ok(response.map(|body| body.map_err(io::Error::other).boxed_unsync()))
    }
}

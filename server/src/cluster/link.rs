//! A node's requests to another, mostly its leader: HTTP/1.1, on connections that the cluster's secret seals.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use http::{HeaderName, Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::{
    body::Incoming,
    client::conn::http1::{self, SendRequest},
};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::{io::AsyncWriteExt, sync::Semaphore};
use weft_runtime::{Place, Side, Stream};
use weft_store::cluster::Errand;

use super::{member::Member, rates::Amounts};
use crate::http::{Body, full};

/// On a client's request that is passed on: the address that it came from, and the APIs that it may reach.
pub const ORIGIN: HeaderName = HeaderName::from_static("weft-origin");
/// On an answer: the node does not lead, and has changed nothing.
pub const UNTAKEN: HeaderName = HeaderName::from_static("weft-untaken");
/// On an answer: the term ended while the request was under way.
pub const CUT: HeaderName = HeaderName::from_static("weft-cut");

pub const HANDSHAKE: Duration = Duration::from_secs(3);
/// A connection is not used again after this long a rest. Its other end waits longer.
pub const LONGEST_REST: Duration = Duration::from_secs(60);
/// How many connections are made at a time. With thousands at once, all would time out and be made again.
const MAX_DIALS: usize = 16;
const MAX_IDLE: usize = 256;
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// The first byte on a sealed connection.
pub enum Purpose {
    Http,
    /// See `line.rs`.
    Line,
}

/// What a follower asks for itself.
#[derive(Serialize, Deserialize)]
pub enum Question {
    /// It is answered with the leader's [`Place`].
    Errand(Errand),
    Checkpoint,
    Spent(Amounts),
}

impl Question {
    /// Of these a follower has only a few under way, so they need not queue behind its clients' requests.
    fn is_urgent(&self) -> bool {
        match self {
            Self::Errand(errand) => matches!(errand, Errand::StillSyncing(_) | Errand::Seen(_)),
            Self::Checkpoint | Self::Spent(_) => true,
        }
    }
}

/// Why a request has no answer.
pub enum Miss {
    /// It has not left this node, and its body is unread.
    Unsent(anyhow::Error),
    /// It reached a node that does not lead.
    Untaken(anyhow::Error),
    /// It may have taken effect.
    Cut(anyhow::Error),
}

type Idle = Mutex<Vec<(Duration, SendRequest<Body>)>>;

pub struct Link {
    member: Arc<Member>,
    pub address: SocketAddr,
    pub epoch: u64,
    idle: Arc<Idle>,
    dials: Semaphore,
}

impl Link {
    pub fn new(member: &Arc<Member>, address: SocketAddr, epoch: u64) -> Self {
        Self { member: member.clone(), address, epoch, idle: Arc::default(), dials: Semaphore::new(MAX_DIALS) }
    }

    pub async fn dial(&self, purpose: Purpose) -> anyhow::Result<Stream> {
        let Member { rt, settings, .. } = &*self.member;
        let connect = async {
            let stream = rt.network.dial(self.address, None).await?;
            let stream = rt.network.seal(stream, Side::Dialled, &settings.secret).await;
            let mut stream = stream.context("does it have the same cluster.secret?")?;
            stream.write_u8(purpose as u8).await?;
            Ok(stream)
        };
        rt.clock.timeout(HANDSHAKE, connect).await?
    }

    /// One that `is_urgent` does not wait for its turn to dial.
    async fn connection(&self, is_urgent: bool) -> anyhow::Result<SendRequest<Body>> {
        let rt = &self.member.rt;
        let is_fit = |(since, sender): &(Duration, SendRequest<Body>)| {
            sender.is_ready() && rt.clock.uptime() < *since + LONGEST_REST
        };
        let idle = || std::iter::from_fn(|| self.idle.lock().pop()).find(is_fit).map(|(_, sender)| sender);
        if let Some(sender) = idle() {
            return Ok(sender);
        }
        let _turn = if is_urgent { None } else { Some(rt.clock.timeout(HANDSHAKE, self.dials.acquire()).await??) };
        if let Some(sender) = idle() {
            return Ok(sender);
        }
        let (sender, driver) = http1::handshake(TokioIo::new(self.dial(Purpose::Http).await?)).await?;
        rt.tasks.spawn(async { drop(driver.await) });
        Ok(sender)
    }

    pub fn close_idle(&self) {
        self.idle.lock().clear();
    }

    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Miss> {
        self.send_as(request, false).await
    }

    async fn send_as(&self, request: Request<Body>, is_urgent: bool) -> Result<Response<Incoming>, Miss> {
        let unreachable = |error: anyhow::Error| error.context(format!("can't reach the leader at {}", self.address));
        let mut sender = self.connection(is_urgent).await.map_err(|error| Miss::Unsent(unreachable(error)))?;
        let response = sender.try_send_request(request).await.map_err(|mut error| {
            let miss = if error.take_message().is_some() { Miss::Unsent } else { Miss::Cut };
            miss(unreachable(error.into_error().into()))
        })?;
        let (idle, clock) = (Arc::downgrade(&self.idle), self.member.rt.clock.clone());
        self.member.rt.tasks.spawn(async move {
            if let (Ok(()), Some(idle)) = (sender.ready().await, idle.upgrade())
                && idle.lock().len() < MAX_IDLE
            {
                idle.lock().push((clock.uptime(), sender));
            }
        });
        let deposed = || anyhow!("{} has the lease, and does not serve", self.address);
        match [UNTAKEN, CUT].map(|name| response.headers().contains_key(name)) {
            [true, _] => Err(Miss::Untaken(deposed())),
            [_, true] => Err(Miss::Cut(deposed())),
            _ => Ok(response),
        }
    }

    /// The body of the answer.
    pub async fn ask(&self, question: &Question) -> anyhow::Result<Incoming> {
        let request = Request::post("/").body(full(serde_json::to_vec(&(self.epoch, question))?))?;
        let response = self
            .send_as(request, question.is_urgent())
            .await
            .map_err(|(Miss::Unsent(error) | Miss::Untaken(error) | Miss::Cut(error))| error)?;
        ensure!(response.status().is_success(), "the leader answered {}", response.status());
        Ok(response.into_body())
    }

    pub async fn place(&self, question: &Question, limit: Duration) -> anyhow::Result<Place> {
        self.call(question, limit).await
    }

    pub async fn call<T: DeserializeOwned>(&self, question: &Question, limit: Duration) -> anyhow::Result<T> {
        let answer = async {
            let body = Limited::new(self.ask(question).await?, MAX_MESSAGE_BYTES).collect().await;
            Ok(serde_json::from_slice(&body.map_err(|error| anyhow!(error))?.to_bytes())?)
        };
        let silent = || format!("the leader at {} does not answer", self.address);
        self.member.rt.clock.timeout(limit, answer).await.with_context(silent)?
    }
}

//! Faults of single connections: a reset, a request cut short or ignored, and a reply lost after the work was done.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll, ready},
    time::Duration,
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use turmoil::net::TcpStream;
use weft_services::hub::SUBMIT_PATH;

use crate::{Checker, Journal, cluster::OUTSIDE, journal::now};

/// Nobody listens here, so a server finds that a name is not delegated. It must remember that for this long.
const WELL_KNOWN_PORT: u16 = 443;
const SHORTEST_MEMORY: Duration = Duration::from_secs(30);
/// However many unknown keys are cited in a server's name, it is left alone for this long once it has given its keys.
const KEY_REST: Duration = Duration::from_secs(2);

/// Requests between servers that show a rare path being taken.
const TELLING: [(&str, &str); 5] = [
    ("POST /_matrix/key/v2/query", "notary_asked"),
    ("POST /_matrix/federation/v1/get_missing_events/", "missing_events_fetched"),
    ("GET /_matrix/federation/v1/state_ids/", "gap_state_fetched"),
    ("GET /_matrix/federation/v1/state/", "whole_state_fetched"),
    ("GET /_matrix/federation/v1/backfill/", "backfill"),
];

/// A class of requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Traffic {
    /// All that servers ask of each other, the next three too.
    Federation,
    Keys,
    /// `/send_join`.
    Join,
    /// `/state` and `/state_ids`.
    State,
    Sync,
    /// Clients' requests other than syncs and `GET`s.
    Writes,
}

impl Traffic {
    /// The class of the request that `line` begins, if it begins one.
    fn of(line: &str) -> Option<Self> {
        let (method, path) = line.split_once(" /_matrix/").filter(|(method, _)| method.len() <= "DELETE".len())?;
        if path.starts_with("key/") {
            Some(Self::Keys)
        } else if path.starts_with("federation/v2/send_join/") {
            Some(Self::Join)
        } else if path.starts_with("federation/v1/state") {
            Some(Self::State)
        } else if !path.starts_with("client/") {
            Some(Self::Federation)
        } else if path.split(['?', ' ']).next().is_some_and(|path| path.ends_with("/sync")) {
            Some(Self::Sync)
        } else {
            (method != "GET").then_some(Self::Writes)
        }
    }

    fn covers(self, other: Self) -> bool {
        self == other || self == Self::Federation && matches!(other, Self::Keys | Self::Join | Self::State)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trap {
    CutRequest,
    LoseReply,
    Ignore,
}

/// Requests that a host takes and never answers.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ignored {
    /// All that are to it as a hub.
    Submissions,
    /// One server's submissions and transactions.
    EventsOf(IpAddr),
    /// All that other servers make.
    Servers,
}

/// One host's end of all its connections.
pub struct Socket {
    journal: Journal,
    traps: Mutex<BTreeMap<(Traffic, Trap), u32>>,
    ignored: Mutex<BTreeSet<Ignored>>,
    dialled: Mutex<Vec<(IpAddr, Weak<Line>)>>,
    /// When each address last refused a connection, in this life of the host.
    refusals: Mutex<BTreeMap<SocketAddr, Duration>>,
    /// When each server last answered a request for its keys, likewise.
    key_answers: Mutex<BTreeMap<SocketAddr, Duration>>,
}

#[derive(Default)]
struct Line {
    reset: AtomicBool,
    reader: AtomicWaker,
}

impl Socket {
    pub(super) fn new(journal: Journal) -> Arc<Self> {
        let (traps, ignored, dialled, refusals, key_answers) = Default::default();
        Arc::new(Self { journal, traps, ignored, dialled, refusals, key_answers })
    }

    pub(crate) fn begin_life(&self) {
        self.refusals.lock().clear();
        self.key_answers.lock().clear();
    }

    pub(super) fn note_refusal(&self, address: SocketAddr) {
        let last = self.refusals.lock().insert(address, now());
        if let Some(last) = last.filter(|last| address.port() == WELL_KNOWN_PORT && now() < *last + SHORTEST_MEMORY) {
            let name = turmoil::reverse_lookup(address.ip()).unwrap_or_default();
            let message = format!("a server looks up where {name} listens {:?} after it last did", now() - last);
            self.journal.violation(Checker::Thrift.says(message));
        }
    }

    fn note_key_request(&self, owner: SocketAddr) {
        if let Some(last) = self.key_answers.lock().get(&owner).filter(|last| now() < **last + KEY_REST) {
            let name = turmoil::reverse_lookup(owner.ip()).unwrap_or_default();
            let message = format!("a server asks {name} for its keys {:?} after it was given them", now() - *last);
            self.journal.violation(Checker::Thrift.says(message));
        }
    }

    pub fn last_refusal(&self, address: SocketAddr) -> Option<Duration> {
        self.refusals.lock().get(&address).copied()
    }

    /// Breaks the connections of the next `count` requests to this host when half of each has arrived.
    pub fn cut_requests(&self, traffic: Traffic, count: u32) {
        self.traps.lock().insert((traffic, Trap::CutRequest), count);
    }

    /// Lets this host handle the next `count` requests, and breaks each connection in place of the reply.
    pub fn lose_replies(&self, traffic: Traffic, count: u32) {
        self.traps.lock().insert((traffic, Trap::LoseReply), count);
    }

    pub fn ignore(&self, requests: Ignored, on: bool) {
        let mut ignored = self.ignored.lock();
        if on {
            ignored.insert(requests)
        } else {
            ignored.remove(&requests)
        };
    }

    pub fn mend(&self) {
        self.ignored.lock().clear();
        self.traps.lock().clear();
    }

    /// Resets the connections that this host made to `peer`.
    pub fn reset(&self, peer: IpAddr) {
        for line in self.dialled.lock().iter().filter(|(to, _)| *to == peer).filter_map(|(_, line)| line.upgrade()) {
            line.reset.store(true, Ordering::Relaxed);
            line.reader.wake();
        }
    }

    pub(super) fn dialled(self: &Arc<Self>, stream: TcpStream, peer: IpAddr) -> Wire {
        let line = Arc::default();
        let mut dialled = self.dialled.lock();
        dialled.retain(|(_, line)| line.strong_count() > 0);
        dialled.push((peer, Arc::downgrade(&line)));
        let is_server = stream.local_addr().is_ok_and(|own| own.ip() != turmoil::lookup(OUTSIDE));
        let asking = stream.peer_addr().ok().filter(|_| is_server).map(|peer| (self.clone(), peer));
        Wire { stream, line, serving: None, asking, awaits_keys: false, loses_reply: false, deaf: false }
    }

    pub(super) fn accepted(self: &Arc<Self>, stream: TcpStream, peer: IpAddr) -> Wire {
        let serving = Some((self.clone(), (peer != turmoil::lookup(OUTSIDE)).then_some(peer)));
        Wire {
            stream,
            line: Arc::default(),
            serving,
            asking: None,
            awaits_keys: false,
            loses_reply: false,
            deaf: false,
        }
    }

    /// Looks at bytes that arrived, and springs a trap if they begin a request that one is set for.
    fn spring(&self, arrived: &[u8], server: Option<IpAddr>) -> Option<Trap> {
        let line = String::from_utf8_lossy(&arrived[..arrived.len().min(80)]);
        let traffic = Traffic::of(&line)?;
        if let Some((_, mark)) = TELLING.iter().find(|(start, _)| server.is_some() && line.starts_with(start)) {
            self.journal.mark(mark, 1);
        }
        if traffic == Traffic::Join
            && let Some(path) = String::from_utf8_lossy(arrived).split([' ', '?']).nth(1)
            && let Some((_, event)) = path.rsplit_once('/')
        {
            self.journal.note_handshake(percent_decode_str(event).decode_utf8_lossy().into_owned());
        }
        let submits = line.contains(SUBMIT_PATH);
        let stall = submits.then_some((Ignored::Submissions, "hub_stall"));
        let censor =
            server.filter(|_| submits || line.contains("/v1/send/")).map(|of| (Ignored::EventsOf(of), "hub_censor"));
        let hush = server.map(|_| (Ignored::Servers, "hush"));
        if let Some((_, mark)) =
            [stall, censor, hush].into_iter().flatten().find(|(kind, _)| self.ignored.lock().contains(kind))
        {
            self.journal.mark(mark, 1);
            return Some(Trap::Ignore);
        }
        let mut traps = self.traps.lock();
        let ((_, trap), left) = traps.iter_mut().find(|((of, _), left)| of.covers(traffic) && **left > 0)?;
        *left -= 1;
        self.journal.mark(if *trap == Trap::CutRequest { "cut_request" } else { "lost_reply" }, 1);
        Some(*trap)
    }
}

pub(super) struct Wire {
    stream: TcpStream,
    line: Arc<Line>,
    /// On the accepting side: its socket, and the other side if that is a server.
    serving: Option<(Arc<Socket>, Option<IpAddr>)>,
    /// On the side of a server that dialled: its socket, and the other side.
    asking: Option<(Arc<Socket>, SocketAddr)>,
    awaits_keys: bool,
    loses_reply: bool,
    deaf: bool,
}

impl Wire {
    fn intact(&self) -> io::Result<()> {
        if self.line.reset.load(Ordering::Relaxed) { Err(io::ErrorKind::ConnectionReset.into()) } else { Ok(()) }
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.intact()?;
        self.line.reader.register(cx.waker());
        if self.deaf {
            return Poll::Pending;
        }
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        let arrived = &buffer.filled()[start..];
        if !arrived.is_empty()
            && std::mem::take(&mut self.awaits_keys)
            && let Some((socket, owner)) = &self.asking
        {
            socket.key_answers.lock().insert(*owner, now());
        }
        match self.serving.as_ref().and_then(|(socket, server)| socket.spring(arrived, *server)) {
            Some(Trap::CutRequest) => {
                buffer.set_filled(start + arrived.len() / 2);
                self.line.reset.store(true, Ordering::Relaxed);
            }
            Some(Trap::LoseReply) => self.loses_reply = true,
            Some(Trap::Ignore) => {
                buffer.set_filled(start);
                self.deaf = true;
                return Poll::Pending;
            }
            None => {}
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.line.reset.fetch_or(self.loses_reply, Ordering::Relaxed);
        self.intact()?;
        if let Some((socket, owner)) = self.asking.as_ref().filter(|_| bytes.starts_with(b"GET /_matrix/key/v2/server"))
        {
            socket.note_key_request(*owner);
            self.awaits_keys = true;
        }
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}

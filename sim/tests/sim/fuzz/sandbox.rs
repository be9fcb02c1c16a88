//! A runtime that is all in memory and starts in microseconds, so that every input gets a server of its own.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex},
    sync::mpsc,
    time::Instant,
};
use weft_runtime::{
    Batch, BlobName, Blobs, Chunks, Clock, Direction, Entropy, Incoming, Job, Listener, Network, Op, Protocol, Runtime,
    Snapshot, SrvRecord, Store, StoreError, Stream, Tasks, TlsFiles, Visitor,
};

pub const NOW_MS: u64 = 1_700_000_000_000;
const NOWHERE: ([u8; 4], u16) = ([127, 0, 0, 1], 1);

#[derive(Clone, Default)]
pub struct Rows(pub imbl::OrdMap<Bytes, Bytes>);

impl Snapshot for Rows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.0.get(key).map(|value| value.to_vec()))
    }

    fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        let mut rows = self.0.range(Bytes::copy_from_slice(start)..Bytes::copy_from_slice(end.max(start)));
        let mut next = || if direction == Direction::Forward { rows.next() } else { rows.next_back() };
        while next().is_some_and(|(key, value)| visit(key, value)) {}
        Ok(())
    }
}

pub struct Sandbox {
    pub rows: Mutex<Rows>,
    /// The one other server publishes these keys, and knows nothing else.
    peer_keys: String,
    entropy: Mutex<ChaCha8Rng>,
    started: Instant,
    door: Mutex<Option<mpsc::UnboundedSender<DuplexStream>>>,
}

impl Sandbox {
    /// Must be called on a paused executor, within a local set.
    pub fn new(rows: Rows, peer_keys: String) -> Arc<Self> {
        let entropy = Mutex::new(ChaCha8Rng::seed_from_u64(rows.0.len() as u64));
        Arc::new(Self { rows: Mutex::new(rows), peer_keys, entropy, started: Instant::now(), door: Mutex::default() })
    }

    pub fn runtime(self: &Arc<Self>) -> Runtime {
        let this = || self.clone();
        Runtime { blobs: this(), clock: this(), entropy: this(), network: this(), store: this(), tasks: this() }
    }

    /// Sends the server a request that closes its connection, and gives all that comes back.
    pub async fn exchange(&self, request: &[u8]) -> Vec<u8> {
        let (mut ours, theirs) = duplex(1 << 22);
        self.door.lock().as_ref().unwrap().send(theirs).unwrap();
        ours.write_all(request).await.unwrap();
        let mut answer = Vec::new();
        ours.read_to_end(&mut answer).await.unwrap();
        answer
    }
}

#[async_trait]
impl Store for Sandbox {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        Arc::new(self.rows.lock().clone())
    }

    async fn write(&self, batch: Batch) -> Result<(), StoreError> {
        let rows = &mut self.rows.lock().0;
        for op in batch {
            match op {
                Op::Put(key, value) => drop(rows.insert(key, value)),
                Op::Delete(key) => drop(rows.remove(&key)),
                Op::DeleteRange(start, end) => rows.clone().range(start..end).for_each(|row| drop(rows.remove(row.0))),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Blobs for Sandbox {
    async fn write(&self, _: BlobName, _: Chunks<'_>) -> io::Result<u64> {
        Err(io::ErrorKind::StorageFull.into())
    }

    async fn read(&self, _: BlobName, _: u64) -> io::Result<Option<Chunks<'static>>> {
        Ok(None)
    }

    async fn delete(&self, _: BlobName) -> io::Result<()> {
        Ok(())
    }
}

#[async_trait]
impl Clock for Sandbox {
    fn now_ms(&self) -> u64 {
        NOW_MS + self.uptime().as_millis() as u64
    }

    fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration).await;
    }
}

impl Entropy for Sandbox {
    fn fill(&self, buffer: &mut [u8]) {
        self.entropy.lock().fill_bytes(buffer);
    }
}

impl Tasks for Sandbox {
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        tokio::task::spawn_local(task);
    }

    fn place(&self, start: Job) {
        self.spawn_boxed(Box::pin(async move { start() }));
    }

    fn offload(&self, job: Job) {
        self.place(job);
    }
}

struct Door(tokio::sync::Mutex<mpsc::UnboundedReceiver<DuplexStream>>);

#[async_trait]
impl Listener for Door {
    fn address(&self) -> io::Result<SocketAddr> {
        Ok(NOWHERE.into())
    }

    async fn accept(&self) -> io::Result<Incoming> {
        let stream: Stream = Box::new(self.0.lock().await.recv().await.unwrap());
        Ok(Incoming { peer: NOWHERE.into(), stream: Box::pin(async { Ok((stream, Protocol::Http1)) }) })
    }
}

#[async_trait]
impl Network for Sandbox {
    async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Ok(vec![NOWHERE.0.into()])
    }

    async fn resolve_srv(&self, _: &str) -> io::Result<Vec<SrvRecord>> {
        Ok(Vec::new())
    }

    async fn dial(&self, _: SocketAddr, _: Option<&str>) -> io::Result<Stream> {
        let ((mut ours, theirs), keys) = (duplex(1 << 22), self.peer_keys.clone());
        self.spawn_boxed(Box::pin(async move {
            let mut start = [0; 16];
            let wants_keys = ours.read_exact(&mut start).await.is_ok() && start == *b"GET /_matrix/key";
            let (status, body) = if wants_keys { (200, &*keys) } else { (404, r#"{"errcode":"M_NOT_FOUND"}"#) };
            let length = body.len();
            let answer = format!("HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}");
            drop(ours.write_all(answer.as_bytes()).await);
            drop(ours.read_to_end(&mut Vec::new()).await);
        }));
        Ok(Box::new(theirs))
    }

    async fn secure(&self, stream: Stream, _: &str) -> io::Result<Stream> {
        Ok(stream)
    }

    async fn listen(&self, _: SocketAddr, _: Option<&TlsFiles>) -> io::Result<Box<dyn Listener>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *self.door.lock() = Some(sender);
        Ok(Box::new(Door(receiver.into())))
    }
}

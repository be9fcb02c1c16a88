//! Group commit: every batch that waits goes into the next synced write.

use std::{
    collections::BTreeSet,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use prometheus_client::metrics::counter::Counter;
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};
use weft_runtime::{Batch, Decoded, Decoder, Direction, Op, Snapshot, Store, StoreError, Visitor};

use super::{
    cache::{Cached, RowCache},
    key::Position,
    notice::Notice,
    subscription::Subscription,
    txn::{Pending, Txn},
};
use crate::{
    error::{Error, Result},
    metrics::Metrics,
};

/// Holds the position of the last durable batch.
const POSITION_KEY: &[u8] = b"\0position";

pub fn position_of(read: &dyn Snapshot) -> Result<Position> {
    let stored = read.get(POSITION_KEY)?.map_or(Ok([0; 8]), <[u8; 8]>::try_from);
    let position = stored.ok().map(u64::from_be_bytes).filter(|position| *position < 1 << 62);
    position.map(Position).ok_or_else(|| Error::invariant("the position is damaged"))
}

pub(super) fn position_op(position: Position) -> Op {
    Op::Put(Bytes::from_static(POSITION_KEY), Bytes::copy_from_slice(&position.0.to_be_bytes()))
}

/// The store as it was at one position.
#[derive(Clone)]
pub struct Reader {
    pub position: Position,
    snapshot: Arc<dyn Snapshot>,
}

impl Reader {
    /// A turn over this snapshot whose writes go nowhere.
    pub fn scratch(&self) -> Txn {
        Txn::new(self.snapshot.clone(), Pending::new())
    }
}

impl Snapshot for Reader {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.snapshot.get(key)
    }

    fn peek(&self, key: &[u8], look: &mut dyn FnMut(&[u8])) -> Result<(), StoreError> {
        self.snapshot.peek(key, look)
    }

    fn get_once(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.snapshot.get_once(key)
    }

    fn decoded(&self, key: &[u8], decoder: Decoder) -> Result<Option<Decoded>, StoreError> {
        self.snapshot.decoded(key, decoder)
    }

    fn scan(&self, start: &[u8], end: &[u8], direction: Direction, visit: Visitor<'_>) -> Result<(), StoreError> {
        self.snapshot.scan(start, end, direction, visit)
    }
}

struct Submitted {
    position: Position,
    batch: Batch,
    notices: BTreeSet<Notice>,
    failed: Arc<AtomicBool>,
    done: Done,
    /// A turn counts against its actor's mailbox until it is durable, which is what bounds the queue.
    _permit: Option<OwnedSemaphorePermit>,
}

struct Queue {
    last: Position,
    waiting: Vec<Submitted>,
}

pub struct Db {
    store: Arc<dyn Store>,
    cache: Option<Arc<RowCache>>,
    written_bytes: Counter,
    commits: Counter,
    subscriptions: Mutex<Vec<Arc<Subscription>>>,
    durable: RwLock<Reader>,
    queue: Mutex<Queue>,
    submitted: Notify,
    last_write_failed: AtomicBool,
    failures: AtomicU64,
    /// Whether the store is a copy of another node's, which takes no writes of its own.
    is_copy: AtomicBool,
}

impl Db {
    pub fn open(store: Arc<dyn Store>) -> Result<Self> {
        let snapshot = store.snapshot();
        let position = position_of(&*snapshot)?;
        Ok(Self {
            store,
            cache: None,
            written_bytes: Counter::default(),
            commits: Counter::default(),
            subscriptions: Mutex::default(),
            durable: RwLock::new(Reader { position, snapshot }),
            queue: Mutex::new(Queue { last: position, waiting: Vec::new() }),
            submitted: Notify::new(),
            last_write_failed: AtomicBool::new(false),
            failures: AtomicU64::new(0),
            is_copy: AtomicBool::new(false),
        })
    }

    /// Keeps up to `bytes` of rows in memory, hashed by `seed`, and counts what reaches the store.
    pub fn with_cache(mut self, bytes: usize, seed: u64, metrics: &Metrics) -> Self {
        self.cache = Some(Arc::new(RowCache::new(bytes, seed, metrics.store_reads.clone())));
        self.written_bytes = metrics.store_written_bytes.clone();
        self.commits = metrics.commits.clone();
        self.publish(self.reader().position);
        self
    }

    pub fn resize_cache(&self, bytes: usize) {
        self.cache.iter().for_each(|cache| cache.resize(bytes));
    }

    /// Makes what the store holds, which is everything up to `position`, the snapshot that readers get.
    fn publish(&self, position: Position) -> Reader {
        let mut snapshot = self.store.snapshot();
        if let Some(cache) = self.cache.clone() {
            snapshot = Arc::new(Cached { cache, position, store: snapshot });
        }
        let reader = Reader { position, snapshot };
        *self.durable.write() = reader.clone();
        reader
    }

    pub fn reader(&self) -> Reader {
        self.durable.read().clone()
    }

    pub fn last_write_failed(&self) -> bool {
        self.last_write_failed.load(Ordering::Relaxed)
    }

    /// Writes outside any actor: for appends, and for rows that only the caller writes.
    pub async fn write<T>(&self, decide: impl FnOnce(&mut Txn) -> Result<T>) -> Result<T> {
        let mut writer = Writer::default();
        let mut txn = writer.begin(self);
        let value = decide(&mut txn)?;
        let (done, durable) = Durable::channel();
        writer.submit(self, txn, None, done);
        durable.wait().await?;
        Ok(value)
    }

    /// Each later commit is posted to the subscription before any of its batches is acknowledged.
    pub fn subscribe(&self) -> Arc<Subscription> {
        let subscription = Arc::<Subscription>::default();
        self.subscriptions.lock().push(subscription.clone());
        subscription
    }

    /// Refuses all writes from now on. The caller runs no committer, and calls [`Self::copied`] instead.
    pub fn become_copy(&self) {
        self.is_copy.store(true, Ordering::Relaxed);
    }

    /// Publishes `batch`, which is all that the store has been given since the last call.
    pub fn copied(&self, batch: &[Op], notices: &[(Position, Notice)]) -> Result<()> {
        let position = position_of(&*self.store.snapshot())?;
        self.cache.iter().for_each(|cache| cache.note(batch, position));
        let reader = self.publish(position);
        self.commits.inc();
        self.subscriptions.lock().iter().for_each(|subscription| subscription.post(&reader, notices));
        Ok(())
    }

    /// Commits batches as they come.
    pub async fn commit_forever(&self) {
        loop {
            self.submitted.notified().await;
            let waiting = mem::take(&mut self.queue.lock().waiting);
            // Batches that were decided on top of a failed write are dropped here, which fails them too.
            let mut group: Vec<Submitted> =
                waiting.into_iter().filter(|submitted| !submitted.failed.load(Ordering::SeqCst)).collect();
            let Some(position) = group.last().map(|last| last.position) else { continue };
            let mut batch: Batch = group.iter_mut().flat_map(|submitted| mem::take(&mut submitted.batch)).collect();
            batch.push(position_op(position));

            self.written_bytes.inc_by(batch.iter().map(Op::size).sum::<usize>() as u64);
            let write = self.store.write_noted(batch.clone(), &|| note(&group));
            let outcome = write.await;
            self.cache.iter().for_each(|cache| cache.note(&batch, position));
            self.last_write_failed.store(outcome.is_err(), Ordering::Relaxed);
            if let Err(error) = &outcome {
                tracing::error!(%error, "a write failed; the requests in it are refused");
                self.failures.fetch_add(1, Ordering::SeqCst);
                group.iter().for_each(|submitted| submitted.failed.store(true, Ordering::SeqCst));
            } else {
                let reader = self.publish(position);
                let mut notices = Vec::new();
                for submitted in &mut group {
                    notices.extend(mem::take(&mut submitted.notices).into_iter().map(|one| (submitted.position, one)));
                }
                self.commits.inc();
                self.subscriptions.lock().iter().for_each(|subscription| subscription.post(&reader, &notices));
            }
            for submitted in group {
                let _ = submitted.done.send(outcome.clone());
            }
        }
    }
}

/// The notices of a commit, for other nodes. It is JSON, so that another version of Weft can't mistake one for another.
/// It is empty if there are none.
fn note(group: &[Submitted]) -> Vec<u8> {
    if group.iter().all(|one| one.notices.is_empty()) {
        return Vec::new();
    }
    let notices = group.iter().flat_map(|one| one.notices.iter().map(|notice| (one.position.0, notice)));
    serde_json::to_vec(&Vec::from_iter(notices)).unwrap_or_else(|error| error.to_string().into())
}

/// Reads what a commit passed to [`Store::write_noted`]. `None` if it has a notice that this version does not know.
pub fn noted(note: &[u8]) -> Option<Vec<(Position, Notice)>> {
    let notices: Vec<(u64, Notice)> = if note.is_empty() { Vec::new() } else { serde_json::from_slice(note).ok()? };
    Some(notices.into_iter().map(|(position, notice)| (Position(position), notice)).collect())
}

/// One actor's sequence of writes. If one of them fails, so do all that were decided after it.
#[derive(Default)]
pub struct Writer {
    pending: Pending,
    /// Nothing that is pending is from this position or before.
    durable: Position,
    failed: Arc<AtomicBool>,
}

impl Writer {
    /// Whether a write failed. The owner must then replace this writer, and forget what it remembers.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::SeqCst)
    }

    pub fn begin(&mut self, db: &Db) -> Txn {
        let reader = db.reader();
        if mem::replace(&mut self.durable, reader.position) != reader.position {
            self.pending.retain(|_, (position, _)| *position > reader.position);
        }
        let mut txn = Txn::new(reader.snapshot, mem::take(&mut self.pending));
        txn.failures = db.failures.load(Ordering::SeqCst);
        txn
    }

    /// Queues the turn's writes. A turn that wrote nothing still waits for the pending writes that it could have read.
    pub fn submit(&mut self, db: &Db, mut txn: Txn, permit: Option<OwnedSemaphorePermit>, done: Done) {
        if txn.is_empty() && txn.pending.is_empty() && !self.has_failed() {
            drop(permit);
            let _ = done.send(Ok(()));
            return;
        }
        if db.is_copy.load(Ordering::Relaxed) {
            let _ = done.send(Err(StoreError("only the leader writes".to_owned())));
            return;
        }
        let mut queue = db.queue.lock();
        queue.last.0 += 1;
        let position = queue.last;
        let (batch, notices) = txn.seal(position);
        queue.waiting.push(Submitted { position, batch, notices, failed: self.failed.clone(), done, _permit: permit });
        drop(queue);
        db.submitted.notify_one();
        self.pending = txn.pending;
    }
}

/// Tells a [`Durable`] how its batch ended.
pub type Done = oneshot::Sender<Result<(), StoreError>>;

#[must_use = "nothing may be acknowledged before it is durable"]
pub struct Durable(oneshot::Receiver<Result<(), StoreError>>);

impl Durable {
    pub fn channel() -> (Done, Self) {
        let (done, outcome) = oneshot::channel();
        (done, Self(outcome))
    }

    pub async fn wait(self) -> Result<()> {
        Ok(self.0.await.unwrap_or_else(|_| Err(StoreError("an earlier write failed".to_owned())))?)
    }
}

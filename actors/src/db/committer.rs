//! Group commit: every batch that waits goes into the next synced write.

use std::{
    collections::BTreeSet,
    mem,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, OwnedSemaphorePermit, oneshot};
use weft_runtime::{Batch, Direction, Op, Snapshot, Store, StoreError, Visitor};

use super::{Notice, Position, Txn, txn::Pending};
use crate::{Error, Result};

/// Holds the position of the last durable batch.
const POSITION_KEY: &[u8] = b"\0position";

/// The store as it was at one position.
#[derive(Clone)]
pub struct Reader {
    pub position: Position,
    snapshot: Arc<dyn Snapshot>,
}

impl Snapshot for Reader {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError> {
        self.snapshot.get(key)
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
    done: oneshot::Sender<Result<(), StoreError>>,
    /// A turn counts against its actor's mailbox until it is durable, which is what bounds the queue.
    _permit: Option<OwnedSemaphorePermit>,
}

struct Queue {
    last: Position,
    waiting: Vec<Submitted>,
}

pub struct Db {
    store: Arc<dyn Store>,
    durable: RwLock<Reader>,
    queue: Mutex<Queue>,
    submitted: Notify,
    last_write_failed: AtomicBool,
}

impl Db {
    pub fn open(store: Arc<dyn Store>) -> Result<Self> {
        let snapshot = store.snapshot();
        let stored = snapshot.get(POSITION_KEY)?.map_or(Ok([0; 8]), <[u8; 8]>::try_from);
        let position = Position(u64::from_be_bytes(stored.map_err(|_| Error::invariant("the position is damaged"))?));
        Ok(Self {
            store,
            durable: RwLock::new(Reader { position, snapshot }),
            queue: Mutex::new(Queue { last: position, waiting: Vec::new() }),
            submitted: Notify::new(),
            last_write_failed: AtomicBool::new(false),
        })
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
        writer.submit(self, txn, None).wait().await?;
        Ok(value)
    }

    /// Commits batches as they come, and calls `announce` after each synced write.
    pub async fn commit_forever(&self, announce: impl Fn(Reader, &[(Position, Notice)])) {
        loop {
            self.submitted.notified().await;
            let waiting = mem::take(&mut self.queue.lock().waiting);
            // Dropping a batch fails it. These were decided on top of a write that has failed.
            let mut group: Vec<Submitted> =
                waiting.into_iter().filter(|submitted| !submitted.failed.load(Ordering::SeqCst)).collect();
            let Some(position) = group.last().map(|last| last.position) else { continue };
            let mut batch: Batch = group.iter_mut().flat_map(|submitted| mem::take(&mut submitted.batch)).collect();
            batch.push(Op::Put(Bytes::from_static(POSITION_KEY), Bytes::copy_from_slice(&position.0.to_be_bytes())));

            let outcome = self.store.write(batch).await;
            self.last_write_failed.store(outcome.is_err(), Ordering::Relaxed);
            if let Err(error) = &outcome {
                tracing::error!(%error, "a write failed; the requests in it are refused");
                group.iter().for_each(|submitted| submitted.failed.store(true, Ordering::SeqCst));
            } else {
                let reader = Reader { position, snapshot: self.store.snapshot() };
                *self.durable.write() = reader.clone();
                let mut notices = Vec::new();
                for submitted in &mut group {
                    notices.extend(mem::take(&mut submitted.notices).into_iter().map(|one| (submitted.position, one)));
                }
                announce(reader, &notices);
            }
            for submitted in group {
                let _ = submitted.done.send(outcome.clone());
            }
        }
    }
}

/// One actor's line of writes. If one of them fails, so do all that were decided after it.
#[derive(Default)]
pub struct Writer {
    pending: Pending,
    failed: Arc<AtomicBool>,
}

impl Writer {
    /// Whether a write failed. The owner must then replace this writer, and forget what it remembers.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::SeqCst)
    }

    pub fn begin(&mut self, db: &Db) -> Txn {
        let reader = db.reader();
        self.pending.retain(|_, (position, _)| *position > reader.position);
        Txn::new(reader.snapshot, mem::take(&mut self.pending))
    }

    /// Queues the turn's writes. A turn that wrote nothing still waits for the pending writes that it could have read.
    pub fn submit(&mut self, db: &Db, mut txn: Txn, permit: Option<OwnedSemaphorePermit>) -> Durable {
        if txn.is_empty() && txn.pending.is_empty() && !self.has_failed() {
            return Durable(None);
        }
        let (done, outcome) = oneshot::channel();
        let mut queue = db.queue.lock();
        queue.last.0 += 1;
        let position = queue.last;
        let (batch, notices) = txn.seal(position);
        queue.waiting.push(Submitted { position, batch, notices, failed: self.failed.clone(), done, _permit: permit });
        drop(queue);
        db.submitted.notify_one();
        self.pending = txn.pending;
        Durable(Some(outcome))
    }
}

#[must_use = "nothing may be acknowledged before it is durable"]
pub struct Durable(Option<oneshot::Receiver<Result<(), StoreError>>>);

impl Durable {
    pub async fn wait(self) -> Result<()> {
        let Some(outcome) = self.0 else { return Ok(()) };
        Ok(outcome.await.unwrap_or_else(|_| Err(StoreError("an earlier write failed".to_owned())))?)
    }
}

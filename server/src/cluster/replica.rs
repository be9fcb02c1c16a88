//! A node's own store, as a copy of the log.
//!
//! An entry is durable once the log has it, so it is not synced to this node's disk by itself. What a power cut takes back is read
//! from the log again.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use weft_runtime::{Batch, Direction, Place, Runtime, Snapshot, Store, StoreError};
use weft_store::cluster::Membership;

/// Past every key of a store.
pub const END: &[u8] = &[u8::MAX];

const SYNC_EVERY: Duration = Duration::from_secs(1);

/// One write of the leader's, as the log holds it.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    /// By this a node finds out that the log is not the one that it has followed so far.
    pub follows: Place,
    pub epoch: u64,
    pub batch: Batch,
    /// The batch's notices.
    pub note: Bytes,
}

impl Entry {
    pub fn place(&self) -> Place {
        Place { index: self.follows.index.saturating_add(1), epoch: self.epoch }
    }
}

/// What an entry of the log writes.
pub fn batch_of(entry: &[u8]) -> Option<Batch> {
    postcard::from_bytes(entry).ok().map(|entry: Entry| entry.batch)
}

struct Write {
    from: Option<Membership>,
    batch: Batch,
    to: Option<Membership>,
    is_in_log: bool,
}

/// With no write, it only syncs those before it.
type Job = (Option<Write>, oneshot::Sender<anyhow::Result<()>>);

/// All writes go through one task, so that one whose caller has gone can't land after a later one.
pub struct Replica {
    store: Arc<dyn Store>,
    member: watch::Receiver<Option<Membership>>,
    /// What a power cut would leave, at the least.
    synced: watch::Receiver<Option<Membership>>,
    jobs: mpsc::Sender<Job>,
}

fn index_of(member: &Option<Membership>) -> u64 {
    member.as_ref().and_then(|member| member.at).unwrap_or_default().index
}

impl Replica {
    pub fn open(rt: &Runtime) -> anyhow::Result<Arc<Self>> {
        let (now, member) = watch::channel(Membership::of(&*rt.store.snapshot())?);
        let (on_disk, synced) = watch::channel(None);
        let ((jobs, mut queue), store) = (mpsc::channel::<Job>(1), rt.store.clone());
        rt.tasks.spawn_writer(Box::pin(async move {
            while let Some((write, done)) = queue.recv().await {
                let is = now.borrow().clone();
                let Write { from, mut batch, to, is_in_log } = write.unwrap_or_else(|| Write {
                    from: is.clone(),
                    batch: Batch::new(),
                    to: is.clone(),
                    is_in_log: false,
                });
                let write = async {
                    anyhow::ensure!(is == from, "the store has moved on");
                    batch.push(to.as_ref().map_or(Ok(Membership::erasure()), Membership::record)?);
                    let write = if is_in_log { store.write_unsynced(batch) } else { store.write(batch) };
                    write.await.context("can't write to this node's store")?;
                    if !is_in_log {
                        on_disk.send_replace(to.clone());
                    }
                    now.send_replace(to);
                    Ok(())
                };
                drop(done.send(write.await));
            }
            drop(store);
            std::future::pending().await
        }));
        let this = Arc::new(Self { store: rt.store.clone(), member, synced, jobs });
        let (clock, replica) = (rt.clock.clone(), Arc::downgrade(&this));
        rt.tasks.spawn(async move {
            loop {
                clock.sleep(SYNC_EVERY).await;
                let Some(replica) = replica.upgrade() else { return };
                if let Err(error) = replica.sync().await {
                    tracing::warn!("{error:#}");
                }
            }
        });
        Ok(this)
    }

    async fn run(&self, write: Option<Write>) -> anyhow::Result<()> {
        let (done, outcome) = oneshot::channel();
        self.jobs.send((write, done)).await.map_err(|_| anyhow!("the server is stopping"))?;
        outcome.await?
    }

    pub async fn sync(&self) -> anyhow::Result<()> {
        if self.synced_index() == self.index() { Ok(()) } else { self.run(None).await }
    }

    /// The log must keep the entries after this one.
    pub fn synced_index(&self) -> u64 {
        index_of(&self.synced.borrow())
    }

    pub fn member(&self) -> Option<Membership> {
        self.member.borrow().clone()
    }

    /// `None` unless the store is a whole copy.
    pub fn at(&self) -> Option<Place> {
        self.member.borrow().as_ref()?.at
    }

    pub fn index(&self) -> u64 {
        index_of(&self.member.borrow())
    }

    pub fn is_empty(&self) -> anyhow::Result<bool> {
        let mut is_empty = true;
        self.snapshot().scan(&[], END, Direction::Forward, &mut |_, _| {
            is_empty = false;
            false
        })?;
        Ok(is_empty)
    }

    /// Writes `batch` and the membership `to` as one, unless the store's is no longer `from`.
    pub async fn change(&self, from: Option<Membership>, batch: Batch, to: Option<Membership>) -> anyhow::Result<()> {
        self.run(Some(Write { from, batch, to, is_in_log: false })).await
    }

    /// Writes the entries after `from` and up to `to`.
    pub async fn apply(&self, from: Place, batch: Batch, to: Place) -> anyhow::Result<()> {
        let cluster = self.member().context("the store is in no cluster")?.cluster;
        let at = |place| Some(Membership { cluster: cluster.clone(), at: Some(place) });
        self.run(Some(Write { from: at(from), batch, to: at(to), is_in_log: true })).await
    }
}

/// What a follower's homeserver has for a store.
#[async_trait]
impl Store for Replica {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        self.store.snapshot()
    }

    async fn write(&self, _: Batch) -> Result<(), StoreError> {
        Err(StoreError("this node has another format or signing key than its leader".to_owned()))
    }

    async fn reclaim(&self, start: Bytes, end: Bytes) -> Result<(), StoreError> {
        self.store.reclaim(start, end).await
    }
}

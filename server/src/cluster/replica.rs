//! A node's own store, as a copy of the log.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use async_trait::async_trait;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use weft_runtime::{Batch, Direction, Place, Runtime, Snapshot, Store, StoreError};
use weft_store::cluster::Membership;

/// Past every key of a store.
pub const END: &[u8] = &[u8::MAX];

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
    done: oneshot::Sender<anyhow::Result<()>>,
}

/// All writes go through one task, so that one whose caller has gone can't land after a later one.
pub struct Replica {
    store: Arc<dyn Store>,
    member: watch::Receiver<Option<Membership>>,
    writes: mpsc::Sender<Write>,
}

impl Replica {
    pub fn open(rt: &Runtime) -> anyhow::Result<Arc<Self>> {
        let (now, member) = watch::channel(Membership::of(&*rt.store.snapshot())?);
        let ((writes, mut queue), store) = (mpsc::channel::<Write>(1), rt.store.clone());
        rt.tasks.spawn_writer(Box::pin(async move {
            while let Some(Write { from, mut batch, to, done }) = queue.recv().await {
                let write = async {
                    anyhow::ensure!(*now.borrow() == from, "the store has moved on");
                    batch.push(to.as_ref().map_or(Ok(Membership::erasure()), Membership::record)?);
                    store.write(batch).await.context("can't write to this node's store")?;
                    now.send_replace(to);
                    Ok(())
                };
                drop(done.send(write.await));
            }
            drop(store);
            std::future::pending().await
        }));
        Ok(Arc::new(Self { store: rt.store.clone(), member, writes }))
    }

    pub fn member(&self) -> Option<Membership> {
        self.member.borrow().clone()
    }

    /// `None` unless the store is a whole copy.
    pub fn at(&self) -> Option<Place> {
        self.member.borrow().as_ref()?.at
    }

    pub fn index(&self) -> u64 {
        self.at().unwrap_or_default().index
    }

    pub async fn reached(&self, index: u64) {
        let has =
            |member: &Option<Membership>| member.as_ref().and_then(|it| it.at).is_some_and(|at| at.index >= index);
        if self.member.clone().wait_for(has).await.is_err() {
            std::future::pending().await
        }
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
        let (done, outcome) = oneshot::channel();
        self.writes.send(Write { from, batch, to, done }).await.map_err(|_| anyhow!("the server is stopping"))?;
        outcome.await?
    }

    /// Writes the entries after `from` and up to `to`.
    pub async fn apply(&self, from: Place, batch: Batch, to: Place) -> anyhow::Result<()> {
        let cluster = self.member().context("the store is in no cluster")?.cluster;
        let at = |place| Some(Membership { cluster: cluster.clone(), at: Some(place) });
        self.change(at(from), batch, at(to)).await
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

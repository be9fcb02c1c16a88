//! The leader's store. A write goes to the log, and then to this node's copy.
//!
//! To its caller, an error means that nothing was written. An append that got no answer may have happened, so it is
//! repeated until the log says. If the term ends first, the write never returns, as in a crash.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::watch;
use weft_runtime::{Batch, Snapshot, Store, StoreError};
use weft_store::plants::planted;

use super::{
    member::{BRIEFLY, Member},
    replica::Entry,
    term::Term,
};

const RETRY: Duration = Duration::from_millis(50);
/// A leader whose write has hung for this long lets another take over.
const LONGEST_WRITE: Duration = Duration::from_secs(15);
/// An entry with no notices wakes no sync, so followers hear of it this much later, with those that came meanwhile.
const NO_HURRY: Duration = Duration::from_millis(100);

/// The indexes of this term's last entry, and of its last with notices.
#[derive(Clone, Copy, Default)]
struct Written {
    last: u64,
    noted: u64,
}

pub struct Logged {
    member: Arc<Member>,
    term: Arc<Term>,
    epoch: u64,
    turn: tokio::sync::Mutex<()>,
    /// When the write that is under way began.
    began: Mutex<Option<Duration>>,
    written: watch::Sender<Written>,
}

impl Logged {
    pub fn new(member: &Arc<Member>, term: &Arc<Term>, epoch: u64) -> Arc<Self> {
        let (turn, began, written) = Default::default();
        Arc::new(Self { member: member.clone(), term: term.clone(), epoch, turn, began, written })
    }

    /// Waits until a follower that is at `index` should read on.
    pub async fn await_news(&self, index: u64) {
        let mut written = self.written.subscribe();
        if written.wait_for(|it| it.last > index).await.is_ok_and(|it| it.noted <= index) {
            drop(self.member.rt.clock.timeout(NO_HURRY, written.wait_for(|it| it.noted > index).map(drop)).await);
        }
    }

    pub fn is_stuck(&self) -> bool {
        self.began.lock().is_some_and(|began| self.member.rt.clock.uptime() > began + LONGEST_WRITE)
    }

    async fn commit(&self, batch: Batch, note: Bytes) -> Result<(), StoreError> {
        let _turn = self.turn.lock().await;
        // A write whose caller went away may have taken the next place.
        if self.began.lock().replace(self.member.rt.clock.uptime()).is_some() {
            self.term.end();
        }
        match self.term.run(self.append(batch, note)).await {
            Some(Ok(outcome)) => {
                self.began.lock().take();
                return outcome;
            }
            Some(Err(error)) => self.member.complain(&error),
            None => {}
        }
        self.term.end();
        std::future::pending().await
    }

    async fn append(&self, batch: Batch, note: Bytes) -> anyhow::Result<Result<(), StoreError>> {
        let Member { log, replica, rt, .. } = &*self.member;
        let entry = Entry { follows: replica.at().context("the store is not whole")?, epoch: self.epoch, batch, note };
        let (at, data) = (entry.place(), postcard::to_stdvec(&entry)?);
        for attempt in 1.. {
            match self.member.within(BRIEFLY * attempt, log.append(at, &data)).await {
                Ok(is_appended) => {
                    ensure!(is_appended, "the log has refused a write, so this node no longer leads");
                    break;
                }
                Err(error) if planted!("cluster_unknown_commit_failed") => {
                    return Ok(Err(StoreError(error.to_string())));
                }
                Err(error) => self.member.complain(&error),
            }
            rt.clock.sleep(RETRY).await;
        }
        replica.apply(entry.follows, entry.batch, at).await?;
        let noted = if entry.note.is_empty() { self.written.borrow().noted } else { at.index };
        self.written.send_replace(Written { last: at.index, noted });
        Ok(Ok(()))
    }
}

#[async_trait]
impl Store for Logged {
    fn snapshot(&self) -> Arc<dyn Snapshot> {
        self.member.replica.snapshot()
    }

    async fn write(&self, batch: Batch) -> Result<(), StoreError> {
        self.commit(batch, Bytes::new()).await
    }

    fn write_noted(&self, batch: Batch, note: &dyn Fn() -> Vec<u8>) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(self.commit(batch, note().into()))
    }

    async fn reclaim(&self, start: Bytes, end: Bytes) -> Result<(), StoreError> {
        self.member.replica.reclaim(start, end).await
    }
}

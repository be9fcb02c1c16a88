//! One durable queue of a worker: when it takes its next step, and how long it backs off after one that failed.
//!
//! The queue's items are in the store, so only signals are kept here, and at most one of each kind.

use std::{any::TypeId, fmt::Display, mem, sync::Arc, time::Duration};

use actix::SpawnHandle;
use async_trait::async_trait;
use futures_util::future::BoxFuture;

use super::registry::Id;
use crate::{StoreLayer, error::Result, plants::planted};

const SHORTEST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

pub enum Progress {
    More,
    Idle,
    /// There is work, but it can't be tried for this long. Only a nudge ends the wait.
    Blocked(Duration),
    /// As `Idle`, with another step after this long at the latest.
    IdleFor(Duration),
}

#[async_trait]
pub trait Work: Send + Unpin + 'static {
    /// What a step is given.
    type Layer: AsRef<StoreLayer> + Send + Sync + 'static;
    type Key: Id + Display;

    /// Must be cheap: anything worth keeping is in the store.
    fn new(key: Self::Key) -> Self;

    async fn step(&mut self, hs: &Arc<Self::Layer>) -> Result<Progress>;
}

/// A [`Work`] without its type, so that one actor can hold several kinds.
pub(super) trait AnyWork<L>: Send {
    fn next_step<'a>(&'a mut self, layer: &'a Arc<L>) -> BoxFuture<'a, Result<Progress>>;
}

impl<W: Work> AnyWork<W::Layer> for W {
    fn next_step<'a>(&'a mut self, layer: &'a Arc<W::Layer>) -> BoxFuture<'a, Result<Progress>> {
        self.step(layer)
    }
}

/// A queue that still has work.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// Whom or what it is for.
    pub name: String,
    /// Whether it counts in `busy_senders`. If not, its worker only takes a step from time to time.
    pub busy: bool,
    /// Whether a step is running just now.
    pub stepping: bool,
}

/// What follows a step.
pub(super) enum Next {
    Step,
    StepAfter(Duration),
    /// The queue is empty, and is dropped if it stays so.
    Rest,
    AwaitNudge,
}

pub(super) struct Queue<L, K> {
    /// The type of its [`Work`].
    pub kind: TypeId,
    pub make: fn(K) -> Box<dyn AnyWork<L>>,
    /// `None` while a step runs.
    pub work: Option<Box<dyn AnyWork<L>>>,
    pub timer: Option<SpawnHandle>,
    /// The queue has grown since the last step began.
    pub woken: bool,
    /// The other side has shown a sign of life since the last step began.
    pub nudged: bool,
    /// The queue may hold something.
    pub busy: bool,
    /// It has something left to try later. Unless it is busy, that may never succeed.
    unfinished: bool,
    /// It is backing off, so more work is no reason for another step.
    blocked: bool,
    /// Since when there has been work and no step has succeeded.
    waiting_since: Option<Duration>,
    failing_since: Option<Duration>,
}

/// A quarter of the time spent failing, so that recovery is noticed within a quarter of the outage's length.
fn backoff(failing_for: Duration) -> Duration {
    (failing_for / 4).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF)
}

impl<L, K: Display> Queue<L, K> {
    pub fn new<W: Work<Layer = L, Key = K>>(key: K) -> Self {
        let make: fn(K) -> Box<dyn AnyWork<L>> = |key| Box::new(W::new(key));
        Self {
            kind: TypeId::of::<W>(),
            make,
            work: Some(make(key)),
            timer: None,
            woken: false,
            nudged: false,
            busy: false,
            unfinished: false,
            blocked: false,
            waiting_since: None,
            failing_since: None,
        }
    }

    /// Notes that the queue has grown, and says whether its actor has yet to be told.
    pub fn wake(&mut self, hs: &StoreLayer) -> bool {
        hs.metrics.busy_senders.inc_by((!mem::replace(&mut self.busy, true)).into());
        self.waiting_since.get_or_insert_with(|| hs.rt.clock.uptime());
        !mem::replace(&mut self.woken, true)
    }

    /// Whether the signals so far call for a step.
    pub fn is_due(&self) -> bool {
        if self.blocked { self.nudged } else { self.woken }
    }

    pub fn lag(&self, uptime: Duration) -> Duration {
        uptime.saturating_sub(self.waiting_since.unwrap_or(uptime))
    }

    pub fn backlog(&self, key: &K) -> Option<Backlog> {
        let backlog = || Backlog { name: key.to_string(), busy: self.busy, stepping: self.work.is_none() };
        (self.busy || self.unfinished).then(backlog)
    }

    pub fn stepped(&mut self, hs: &StoreLayer, key: &K, outcome: Result<Progress>) -> Next {
        let now = hs.rt.clock.uptime();
        self.unfinished = !matches!(outcome, Ok(Progress::Idle));
        let wait = match outcome {
            Ok(Progress::Blocked(wait)) => wait,
            Ok(progress) => return self.succeeded(hs, &progress, now),
            Err(error) => {
                hs.metrics.note(&error);
                let delay = backoff(now - *self.failing_since.get_or_insert(now));
                tracing::info!(to = %key, %error, ?delay, "will try again");
                delay
            }
        };
        self.blocked = true;
        if planted!("missed_wake_after_heal") && wait > SHORTEST_BACKOFF && !self.nudged {
            return Next::AwaitNudge;
        }
        Next::StepAfter(if self.nudged { wait.min(SHORTEST_BACKOFF) } else { wait })
    }

    fn succeeded(&mut self, hs: &StoreLayer, progress: &Progress, now: Duration) -> Next {
        let more = self.woken || matches!(progress, Progress::More);
        (self.failing_since, self.blocked, self.waiting_since) = (None, false, more.then_some(now));
        if more {
            return Next::Step;
        }
        hs.metrics.busy_senders.dec_by(mem::take(&mut self.busy).into());
        if let Progress::IdleFor(time) = progress { Next::StepAfter(*time) } else { Next::Rest }
    }
}

//! Senders: one actor per key, which works through a durable queue one step at a time and backs off when a step fails.
//!
//! The queue is in the store, so the mailbox holds only signals, and at most one of each kind.

use std::{collections::BTreeMap, fmt::Display, mem, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use actix::{
    Actor, ActorContext, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, SpawnHandle, WrapFuture,
};
use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;

use super::{panicked, place, registry::Id};
use crate::{Hs, Result, plants::planted};

const SHORTEST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(3600);

pub enum Progress {
    More,
    Idle,
}

#[async_trait]
pub trait Work: Send + Unpin + 'static {
    type Key: Id + Display;

    /// Must be cheap: anything worth keeping is in the store.
    fn new(key: Self::Key) -> Self;

    async fn step(&mut self, hs: &Hs) -> Result<Progress>;
}

struct Slot<W: Work> {
    address: Addr<Pump<W>>,
    /// The queue has grown since the last step began.
    woken: bool,
    /// The other side has shown a sign of life since the last step began.
    nudged: bool,
    /// The queue may hold something.
    busy: bool,
    /// Since when there has been work and no step has succeeded.
    waiting_since: Option<Duration>,
    retry: Option<Retry>,
}

/// Why an actor is backing off, and for how long.
#[derive(Clone)]
pub struct Retry {
    pub failing_since_ms: u64,
    pub failed_ms: u64,
    pub delay: Duration,
    pub cause: String,
}

type Running<W> = Arc<Mutex<BTreeMap<<W as Work>::Key, Slot<W>>>>;

pub struct Pumps<W: Work> {
    running: Running<W>,
    idle: Duration,
}

impl<W: Work> Pumps<W> {
    pub fn new(idle: Duration) -> Self {
        Self { running: Running::default(), idle }
    }

    /// Says that there is work for `key`. A back-off goes on.
    pub fn wake(&self, hs: &Hs, key: &W::Key) {
        let mut running = self.running.lock();
        let slot = running.entry(key.clone()).or_insert_with(|| {
            let pump = Pump {
                hs: hs.clone(),
                key: key.clone(),
                running: self.running.clone(),
                idle: self.idle,
                work: Some(W::new(key.clone())),
                failing_since: None,
                timer: None,
            };
            Slot {
                address: place(&*hs.rt.tasks, pump),
                woken: false,
                nudged: false,
                busy: false,
                waiting_since: None,
                retry: None,
            }
        });
        hs.metrics.busy_senders.inc_by((!mem::replace(&mut slot.busy, true)).into());
        slot.waiting_since.get_or_insert_with(|| hs.rt.clock.uptime());
        if !mem::replace(&mut slot.woken, true) {
            slot.address.do_send(Signal);
        }
    }

    /// For each running actor, how long it has had work and got none of it done.
    pub fn lags(&self, uptime: Duration) -> Vec<(W::Key, Duration)> {
        let lag = |slot: &Slot<W>| uptime.saturating_sub(slot.waiting_since.unwrap_or(uptime));
        self.running.lock().iter().map(|(key, slot)| (key.clone(), lag(slot))).collect()
    }

    pub fn retry(&self, key: &W::Key) -> Option<Retry> {
        self.running.lock().get(key)?.retry.clone()
    }

    /// Ends the back-off of `key`, if it is in one.
    pub fn nudge(&self, key: &W::Key) {
        if let Some(slot) = self.running.lock().get_mut(key)
            && !mem::replace(&mut slot.nudged, true)
        {
            slot.address.do_send(Signal);
        }
    }
}

/// A quarter of the time spent failing, so that recovery is noticed within a quarter of the outage's length.
fn backoff(failing_for: Duration) -> Duration {
    (failing_for / 4).clamp(SHORTEST_BACKOFF, LONGEST_BACKOFF)
}

struct Pump<W: Work> {
    hs: Hs,
    key: W::Key,
    running: Running<W>,
    idle: Duration,
    /// `None` while a step runs.
    work: Option<W>,
    failing_since: Option<Duration>,
    timer: Option<SpawnHandle>,
}

impl<W: Work> Pump<W> {
    fn signals(&self) -> (bool, bool) {
        self.running.lock().get(&self.key).map_or((false, false), |slot| (slot.woken, slot.nudged))
    }

    fn step(&mut self, context: &mut Context<Self>) {
        let Some(mut work) = self.work.take() else { return };
        if let Some(timer) = self.timer.take() {
            context.cancel_future(timer);
        }
        if let Some(slot) = self.running.lock().get_mut(&self.key) {
            (slot.woken, slot.nudged) = (false, false);
        }
        let (hs, key) = (self.hs.clone(), self.key.clone());
        let step = async move {
            match AssertUnwindSafe(work.step(&hs)).catch_unwind().await {
                Ok(outcome) => (work, outcome),
                Err(payload) => (W::new(key), Err(panicked(&*payload))),
            }
        };
        context.spawn(step.into_actor(self).map(|(work, outcome), pump, context| {
            pump.work = Some(work);
            pump.stepped(outcome, context);
        }));
    }

    fn stepped(&mut self, outcome: Result<Progress>, context: &mut Context<Self>) {
        let (_, nudged) = self.signals();
        match outcome {
            Ok(progress) => {
                self.failing_since = None;
                if let Some(slot) = self.running.lock().get_mut(&self.key) {
                    slot.retry = None;
                    let more = slot.woken || matches!(progress, Progress::More);
                    slot.waiting_since = more.then(|| self.hs.rt.clock.uptime());
                }
                match progress {
                    Progress::Idle if self.rest() => self.timer = Some(context.run_later(self.idle, Self::retire)),
                    _ => self.step(context),
                }
            }
            Err(error) => {
                self.hs.metrics.note(&error);
                let now = self.hs.rt.clock.uptime();
                let failing_for = now - *self.failing_since.get_or_insert(now);
                let delay = if nudged { SHORTEST_BACKOFF } else { backoff(failing_for) };
                if let Some(slot) = self.running.lock().get_mut(&self.key) {
                    let failed_ms = self.hs.now_ms();
                    let failing_since_ms = slot.retry.as_ref().map_or(failed_ms, |retry| retry.failing_since_ms);
                    slot.retry = Some(Retry { failing_since_ms, failed_ms, delay, cause: error.to_string() });
                }
                tracing::info!(to = %self.key, %error, ?delay, "will try again");
                if planted!("missed_wake_after_heal") && failing_for > SHORTEST_BACKOFF && !nudged {
                    return;
                }
                self.timer = Some(context.run_later(delay, Self::step));
            }
        }
    }

    /// Stops counting as busy, unless the queue has grown meanwhile.
    fn rest(&self) -> bool {
        let mut running = self.running.lock();
        let Some(slot) = running.get_mut(&self.key).filter(|slot| !slot.woken) else { return false };
        self.hs.metrics.busy_senders.dec_by(mem::take(&mut slot.busy).into());
        true
    }

    fn retire(&mut self, context: &mut Context<Self>) {
        let mut running = self.running.lock();
        if running.get(&self.key).is_some_and(|slot| !slot.woken) {
            running.remove(&self.key);
            context.stop();
        }
    }
}

impl<W: Work> Actor for Pump<W> {
    type Context = Context<Self>;
}

struct Signal;

impl Message for Signal {
    type Result = ();
}

impl<W: Work> Handler<Signal> for Pump<W> {
    type Result = ();

    fn handle(&mut self, _: Signal, context: &mut Context<Self>) {
        let (woken, nudged) = self.signals();
        if if self.failing_since.is_some() { nudged } else { woken } {
            self.step(context);
        }
    }
}

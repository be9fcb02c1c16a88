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

/// A queue that is not done with.
#[derive(Clone, Debug)]
pub struct Backlog {
    /// Whom or what it is for.
    pub name: String,
    /// Whether it counts in `busy_senders`. If not, its sender only looks in from time to time.
    pub busy: bool,
    /// Whether its sender is at work on it just now.
    pub stepping: bool,
}

struct Slot<W: Work> {
    address: Addr<Pump<W>>,
    /// The queue has grown since the last step began.
    woken: bool,
    /// The other side has shown a sign of life since the last step began.
    nudged: bool,
    /// The queue may hold something.
    busy: bool,
    /// It has something left to try later. Unless it is busy, that may never succeed.
    unfinished: bool,
    stepping: bool,
    /// Since when there has been work and no step has succeeded.
    waiting_since: Option<Duration>,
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
    pub fn wake(&self, layer: &Arc<W::Layer>, key: &W::Key) {
        let hs: &StoreLayer = (**layer).as_ref();
        let mut running = self.running.lock();
        let slot = running.entry(key.clone()).or_insert_with(|| {
            let pump = Pump {
                layer: layer.clone(),
                key: key.clone(),
                running: self.running.clone(),
                idle: self.idle,
                work: Some(W::new(key.clone())),
                failing_since: None,
                blocked: false,
                timer: None,
            };
            Slot {
                address: place(&*hs.rt.tasks, pump),
                woken: false,
                nudged: false,
                busy: false,
                unfinished: false,
                stepping: false,
                waiting_since: None,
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

    pub fn backlogs(&self) -> Vec<Backlog> {
        let running = self.running.lock();
        let open = running.iter().filter(|(_, slot)| slot.busy || slot.unfinished);
        open.map(|(key, slot)| Backlog { name: key.to_string(), busy: slot.busy, stepping: slot.stepping }).collect()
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
    layer: Arc<W::Layer>,
    key: W::Key,
    running: Running<W>,
    idle: Duration,
    /// `None` while a step runs.
    work: Option<W>,
    failing_since: Option<Duration>,
    /// More work is no reason for another step.
    blocked: bool,
    timer: Option<SpawnHandle>,
}

impl<W: Work> Pump<W> {
    fn hs(&self) -> &StoreLayer {
        (*self.layer).as_ref()
    }

    fn signals(&self) -> (bool, bool) {
        self.running.lock().get(&self.key).map_or((false, false), |slot| (slot.woken, slot.nudged))
    }

    fn step(&mut self, context: &mut Context<Self>) {
        let Some(mut work) = self.work.take() else { return };
        if let Some(timer) = self.timer.take() {
            context.cancel_future(timer);
        }
        if let Some(slot) = self.running.lock().get_mut(&self.key) {
            (slot.woken, slot.nudged, slot.stepping) = (false, false, true);
        }
        let (hs, key) = (self.layer.clone(), self.key.clone());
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
        let ((_, nudged), now) = (self.signals(), self.hs().rt.clock.uptime());
        if let Some(slot) = self.running.lock().get_mut(&self.key) {
            (slot.unfinished, slot.stepping) = (!matches!(outcome, Ok(Progress::Idle)), false);
        }
        let wait = match outcome {
            Ok(Progress::Blocked(wait)) => wait,
            Ok(progress) => return self.go_on(&progress, context),
            Err(error) => {
                self.hs().metrics.note(&error);
                let delay = backoff(now - *self.failing_since.get_or_insert(now));
                tracing::info!(to = %self.key, %error, ?delay, "will try again");
                delay
            }
        };
        self.blocked = true;
        if planted!("missed_wake_after_heal") && wait > SHORTEST_BACKOFF && !nudged {
            return;
        }
        self.timer = Some(context.run_later(if nudged { wait.min(SHORTEST_BACKOFF) } else { wait }, Self::step));
    }

    fn go_on(&mut self, progress: &Progress, context: &mut Context<Self>) {
        (self.failing_since, self.blocked) = (None, false);
        if let Some(slot) = self.running.lock().get_mut(&self.key) {
            let more = slot.woken || matches!(progress, Progress::More);
            slot.waiting_since = more.then(|| self.hs().rt.clock.uptime());
        }
        match progress {
            Progress::Idle if self.rest() => self.timer = Some(context.run_later(self.idle, Self::retire)),
            Progress::IdleFor(time) if self.rest() => self.timer = Some(context.run_later(*time, Self::step)),
            _ => self.step(context),
        }
    }

    /// Stops counting as busy, unless the queue has grown meanwhile.
    fn rest(&self) -> bool {
        let mut running = self.running.lock();
        let Some(slot) = running.get_mut(&self.key).filter(|slot| !slot.woken) else { return false };
        self.hs().metrics.busy_senders.dec_by(mem::take(&mut slot.busy).into());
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
        if if self.blocked { nudged } else { woken } {
            self.step(context);
        }
    }
}

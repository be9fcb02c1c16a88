//! Workers: one actor per key, for work that waits on the network.
//!
//! A worker has a durable queue for each kind of [`Work`] that it has been woken for, and an inbox of calls. Each does
//! one thing at a time, and they all run side by side, so that a slow step or a back-off delays only its own queue.

use std::{
    any::TypeId,
    collections::{BTreeMap, VecDeque},
    fmt::Display,
    mem,
    panic::AssertUnwindSafe,
    sync::{Arc, Weak},
    time::Duration,
};

use actix::{
    Actor, ActorContext, ActorFutureExt, AsyncContext, Context, Handler, Message, Recipient, SpawnHandle, WrapFuture,
};
use futures_util::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use weft_runtime::StoreError;

use super::{
    panicked, place,
    queue::{Backlog, Next, Queue, Work},
    registry::{Id, MAILBOX},
};
use crate::{
    StoreLayer,
    error::{Error, Result},
};

pub trait Layer: AsRef<StoreLayer> + Send + Sync + 'static {}
impl<T: AsRef<StoreLayer> + Send + Sync + 'static> Layer for T {}

/// The caller owns its call until it starts, so that one who stops waiting leaves nothing behind.
type Call = Mutex<Option<BoxFuture<'static, ()>>>;

#[derive(Default)]
struct Inbox {
    waiting: VecDeque<Weak<Call>>,
    /// A call is running, or the actor has been told of one.
    serving: bool,
    timer: Option<SpawnHandle>,
}

/// A running worker. Its queues and its inbox are dropped when they have been idle, and it stops with the last of them.
struct Slot<L, K> {
    address: Recipient<Signal>,
    queues: Vec<Queue<L, K>>,
    inbox: Option<Inbox>,
}

impl<L, K> Slot<L, K> {
    fn queue(&mut self, kind: TypeId) -> Option<&mut Queue<L, K>> {
        self.queues.iter_mut().find(|queue| queue.kind == kind)
    }
}

type Running<L, K> = Arc<Mutex<BTreeMap<K, Slot<L, K>>>>;

pub struct Workers<L, K> {
    running: Running<L, K>,
    idle: Duration,
}

impl<L: Layer, K: Id + Display> Workers<L, K> {
    pub fn new(idle: Duration) -> Self {
        Self { running: Running::default(), idle }
    }

    /// Starts the worker of `key` if it is not running.
    fn with_slot<T>(&self, layer: &Arc<L>, key: &K, change: impl FnOnce(&mut Slot<L, K>) -> T) -> T {
        change(self.running.lock().entry(key.clone()).or_insert_with(|| {
            let worker =
                Worker { layer: layer.clone(), key: key.clone(), running: self.running.clone(), idle: self.idle };
            Slot { address: place(&(**layer).as_ref().rt.tasks, worker).recipient(), queues: Vec::new(), inbox: None }
        }))
    }

    /// Says that `key` has work of kind `W`. A back-off goes on.
    pub fn wake<W: Work<Layer = L, Key = K>>(&self, layer: &Arc<L>, key: &K) {
        let kind = TypeId::of::<W>();
        self.with_slot(layer, key, |slot| {
            if slot.queue(kind).is_none() {
                slot.queues.reserve_exact(1);
                slot.queues.push(Queue::new::<W>(key.clone()));
            }
            if slot.queue(kind).is_some_and(|queue| queue.wake((**layer).as_ref())) {
                slot.address.do_send(Signal::Queue(kind));
            }
        });
    }

    /// Ends the back-off of that queue of `key`, if it is in one.
    pub fn nudge<W: Work<Layer = L, Key = K>>(&self, key: &K) {
        let kind = TypeId::of::<W>();
        if let Some(slot) = self.running.lock().get_mut(key)
            && slot.queue(kind).is_some_and(|queue| !mem::replace(&mut queue.nudged, true))
        {
            slot.address.do_send(Signal::Queue(kind));
        }
    }

    /// Runs `work` on the worker of `key`, after the calls before it. Once it has started, it runs to its end even if
    /// the caller stops waiting.
    pub async fn call<T: Send + 'static>(
        &self,
        layer: &Arc<L>,
        key: &K,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let call: Arc<Call> = Arc::new(Mutex::new(Some(Box::pin(async move {
            let outcome = AssertUnwindSafe(work).catch_unwind().await;
            drop(reply.send(outcome.unwrap_or_else(|payload| Err(panicked(&*payload)))));
        }))));
        self.with_slot(layer, key, |slot| {
            let inbox = slot.inbox.get_or_insert_default();
            inbox.waiting.retain(|call| call.strong_count() > 0);
            if inbox.waiting.len() >= MAILBOX {
                return Err(Error::busy("Too many requests are waiting."));
            }
            inbox.waiting.push_back(Arc::downgrade(&call));
            if !mem::replace(&mut inbox.serving, true) {
                slot.address.do_send(Signal::Inbox);
            }
            Ok(())
        })?;
        answer.await.map_err(|_| StoreError("the server is stopping".to_owned()))?
    }

    fn survey<T>(&self, kind: TypeId, look: impl Fn(&K, &Queue<L, K>) -> Option<T>) -> Vec<T> {
        self.running.lock().iter_mut().filter_map(|(key, slot)| look(key, slot.queue(kind)?)).collect()
    }

    /// For each queue of kind `W`, how long it has had work and got none of it done.
    pub fn lags<W: Work<Layer = L, Key = K>>(&self, uptime: Duration) -> Vec<(K, Duration)> {
        self.survey(TypeId::of::<W>(), |key, queue| Some((key.clone(), queue.lag(uptime))))
    }

    pub fn backlogs<W: Work<Layer = L, Key = K>>(&self) -> Vec<Backlog> {
        self.survey(TypeId::of::<W>(), |key, queue| queue.backlog(key))
    }
}

/// [`Workers`] that do one kind of work.
pub struct Pumps<W: Work>(Workers<W::Layer, W::Key>);

impl<W: Work> Pumps<W> {
    pub fn new(idle: Duration) -> Self {
        Self(Workers::new(idle))
    }

    pub fn wake(&self, layer: &Arc<W::Layer>, key: &W::Key) {
        self.0.wake::<W>(layer, key);
    }

    pub fn nudge(&self, key: &W::Key) {
        self.0.nudge::<W>(key);
    }

    pub fn backlogs(&self) -> Vec<Backlog> {
        self.0.backlogs::<W>()
    }
}

struct Worker<L, K> {
    layer: Arc<L>,
    key: K,
    running: Running<L, K>,
    idle: Duration,
}

impl<L: Layer, K: Id + Display> Worker<L, K> {
    fn with_queue<T>(&self, kind: TypeId, change: impl FnOnce(&mut Queue<L, K>) -> T) -> Option<T> {
        self.running.lock().get_mut(&self.key)?.queue(kind).map(change)
    }

    /// Does nothing while that queue's last step still runs.
    fn step(&mut self, kind: TypeId, context: &mut Context<Self>) {
        let begun = self.with_queue(kind, |queue| {
            let work = queue.work.take()?;
            (queue.woken, queue.nudged) = (false, false);
            Some((work, queue.make, queue.timer.take()))
        });
        let Some((mut work, make, timer)) = begun.flatten() else { return };
        if let Some(timer) = timer {
            context.cancel_future(timer);
        }
        let (layer, key) = (self.layer.clone(), self.key.clone());
        let step = async move {
            match AssertUnwindSafe(work.next_step(&layer)).catch_unwind().await {
                Ok(outcome) => (work, outcome),
                Err(payload) => (make(key), Err(panicked(&*payload))),
            }
        };
        context.spawn(step.into_actor(self).map(move |(work, outcome), worker, context| {
            let next = worker.with_queue(kind, |queue| {
                queue.work = Some(work);
                queue.stepped((*worker.layer).as_ref(), &worker.key, outcome)
            });
            let timer = match next {
                Some(Next::Step) => return worker.step(kind, context),
                Some(Next::StepAfter(wait)) => {
                    context.run_later(wait, move |worker, context| worker.step(kind, context))
                }
                // actix may still fire a timer that was cancelled as it fell due, so this looks at the queue again.
                Some(Next::Rest) => context.run_later(worker.idle, move |worker, context| {
                    worker.retire(context, |slot| slot.queues.retain(|queue| queue.kind != kind || queue.busy));
                }),
                Some(Next::AwaitNudge) | None => return,
            };
            worker.with_queue(kind, |queue| queue.timer = Some(timer));
        }));
    }

    /// Starts the oldest call whose caller still waits.
    fn serve(&mut self, context: &mut Context<Self>) {
        let mut running = self.running.lock();
        let Some(inbox) = running.get_mut(&self.key).and_then(|slot| slot.inbox.as_mut()) else { return };
        if let Some(timer) = inbox.timer.take() {
            context.cancel_future(timer);
        }
        while let Some(call) = inbox.waiting.pop_front() {
            if let Some(call) = call.upgrade().and_then(|call| call.lock().take()) {
                context.spawn(call.into_actor(self).map(|(), worker, context| worker.serve(context)));
                return;
            }
        }
        inbox.serving = false;
        inbox.timer = Some(context.run_later(self.idle, |worker, context| {
            worker.retire(context, |slot| drop(slot.inbox.take_if(|inbox| !inbox.serving)));
        }));
    }

    /// Lets `drop_idle` remove a part of this worker, and stops if that was the last.
    fn retire(&self, context: &mut Context<Self>, drop_idle: impl FnOnce(&mut Slot<L, K>)) {
        let mut running = self.running.lock();
        let Some(slot) = running.get_mut(&self.key) else { return };
        drop_idle(slot);
        if slot.queues.is_empty() && slot.inbox.is_none() {
            running.remove(&self.key);
            context.stop();
        }
    }
}

impl<L: Layer, K: Id + Display> Actor for Worker<L, K> {
    type Context = Context<Self>;
}

enum Signal {
    Queue(TypeId),
    Inbox,
}

impl Message for Signal {
    type Result = ();
}

impl<L: Layer, K: Id + Display> Handler<Signal> for Worker<L, K> {
    type Result = ();

    fn handle(&mut self, signal: Signal, context: &mut Context<Self>) {
        match signal {
            Signal::Queue(kind) if self.with_queue(kind, |queue| queue.is_due()) == Some(true) => {
                self.step(kind, context)
            }
            Signal::Queue(_) => {}
            Signal::Inbox => self.serve(context),
        }
    }
}

//! Writers: one actor per key, which takes one turn at a time.
//!
//! A turn is a synchronous function of the store. If it returns an error or panics, its writes are dropped. Either
//! way, the caller hears only once everything that the turn wrote or could have read is durable.

use std::{
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::Duration,
};

use actix::{Actor, ActorContext, Addr, AsyncContext, Context, Handler, Message};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use weft_runtime::{Runtime, StoreError, Tasks};

use super::{panicked, place};
use crate::{
    db::{Db, Durable, Txn, Writer},
    error::{Error, Result},
};

/// How many turns may be queued or awaiting the disk for one actor. Past that, callers are told to retry.
pub(super) const MAILBOX: usize = 1024;

/// An actor lets the others on its thread run after this many turns. actix would first empty its mailbox.
const TURNS_IN_A_ROW: u64 = 8;

/// An actor that starts while this many run stops after a second's rest, so that their memory stays bounded.
const LINGERING: usize = 1024;

pub trait Id: Ord + Clone + Send + Unpin + 'static {}
impl<T: Ord + Clone + Send + Unpin + 'static> Id for T {}

/// What an actor remembers between turns. It is only ever a cache of the store, and may be reset at any time.
pub trait Memory: Default + Send + Unpin + 'static {}
impl<T: Default + Send + Unpin + 'static> Memory for T {}

type Running<K, M> = Arc<Mutex<BTreeMap<K, (Addr<Shell<K, M>>, Arc<Semaphore>)>>>;

pub struct Registry<K: Id, M: Memory> {
    running: Running<K, M>,
    tasks: Arc<dyn Tasks>,
    db: Arc<Db>,
    idle: Duration,
}

impl<K: Id, M: Memory> Registry<K, M> {
    pub fn new(rt: &Runtime, db: &Arc<Db>, idle: Duration) -> Self {
        Self { running: Running::default(), tasks: rt.tasks.clone(), db: db.clone(), idle }
    }

    /// Runs `decide` as the next turn of the actor for `key`. The turn happens even if the caller stops waiting.
    pub async fn turn<T: Send + 'static>(
        &self,
        key: K,
        decide: impl FnOnce(&mut Txn, &mut M) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (address, permit) = self.admit(key)?;
        let ((reply, answer), (done, durable)) = (oneshot::channel(), Durable::channel());
        address.do_send(Turn(Box::new(move |shell| {
            let mut value = None;
            let mut decide = Some(decide);
            let (outcome, txn) = shell.run(&mut |txn, memory| {
                value = decide.take().map(|decide| decide(txn, memory)).transpose()?;
                Ok(())
            });
            let _ = reply.send(outcome.map(|()| value));
            shell.writer.submit(&shell.db, txn, Some(permit), done);
        })));
        // The answer is sent before the write is durable, so waiting for the write first wakes the caller only once.
        if !(crate::plants::planted!("ack_before_fsync") && std::any::type_name::<M>().ends_with("RoomCache")) {
            durable.wait().await?;
        }
        let value = answer.await.map_err(|_| StoreError("the server is stopping".to_owned()))?;
        value?.ok_or_else(|| Error::invariant("a turn gave no answer"))
    }

    /// How many actors run, and how many turns are queued or awaiting the disk.
    pub fn load(&self) -> (usize, usize) {
        let running = self.running.lock();
        (running.len(), running.values().map(|(_, permits)| MAILBOX - permits.available_permits()).sum())
    }

    fn admit(&self, key: K) -> Result<(Addr<Shell<K, M>>, OwnedSemaphorePermit)> {
        let mut running = self.running.lock();
        let idle = if running.len() < LINGERING { self.idle } else { self.idle.min(Duration::from_secs(1)) };
        let (address, permits) = running.entry(key).or_insert_with_key(|key| {
            let shell = Shell {
                key: key.clone(),
                running: self.running.clone(),
                db: self.db.clone(),
                idle,
                used: true,
                turns: 0,
                writer: Writer::default(),
                memory: M::default(),
            };
            (place(&self.tasks, shell), Arc::new(Semaphore::new(MAILBOX)))
        });
        let permit = permits.clone().try_acquire_owned().map_err(|_| Error::busy("Too many requests are waiting."))?;
        Ok((address.clone(), permit))
    }
}

struct Shell<K: Id, M: Memory> {
    key: K,
    running: Running<K, M>,
    db: Arc<Db>,
    idle: Duration,
    used: bool,
    turns: u64,
    writer: Writer,
    memory: M,
}

impl<K: Id, M: Memory> Shell<K, M> {
    fn run(&mut self, decide: &mut dyn FnMut(&mut Txn, &mut M) -> Result<()>) -> (Result<()>, Txn) {
        self.used = true;
        if self.writer.has_failed() {
            (self.writer, self.memory) = Default::default();
        }
        let mut txn = self.writer.begin(&self.db);
        let outcome = catch_unwind(AssertUnwindSafe(|| decide(&mut txn, &mut self.memory)))
            .unwrap_or_else(|payload| Err(panicked(&*payload)));
        if outcome.as_ref().is_err_and(|error| !txn.is_empty() || matches!(error, Error::Invariant(_))) {
            txn.discard();
            self.memory = M::default();
        }
        (outcome, txn)
    }

    /// Leaves the registry if no turn is queued or awaiting the disk, so that a successor finds everything durable.
    fn retire(&self) -> bool {
        let mut running = self.running.lock();
        let quiet = running.get(&self.key).is_some_and(|(_, permits)| permits.available_permits() == MAILBOX);
        quiet && running.remove(&self.key).is_some()
    }
}

impl<K: Id, M: Memory> Actor for Shell<K, M> {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        context.run_interval(self.idle, |shell, context| {
            if !std::mem::take(&mut shell.used) && shell.retire() {
                context.stop();
            }
        });
    }
}

type Decision<K, M> = Box<dyn FnOnce(&mut Shell<K, M>) + Send>;

struct Turn<K: Id, M: Memory>(Decision<K, M>);

impl<K: Id, M: Memory> Message for Turn<K, M> {
    type Result = ();
}

impl<K: Id, M: Memory> Handler<Turn<K, M>> for Shell<K, M> {
    type Result = ();

    fn handle(&mut self, turn: Turn<K, M>, context: &mut Context<Self>) {
        turn.0(self);
        self.turns += 1;
        if self.turns.is_multiple_of(TURNS_IN_A_ROW) {
            context.wait(actix::fut::wrap_future(tokio::task::yield_now()));
        }
    }
}

//! One spell as the leader or as a follower. All that was started in it stops when it ends.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    task::Poll,
    time::Duration,
};

use futures_util::{
    FutureExt,
    future::{BoxFuture, LocalBoxFuture},
};
use tokio::sync::watch;
use weft_runtime::{Clock, Job, Runtime, Store, Tasks};

pub struct Term {
    clock: Arc<dyn Clock>,
    /// The uptime at which it ends, in microseconds.
    until: AtomicU64,
    is_over: watch::Sender<bool>,
}

/// Ends a term when it is dropped.
pub struct Ending(pub Arc<Term>);

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.end();
    }
}

fn micros(uptime: Duration) -> u64 {
    u64::try_from(uptime.as_micros()).unwrap_or(u64::MAX)
}

impl Term {
    pub fn until(clock: &Arc<dyn Clock>, uptime: Duration) -> Arc<Self> {
        Arc::new(Self { clock: clock.clone(), until: micros(uptime).into(), is_over: watch::Sender::new(false) })
    }

    /// A term that has run out stays over.
    pub fn extend(&self, uptime: Duration) {
        let now = micros(self.clock.uptime());
        let _ = self.until.fetch_update(SeqCst, SeqCst, |until| (now < until).then_some(micros(uptime)));
    }

    pub fn end(&self) {
        self.until.store(0, SeqCst);
        self.is_over.send_if_modified(|is_over| !std::mem::replace(is_over, true));
    }

    pub fn left(&self) -> Duration {
        Duration::from_micros(self.until.load(SeqCst)).saturating_sub(self.clock.uptime())
    }

    /// Runs `work` while the term lasts. The clock is read before each step of it, so after a pause of the process
    /// it takes no further step.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut is_over = self.is_over.subscribe();
        let (mut work, mut ended) = (pin!(work), pin!(is_over.wait_for(|is_over| *is_over).map(drop)));
        poll_fn(|context| {
            if self.left().is_zero() {
                self.end();
                return Poll::Ready(None);
            }
            match work.as_mut().poll(context) {
                Poll::Ready(value) => Poll::Ready(Some(value)),
                Poll::Pending => ended.as_mut().poll(context).map(|()| None),
            }
        })
        .await
    }

    /// `rt` with `store`, and with tasks and actors that end with the term.
    pub fn runtime(self: &Arc<Self>, rt: &Runtime, store: Arc<dyn Store>) -> Runtime {
        Runtime { store, tasks: Arc::new(Mortal { term: self.clone(), tasks: rt.tasks.clone() }), ..rt.clone() }
    }
}

struct Mortal {
    term: Arc<Term>,
    tasks: Arc<dyn Tasks>,
}

impl Tasks for Mortal {
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        let term = self.term.clone();
        self.tasks.spawn(async move { term.run(task).await.unwrap_or(()) });
    }

    fn spawn_writer(&self, task: BoxFuture<'static, ()>) {
        let term = self.term.clone();
        self.tasks.spawn_writer(Box::pin(async move {
            // A writer that returns ends the process, which the end of a term must not.
            if term.run(task).await.is_none() {
                pending::<()>().await;
            }
        }));
    }

    fn spawn_punctual(&self, task: BoxFuture<'static, ()>) {
        let term = self.term.clone();
        self.tasks.spawn_punctual(Box::pin(async move { term.run(task).await.unwrap_or(()) }));
    }

    fn place(&self, start: Job) {
        self.tasks.place(start);
    }

    fn govern(&self, life: LocalBoxFuture<'static, ()>) -> LocalBoxFuture<'static, ()> {
        let term = self.term.clone();
        self.tasks.govern(Box::pin(async move { term.run(life).await.unwrap_or(()) }))
    }

    fn offload(&self, job: Job) {
        self.tasks.offload(job);
    }

    fn step_aside(&self, work: &mut dyn FnMut()) {
        self.tasks.step_aside(work);
    }

    fn light_effort(&self) -> usize {
        self.tasks.light_effort()
    }

    fn cores(&self) -> usize {
        self.tasks.cores()
    }
}

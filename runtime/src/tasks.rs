//! Where work runs.

use futures_util::future::{BoxFuture, LocalBoxFuture};
use tokio::sync::oneshot;

pub type Job = Box<dyn FnOnce() + Send>;

/// In reads of cached rows. With what is done between them, this is about 2 ms.
pub const LIGHT_EFFORT: usize = 4000;

pub trait Tasks: Send + Sync {
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>);

    /// Runs the task that writes to the store. In the daemon it has a thread to itself, which it may block, and if it ends
    /// or panics, so does the process, since nothing could be written again.
    fn spawn_writer(&self, task: BoxFuture<'static, ()>) {
        self.spawn_boxed(task);
    }

    /// Runs a light task that must keep time. In the daemon it has a thread to itself, so that no crowd of requests delays it.
    fn spawn_punctual(&self, task: BoxFuture<'static, ()>) {
        self.spawn_boxed(task);
    }

    /// Calls `start` on a thread that can host actix actors. Successive calls spread over those threads.
    fn place(&self, start: Job);

    /// What to run in place of an actor's `life`. Tasks that can be stopped together stop their actors by this.
    fn govern(&self, life: LocalBoxFuture<'static, ()>) -> LocalBoxFuture<'static, ()> {
        life
    }

    /// Runs `job` where it holds up neither actors nor connections.
    fn offload(&self, job: Job);

    /// Runs `work` here and now, once the other tasks of this thread have been passed to another. Actors can't do this.
    fn step_aside(&self, work: &mut dyn FnMut()) {
        work();
    }

    /// How much of a read may be done before it has to step aside.
    fn light_effort(&self) -> usize {
        LIGHT_EFFORT
    }

    fn cores(&self) -> usize {
        1
    }
}

impl dyn Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_boxed(Box::pin(task));
    }

    /// Runs `task` to its end even if the caller stops waiting. `None` means that it panicked or the runtime stopped.
    pub async fn detached<T: Send + 'static>(&self, task: impl Future<Output = T> + Send + 'static) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        self.spawn(async move { drop(sender.send(task.await)) });
        receiver.await.ok()
    }

    /// The result of CPU-heavy `work`. `None` means that it panicked or the runtime stopped. Work whose caller
    /// has stopped waiting is not started, so that hanging up does not let a client queue more of it.
    pub async fn blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
        let (sender, receiver) = oneshot::channel();
        self.offload(Box::new(move || {
            if !sender.is_closed() {
                drop(sender.send(work()));
            }
        }));
        receiver.await.ok()
    }
}

//! The daemon's threads: a tokio pool for connections, one actix arbiter per core for actors, and one for the disk.

use std::{
    io,
    num::NonZero,
    panic::AssertUnwindSafe,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use actix::{Arbiter, ArbiterHandle, System};
use futures_util::{FutureExt, future::BoxFuture};
use tokio::{runtime, sync::Semaphore};

use crate::{Job, Tasks};

pub struct Threads {
    pool: runtime::Handle,
    arbiters: Vec<ArbiterHandle>,
    writer: ArbiterHandle,
    next: AtomicUsize,
    /// Offloaded jobs are CPU-bound, so running more of them than there are cores only costs memory.
    cores: Arc<Semaphore>,
}

impl Threads {
    /// Starts the threads, runs `main` on them to its end, and stops them.
    pub fn run<T>(main: impl AsyncFnOnce(Arc<Self>) -> T) -> io::Result<T> {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let _system = System::new();
        let arbiters: Vec<Arbiter> = (0..cores).map(|_| Arbiter::new()).collect();
        let writer = Arbiter::new();
        let pool = runtime::Builder::new_multi_thread().enable_all().build()?;
        let threads = Self {
            pool: pool.handle().clone(),
            arbiters: arbiters.iter().map(Arbiter::handle).collect(),
            writer: writer.handle(),
            next: AtomicUsize::new(0),
            cores: Arc::new(Semaphore::new(cores)),
        };
        let result = pool.block_on(main(Arc::new(threads)));
        drop(pool);
        for arbiter in arbiters.into_iter().chain([writer]) {
            arbiter.stop();
            arbiter.join().map_err(|_| io::Error::other("an actor thread panicked"))?;
        }
        Ok(result)
    }
}

impl Tasks for Threads {
    fn spawn_boxed(&self, task: BoxFuture<'static, ()>) {
        self.pool.spawn(task);
    }

    fn spawn_writer(&self, task: BoxFuture<'static, ()>) {
        self.writer.spawn(async move {
            drop(AssertUnwindSafe(task).catch_unwind().await);
            tracing::error!("the task that writes to the store has died, so the process ends");
            std::process::exit(70);
        });
    }

    fn spawn_punctual(&self, task: BoxFuture<'static, ()>) {
        let start = || -> io::Result<_> {
            let own = runtime::Builder::new_current_thread().enable_all().build()?;
            std::thread::Builder::new().name("punctual".to_owned()).spawn(move || own.block_on(task))
        };
        if let Err(error) = start() {
            tracing::error!(%error, "can't start a thread");
        }
    }

    fn place(&self, start: Job) {
        let next = self.next.fetch_add(1, Ordering::Relaxed);
        self.arbiters[next % self.arbiters.len()].spawn_fn(start);
    }

    fn offload(&self, job: Job) {
        let cores = self.cores.clone();
        self.pool.spawn(async move {
            let _core = cores.acquire().await;
            // A job that panics drops its result channel, which is how its caller finds out.
            let _ = tokio::task::spawn_blocking(job).await;
        });
    }

    fn step_aside(&self, work: &mut dyn FnMut()) {
        tokio::task::block_in_place(work);
    }

    fn cores(&self) -> usize {
        self.arbiters.len()
    }
}

#[cfg(test)]
mod tests {
    use std::{env, process::Command, time::Duration};

    use super::*;

    /// Runs itself in a second process, which is the one that must die.
    #[test]
    #[expect(clippy::disallowed_methods, reason = "this test waits on a real process")]
    fn a_writer_that_panics_ends_the_process() {
        const MARK: &str = "WEFT_TEST_DOOMED";
        if env::var_os(MARK).is_some() {
            let run = Threads::run(async |threads| {
                threads.spawn_writer(Box::pin(async { panic!("on purpose") }));
                tokio::time::sleep(Duration::from_secs(60)).await;
            });
            return run.unwrap();
        }
        let mut doomed = Command::new(env::current_exe().unwrap());
        let output = doomed.arg("a_writer_that_panics_ends_the_process").env(MARK, "").output().unwrap();
        assert_eq!(output.status.code(), Some(70), "{output:?}");
    }
}

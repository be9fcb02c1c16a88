//! Workers, with steps and calls that wait until the test lets them go on.

use std::{future::pending, sync::Arc, time::Duration};

use async_trait::async_trait;
use futures_util::{FutureExt, future::join_all};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use weft_runtime::production::{self, Options, Threads};

use crate::{
    Error, Result, StoreLayer,
    shell::{Progress, Work, Workers},
};

const PATIENCE: Duration = Duration::from_secs(60);

struct Layer {
    below: Arc<StoreLayer>,
    workers: Workers<Self, u32>,
    /// Gets a permit from each step of [`Quick`].
    steps: Semaphore,
}
crate::layer!(Layer, StoreLayer);

impl Layer {
    async fn await_step(&self) {
        self.rt.clock.timeout(PATIENCE, self.steps.acquire()).await.expect("a step is taken").unwrap().forget();
    }
}

macro_rules! work {
    ($name:ident, |$hs:pat_param| $step:expr) => {
        struct $name;

        #[async_trait]
        impl Work for $name {
            type Layer = Layer;
            type Key = u32;

            fn new(_: u32) -> Self {
                Self
            }

            async fn step(&mut self, $hs: &Arc<Layer>) -> Result<Progress> {
                $step
            }
        }
    };
}
work!(Stuck, |_| pending().await);
work!(BackedOff, |_| Ok(Progress::Blocked(Duration::from_secs(3600))));
work!(Quick, |hs| {
    hs.rt.clock.sleep(Duration::from_micros(10)).await;
    hs.steps.add_permits(1);
    Ok(Progress::Idle)
});

fn with_layer(idle: Duration, test: impl AsyncFnOnce(&Arc<Layer>)) {
    let folder = tempfile::tempdir().unwrap();
    let run = Threads::run(async |threads| {
        let options = Options {
            data_dir: folder.path(),
            format: 1,
            ca_file: None,
            cache_bytes: 1 << 20,
            is_replica: false,
            bucket: None,
            media_dir: None,
        };
        let config = serde_json::from_str(r#"{"server_name": "a.test"}"#).unwrap();
        let below = StoreLayer::open(config, production::open(&options, threads).unwrap()).unwrap();
        let hs = Arc::new(Layer { below, workers: Workers::new(idle), steps: Semaphore::new(0) });
        hs.rt.clock.timeout(2 * PATIENCE, test(&hs)).await.expect("the test ends");
    });
    run.unwrap();
}

#[test]
fn a_stuck_step_a_back_off_and_a_stuck_call_each_delay_only_their_own_queue() {
    with_layer(PATIENCE, async |hs| {
        hs.workers.wake::<Stuck>(hs, &1);
        hs.workers.wake::<BackedOff>(hs, &1);
        assert_eq!(hs.workers.call(hs, &1, async { Ok(7) }).await.unwrap(), 7);

        let (started, has_started) = oneshot::channel();
        let mut stuck = Box::pin(hs.workers.call::<()>(hs, &1, async {
            started.send(()).unwrap();
            pending().await
        }));
        assert!((&mut stuck).now_or_never().is_none());
        has_started.await.unwrap();
        hs.workers.wake::<Quick>(hs, &1);
        hs.await_step().await;
        assert!(hs.workers.backlogs::<Stuck>()[0].stepping);
    });
}

#[test]
fn calls_run_one_at_a_time_in_order_and_only_one_that_has_started_outlives_its_caller() {
    with_layer(PATIENCE, async |hs| {
        let done = Arc::<Mutex<Vec<u32>>>::default();
        let ((started, has_started), (release, released)) = (oneshot::channel(), oneshot::channel());
        let note = |number: u32| {
            let done = done.clone();
            async move {
                done.lock().push(number);
                Ok(())
            }
        };
        let first = note(0);
        let first = hs.workers.call(hs, &1, async {
            started.send(()).unwrap();
            released.await.unwrap();
            first.await
        });
        let mut first = Box::pin(first);
        assert!((&mut first).now_or_never().is_none());
        has_started.await.unwrap();
        drop(first);
        assert!(hs.workers.call(hs, &1, note(99)).now_or_never().is_none());

        let mut calls = Vec::from_iter((1..=1024).map(|number| Box::pin(hs.workers.call(hs, &1, note(number)))));
        assert!(calls.iter_mut().all(|call| call.now_or_never().is_none()));
        let refused = hs.workers.call(hs, &1, note(2000)).await;
        assert!(matches!(refused, Err(Error::Refused(refusal)) if refusal.status == 429));
        assert_eq!(*done.lock(), [0; 0]);
        release.send(()).unwrap();
        join_all(calls).await.into_iter().for_each(Result::unwrap);
        assert_eq!(*done.lock(), Vec::from_iter(0..=1024));
    });
}

#[test]
fn a_call_that_panics_fails_alone() {
    with_layer(PATIENCE, async |hs| {
        let panicking = hs.workers.call::<()>(hs, &1, async { panic!("on purpose") }).await;
        assert!(matches!(panicking, Err(Error::Invariant(why)) if why.contains("on purpose")));
        assert_eq!(hs.workers.call(hs, &1, async { Ok(7) }).await.unwrap(), 7);
    });
}

#[test]
fn no_wake_up_or_call_is_lost_to_a_worker_that_is_just_stopping() {
    let idle = Duration::from_millis(2);
    with_layer(idle, async |hs| {
        for round in 0..500 {
            hs.workers.wake::<Quick>(hs, &1);
            hs.await_step().await;
            if round % 2 == 0 {
                assert_eq!(hs.workers.call(hs, &1, async move { Ok(round) }).await.unwrap(), round);
            }
            hs.rt.clock.sleep(idle * (round % 3) / 2).await;
        }
        // A worker holds its layer for as long as it runs.
        while Arc::strong_count(hs) > 1 {
            hs.rt.clock.sleep(idle).await;
        }
        assert_eq!(hs.metrics.busy_senders.get(), 0);
    });
}

//! How a follower's homeserver has the leader write for it.

use std::{mem, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use weft_runtime::{Clock, Runtime, StoreError};
use weft_store::cluster::{Errand, Leader, Syncing};

use super::{
    link::{Link, Question},
    progress::Progress,
};

const LONGEST_ERRAND: Duration = Duration::from_secs(10);
const TELL_EVERY: Duration = Duration::from_secs(1);
const SYNCS_PER_ERRAND: usize = 500;
/// More than this wait only while the leader does not answer.
const MAX_UNTOLD: usize = 200_000;

pub struct Errands {
    clock: Arc<dyn Clock>,
    link: Arc<Link>,
    progress: Arc<Progress>,
    untold: Mutex<Vec<Syncing>>,
}

impl Errands {
    pub fn start(rt: &Runtime, link: &Arc<Link>, progress: &Arc<Progress>) -> Arc<Self> {
        let (clock, link, progress) = (rt.clock.clone(), link.clone(), progress.clone());
        let this = Arc::new(Self { clock, link, progress, untold: Mutex::default() });
        rt.tasks.spawn(this.clone().keep_telling());
        this
    }

    async fn keep_telling(self: Arc<Self>) {
        loop {
            self.clock.sleep(TELL_EVERY).await;
            let mut untold = mem::take(&mut *self.untold.lock());
            while !untold.is_empty() {
                let some = untold.split_off(untold.len().saturating_sub(SYNCS_PER_ERRAND));
                // Users whose syncs are lost show as offline until their next.
                if self.link.place(&Question::Errand(Errand::StillSyncing(some)), LONGEST_ERRAND).await.is_err() {
                    break;
                }
            }
        }
    }
}

#[async_trait]
impl Leader for Errands {
    async fn run(&self, errand: Errand) -> weft_store::Result<()> {
        let done = async {
            self.progress.reach(self.link.place(&Question::Errand(errand), LONGEST_ERRAND).await?).await;
            anyhow::Ok(())
        };
        let outcome = self.clock.timeout(LONGEST_ERRAND, done).await.unwrap_or_else(|late| Err(late.into()));
        Ok(outcome.map_err(|error| StoreError(format!("{error:#}")))?)
    }

    fn still_syncing(&self, sync: Syncing) {
        let mut untold = self.untold.lock();
        if untold.len() < MAX_UNTOLD {
            untold.push(sync);
        }
    }
}

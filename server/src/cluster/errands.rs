//! How a follower's homeserver has the leader write for it.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use async_trait::async_trait;
use parking_lot::Mutex;
use ruma::{OwnedDeviceId, OwnedUserId};
use weft_runtime::{Clock, Runtime, StoreError};
use weft_store::cluster::{Errand, Leader, SeenDevice, Syncing};

use super::{
    link::{Link, Question},
    progress::Progress,
};

const LONGEST_ERRAND: Duration = Duration::from_secs(10);
const TELL_EVERY: Duration = Duration::from_secs(1);
/// With the longest IDs and agents, this many fit in a message.
const DEVICES_PER_ERRAND: usize = 250;
/// More than this wait only while the leader does not answer.
const MAX_UNTOLD: usize = 200_000;

/// What the leader has yet to hear of each device.
type Untold<T> = Mutex<BTreeMap<(OwnedUserId, OwnedDeviceId), T>>;

pub struct Errands {
    clock: Arc<dyn Clock>,
    link: Arc<Link>,
    progress: Arc<Progress>,
    syncs: Untold<Syncing>,
    seen: Untold<SeenDevice>,
}

impl Errands {
    pub fn start(rt: &Runtime, link: &Arc<Link>, progress: &Arc<Progress>) -> Arc<Self> {
        let (clock, link, progress) = (rt.clock.clone(), link.clone(), progress.clone());
        let this = Arc::new(Self { clock, link, progress, syncs: Mutex::default(), seen: Mutex::default() });
        rt.tasks.spawn(this.clone().keep_telling(|this| &this.syncs, Errand::StillSyncing));
        rt.tasks.spawn(this.clone().keep_telling(|this| &this.seen, Errand::Seen));
        this
    }

    async fn keep_telling<T: Clone>(self: Arc<Self>, untold: fn(&Self) -> &Untold<T>, errand: fn(Vec<T>) -> Errand) {
        loop {
            self.clock.sleep(TELL_EVERY).await;
            let mut waiting = Vec::from_iter(mem::take(&mut *untold(&self).lock()));
            while !waiting.is_empty() {
                let rest = waiting.len().saturating_sub(DEVICES_PER_ERRAND);
                let some = errand(waiting[rest..].iter().map(|(_, news)| news.clone()).collect());
                if self.link.place(&Question::Errand(some), LONGEST_ERRAND).await.is_err() {
                    break;
                }
                waiting.truncate(rest);
            }
            // A device in a long poll makes no other request before its user would show as offline.
            let mut untold = untold(&self).lock();
            for (device, news) in waiting.into_iter().take(MAX_UNTOLD.saturating_sub(untold.len())) {
                untold.entry(device).or_insert(news);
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

    fn still_syncing(&self, mut sync: Syncing) {
        let (mut untold, device) = (self.syncs.lock(), (sync.user.clone(), sync.device.clone()));
        if let Some(earlier) = untold.remove(&device).filter(|earlier| earlier.is_online == sync.is_online) {
            sync.timeout = sync.timeout.max(earlier.timeout);
        }
        if untold.len() < MAX_UNTOLD {
            untold.insert(device, sync);
        }
    }

    fn seen(&self, seen: SeenDevice) {
        let mut untold = self.seen.lock();
        if untold.len() < MAX_UNTOLD {
            untold.insert((seen.user.clone(), seen.device.clone()), seen);
        }
    }
}

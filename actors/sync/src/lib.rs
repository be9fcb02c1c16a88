//! How clients learn what is new: `/sync`, sliding sync and push. Also search.

pub mod classic;
mod fields;
pub mod legacy;
mod poll;
pub mod push;
pub mod search;
pub mod sliding;
mod tracker;

use std::sync::Arc;

use weft_services::ServiceLayer;
use weft_store::{
    db::{Commits, Subscription},
    shell::contained,
};

use self::{push::Push, sliding::SlidingStates, tracker::Trackers};

/// Everything below, and the caches that follow the store for clients.
pub struct SyncLayer {
    below: Arc<ServiceLayer>,
    pub push: Push,
    sliding_states: SlidingStates,
    commits: Arc<Subscription>,
    trackers: Trackers,
}

weft_store::layer!(SyncLayer, ServiceLayer);

impl SyncLayer {
    pub fn open(below: Arc<ServiceLayer>) -> Arc<Self> {
        Arc::new(Self {
            push: Push::new(below.idle()),
            sliding_states: SlidingStates::default(),
            commits: below.db.subscribe(),
            trackers: Trackers::new(below.reader()),
            below,
        })
    }

    /// Wakes the syncs that each commit concerns.
    pub async fn follow_commits(&self) {
        loop {
            self.commits.posted().await;
            self.update_caches();
        }
    }

    /// Forgets the clients that have not synced since the last call.
    pub fn drop_idle(&self) {
        self.trackers().drop_idle();
        self.sliding_states.drop_idle(self.rt.clock.uptime());
    }

    /// Brings the caches in line with every acknowledged write. Whoever reads one calls this first.
    fn update_caches(&self) {
        self.commits.catch_up(|Commits { reader, notices }| {
            let updated = contained(&self.metrics, || {
                notices.iter().for_each(|(_, notice)| self.push.forget_stale(notice));
                self.trackers.apply(reader.clone(), &notices);
            });
            if !updated {
                self.push.forget_all();
                self.trackers.reset(reader);
            }
        });
    }

    fn trackers(&self) -> &Trackers {
        self.update_caches();
        &self.trackers
    }
}

weft_store::catalog!(push::TABLES);

//! How much of the log a follower's readers see, and how much they wait for.

use tokio::sync::watch;
use weft_runtime::Place;

#[derive(Default)]
pub struct Progress {
    /// It is 0 until the store is known to be a copy of its leader's.
    shown: watch::Sender<u64>,
    wanted: watch::Sender<Place>,
}

impl Progress {
    pub fn show(&self, index: u64) {
        self.shown.send_replace(index);
    }

    /// Has the log applied up to a place that the leader has given.
    pub fn want(&self, place: Place) {
        self.wanted.send_if_modified(|wanted| {
            let is_later = place.index > wanted.index;
            if is_later {
                *wanted = place;
            }
            is_later
        });
    }

    /// The same, and waits until readers see it.
    pub async fn reach(&self, place: Place) {
        self.want(place);
        drop(self.shown.subscribe().wait_for(|shown| *shown >= place.index).await);
    }

    /// Waits until a place after `index` is wanted.
    pub async fn wanted_after(&self, index: u64) -> Place {
        drop(self.wanted.subscribe().wait_for(|wanted| wanted.index > index).await);
        *self.wanted.borrow()
    }
}

//! How the rest of the server hears of commits.
//!
//! The committer only leaves each commit's notices here, and the subscriber takes them on its own task. So a subscriber
//! that is slow or panics can't hold up a write.

use std::{collections::BTreeMap, mem};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{committer::Reader, key::Position, notice::Notice};

/// A backlog may hold this many repeats before they are dropped.
const SLACK: usize = 4096;

/// One or more commits in a row.
pub struct Commits {
    /// The store after the last of them.
    pub reader: Reader,
    /// The notices, in the order of their batches. Of a notice that was given many times, only the last may be left.
    pub notices: Vec<(Position, Notice)>,
}

#[derive(Default)]
struct Backlog {
    commits: Option<Commits>,
    /// How many notices were left when repeats were last dropped.
    distinct: usize,
}

#[derive(Default)]
pub struct Subscription {
    backlog: Mutex<Backlog>,
    /// Held while commits are handled, which keeps them in order.
    handling: Mutex<()>,
    posted: Notify,
}

impl Subscription {
    pub(super) fn post(&self, reader: &Reader, notices: &[(Position, Notice)]) {
        let Backlog { commits, distinct } = &mut *self.backlog.lock();
        let mut all = commits.take().map(|commits| commits.notices).unwrap_or_default();
        all.extend_from_slice(notices);
        if all.len() > 2 * *distinct + SLACK + notices.len() {
            let last: BTreeMap<_, _> = all.into_iter().map(|(position, notice)| (notice, position)).collect();
            all = last.into_iter().map(|(notice, position)| (position, notice)).collect();
            all.sort_unstable();
            *distinct = all.len();
        }
        *commits = Some(Commits { reader: reader.clone(), notices: all });
        self.posted.notify_one();
    }

    /// Waits until there may be something to handle.
    pub async fn posted(&self) {
        self.posted.notified().await;
    }

    /// Gives `handle` the commits that wait. On return, every write that was acknowledged before the call has been handled.
    pub fn catch_up(&self, handle: impl FnOnce(Commits)) {
        let _handling = self.handling.lock();
        let Backlog { commits, .. } = mem::take(&mut *self.backlog.lock());
        if let Some(commits) = commits {
            handle(commits);
        }
    }
}

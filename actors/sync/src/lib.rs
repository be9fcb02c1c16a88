//! How clients learn what is new: `/sync`, sliding sync and push. Also search.

pub mod classic;
mod fields;
pub mod legacy;
pub mod poll;
pub mod push;
mod receipts;
pub mod search;
pub mod sliding;
mod sticky;
pub mod threads;
mod tracker;

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use ruma::{RoomId, UserId};
use weft_services::ServiceLayer;
use weft_store::{
    Result,
    db::{Commits, Position, Subscription},
    effort,
    shell::contained,
};

use self::{
    push::Push,
    receipts::Ledgers,
    sliding::SlidingStates,
    tracker::{Changes, Pace, Trackers, run_laps},
};

/// The caches grow by *seats*: one for each room of each user who syncs or has a pusher, and this many for the user.
const SEATS_OF_A_USER: usize = 4;
const SEATS_AT_A_TIME: usize = 512;
const ROW_BYTES_PER_SEAT: usize = 768;
const RECEIPT_BYTES_PER_SEAT: usize = 256;

/// Everything below, and the caches that follow the store for clients.
pub struct SyncLayer {
    below: Arc<ServiceLayer>,
    pub push: Push,
    sliding_states: SlidingStates,
    commits: Arc<Subscription>,
    trackers: Trackers,
    receipts: Ledgers,
    /// How many seats the caches are sized for.
    seats: AtomicUsize,
}

weft_store::layer!(SyncLayer, ServiceLayer);

impl SyncLayer {
    pub fn open(below: Arc<ServiceLayer>) -> Arc<Self> {
        Arc::new(Self {
            push: Push::new(&below),
            sliding_states: SlidingStates::default(),
            commits: below.db.subscribe(),
            trackers: Trackers::new(below.reader(), below.config.rooms.crowd_size),
            receipts: Ledgers::new(below.config.cache.derived_bytes()),
            seats: AtomicUsize::new(0),
            below,
        })
    }

    /// Starts to wake the syncs that each commit concerns.
    pub fn follow_commits(self: &Arc<Self>) {
        Pace::ALL.into_iter().for_each(|pace| self.rt.tasks.spawn(run_laps(self.clone(), pace)));
        let this = self.clone();
        self.rt.tasks.spawn(async move {
            loop {
                this.commits.posted().await;
                this.update_caches();
            }
        });
    }

    /// Forgets the clients that have not synced since the last call.
    pub fn drop_idle(&self) {
        self.trackers().drop_idle();
        self.sliding_states.drop_idle(self.rt.clock.uptime());
        self.push.close_idle();
        self.fit_caches();
    }

    /// For a room that has been deleted. It may come back with another log and other receipts.
    pub fn forget_room(&self, room: &RoomId) {
        self.push.note_retold(room, Position(self.reader().position.0 + 1));
        self.receipts.forget(room);
        self.trackers().forget_company(room);
    }

    /// Each message in a room needs the same few rows of each listener. A cache that held those of only most listeners
    /// would miss nearly always, so the caches have room for them on top of their configured size.
    fn fit_caches(&self) {
        let seats = [self.trackers.size(), self.push.size()].map(|(users, seats)| users * SEATS_OF_A_USER + seats);
        let (seats, cache) = (seats[0].max(seats[1]) / SEATS_AT_A_TIME * SEATS_AT_A_TIME, &self.config.cache);
        if self.seats.swap(seats, Ordering::Relaxed) != seats {
            self.db.resize_cache(cache.rows_bytes() + if cache.rows_mib > 0 { seats * ROW_BYTES_PER_SEAT } else { 0 });
            self.receipts.resize(cache.derived_bytes() + seats * RECEIPT_BYTES_PER_SEAT);
            self.push.resize(cache.derived_bytes(), seats);
        }
    }

    /// Brings the caches in line with every acknowledged write. Whoever reads one calls this first.
    fn update_caches(&self) {
        self.commits.catch_up(|Commits { reader, notices }| {
            let mut outcome = Ok(());
            let survived = contained(&self.metrics, || {
                notices.iter().for_each(|(position, notice)| self.push.forget_stale(*position, notice));
                outcome = effort::uncounted(|| self.trackers.apply(reader.clone(), &notices));
            });
            if !survived || outcome.inspect_err(|error| self.metrics.note(error)).is_err() {
                self.push.forget_all();
                self.trackers.reset(reader);
            }
        });
    }

    fn trackers(&self) -> &Trackers {
        self.update_caches();
        &self.trackers
    }

    fn changes(&self, user: &UserId, since: Option<Position>) -> Result<Changes> {
        let changes = self.trackers().changes(user, since)?;
        if changes.rooms.is_none() {
            self.fit_caches();
        }
        Ok(changes)
    }
}

weft_store::catalog!(push::TABLES);

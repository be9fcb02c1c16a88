//! Push rules, unread counts, the list of notifications, and pushers.
//!
//! Sending an event evaluates no rule and writes nothing per member. Whether an event notifies a user is worked out from
//! the log when that user syncs, or has a pusher, and is kept in memory, over a checkpoint.

mod audience;
mod counter;
mod digest;
mod evaluator;
mod facts;
mod gateway;
pub mod imported_rules;
mod jam;
mod list;
mod notifications;
mod pattern;
mod places;
mod pushers;
pub mod rules;
mod sender;
mod sweeper;
mod unread;

use std::sync::Arc;

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use ruma::{OwnedRoomId, OwnedUserId, RoomId};
use tokio::sync::{Semaphore, SemaphorePermit};
use weft_room::Gists;
use weft_store::{
    Error, Result, StoreLayer,
    db::{Notice, Position},
    shell::Pumps,
    unordered::Unordered,
};

use self::facts::Facts;
pub(crate) use self::notifications::{Counts, Unread};
pub use self::{
    digest::subscribe,
    list::notifications,
    pushers::{import_pusher, pushers, set_pusher, take_key},
};

/// What the caches have room for beside the seats.
const SPARE_USERS: usize = 500;
const TALLY_BYTES_PER_SEAT: usize = 1024;
const GIST_BYTES_PER_SEAT: usize = 256;
/// How many pushers and sweepers may be ready to read at once. Rooms on their threads wait behind those.
const READING_AT_ONCE: usize = 4;

pub struct Push {
    evaluators: Cache<OwnedUserId, Arc<evaluator::Evaluator>>,
    gists: Gists<Facts>,
    tallies: Cache<(OwnedUserId, OwnedRoomId), Arc<unread::Tally>, unread::Scale>,
    /// When each room's past last changed. An event that gets its content back may notify.
    retold: Mutex<Unordered<OwnedRoomId, Position>>,
    uncounted: Mutex<counter::Uncounted>,
    audience: Mutex<audience::Audience>,
    gateways: gateway::Gateways,
    turns: Semaphore,
    senders: Pumps<sender::Sender>,
    sweepers: Pumps<sweeper::Sweeper>,
    counters: Pumps<counter::Counter>,
    digests: Pumps<digest::Round>,
}

impl Push {
    pub(crate) fn new(hs: &StoreLayer) -> Self {
        let bytes = hs.config.cache.derived_bytes();
        Self {
            evaluators: Cache::new(SPARE_USERS),
            gists: Gists::new(bytes, Facts::of),
            tallies: Cache::with_weighter(SPARE_USERS, bytes as u64, unread::Scale),
            retold: Mutex::default(),
            uncounted: Mutex::default(),
            audience: Mutex::default(),
            gateways: gateway::Gateways::new(hs),
            turns: Semaphore::new(READING_AT_ONCE),
            senders: Pumps::new(hs.idle()),
            sweepers: Pumps::new(hs.idle()),
            counters: Pumps::new(std::time::Duration::ZERO),
            digests: Pumps::new(hs.idle()),
        }
    }

    pub(crate) fn resize(&self, bytes: usize, seats: usize) {
        self.evaluators.set_capacity((SPARE_USERS + seats / crate::SEATS_OF_A_USER) as u64);
        self.gists.resize(bytes + seats * GIST_BYTES_PER_SEAT);
        self.tallies.set_capacity((bytes + seats * TALLY_BYTES_PER_SEAT) as u64);
    }

    /// Drops the counts that a commit has made wrong.
    pub(crate) fn forget_stale(&self, position: Position, notice: &Notice) {
        match notice {
            // The room may be deleted, and come back with another log.
            Notice::Standing { user, room, joined: false } => drop(self.tallies.remove(&(user.clone(), room.clone()))),
            Notice::HistoryChanged(room) => self.note_retold(room, position),
            _ => {}
        }
    }

    /// Voids the room's tallies that were begun before `position`.
    pub(crate) fn note_retold(&self, room: &RoomId, position: Position) {
        let mut retold = self.retold.lock();
        let at = retold.entry(room.to_owned()).or_default();
        *at = position.max(*at);
    }

    fn is_retold(&self, room: &RoomId, since: Position) -> bool {
        self.retold.lock().get(room).is_some_and(|at| *at > since)
    }

    pub(crate) fn forget_all(&self) {
        self.tallies.clear();
    }

    pub(crate) fn close_idle(&self) {
        self.gateways.close_idle();
    }

    /// The right to read on an actor's thread, once the others there have had their turn.
    async fn take_turn(&self) -> Result<SemaphorePermit<'_>> {
        let turn = self.turns.acquire().await.map_err(Error::invariant)?;
        tokio::task::yield_now().await;
        Ok(turn)
    }
}

weft_store::catalog!(counter::TABLES, unread::TABLES);

//! Push rules, unread counts, the list of notifications, and pushers.
//!
//! Sending an event evaluates no rule and writes nothing per member. Whether an event notifies a user is worked out from
//! the log when that user syncs, or has a pusher, and is remembered in a cache over a checkpoint.

mod audience;
mod counter;
mod evaluator;
mod gateway;
mod jam;
mod list;
mod pattern;
mod pushers;
pub mod rules;
mod sender;
mod unread;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use quick_cache::sync::Cache;
use ruma::{OwnedRoomId, OwnedUserId};
use weft_store::shell::Pumps;

pub(crate) use self::unread::{Counts, Unread};
pub use self::{
    list::notifications,
    pushers::{pushers, set_pusher, take_key},
};

const CACHED_USERS: usize = 10_000;
/// How many unread events are cached, over all users and rooms.
const CACHED_EVENTS: u64 = 500_000;

pub struct Push {
    evaluators: Cache<OwnedUserId, Arc<evaluator::Evaluator>>,
    tallies: Cache<(OwnedUserId, OwnedRoomId), Arc<unread::Tally>, unread::ByEvents>,
    audience: Mutex<audience::Audience>,
    senders: Pumps<sender::Sender>,
    counters: Pumps<counter::Counter>,
}

impl Push {
    /// Drops a room's cached counts, which can become wrong: a room that is deleted and joined again numbers its log
    /// afresh, and an event that gets its content back may notify.
    pub fn forget_room(&self, room: &ruma::RoomId) {
        self.tallies.retain(|(_, of), _| of != room);
    }

    /// Drops the counts that a commit has made wrong.
    pub fn forget_stale(&self, notice: &weft_store::db::Notice) {
        match notice {
            // The room may be deleted, and come back with another log.
            weft_store::db::Notice::Standing { user, room, joined: false } => {
                drop(self.tallies.remove(&(user.clone(), room.clone())))
            }
            weft_store::db::Notice::HistoryChanged(room) => self.forget_room(room),
            _ => {}
        }
    }

    pub fn forget_all(&self) {
        self.tallies.clear();
    }

    pub fn new(idle: Duration) -> Self {
        Self {
            evaluators: Cache::new(CACHED_USERS),
            tallies: Cache::with_weighter(CACHED_USERS, CACHED_EVENTS, unread::ByEvents),
            audience: Mutex::default(),
            senders: Pumps::new(idle),
            counters: Pumps::new(Duration::ZERO),
        }
    }
}

weft_store::catalog!(counter::TABLES, unread::TABLES);

//! Push rules, unread counts, the list of notifications, and pushers.
//!
//! Sending an event evaluates no rule and writes nothing per member. Whether an event notifies a user is worked out from
//! the log when that user syncs, or has a pusher, and is remembered only in a cache.

mod audience;
mod gateway;
mod judge;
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

pub use self::{
    list::notifications,
    pushers::{pushers, set_pusher},
    unread::Counts,
};
pub(crate) use self::{pushers::forget_device, unread::Unread};
use crate::shell::Pumps;

const CACHED_JUDGES: usize = 10_000;
/// Notes, over all users and rooms.
const CACHED_NOTES: u64 = 500_000;

pub(crate) struct Push {
    judges: Cache<OwnedUserId, Arc<judge::Judge>>,
    tallies: Cache<(OwnedUserId, OwnedRoomId), Arc<unread::Tally>, unread::ByNotes>,
    audience: Mutex<audience::Audience>,
    senders: Pumps<sender::Sender>,
}

impl Push {
    /// For when what was counted has changed: a room that is deleted and joined again numbers its log afresh, and an
    /// event that gets its content back may notify.
    pub fn forget_room(&self, room: &ruma::RoomId) {
        self.tallies.retain(|(_, of), _| of != room);
    }

    pub fn new(idle: Duration) -> Self {
        Self {
            judges: Cache::new(CACHED_JUDGES),
            tallies: Cache::with_weighter(CACHED_JUDGES, CACHED_NOTES, unread::ByNotes),
            audience: Mutex::default(),
            senders: Pumps::new(idle),
        }
    }
}

crate::catalog!(pushers::TABLES);

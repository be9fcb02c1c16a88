//! What a room still lacks, and how it becomes whole.
//!
//! - `waiting`: events that can't be taken in yet, and what each waits for.
//! - `queues`: those of them whose wait is over.
//! - `bypass`: judging an event whose parents wait.
//! - `doubt`: withholding a state, or a join on it, that a waiting event may change.
//! - `claims`: states that a peer named and that have slots still to fill, as at a partial-state join.
//! - `rework`: working out again what followed, once a missing piece is in.
//! - `review`: a rework of a whole room, for a repair.
//! - `verdict`: what became of an event, for an audit.
//! - `blanks`: current state that came without its content.
//! - `strays`: events that may have come from inside a gap.
//! - `outgrown`: extremities whose children came across a gap.
//! - `tally`: whether all these rows agree, for `weft check`.
//!
//! `federation::mend` does the fetching. `docs/reference/incomplete-rooms.md` has the rules.

mod blanks;
mod bypass;
mod claims;
mod doubt;
mod outgrown;
mod queues;
mod review;
mod rework;
mod rival_copies;
mod strays;
mod tally;
mod verdict;
mod waiting;

use std::collections::BTreeSet;

use ruma::{OwnedEventId, OwnedRoomId, RoomId};
use serde::{Deserialize, Serialize};
use weft_event::{HISTORY_VISIBILITY, JOIN_RULES, POWER_LEVELS};
use weft_store::{
    Result,
    db::{Global, Notice, Snapshot, Table},
};

pub(crate) use self::doubt::SteadyClock;
pub use self::{
    blanks::Blank,
    claims::{AWAITED, COMPLETED, NAMED_SERVERS, Omission, PARTIAL_JOINS, PartialJoin},
    doubt::{KEY_EXPECTED_MS, Moment},
    queues::DueEvent,
    review::Review,
    verdict::Verdict,
    waiting::{Blocker, KEYLESS, Keyless, Queue, Role, WAITING, Waiting},
};
use self::{rework::Rework, strays::Stray};
use super::{record::data::RoomData, turn::Room};

/// Absent for a room that lacks nothing.
const LACKS: Table<RoomId, (), Lacks> = Table::new("lacks");
pub const INCOMPLETE: Table<Global, OwnedRoomId, ()> = Table::new("incomplete");

/// The state that a room is never shown without.
const VITAL: [&str; 6] =
    [weft_event::CREATE, "m.room.encryption", POWER_LEVELS, JOIN_RULES, HISTORY_VISIBILITY, "m.room.server_acl"];

pub fn is_vital(kind: &str, state_key: Option<&str>) -> bool {
    state_key == Some("") && VITAL.contains(&kind)
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Lacks {
    /// A join left the members out, and they are not all in yet.
    pub partial: bool,
    claims: u32,
    pub waiting: u32,
    /// Those of the waiting events that are for the end of the log.
    pushed: u32,
    /// The size of the waiting copies.
    bytes: u64,
    /// When the events that wait for another try last had news.
    pub retry_since_ms: u64,
    /// How many events were placed while the room lacked something.
    pub placed: u64,
    rework: Option<Rework>,
    pub review: Option<Review>,
    pub blanks: Vec<Blank>,
    strays: Vec<Stray>,
    /// The extremities that a logged event follows, and that the current state still needs.
    outgrown: BTreeSet<OwnedEventId>,
}

impl Lacks {
    /// Whether the state around an event that is placed now may have to be worked out again.
    pub fn is_provisional(&self) -> bool {
        self.partial || self.waiting > 0 || self.rework.is_some() || self.review.is_some()
    }

    pub fn is_reworking(&self) -> bool {
        self.rework.is_some()
    }

    pub fn needs_tidying(&self) -> bool {
        (self.placed > 0 || self.claims > 0) && !self.is_provisional()
    }
}

pub fn lacks(read: &dyn Snapshot, room: &RoomId) -> Result<Lacks> {
    Ok(LACKS.of(room).get_shared(read, ())?.map(|lacks| (*lacks).clone()).unwrap_or_default())
}

/// Whether the room's members are still being fetched.
pub fn is_partial(read: &dyn Snapshot, room: &RoomId) -> Result<bool> {
    Ok(LACKS.of(room).get_shared(read, ())?.is_some_and(|lacks| lacks.partial))
}

pub fn incomplete_rooms(read: &dyn Snapshot) -> Result<Vec<OwnedRoomId>> {
    Ok(INCOMPLETE.of(&Global).all(read)?.into_iter().map(|(room, ())| room).collect())
}

impl RoomData<'_> {
    pub fn lacks(&self) -> Result<Lacks> {
        lacks(self.read, self.id)
    }
}

impl Room<'_> {
    pub fn is_partial(&self) -> bool {
        self.lacks.partial
    }

    /// Wakes the room's mender, once this turn is durable.
    pub(crate) fn wake_mender(&mut self) {
        self.txn.notify(Notice::Lacks(self.id.to_owned()));
    }

    /// Ends a turn that began with `old`.
    pub(crate) fn save_lacks(&mut self, mut old: Lacks) {
        if !self.lacks.is_provisional() {
            self.lacks.retry_since_ms = 0;
            self.lacks.outgrown.clear();
        }
        if self.lacks == old {
            return;
        }
        if self.lacks == Lacks::default() {
            LACKS.of(self.id).delete(self.txn, ());
            INCOMPLETE.of(&Global).delete(self.txn, self.id);
        } else {
            LACKS.of(self.id).put(self.txn, (), &self.lacks);
            if old == Lacks::default() {
                INCOMPLETE.of(&Global).put(self.txn, self.id, &());
            }
        }
        old.placed = self.lacks.placed;
        if self.lacks != old {
            self.wake_mender();
        }
    }
}

weft_store::catalog!(LACKS, INCOMPLETE, claims::TABLES, doubt::TABLES, rework::TABLES, waiting::TABLES);

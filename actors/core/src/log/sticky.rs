//! Sticky events (MSC4354), which every member must get for as long as they last, whatever their timeline leaves out.
//!
//! The rows here only point to events. A redaction takes the mark off the event, so readers look at that too.

use std::ops::ControlFlow;

use ruma::{EventId, OwnedEventId, RoomId};
use serde::{Deserialize, Serialize};
use weft_event::{MEMBER, POWER_LEVELS, Pdu, pdu::field};
use weft_store::{
    Result,
    db::{Direction, Notice, Seq, Snapshot, Stamped, Table},
};

use super::{
    record::{
        event::{EventNo, Fate, StoredEvent},
        state::Change,
    },
    turn::Room,
};

pub(super) const KEY: &str = "msc4354_sticky";
const LONGEST_MS: u64 = 3_600_000;
/// How many rows that have run out each new one deletes.
const PRUNED_AT_ONCE: usize = 16;
/// How many soft-failed events wait in a room. Someone who is banned can send any number.
const MAX_HELD: usize = 100;
/// How many of this server's events a server that joins is sent.
const MAX_OFFERED: usize = 1000;

/// In the order in which they came.
pub const STUCK: Table<RoomId, Seq, Stuck> = Table::new("sticky");
const ENDS: Table<RoomId, OwnedEventId, u64> = Table::new("sticky_ends");
/// When the last of them ends, so that a sync of a room with none reads one row.
const LAST_END: Table<RoomId, (), Stamped<u64>> = Table::new("sticky_last");
/// Those that were soft-failed, and when each ends.
const HELD: Table<RoomId, EventNo, u64> = Table::new("sticky_held");

/// The mark on a sticky event.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sticky {
    duration_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Stuck {
    pub id: OwnedEventId,
    pub ends_ms: u64,
    pub bytes: usize,
    /// It was soft-failed, and the room's state has since come to allow it.
    pub pardoned: bool,
}

impl Sticky {
    pub(super) fn new(duration_ms: u64) -> Self {
        Self { duration_ms: duration_ms.min(LONGEST_MS) }
    }

    pub fn of(event: &StoredEvent) -> Option<Self> {
        // Most events need not be parsed.
        event.tail().contains(KEY).then(|| field(&event.raw().ok()?, KEY))?
    }

    /// A sender can't make an event last longer by dating it ahead.
    fn end_of(event: &StoredEvent, now_ms: u64) -> Option<u64> {
        Some(event.ts.min(now_ms) + Self::of(event)?.duration_ms.min(LONGEST_MS)).filter(|end| *end > now_ms)
    }
}

/// When a sticky event ends. It may have done so already.
pub fn ends_ms(read: &dyn Snapshot, room: &RoomId, event: &EventId) -> Result<Option<u64>> {
    ENDS.of(room).get(read, event)
}

/// Whether a row after `after` may still be sticky.
pub fn has_sticky(read: &dyn Snapshot, room: &RoomId, after: Seq, now_ms: u64) -> Result<bool> {
    Ok(LAST_END.of(room).get(read, ())?.is_some_and(|last| last.value > now_ms && Seq::after(last.at) > after))
}

impl Room<'_> {
    /// Lists an event that has come at `now_ms` and is in the log, if it is sticky.
    pub(crate) fn stick(&mut self, event: &StoredEvent, now_ms: u64) -> Result<()> {
        Sticky::end_of(event, now_ms).map_or(Ok(()), |ends_ms| self.list_sticky(event, ends_ms))
    }

    /// As [`Self::stick`], for an import, whose turns have no clock.
    pub fn import_sticky(&mut self, pdu: &Pdu, now_ms: u64) -> Result<()> {
        let is_recent = u64::from(pdu.ts.get()) + LONGEST_MS > now_ms;
        let found = if is_recent { self.data().find(&pdu.id)? } else { None };
        found.map_or(Ok(()), |(_, stored)| self.stick(&stored, now_ms))
    }

    fn list_sticky(&mut self, event: &StoredEvent, ends_ms: u64) -> Result<()> {
        if ENDS.of(self.id).get(self.txn, &event.id)?.is_some() {
            return Ok(());
        }
        let oldest = STUCK.of(self.id).range(self.txn, .., Direction::Forward, PRUNED_AT_ONCE)?;
        for (row, ended) in oldest.into_iter().filter(|(_, stuck)| stuck.ends_ms <= self.now_ms) {
            STUCK.of(self.id).delete(self.txn, row);
            ENDS.of(self.id).delete(self.txn, ended.id);
        }
        let (id, pardoned) = (event.id.clone(), event.fate == Fate::SoftFailed);
        ENDS.of(self.id).put(self.txn, &id, &ends_ms);
        STUCK.of(self.id).append(self.txn, &Stuck { id, ends_ms, bytes: event.json.len(), pardoned });
        let last = LAST_END.of(self.id).get(self.txn, ())?.map_or(ends_ms, |last| last.value.max(ends_ms));
        LAST_END.of(self.id).stamp(self.txn, (), &last);
        self.txn.notify(Notice::Room(self.id.to_owned()));
        Ok(())
    }

    /// The held events that have not ended. The others are forgotten.
    fn held_sticky(&mut self) -> Result<Vec<(EventNo, u64)>> {
        let (mut held, now_ms) = (HELD.of(self.id).all(self.txn)?, self.now_ms);
        for (event, _) in held.extract_if(.., |(_, ends_ms)| *ends_ms <= now_ms) {
            HELD.of(self.id).delete(self.txn, event);
        }
        Ok(held)
    }

    /// Keeps a soft-failed event in mind, if it is sticky. Servers must agree on those, whichever event each saw first.
    pub(crate) fn hold_sticky(&mut self, event: EventNo, stored: &StoredEvent) -> Result<()> {
        if let Some(ends_ms) = Sticky::end_of(stored, self.now_ms)
            && self.held_sticky()?.len() < MAX_HELD
        {
            HELD.of(self.id).put(self.txn, event, &ends_ms);
        }
        Ok(())
    }

    /// Lists the held events that the current state allows, now that it has had `changes`.
    pub(crate) fn pardon_sticky(&mut self, changes: &[Change]) -> Result<()> {
        let slots = || changes.iter().map(|change| (change.slot.0.as_str(), change.slot.1.as_str()));
        if !slots().any(|(kind, _)| kind == MEMBER || kind == POWER_LEVELS) {
            return Ok(());
        }
        for (event, ends_ms) in self.held_sticky()? {
            let (stored, current) = (self.data().shared(event)?, self.head.mark.state);
            if !slots().any(|slot| slot == (MEMBER, stored.sender.as_str()) || slot.0 == POWER_LEVELS) {
                continue;
            }
            let pdu = self.pdu(event)?;
            if stored.fate == Fate::SoftFailed
                && self.check_provisionally(&pdu, current, &stored.auth)?.is_ok()
                && !self.awaits_ban(&pdu)?
                && self.data().unmet_policy(current, &self.rules, &pdu)?.is_none()
            {
                HELD.of(self.id).delete(self.txn, event);
                self.list_sticky(&stored, ends_ms)?;
            }
        }
        Ok(())
    }

    /// The newest events of local users that are still sticky, oldest first. Those of an erased account are left out.
    pub fn own_sticky(&self) -> Result<Vec<EventNo>> {
        let mut own = Vec::new();
        if has_sticky(self.txn, self.id, Seq::default(), self.now_ms)? {
            STUCK.of(self.id).scan(self.txn, .., Direction::Backward, |_, stuck| {
                let found = if stuck.ends_ms > self.now_ms { self.data().find(&stuck.id)? } else { None };
                if let Some((event, stored)) = found.filter(|(_, stored)| self.is_local(&stored.sender))
                    && matches!(stored.fate, Fate::Logged(_))
                    && Sticky::of(&stored).is_some()
                    && self.features().erased_at(self.txn, &stored.sender)?.is_none()
                {
                    own.push(event);
                }
                Ok(if own.len() < MAX_OFFERED { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
        }
        own.reverse();
        Ok(own)
    }
}

weft_store::catalog!(STUCK, ENDS, LAST_END, HELD);

//! Sticky events (MSC4354), which every member must get for as long as they last, whatever their timeline leaves out.
//!
//! The rows here only point to events. A redaction takes the mark off the event, so readers look at that too.

use std::ops::ControlFlow;

use ruma::{EventId, OwnedEventId, RoomId, UserId};
use serde::{Deserialize, Serialize};
use weft_event::{MEMBER, POWER_LEVELS, Pdu, pdu::field};
use weft_store::{
    Error, Result,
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
/// How many may last at once in a room, of one local user. Every member must download them all.
const MAX_OF_A_USER: usize = 200;
/// Another server can make up users, so they count together.
const MAX_OF_A_SERVER: usize = MAX_OFFERED;

/// In the order in which they came.
pub const STUCK: Table<RoomId, Seq, Stuck> = Table::new("sticky");
const ENDS: Table<RoomId, OwnedEventId, u64> = Table::new("sticky_ends");
/// By whom they count against, and by when they end.
const SHARES: Table<RoomId, (String, (u64, OwnedEventId)), ()> = Table::new("sticky_shares");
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
    /// Its sender if they are local, and otherwise their server.
    party: String,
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

    /// Whom a sender's sticky events count against, unless those have all that they may.
    fn party_with_room(&self, sender: &UserId) -> Result<Option<String>> {
        let (party, most) = match self.is_local(sender) {
            true => (sender.as_str(), MAX_OF_A_USER),
            false => (sender.server_name().as_str(), MAX_OF_A_SERVER),
        };
        let newest = SHARES.of(self.id).within(party).range(self.txn, .., Direction::Backward, most)?;
        let is_full = newest.get(most - 1).is_some_and(|((ends_ms, _), ())| *ends_ms > self.now_ms);
        Ok((!is_full).then(|| party.to_owned()))
    }

    pub(crate) fn check_sticky_share(&self, sender: &UserId) -> Result<()> {
        let full = || Error::busy(format!("You may have {MAX_OF_A_USER} sticky events in a room at once."));
        self.party_with_room(sender)?.map(drop).ok_or_else(full)
    }

    /// Whether `pdu` is a sticky message from before this server's join. Such a one is pushed to a newcomer, and stays
    /// beside the log until backfill reaches it.
    pub(crate) fn is_old_sticky(&self, pdu: &Pdu) -> Result<bool> {
        Ok(pdu.state_key.is_none()
            && pdu.json.get().contains(KEY)
            && field::<Sticky>(&pdu.json, KEY).is_some()
            && self.data().hole(0, Direction::Forward)?.is_some()
            && pdu.depth < self.data().shared(self.data().first_of(0)?.1)?.depth()?)
    }

    fn list_sticky(&mut self, event: &StoredEvent, ends_ms: u64) -> Result<()> {
        let Some(party) = self.party_with_room(&event.sender)? else { return Ok(()) };
        if ENDS.of(self.id).get(self.txn, &event.id)?.is_some() {
            return Ok(());
        }
        let oldest = STUCK.of(self.id).range(self.txn, .., Direction::Forward, PRUNED_AT_ONCE)?;
        for (row, ended) in oldest.into_iter().filter(|(_, stuck)| stuck.ends_ms <= self.now_ms) {
            STUCK.of(self.id).delete(self.txn, row);
            SHARES.of(self.id).delete(self.txn, (&ended.party, (ended.ends_ms, &ended.id)));
            ENDS.of(self.id).delete(self.txn, ended.id);
        }
        let (id, pardoned) = (event.id.clone(), event.fate == Fate::SoftFailed);
        ENDS.of(self.id).put(self.txn, &id, &ends_ms);
        SHARES.of(self.id).put(self.txn, (&party, (ends_ms, &id)), &());
        STUCK.of(self.id).append(self.txn, &Stuck { id, ends_ms, bytes: event.json.len(), pardoned, party });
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
                let is_own = stuck.party.starts_with('@');
                let found = if is_own && stuck.ends_ms > self.now_ms { self.data().find(&stuck.id)? } else { None };
                if let Some((event, stored)) = found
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

weft_store::catalog!(STUCK, ENDS, SHARES, LAST_END, HELD);

//! Removing old messages from a room for good. State events stay, since authorization and merges read them.
//!
//! A message that something still points to becomes a husk: it keeps its place in the DAG, has no content, and is shown
//! to no client. Any other is deleted, and what follows it then stands as it would after a gap.

use std::ops::{Bound, ControlFlow};

use ruma::RoomId;
use serde::{Deserialize, Serialize};
use weft_event::{Pdu, REDACTION};
use weft_store::{
    Result,
    db::{Direction, Global, Notice, Seq, Snapshot, Table},
};

use super::{
    index::BUMPS,
    record::{
        data::RoomData,
        event::{EventNo, Fate, LogPos, StoredEvent},
        tables::{EARLY_REDACTIONS, EVENTS, LOG, MARKS, NUMBERS, ROOM_OF, SENT, SentKey, TIMES},
    },
    sticky,
    turn::Room,
};

const HORIZON: Table<RoomId, (), Horizon> = Table::new("horizon");
const ROWS_PER_TURN: usize = 500;

/// A place in the order of the events' timestamps.
pub type Cut = (u64, LogPos);

/// How far a room's history is gone.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Horizon {
    /// Whatever was sent before this has outlived the room's policy.
    aged_ms: u64,
    /// What was sent before this was purged, up to the depth that the room had then.
    purged: (u64, u64),
    pub(crate) deleted: u32,
    /// The depth of the deepest message that a pass has met.
    deepest: u64,
    /// Up to where the policy has made husks, and up to where it has deleted.
    emptied: Option<Cut>,
    cleared: Option<Cut>,
    /// The first event that may lie beside the log with its content.
    swept: EventNo,
    /// The last mark that is known to be needed.
    thinned: Seq,
}

impl Horizon {
    pub fn of(read: &dyn Snapshot, room: &RoomId) -> Result<Self> {
        Ok(HORIZON.of(room).get_shared(read, ())?.map(|horizon| (*horizon).clone()).unwrap_or_default())
    }

    /// Whether `pdu` is from the time whose messages are gone.
    pub fn covers(&self, pdu: &Pdu) -> bool {
        let ts = u64::from(pdu.ts.get());
        ts < self.aged_ms || ts < self.purged.0 && pdu.depth <= self.purged.1
    }

    /// Whether all that leads up to `pdu` is from that time too. Its date can't say so, since a bridge may date what is new.
    pub fn ends_history(&self, pdu: &Pdu) -> bool {
        self.covers(pdu) && pdu.depth <= self.deepest
    }
}

/// One pass over a room. It can start afresh at any time.
#[derive(Clone, Copy)]
pub struct Expiry {
    before: Cut,
    /// For an admin's purge: how far it has got, and whether local users' messages stay. A policy's place is stored.
    purge: Option<(Option<Cut>, bool)>,
    /// The last mark that it has looked at, and up to where the log is empty. A scan pays for each deleted row that it
    /// crosses, so none may cross the same ones again.
    thinned: Option<(Seq, LogPos)>,
    pub removed: u64,
    pub is_done: bool,
}

impl Expiry {
    pub fn by_policy(before_ms: u64) -> Self {
        Self { before: (before_ms, LogPos::START), purge: None, thinned: None, removed: 0, is_done: false }
    }

    pub fn by_admin(before: Cut, spares_local: bool) -> Self {
        Self { before, purge: Some((None, spares_local)), thinned: None, removed: 0, is_done: false }
    }
}

impl StoredEvent {
    /// A husk names itself as its redaction, so that no later copy gives it its content back.
    pub fn is_husk(&self, number: EventNo) -> bool {
        self.redacted_by == Some(number) && self.withheld
    }
}

fn after<T>(last: Option<T>) -> Bound<T> {
    last.map_or(Bound::Unbounded, Bound::Excluded)
}

impl RoomData<'_> {
    /// How many messages a purge would remove.
    pub fn count_before(&self, before: Cut, spares_local: bool) -> Result<u64> {
        let mut count = 0;
        TIMES.of(self.id).scan(self.read, ..before, Direction::Forward, |_, event| {
            let stored = EVENTS.of(self.id).require_once(self.read, event)?;
            let is_spared = spares_local && stored.sender.server_name() == self.env.signer.name();
            count += u64::from(stored.state_key.is_none() && !stored.is_husk(event) && !is_spared);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(count)
    }

    /// As [`Self::event`], for a number that may have outlived its event.
    pub fn unless_expired(&self, event: EventNo) -> Result<Option<std::sync::Arc<StoredEvent>>> {
        EVENTS.of(self.id).get_shared(self.read, event)
    }
}

impl Room<'_> {
    fn hollow(&self, event: EventNo, stored: &mut StoredEvent) -> Result<()> {
        stored.rewrite(&stored.pdu(&self.rules)?.redacted(&self.rules)?);
        (stored.redacted_by, stored.withheld) = (Some(event), true);
        Ok(())
    }

    /// Makes a husk of a message that comes too late, or from a server that the operator shuts out. It is in no index yet,
    /// and the caller saves it.
    pub(crate) fn screen(&mut self, event: EventNo, stored: &mut StoredEvent, pdu: &Pdu) -> Result<()> {
        let pos = if let Fate::Logged(pos) = stored.fate { Some(pos) } else { None };
        // A redaction must be carried out first.
        if pdu.state_key.is_some() || pdu.redacts.is_some() && pos.is_none() {
            return Ok(());
        }
        let mut horizon = Horizon::of(self.txn, self.id)?;
        // The next pass must start before it.
        if pos.is_some_and(|pos| Some((stored.ts, pos)) <= horizon.emptied) {
            let before = stored.ts.checked_sub(1).map(|ts| (ts, LogPos::START));
            (horizon.emptied, horizon.cleared) = (before, horizon.cleared.min(before));
            HORIZON.of(self.id).put(self.txn, (), &horizon);
        }
        // What is sent now is kept until that pass, whatever a clock says. A copy of an old message is not deep enough.
        let is_new = self.is_local(&pdu.sender) && pos >= Some(self.head.mark.end) && pdu.depth > horizon.deepest;
        let is_shunned = pdu.redacts.is_none() && !self.features().admits(self, pdu.sender.server_name());
        if is_shunned || !is_new && horizon.covers(pdu) { self.hollow(event, stored) } else { Ok(()) }
    }

    /// Whether the room needs the message's record, though not its content.
    fn is_pinned(&self, event: EventNo, pos: LogPos, stored: &StoredEvent) -> Result<bool> {
        let is_cited = match &stored.redacts {
            _ if stored.kind != REDACTION => false,
            Some(target) => {
                self.data().number(target)?.is_some()
                    || EARLY_REDACTIONS.of(self.id).get(self.txn, (target, event))?.is_some()
            }
            // It may have lost the name of its target.
            None => true,
        };
        Ok(is_cited
            // No segment may be empty.
            || pos.offset == 0
            || stored.states.is_none_or(|states| states.claimed)
            || self.head.extremities.iter().any(|tip| tip.event == event)
            || self.is_stray(event)
            || sticky::ends_ms(self.txn, self.id, &stored.id)?.is_some())
    }

    /// Takes a pass one step further.
    pub fn expire(&mut self, mut pass: Expiry) -> Result<Expiry> {
        let old = Horizon::of(self.txn, self.id)?;
        // While states may be worked out again, every link of the DAG is needed.
        let (mut horizon, may_delete) = (old.clone(), !self.lacks.is_provisional());
        let (from, spares_local) =
            pass.purge.unwrap_or((if may_delete { horizon.cleared } else { horizon.emptied }, false));
        let due = (after(from), Bound::Excluded(pass.before));
        let rows = match from.is_some_and(|from| from >= pass.before) {
            true => Vec::new(),
            false => TIMES.of(self.id).range(self.txn, due, Direction::Forward, ROWS_PER_TURN)?,
        };
        for ((_, pos), event) in rows.iter().copied() {
            let mut stored = EVENTS.of(self.id).require_once(self.txn, event)?;
            if stored.state_key.is_some() || spares_local && self.is_local(&stored.sender) {
                continue;
            }
            horizon.deepest = horizon.deepest.max(stored.depth()?);
            if !stored.is_husk(event) {
                pass.removed += 1;
                if !weft_store::planted!("expired_stays_searchable") {
                    self.unindex(&stored)?;
                }
                BUMPS.of(self.id).delete(self.txn, pos);
            }
            if may_delete && !self.is_pinned(event, pos, &stored)? {
                self.delete(event, pos, &stored)?;
                horizon.deleted += 1;
            } else if !stored.is_husk(event) {
                self.hollow(event, &mut stored)?;
                self.save(event, &stored);
            }
        }
        let last = rows.last().map(|(last, _)| *last).or(from);
        match &mut pass.purge {
            Some((from, _)) => {
                let depth = self.head.extremities.iter().map(|tip| tip.depth).max().unwrap_or(0);
                horizon.purged = horizon.purged.max((pass.before.0, depth));
                *from = last;
            }
            None => {
                // It goes back with a longer lifetime, or with a clock that had been ahead.
                horizon.aged_ms = pass.before.0;
                horizon.emptied = horizon.emptied.max(last);
                horizon.cleared = if may_delete { last } else { horizon.cleared };
            }
        }
        pass.is_done = rows.len() < ROWS_PER_TURN
            && self.sweep(&mut horizon, pass.before.0)?
            && self.thin(&mut horizon, &mut pass.thinned)?;
        if !rows.is_empty() {
            self.note_revision();
            self.txn.notify(Notice::HistoryChanged(self.id.to_owned()));
        }
        if horizon != old {
            HORIZON.of(self.id).put(self.txn, (), &horizon);
        }
        Ok(pass)
    }

    fn delete(&mut self, event: EventNo, pos: LogPos, stored: &StoredEvent) -> Result<()> {
        EVENTS.of(self.id).delete(self.txn, event);
        NUMBERS.of(self.id).delete(self.txn, &stored.id);
        LOG.of(self.id).delete(self.txn, pos);
        TIMES.of(self.id).delete(self.txn, (stored.ts, pos));
        // An ID that is no hash may name an event of another room there.
        if self.ids_are_hashes() || ROOM_OF.of(&Global).get(self.txn, &stored.id)?.is_some_and(|room| room == self.id) {
            ROOM_OF.of(&Global).delete(self.txn, &stored.id);
        }
        self.cache.pdus.remove(&event);
        self.cache.vertices = Default::default();
        Ok(())
    }

    /// Makes husks of the old messages that lie beside the log, such as those that were refused. Says whether it is done.
    fn sweep(&mut self, horizon: &mut Horizon, before_ms: u64) -> Result<bool> {
        let rows = EVENTS.of(self.id).range(self.txn, horizon.swept.., Direction::Forward, ROWS_PER_TURN)?;
        let is_last = rows.len() < ROWS_PER_TURN;
        for (event, mut stored) in rows {
            if stored.state_key.is_none() && !matches!(stored.fate, Fate::Logged(_)) && !stored.is_husk(event) {
                // One that is dated in the future must not hold the others up.
                if (before_ms..=self.now_ms).contains(&stored.ts) {
                    return Ok(true);
                }
                self.hollow(event, &mut stored)?;
                self.save(event, &stored);
            }
            horizon.swept = EventNo(event.0 + 1);
        }
        Ok(is_last)
    }

    /// Deletes each mark that tells nothing more than the one before it, now that the messages between them are gone. Says
    /// whether it is done.
    fn thin(&mut self, horizon: &mut Horizon, passed: &mut Option<(Seq, LogPos)>) -> Result<bool> {
        let Some((first, mut kept)) = MARKS.of(self.id).first(self.txn, horizon.thinned..)? else { return Ok(true) };
        let (last, mut empty_to) = passed.filter(|(last, _)| *last > first).unwrap_or((first, kept.end));
        let rest = (Bound::Excluded(last), Bound::Unbounded);
        let marks = MARKS.of(self.id).range(self.txn, rest, Direction::Forward, ROWS_PER_TURN)?;
        for (row, mark) in marks.iter().copied() {
            if mark != self.head.mark {
                let between =
                    if empty_to < mark.end { LOG.of(self.id).last(self.txn, empty_to..mark.end)? } else { None };
                match between {
                    None if mark.state == kept.state => MARKS.of(self.id).delete(self.txn, row),
                    Some((_, event))
                        if self.data().shared(event).map(|it| it.state_key.is_none() && !it.withheld)? =>
                    {
                        return Ok(true);
                    }
                    _ => (kept, horizon.thinned) = (mark, row),
                }
                empty_to = mark.end;
            }
            *passed = Some((row, empty_to));
        }
        Ok(marks.len() < ROWS_PER_TURN)
    }

    /// Forgets some of the transaction IDs of what was sent before `before_ms`, or is gone. Gives where to go on from.
    pub fn forget_transactions(&mut self, before_ms: u64, last: Option<SentKey>) -> Result<Option<SentKey>> {
        let rest = (after(last), Bound::Unbounded);
        let mut rows = SENT.of(self.id).range(self.txn, rest, Direction::Forward, ROWS_PER_TURN)?;
        for (key, event) in &rows {
            // A bridge may date what it sends, so an event's own time says nothing of when it was asked for.
            let stored = EVENTS.of(self.id).get(self.txn, event)?;
            if stored.is_none_or(|stored| stored.ts < before_ms && !self.is_among_latest(*event)) {
                SENT.of(self.id).delete(self.txn, key);
            }
        }
        Ok(rows.pop().filter(|_| rows.len() + 1 == ROWS_PER_TURN).map(|(key, _)| key))
    }

    fn is_among_latest(&self, event: EventNo) -> bool {
        self.head.next.0 - event.0 <= ROWS_PER_TURN as u32
    }
}

weft_store::catalog!(HORIZON);

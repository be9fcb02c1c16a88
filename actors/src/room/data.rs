//! Unchecked reads of a room's rows, which the core and the views share. Nothing outside `room` can make these.

use std::{
    collections::BTreeSet,
    ops::{ControlFlow, Range},
};

use ruma::{EventId, OwnedServerName, RoomId};

use super::{
    Env, EventNo, LogPos, Roster,
    event::StoredEvent,
    state::StateId,
    tables::{EVENTS, HEAD, Head, LOG, NUMBERS},
};
use crate::{
    Result,
    db::{Direction, Snapshot},
};

#[derive(Clone, Copy)]
pub(super) struct RoomData<'a> {
    pub read: &'a dyn Snapshot,
    pub env: &'a Env,
    pub id: &'a RoomId,
}

impl RoomData<'_> {
    pub fn head(&self) -> Result<Option<Head>> {
        Ok(HEAD.of(self.id).get(self.read, ())?.map(|head| head.value))
    }

    pub fn number(&self, id: &EventId) -> Result<Option<EventNo>> {
        NUMBERS.of(self.id).get(self.read, id)
    }

    pub fn event(&self, event: EventNo) -> Result<StoredEvent> {
        EVENTS.of(self.id).require(self.read, event)
    }

    pub fn find(&self, id: &EventId) -> Result<Option<(EventNo, StoredEvent)>> {
        self.number(id)?.map(|event| Ok((event, self.event(event)?))).transpose()
    }

    /// Visits the log's entries in `range`. A segment's offsets have no gaps, so most are read by key, which the row
    /// cache serves whatever the range.
    pub fn scan_log(
        &self,
        mut range: Range<LogPos>,
        direction: Direction,
        mut visit: impl FnMut(LogPos, EventNo) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (log, forward) = (LOG.of(self.id), direction == Direction::Forward);
        while !range.is_empty() {
            let guess = if forward { range.start } else { range.end.previous() };
            let found = if guess < range.end { log.get(self.read, guess)? } else { None };
            let found = match found {
                Some(event) => Some((guess, event)),
                None => log.range(self.read, range.clone(), direction, 1)?.pop(),
            };
            let Some((pos, event)) = found else { break };
            if visit(pos, event)?.is_break() {
                break;
            }
            range = if forward { pos.next()..range.end } else { range.start..pos };
        }
        Ok(())
    }

    pub fn state_event(&self, state: StateId, kind: &str, key: &str) -> Result<Option<StoredEvent>> {
        self.lookup(state, kind, key)?.map(|entry| self.event(entry.event)).transpose()
    }

    /// A field of the state event of type `kind` with an empty key, if it is there and is a `T`.
    pub fn state_field<T: serde::de::DeserializeOwned>(
        &self,
        state: StateId,
        kind: &str,
        name: &str,
    ) -> Result<Option<T>> {
        let Some(event) = self.state_event(state, kind, "")? else { return Ok(None) };
        Ok(super::pdu::field(event.content()?, name))
    }

    /// The servers with a joined member, ours included.
    pub fn servers(&self) -> Result<Vec<OwnedServerName>> {
        Roster(self.read).servers(self.id)
    }

    /// `events`, and every event that they cite for authorization, directly or not.
    pub fn auth_closure(&self, events: impl IntoIterator<Item = EventNo>) -> Result<BTreeSet<EventNo>> {
        let mut stack: Vec<EventNo> = events.into_iter().collect();
        let mut seen = BTreeSet::new();
        while let Some(event) = stack.pop() {
            if seen.insert(event) {
                stack.extend(self.event(event)?.auth);
            }
        }
        Ok(seen)
    }
}

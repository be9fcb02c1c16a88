//! Unchecked reads of a room's rows, which the core and the views share. Nothing outside `room` can make these.

use std::{
    collections::BTreeSet,
    ops::{ControlFlow, Range},
    sync::Arc,
};

use ruma::{EventId, OwnedServerName, RoomId};
use weft_store::{
    Result,
    db::{Direction, Snapshot},
};

use super::{
    event::{EventNo, LogPos, StoredEvent},
    roster::Roster,
    state::StateId,
    tables::{EVENTS, HEAD, Head, LOG, NUMBERS},
};
use crate::log::turn::Env;

const MAX_CACHED_LIST: usize = 5000;

#[derive(Clone, Copy)]
pub struct RoomData<'a> {
    pub read: &'a dyn Snapshot,
    pub env: &'a Env,
    pub id: &'a RoomId,
}

impl RoomData<'_> {
    pub fn head(&self) -> Result<Option<Head>> {
        Ok(HEAD.of(self.id).get_shared(self.read, ())?.map(|head| head.value.clone()))
    }

    pub fn number(&self, id: &EventId) -> Result<Option<EventNo>> {
        NUMBERS.of(self.id).get(self.read, id)
    }

    pub fn event(&self, event: EventNo) -> Result<StoredEvent> {
        self.shared(event).map(Arc::unwrap_or_clone)
    }

    /// As [`Self::event`], with no copy.
    pub fn shared(&self, event: EventNo) -> Result<Arc<StoredEvent>> {
        EVENTS.of(self.id).require_shared(self.read, event)
    }

    /// As [`Self::shared`], for one event of `many`. A long list is read past the row cache, which it would only flush.
    pub fn one_of(&self, many: usize, event: EventNo) -> Result<Arc<StoredEvent>> {
        if many <= MAX_CACHED_LIST {
            self.shared(event)
        } else {
            EVENTS.of(self.id).require_once(self.read, event).map(Arc::new)
        }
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
            let found = if guess < range.end { log.get_shared(self.read, guess)? } else { None };
            let found = match found {
                Some(event) => Some((guess, *event)),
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
        self.slot_field(state, kind, "", name)
    }

    /// As [`Self::state_field`], for any key.
    pub fn slot_field<T: serde::de::DeserializeOwned>(
        &self,
        state: StateId,
        kind: &str,
        key: &str,
        name: &str,
    ) -> Result<Option<T>> {
        let Some(entry) = self.lookup(state, kind, key)? else { return Ok(None) };
        Ok(weft_event::pdu::field(self.shared(entry.event)?.content()?, name))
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
                stack.extend(&self.shared(event)?.auth);
            }
        }
        Ok(seen)
    }
}

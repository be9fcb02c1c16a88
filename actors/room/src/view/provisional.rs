//! What a sync must know of a room that was not whole, or whose past has changed.

use std::collections::BTreeSet;

use ruma::api::client::filter::RoomEventFilter;
use weft_core::log::{
    incomplete::COMPLETED,
    record::event::{EventNo, Fate, LogPos, Mark},
    retold::{RETOLD, Retold},
};
use weft_event::MEMBER;
use weft_store::{
    Result,
    db::{Direction, Position},
};

use super::{RoomView, recent::member_slot, timeline::Seen};

/// Past this many changes, a client is told to load the history again.
const MAX_RETOLD: usize = 100;

/// What has changed in the part of a room that a client has.
#[derive(Default)]
pub(super) struct Changed {
    /// Events of the current state that have got their content back.
    pub state: BTreeSet<EventNo>,
    /// Other events that have.
    pub messages: Vec<Seen>,
    /// Whether the client's copy of the history is wrong in some other way.
    pub history: bool,
}

impl RoomView<'_> {
    /// Whether every timeline of up to `limit` events that ended at `since` has had the message at `pos`. A timeline may
    /// start after a gap, or after any state event.
    fn was_surely_sent(
        &self,
        pos: LogPos,
        since: Option<Mark>,
        limit: usize,
        filter: &RoomEventFilter,
    ) -> Result<bool> {
        let Some(since) = since.filter(|_| pos.offset >= 0 && pos.segment == self.reach.end.segment) else {
            return Ok(false);
        };
        let (later, stopped) = self.walk(pos..since.end, Direction::Backward, limit.min(MAX_RETOLD), filter)?;
        Ok(stopped.is_none() && later.iter().all(|seen| seen.event.state_key.is_none()))
    }

    /// Whether the room's members are still being fetched.
    pub fn is_partial(&self) -> bool {
        self.partial
    }

    /// Whether the last of the members came in after `token`.
    pub fn was_completed(&self, token: Option<Position>) -> Result<bool> {
        let Some(token) = token else { return Ok(false) };
        Ok(COMPLETED.of(&self.id).get_shared(&self.reader, ())?.is_some_and(|completed| completed.at > token))
    }

    /// Whether the members were being fetched at some time since `token`.
    pub fn was_partial(&self, token: Option<Position>) -> Result<bool> {
        Ok(self.partial || self.was_completed(token)?)
    }

    /// The memberships that the senders of `seen` cite, for those of them whom the state does not have yet.
    pub(super) fn cited_senders(&self, seen: &[Seen]) -> Result<Vec<EventNo>> {
        let (mut senders, mut events) = (BTreeSet::new(), Vec::new());
        for Seen { event, .. } in seen.iter().filter(|_| self.partial) {
            let sender = event.sender.as_str();
            if senders.insert(sender) && self.holder(&member_slot(sender))?.is_none() {
                for cited in &event.auth {
                    let stored = self.data().shared(*cited)?;
                    events.extend(
                        (stored.kind == MEMBER && stored.state_key.as_deref() == Some(sender)).then_some(*cited),
                    );
                }
            }
        }
        Ok(events)
    }

    /// What has changed since `token`, when the client's timeline ended at `since`.
    pub(super) fn retold(
        &self,
        token: Option<Position>,
        since: Option<Mark>,
        limit: usize,
        filter: &RoomEventFilter,
    ) -> Result<Changed> {
        let mut changed = Changed::default();
        let Some(token) = token else { return Ok(changed) };
        for (_, retold) in RETOLD.of(&self.id).tail(&self.reader, token)?.into_iter().rev() {
            let Retold::Whole(event) = retold else {
                changed.history = true;
                continue;
            };
            let Some(stored) = self.data().unless_expired(event)? else { continue };
            let had = |pos| since.is_some_and(|since| pos < since.end);
            match (&stored.state_key, stored.fate) {
                (Some(_), Fate::Logged(pos)) if since.is_some() && !had(pos) => {}
                (Some(key), _) if self.holder(&(stored.kind.clone(), key.clone()))? == Some(event) => {
                    changed.state.insert(event);
                }
                (None, _) if changed.messages.len() >= MAX_RETOLD => changed.history = true,
                (None, Fate::Logged(pos)) if had(pos) => {
                    let message = self.walk(pos..pos.next(), Direction::Forward, 1, filter)?.0;
                    // A client that lacks the message would take it for a new one.
                    if self.was_surely_sent(pos, since, limit, filter)? {
                        changed.messages.extend(message);
                    } else {
                        changed.history |= !message.is_empty();
                    }
                }
                _ => {}
            }
        }
        Ok(changed)
    }
}

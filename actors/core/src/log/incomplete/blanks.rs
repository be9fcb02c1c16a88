//! Current state and new messages of which only a redacted copy has come, although no redaction of them has.
//!
//! A peer hides a branch that forked before our join, and that branch can win a merge later. The peer then gives the event
//! whole, because it is current state there too. A message may have been hidden only from the peer that passed it on.

use ruma::{OwnedEventId, OwnedServerName};
use serde::{Deserialize, Serialize};
use weft_event::Unverified;
use weft_store::Result;

use crate::log::{
    record::{
        data::RoomData,
        event::EventNo,
        state::{StateId, Visibility},
    },
    turn::Room,
};

const MAX_BLANKS: usize = 70;
/// Past this many in all, only state is listed.
const MAX_WITH_MESSAGES: usize = 50;
/// By then the event has most likely been redacted for everyone.
const PATIENCE_MS: u64 = 24 * 3600 * 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Blank {
    event: EventNo,
    pub id: OwnedEventId,
    pub since_ms: u64,
    /// It is state, and no event of ours has merged the extremities since it became current.
    unmerged: bool,
}

impl RoomData<'_> {
    /// The server that sent a blank message. `None` for state, which any server may have whole.
    pub fn source_of(&self, blank: &Blank) -> Result<Option<OwnedServerName>> {
        let stored = self.shared(blank.event)?;
        Ok(stored.state_key.is_none().then(|| stored.sender.server_name().to_owned()))
    }
}

impl Room<'_> {
    /// Whether `event` came without its content. The state at a gap can too, since it is fetched event by event.
    fn is_blank(&self, event: EventNo) -> Result<bool> {
        let stored = self.data().shared(event)?;
        Ok(stored.content_text() == "{}"
            && stored.redacted_by.is_none()
            && Unverified::parse_historic(&stored.raw()?, &self.rules).is_ok_and(|copy| !copy.is_whole()))
    }

    /// Called when `event` enters the current state.
    pub(crate) fn note_if_blank(&mut self, event: EventNo) -> Result<()> {
        let listed = self.lacks.blanks.iter().any(|blank| blank.event == event);
        if !listed && self.lacks.blanks.len() < MAX_BLANKS && self.is_blank(event)? {
            let stored = self.data().shared(event)?;
            let (id, unmerged) = (stored.id.clone(), stored.state_key.is_some());
            self.lacks.blanks.push(Blank { event, id, since_ms: self.now_ms, unmerged });
        }
        Ok(())
    }

    /// Called when an event of ours merges extremities. State that was current only here then becomes so for the peers,
    /// who give it whole, so the asking starts afresh.
    pub(crate) fn note_own_merge(&mut self) {
        for blank in self.lacks.blanks.iter_mut().filter(|blank| blank.unmerged) {
            (blank.since_ms, blank.unmerged) = (self.now_ms, false);
        }
    }

    /// Called when another server's message is appended. No peer is given a redacted copy of open history.
    pub(crate) fn note_if_hidden(&mut self, message: EventNo, before: StateId) -> Result<()> {
        let is_closed = matches!(self.data().visibility(before)?, Visibility::Invited | Visibility::Joined);
        if is_closed && self.lacks.blanks.len() < MAX_WITH_MESSAGES { self.note_if_blank(message) } else { Ok(()) }
    }

    /// Forgets the events that are whole, are no longer current, or have been asked for long enough. Messages that their
    /// senders have `given` will come no other way.
    pub fn review_blanks(&mut self, given: &[OwnedEventId]) -> Result<()> {
        for blank in std::mem::take(&mut self.lacks.blanks) {
            let stored = self.data().shared(blank.event)?;
            let holder =
                stored.state_key.as_ref().map(|key| self.data().lookup(self.head.mark.state, &stored.kind, key));
            if holder.transpose()?.is_none_or(|holder| holder.is_some_and(|holder| holder.event == blank.event))
                && !given.contains(&blank.id)
                && self.now_ms < blank.since_ms + PATIENCE_MS
                && self.is_blank(blank.event)?
            {
                self.lacks.blanks.push(blank);
            }
        }
        Ok(())
    }
}

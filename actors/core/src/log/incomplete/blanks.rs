//! Current state of which only a redacted copy has come, although no redaction of it has.
//!
//! A peer hides a branch that forked before our join, and that branch can win a merge later. The peer then gives the event
//! whole, because it is current state there too.

use ruma::OwnedEventId;
use serde::{Deserialize, Serialize};
use weft_event::Unverified;
use weft_store::Result;

use crate::log::{
    record::event::{EventNo, Fate},
    turn::Room,
};

const MAX_BLANKS: usize = 20;
/// By then the event has most likely been redacted for everyone.
const PATIENCE_MS: u64 = 24 * 3600 * 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Blank {
    event: EventNo,
    pub id: OwnedEventId,
    pub since_ms: u64,
}

impl Room<'_> {
    /// Whether `event` came as part of the room's history, and without its content. A state comes whole.
    fn is_blank(&self, event: EventNo) -> Result<bool> {
        let stored = self.data().shared(event)?;
        Ok(stored.content_text() == "{}"
            && stored.redacted_by.is_none()
            && stored.fate != Fate::Outlier
            && Unverified::parse_historic(&stored.raw()?, &self.rules).is_ok_and(|copy| !copy.is_whole()))
    }

    /// Called when `event` enters the current state.
    pub(crate) fn note_if_blank(&mut self, event: EventNo) -> Result<()> {
        let listed = self.lacks.blanks.iter().any(|blank| blank.event == event);
        if !listed && self.lacks.blanks.len() < MAX_BLANKS && self.is_blank(event)? {
            let id = self.data().shared(event)?.id.clone();
            self.lacks.blanks.push(Blank { event, id, since_ms: self.now_ms });
        }
        Ok(())
    }

    /// Forgets the events that are whole, are no longer current, or have been asked for long enough.
    pub fn review_blanks(&mut self) -> Result<()> {
        for blank in std::mem::take(&mut self.lacks.blanks) {
            let stored = self.data().shared(blank.event)?;
            let key = stored.state_key.as_deref().unwrap_or_default();
            let holder = self.data().lookup(self.head.mark.state, &stored.kind, key)?;
            if holder.is_some_and(|holder| holder.event == blank.event)
                && self.now_ms < blank.since_ms + PATIENCE_MS
                && self.is_blank(blank.event)?
            {
                self.lacks.blanks.push(blank);
            }
        }
        Ok(())
    }
}

//! The holes in a room's log, for backfill.

use super::OwnView;
use ruma::{EventId, OwnedEventId};
use weft_core::log::{
    expiry::Horizon,
    record::tables::{LOG, WANTED},
};
use weft_event::Pdu;
use weft_store::{Result, db::Direction, version};

impl OwnView<'_> {
    /// Some of the events that the hole before `segment` starts with.
    pub fn wanted(&self, segment: u32) -> Result<Vec<OwnedEventId>> {
        self.data().wanted(segment)
    }

    pub fn lies_beyond(&self, id: &EventId, segment: u32) -> Result<bool> {
        self.data().lies_beyond(id, segment)
    }

    /// Whether a hole starts with `id`.
    pub fn is_wanted(&self, id: &EventId) -> Result<bool> {
        Ok(WANTED.of(&self.id).get(&self.reader, id)?.is_some())
    }

    /// The depth of the log's first entry. What lies higher up than that came before this server's join.
    pub fn depth_of_join(&self) -> Result<u64> {
        let (_, first) = self.data().first_of(0)?;
        let first = self.data().event(first)?.pdu(&version::rules(self.version())?)?;
        Ok(if first.prev_events.is_empty() { 0 } else { first.depth })
    }

    /// Whether `pdu` is from the time whose messages this server has removed.
    pub fn has_expired(&self, pdu: &Pdu) -> Result<bool> {
        Ok(Horizon::of(&self.reader, &self.id)?.ends_history(pdu))
    }

    /// For how long the room asks that its messages be kept.
    pub fn asked_lifetime_ms(&self) -> Result<Option<u64>> {
        self.data().state_field(self.head.mark.state, "m.room.retention", "max_lifetime")
    }

    pub fn has_logged(&self, id: &EventId) -> Result<bool> {
        self.lies_beyond(id, 0)
    }

    /// The segment whose hole an event sent at `ts` most likely lies in.
    pub fn hole_at(&self, ts: u64) -> Result<Option<u32>> {
        let (data, mut likeliest) = (self.data(), None);
        while let Some(segment) = data.hole(likeliest.map_or(0, |segment| segment + 1), Direction::Forward)? {
            likeliest = Some(segment);
            let first = LOG.of(&self.id).first(&self.reader, data.top_of_hole(segment)?.0..)?;
            if first.map(|(_, first)| data.shared(first)).transpose()?.is_none_or(|first| first.ts >= ts) {
                break;
            }
        }
        Ok(likeliest)
    }
}

//! One room's part in a search.

use std::ops::ControlFlow;

use ruma::{OwnedEventId, OwnedUserId, api::client::search::search_events::v3::Criteria};
use weft_core::log::{
    index::{SKETCHES, searchable},
    record::{event::LogPos, tables::LOG},
};
use weft_store::{
    Result,
    db::{Direction, Position},
    text::Query,
};

use super::{RoomView, filter::passes, visibility::AccessMemo};

pub struct Hit {
    pub id: OwnedEventId,
    pub sender: OwnedUserId,
    pub text: String,
    pub rank: f64,
}

impl RoomView<'_> {
    /// Gives `note` the timestamp and place of each event up to `until` that may match. Only [`Self::hit`] checks
    /// visibility.
    pub fn candidates(&self, query: &Query, until: Position, mut note: impl FnMut(u64, LogPos)) -> Result<()> {
        let end = self.mark_at(until)?.end;
        SKETCHES.of(&self.id).scan(&self.reader, ..end, Direction::Forward, |pos, (ts, sketch)| {
            if sketch.may_match(query) {
                note(ts, pos);
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    pub fn hit(&self, pos: LogPos, query: &Query, criteria: &Criteria) -> Result<Option<Hit>> {
        let event = self.data().event(LOG.of(&self.id).require(&self.reader, pos)?)?;
        if let Some((key, text)) = searchable(&event)?
            && criteria.keys.as_ref().is_none_or(|keys| keys.iter().any(|wanted| wanted.as_str() == key))
            && let Some(rank) = query.rank(&text)
            && passes(&criteria.filter, &event)
            && self.access_to(&mut AccessMemo::default(), &event)?.is_some()
            && !self.is_erased(&event)?
            && !self.hs.env.features.ignores(&self.reader, &self.viewer.user, &event.sender)?
        {
            return Ok(Some(Hit { id: event.id, sender: event.sender, text, rank }));
        }
        Ok(None)
    }
}

//! Where a user's paging meets a hole in the log.

use weft_core::log::record::{event::LogPos, tables::LOG};
use weft_store::{Result, db::Direction};

use super::{RoomView, timeline::MAX_EXAMINED};

impl RoomView<'_> {
    /// The top of the first hole that paging from `from` meets, among those that other servers may yet fill.
    pub(super) fn hole_ahead(&self, from: LogPos, direction: Direction) -> Result<Option<LogPos>> {
        let data = self.data();
        let mut next = match direction {
            _ if self.head.local == 0 || self.sees_all => None,
            Direction::Forward => from.segment.checked_add(1),
            Direction::Backward => Some(from.min(self.reach.end).segment),
        };
        while let Some(segment) = next.map(|segment| data.hole(segment, direction)).transpose()?.flatten()
            && segment <= self.reach.end.segment
        {
            if !self.hs.is_unfillable(&self.id, segment) {
                return Ok(Some(data.top_of_hole(segment)?.0));
            }
            next = if direction == Direction::Forward { segment.checked_add(1) } else { segment.checked_sub(1) };
        }
        Ok(None)
    }

    /// The segment whose hole keeps a page of `limit` events from being full.
    pub fn hole_within(&self, from: Option<&str>, direction: Direction, limit: usize) -> Result<Option<u32>> {
        let edge = if direction == Direction::Forward { LogPos::START } else { self.reach.end };
        let from = from.map_or(Ok(edge), |token| self.locate_start(token, direction))?;
        let Some(hole) = self.hole_ahead(from, direction)? else { return Ok(None) };
        let between = if direction == Direction::Forward { from..hole } else { hole..from };
        let limit = limit.min(MAX_EXAMINED);
        Ok((LOG.of(&self.id).range(&self.reader, between, direction, limit)?.len() < limit).then_some(hole.segment))
    }
}

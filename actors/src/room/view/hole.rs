//! Where a user's paging meets a hole in the log, and finding an event by its time.

use std::ops::ControlFlow;

use ruma::{OwnedEventId, RoomId};

use super::{RoomView, visibility::Lens};
use crate::{
    Result,
    db::{Direction, Snapshot, Table, owners},
    room::{
        EventNo, LogPos,
        data::RoomData,
        event::{Fate, StoredEvent},
        tables::LOG,
    },
};

/// The log, by each event's own timestamp.
pub(in crate::room) const TIMES: Table<RoomId, (u64, LogPos), EventNo> = Table::new("d");
const MAX_EXAMINED: usize = 5000;

/// An event that was found by its time.
#[derive(Clone)]
pub struct Dated {
    pub id: OwnedEventId,
    pub ts: u64,
}

/// The latest timestamp in any room's log, among those up to `until_ms`.
pub(crate) fn latest_time(read: &dyn Snapshot, until_ms: u64) -> Result<u64> {
    let mut latest = 0;
    for room in owners::<RoomId>(read)?.into_iter().filter_map(|id| RoomId::parse(id).ok()) {
        let last = TIMES.of(&room).last(read, ..(until_ms, LogPos::START))?;
        latest = last.map_or(latest, |((ts, _), _)| latest.max(ts));
    }
    Ok(latest)
}

impl RoomData<'_> {
    /// The event nearest to `ts` in `direction` that `accept` picks.
    pub(super) fn nearest(
        &self,
        ts: u64,
        direction: Direction,
        mut accept: impl FnMut(&StoredEvent) -> Result<bool>,
    ) -> Result<Option<(LogPos, Dated)>> {
        let range = match direction {
            Direction::Forward => (ts, LogPos::START)..(u64::MAX, LogPos::START),
            Direction::Backward => (0, LogPos::START)..(ts.saturating_add(1), LogPos::START),
        };
        let (mut found, mut examined) = (None, 0);
        TIMES.of(self.id).scan(self.read, range, direction, |(ts, pos), event| {
            let event = self.event(event)?;
            examined += 1;
            found = accept(&event)?.then_some((pos, Dated { id: event.id, ts }));
            Ok(if found.is_some() || examined == MAX_EXAMINED {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        Ok(found)
    }
}

impl RoomView<'_> {
    /// The top of the first hole that paging from `from` meets, among those that other servers may yet fill.
    pub(super) fn hole_ahead(&self, from: LogPos, direction: Direction) -> Result<Option<LogPos>> {
        let data = self.data();
        let mut next = match direction {
            _ if self.head.local == 0 => None,
            Direction::Forward => from.segment.checked_add(1),
            Direction::Backward => Some(from.min(self.reach.end).segment),
        };
        while let Some(segment) = next.map(|segment| data.hole(segment, direction)).transpose()?.flatten()
            && segment <= self.reach.end.segment
        {
            if !self.hs.backfills.has_failed(self.hs, &self.id, segment) {
                return Ok(Some(data.first_of(segment)?.0));
            }
            next = if direction == Direction::Forward { segment.checked_add(1) } else { segment.checked_sub(1) };
        }
        Ok(None)
    }

    /// The segment whose hole keeps a page of `limit` events from being full.
    pub(crate) fn hole_within(&self, from: Option<&str>, direction: Direction, limit: usize) -> Result<Option<u32>> {
        let edge = if direction == Direction::Forward { LogPos::START } else { self.reach.end };
        let from = from.map_or(Ok(edge), |token| self.locate(token))?;
        let Some(hole) = self.hole_ahead(from, direction)? else { return Ok(None) };
        let between = if direction == Direction::Forward { from..hole } else { hole..from };
        let limit = limit.min(MAX_EXAMINED);
        Ok((LOG.of(&self.id).range(&self.reader, between, direction, limit)?.len() < limit).then_some(hole.segment))
    }

    /// The visible event nearest to `ts` in `direction`, and whether a hole could hide a nearer one.
    pub(crate) fn nearest(&self, ts: u64, direction: Direction) -> Result<(Option<Dated>, bool)> {
        let (data, mut lens) = (self.data(), Lens::default());
        let found = data.nearest(ts, direction, |event| {
            let reached = matches!(event.fate, Fate::Logged(pos) if pos < self.reach.end);
            Ok(reached && self.sight(&mut lens, event)?.is_some())
        })?;
        let Some((pos, found)) = found else { return Ok((None, data.hole(0, Direction::Forward)?.is_some())) };
        let after_hole = match direction {
            Direction::Forward => Some(pos),
            Direction::Backward => LOG.of(&self.id).first(&self.reader, pos.next()..)?.map(|(next, _)| next),
        };
        let doubtful = match after_hole {
            Some(pos) => data.first_of(pos.segment)?.0 == pos && !data.wanted(pos.segment)?.is_empty(),
            None => false,
        };
        Ok((Some(found), doubtful))
    }
}

crate::catalog!(TIMES);

//! Finding an event by its time.

use std::ops::ControlFlow;

use ruma::{OwnedEventId, RoomId};
use weft_core::log::record::{
    data::RoomData,
    event::{Fate, LogPos, StoredEvent},
    tables::{LOG, TIMES},
};
use weft_store::{
    Result,
    db::{Direction, Snapshot, owners},
};

use super::{RoomView, timeline::MAX_EXAMINED, visibility::AccessMemo};

/// An event that was found by its time.
#[derive(Clone)]
pub struct Dated {
    pub id: OwnedEventId,
    pub ts: u64,
}

/// The latest timestamp in any room's log, among those up to `until_ms`.
pub fn latest_time(read: &dyn Snapshot, until_ms: u64) -> Result<u64> {
    let mut latest = 0;
    for room in owners::<RoomId>(read)?.into_iter().filter_map(|id| RoomId::parse(id).ok()) {
        let last = TIMES.of(&room).last(read, ..(until_ms, LogPos::START))?;
        latest = last.map_or(latest, |((ts, _), _)| latest.max(ts));
    }
    Ok(latest)
}

/// The event nearest to `ts` in `direction` that `accept` picks.
pub(super) fn nearest(
    data: &RoomData<'_>,
    ts: u64,
    direction: Direction,
    mut accept: impl FnMut(&StoredEvent) -> Result<bool>,
) -> Result<Option<(LogPos, Dated)>> {
    let range = match direction {
        Direction::Forward => (ts, LogPos::START)..(u64::MAX, LogPos::START),
        Direction::Backward => (0, LogPos::START)..(ts.saturating_add(1), LogPos::START),
    };
    let (mut found, mut examined) = (None, 0);
    TIMES.of(data.id).scan(data.read, range, direction, |(ts, pos), event| {
        let event = data.event(event)?;
        examined += 1;
        found = accept(&event)?.then_some((pos, Dated { id: event.id, ts }));
        Ok(if found.is_some() || examined == MAX_EXAMINED { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?;
    Ok(found)
}

impl RoomView<'_> {
    /// The visible event nearest to `ts` in `direction`, and whether a hole could hide a nearer one.
    pub fn nearest(&self, ts: u64, direction: Direction) -> Result<(Option<Dated>, bool)> {
        let (data, mut memo) = (self.data(), AccessMemo::default());
        let found = nearest(&data, ts, direction, |event| {
            let reached = matches!(event.fate, Fate::Logged(pos) if pos < self.reach.end);
            Ok(reached && self.access_to(&mut memo, event)?.is_some())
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

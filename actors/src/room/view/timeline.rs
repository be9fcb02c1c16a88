//! Reading the log: pages for `/messages`, and the recent end for `/sync`.

use std::{
    collections::BTreeMap,
    ops::{ControlFlow, Range},
};

use ruma::{
    api::client::filter::{RoomEventFilter, RoomFilter},
    events::{AnySyncStateEvent, AnySyncTimelineEvent, AnyTimelineEvent},
    serde::Raw,
};

use super::{RoomView, filter::passes, render::Form, visibility::Lens};
use crate::{
    Result,
    db::Direction,
    room::{
        EventNo, LogPos, Mark, Membership,
        event::StoredEvent,
        state::{Slot, StateId},
        tables::LOG,
    },
    sync::SyncToken,
};

const MAX_PAGE: usize = 1000;
/// How many entries one request examines, however few of them pass its filter.
const MAX_EXAMINED: usize = 5000;
const DEFAULT_TIMELINE: usize = 10;

pub struct Page {
    pub start: LogPos,
    /// Where to go on from, unless there is nothing further.
    pub end: Option<LogPos>,
    pub events: Vec<Raw<AnyTimelineEvent>>,
}

pub struct Timeline {
    pub events: Vec<Raw<AnySyncTimelineEvent>>,
    pub limited: bool,
    pub prev_batch: LogPos,
    /// What the client needs, before `events`, to end at the current state.
    pub state: Vec<Raw<AnySyncStateEvent>>,
}

struct Seen {
    pos: LogPos,
    number: EventNo,
    event: StoredEvent,
    membership: Membership,
}

impl RoomView<'_> {
    /// Up to `limit` visible events, and the last place examined if the range holds more.
    fn walk(
        &self,
        range: Range<LogPos>,
        direction: Direction,
        limit: usize,
        filter: &RoomEventFilter,
    ) -> Result<(Vec<Seen>, Option<LogPos>)> {
        let (mut seen, mut lens, mut examined, mut stopped) = (Vec::new(), Lens::default(), 0, None);
        LOG.of(&self.id).scan(&self.reader, range.start..range.end.min(self.reach.end), direction, |pos, number| {
            if seen.len() >= limit || examined >= MAX_EXAMINED {
                stopped = Some(if direction == Direction::Forward { pos } else { pos.next() });
                return Ok(ControlFlow::Break(()));
            }
            examined += 1;
            let event = self.data().event(number)?;
            if passes(filter, &event)
                && let Some(access) = self.sight(&mut lens, &event)?
            {
                seen.push(Seen { pos, number, event, membership: access.membership.unwrap_or(Membership::Leave) });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((seen, stopped))
    }

    /// The place that a pagination or sync token names.
    pub fn locate(&self, token: &str) -> Result<LogPos> {
        token.parse().or_else(|_| Ok(self.mark_at(token.parse::<SyncToken>()?.0)?.end))
    }

    /// The state after the last event before `token` that the viewer may see.
    pub(super) fn state_at(&self, token: &str) -> Result<StateId> {
        let range = LogPos::START..self.locate(token)?;
        let (seen, _) = self.walk(range, Direction::Backward, 1, &RoomEventFilter::default())?;
        Ok(seen.first().and_then(|last| last.event.states).map(|states| states.after).unwrap_or_default())
    }

    pub fn page(
        &self,
        from: Option<&str>,
        to: Option<&str>,
        direction: Direction,
        limit: usize,
        filter: &RoomEventFilter,
    ) -> Result<Page> {
        let forward = direction == Direction::Forward;
        let (first, last) = if forward { (LogPos::START, self.reach.end) } else { (self.reach.end, LogPos::START) };
        let start = from.map_or(Ok(first), |token| self.locate(token))?;
        let stop = to.map_or(Ok(last), |token| self.locate(token))?;
        let (seen, stopped) =
            self.walk(if forward { start..stop } else { stop..start }, direction, limit.min(MAX_PAGE), filter)?;
        let end = stopped.or(seen.last().map(|last| if forward { last.pos.next() } else { last.pos }));
        let renderer = self.renderer(Form::Full);
        let events = seen.iter().map(|seen| renderer.render(&seen.event, Some(seen.membership)));
        Ok(Page { start, end, events: events.collect::<Result<_>>()? })
    }

    /// What happened after `since`, up to the viewer's reach. The client's state is that of `known`, or empty.
    pub fn timeline(&self, since: Option<Mark>, known: Option<Mark>, filter: &RoomFilter) -> Result<Timeline> {
        let limit = filter.timeline.limit.map_or(DEFAULT_TIMELINE, |limit| usize::try_from(limit).unwrap_or(MAX_PAGE));
        let after = since.map_or(LogPos::START, |mark| mark.end);
        // A timeline never spans a gap.
        let start = after.max(LogPos { segment: self.reach.end.segment, offset: i64::MIN });
        let (mut seen, stopped) =
            self.walk(start..self.reach.end, Direction::Backward, limit.min(MAX_PAGE), &filter.timeline)?;
        let mut limited = stopped.is_some() || start > after;

        // Clients apply a timeline's state events in order, so the last one of each slot must be the one that holds.
        // The timeline therefore starts after the newest event that lost a merge. The rest is there to page back to.
        let mut replaced: BTreeMap<Slot, Option<EventNo>> = BTreeMap::new();
        for (index, Seen { number, event, .. }) in seen.iter().enumerate() {
            let Some(key) = &event.state_key else { continue };
            let slot = (event.kind.clone(), key.clone());
            if !replaced.contains_key(&slot)
                && self.data().lookup(self.reach.state, &event.kind, key)?.map(|entry| entry.event) != Some(*number)
            {
                seen.truncate(index);
                limited = true;
                break;
            }
            replaced.insert(slot, event.replaces);
        }
        seen.reverse();

        let old = known.map(|mark| mark.state).unwrap_or_default();
        let mut state = Vec::new();
        for change in self.data().diff(old, self.reach.state)? {
            let before_timeline = replaced.get(&change.slot).copied().unwrap_or(change.new.map(|entry| entry.event));
            let caught_up = known.is_some() && !limited && replaced.contains_key(&change.slot);
            state.extend(before_timeline.filter(|event| !caught_up && Some(*event) != change.old.map(|old| old.event)));
        }
        let renderer = self.renderer(Form::Sync);
        Ok(Timeline {
            prev_batch: seen.first().map_or(self.reach.end, |first| first.pos),
            events: seen
                .iter()
                .map(|seen| renderer.render(&seen.event, Some(seen.membership)))
                .collect::<Result<_>>()?,
            limited,
            state: self.render_all(Form::Sync, &filter.state, state)?,
        })
    }
}

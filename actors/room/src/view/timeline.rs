//! Reading the log: walks over it, its tokens, and pages for `/messages`.

use std::{
    collections::BTreeMap,
    ops::{ControlFlow, Range},
    sync::Arc,
};

use ruma::{
    EventId,
    api::client::filter::RoomEventFilter,
    events::{AnyStateEvent, AnyTimelineEvent},
    serde::Raw,
};
use weft_core::log::{
    actor::RoomLayer,
    record::{
        event::{EventNo, LogPos, Shown, StoredEvent},
        standing::Standing,
        state::StateId,
        tables::{MARKS, ROOM_OF},
    },
};
use weft_event::{MEMBER, Membership};
use weft_store::{
    Result,
    db::{Direction, Global, Position, Seq},
    imported::SynapseToken,
    token::SyncToken,
};

use super::{
    RoomView, Viewer,
    filter::{RelationFilter, covers, passes},
    render::{Form, unseen},
    visibility::AccessMemo,
};

pub(super) const MAX_PAGE: usize = 1000;
/// A page ends once its events have this much content.
const MAX_PAGE_BYTES: usize = 4 << 20;
/// The same, in an answer that is large already.
const LEAN_PAGE_BYTES: usize = 16 << 10;
/// How many entries one request examines, however few of them pass its filter.
pub(super) const MAX_EXAMINED: usize = 5000;

pub struct Page {
    pub start: LogPos,
    /// Where to go on from, unless there is nothing further.
    pub end: Option<LogPos>,
    pub events: Vec<Raw<AnyTimelineEvent>>,
    /// The senders' membership events, if the filter loads members lazily.
    pub state: Vec<Raw<AnyStateEvent>>,
}

pub(super) struct Seen {
    pub pos: LogPos,
    pub number: EventNo,
    pub event: Arc<StoredEvent>,
    pub membership: Membership,
}

impl RoomView<'_> {
    /// Up to `limit` visible events, and the last place examined if the range holds more.
    pub(super) fn walk(
        &self,
        range: Range<LogPos>,
        direction: Direction,
        limit: usize,
        filter: &RoomEventFilter,
    ) -> Result<(Vec<Seen>, Option<LogPos>)> {
        self.walk_related(range, direction, limit, (filter, &RelationFilter::default()))
    }

    fn walk_related(
        &self,
        range: Range<LogPos>,
        direction: Direction,
        limit: usize,
        (filter, relations): (&RoomEventFilter, &RelationFilter),
    ) -> Result<(Vec<Seen>, Option<LogPos>)> {
        let (mut seen, mut memo, mut examined, mut stopped) = (Vec::new(), AccessMemo::default(), 0, None);
        if range.is_empty() || !covers(filter, &self.id) {
            return Ok((seen, stopped));
        }
        let ignored = self.hs.env.features.ignored_users(&self.reader, &self.viewer.user)?;
        let (mut bytes, max_bytes) = (0, if self.viewer.allowance.is_low() { LEAN_PAGE_BYTES } else { MAX_PAGE_BYTES });
        self.data().scan_log(range.start..range.end.min(self.reach.end), direction, |pos, number| {
            if seen.len() >= limit || bytes >= max_bytes || examined >= MAX_EXAMINED {
                stopped = Some(if direction == Direction::Forward { pos } else { pos.next() });
                return Ok(ControlFlow::Break(()));
            }
            examined += 1;
            let event = self.data().shared(number)?;
            // A filter for URLs or relations would tell what an erased event held.
            let passed = if filter.url_filter.is_some() || !relations.is_empty() {
                let shown = self.unless_erased(&event)?;
                passes(filter, &shown) && relations.passes(&shown)
            } else {
                passes(filter, &event)
            };
            if passed
                && (event.state_key.is_some() || self.sees_all || !ignored.contains(&event.sender))
                && let Some(access) = self.access_to(&mut memo, &event)?
            {
                bytes += event.content_text().len();
                seen.push(Seen { pos, number, event, membership: access.membership.unwrap_or(Membership::Leave) });
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((seen, stopped))
    }

    /// The place that a pagination or sync token names.
    pub fn locate(&self, token: &str) -> Result<LogPos> {
        if let Some(SynapseToken { depth: Some(depth), events, .. }) = SynapseToken::held(&self.reader, token)? {
            return weft_core::log::import::place_after(&self.reader, &self.id, (depth, events));
        }
        token.parse().or_else(|_| Ok(self.mark_at(token.parse::<SyncToken>()?.0)?.end))
    }

    /// As [`Self::locate`], for the later end of a range. In an imported log, what came before one of Synapse's sync tokens can
    /// lie after what followed it, so the two ends overlap there and neither skips an event.
    pub fn locate_end(&self, token: &str) -> Result<LogPos> {
        match SynapseToken::held(&self.reader, token)? {
            Some(SynapseToken { depth: None, events, .. }) => {
                Ok(weft_core::log::import::place_after_stream(&self.reader, &self.id, events)?.min(self.reach.end))
            }
            _ => self.locate(token),
        }
    }

    /// [`Self::locate`] for the token that paging in `direction` starts from.
    pub(super) fn locate_start(&self, token: &str, direction: Direction) -> Result<LogPos> {
        if direction == Direction::Forward { self.locate(token) } else { self.locate_end(token) }
    }

    /// The state after the last event before `token` that the viewer may see, or if there is none, after the first
    /// membership event that they may.
    pub(super) fn state_at(&self, token: &str) -> Result<StateId> {
        let range = LogPos::START..self.locate_end(token)?;
        let mut filter = RoomEventFilter::default();
        let (mut seen, _) = self.walk(range, Direction::Backward, 1, &filter)?;
        if seen.is_empty() {
            filter.types = Some(vec![MEMBER.to_owned()]);
            (seen, _) = self.walk(LogPos::START..self.reach.end, Direction::Forward, 1, &filter)?;
        }
        Ok(seen.first().and_then(|last| last.event.states).map(|states| states.after).unwrap_or_default())
    }

    pub fn page(
        &self,
        from: Option<&str>,
        to: Option<&str>,
        direction: Direction,
        limit: usize,
        filter: &RoomEventFilter,
        relations: &RelationFilter,
    ) -> Result<Page> {
        let forward = direction == Direction::Forward;
        let (first, last) = if forward { (LogPos::START, self.reach.end) } else { (self.reach.end, LogPos::START) };
        let start = from.map_or(Ok(first), |token| self.locate_start(token, direction))?;
        let stop = to.map_or(Ok(last), |token| if forward { self.locate_end(token) } else { self.locate(token) })?;
        // Paging back halts at a hole, so that the next page begins with what fills it.
        let hole = if forward { None } else { self.hole_ahead(start, direction)?.filter(|hole| *hole > stop) };
        let stop = hole.unwrap_or(stop);
        let (seen, stopped) = self.walk_related(
            if forward { start..stop } else { stop..start },
            direction,
            limit.min(MAX_PAGE),
            (filter, relations),
        )?;
        let end = stopped.or(hole).or(seen.last().map(|last| if forward { last.pos.next() } else { last.pos }));
        let renderer = self.renderer(Form::Full);
        let events = seen.iter().map(|seen| renderer.render(&seen.event, Some(seen.membership)));
        let state = if filter.lazy_load_options.is_disabled() { Vec::new() } else { self.senders(&seen)? };
        Ok(Page { start, end, events: events.collect::<Result<_>>()?, state })
    }

    /// The membership of each sender in `seen`, as it was at their first event there.
    pub(super) fn senders<T>(&self, seen: &[Seen]) -> Result<Vec<Raw<T>>> {
        let mut members = BTreeMap::new();
        for Seen { event, .. } in seen {
            if let (Some(states), false) = (event.states, members.contains_key(&event.sender)) {
                members.insert(&event.sender, self.data().lookup(states.after, MEMBER, event.sender.as_str())?);
            }
        }
        let events = members.into_values().flatten().map(|entry| entry.event).collect();
        self.render_all(Form::Full, &RoomEventFilter::default(), events)
    }

    /// The position of the room's `count`th batch after `from`.
    pub fn position_after(&self, from: Position, count: usize) -> Result<Option<Position>> {
        let marks = MARKS.of(&self.id).range(&self.reader, Seq::after(from).., Direction::Forward, count)?;
        Ok(marks.last().filter(|_| marks.len() == count).map(|(seq, _)| seq.position))
    }

    /// Whether what the viewer may see of the room includes the event that their standing comes from.
    pub fn ends_with(&self, standing: &Standing) -> Result<bool> {
        let Some(own) = self.data().lookup(self.reach.state, MEMBER, self.viewer.user.as_str())? else {
            return Ok(false);
        };
        Ok(own.membership == Some(standing.membership) && self.data().shared(own.event)?.id == standing.event_id)
    }

    /// An event of whichever room has it.
    pub fn event_anywhere(hs: &RoomLayer, viewer: &Viewer, id: &EventId) -> Result<Shown> {
        let room = ROOM_OF.of(&Global).get(&hs.reader(), id)?.ok_or_else(unseen)?;
        RoomView::open_for_event(hs, viewer, &room)?.event(id)
    }
}

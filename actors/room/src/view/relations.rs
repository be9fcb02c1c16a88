//! Pages of an event's children, and of a room's threads.

use std::ops::{Bound, ControlFlow};

use ruma::{EventId, serde::Raw};
use weft_core::log::{
    index::{RECURSION_DEPTH, Relation, THREADS},
    record::event::{Fate, LogPos, StoredEvent},
};
use weft_event::Membership;
use weft_store::{Result, db::Direction};

use super::{RoomView, render::Form, visibility::AccessMemo};

const DEFAULT_LIMIT: usize = 50;
const MAX_LIMIT: usize = 500;
/// How many events one request examines, however few of them it shows.
const MAX_EXAMINED: usize = 10_000;

pub struct RelationQuery {
    pub rel_type: Option<String>,
    pub kind: Option<String>,
    pub from: Option<String>,
    pub to: Option<String>,
    pub direction: Direction,
    pub limit: Option<usize>,
    pub recurse: bool,
}

/// Events, and the token for more if there may be more.
pub type Chunk<T> = (Vec<Raw<T>>, Option<String>);

fn page_size(limit: Option<usize>) -> usize {
    limit.unwrap_or(DEFAULT_LIMIT).clamp(1, MAX_LIMIT)
}

impl RoomView<'_> {
    pub fn relations<T>(&self, parent: &EventId, query: &RelationQuery) -> Result<Chunk<T>> {
        self.visible(parent)?;
        let forward = query.direction == Direction::Forward;
        let (early, late) = if forward { (&query.from, &query.to) } else { (&query.to, &query.from) };
        let start = early.as_deref().map_or(Ok(LogPos::START), |token| self.locate(token))?;
        let end = late.as_deref().map_or(Ok(self.reach.end), |token| self.locate_end(token))?.min(self.reach.end);
        let (data, ignored) = (self.data(), self.hs.env.features.ignored_users(&self.reader, &self.viewer.user)?);
        let (limit, renderer, mut memo) = (page_size(query.limit), self.renderer(Form::Full), AccessMemo::default());

        let (mut events, mut examined, mut stopped) = (Vec::new(), 0, None);
        data.kin(parent, (query.rel_type.as_deref(), query.recurse), start..end, query.direction, |pos, event| {
            let (event, mut access) = (data.shared(event)?, None);
            if event.fate == Fate::Logged(pos)
                && self.leads_to(parent, &event, query)?
                && !ignored.contains(&event.sender)
                && !self.is_erased(&event)?
            {
                access = self.access_to(&mut memo, &event)?;
            }
            if examined == MAX_EXAMINED || (access.is_some() && events.len() == limit) {
                stopped = Some(pos);
                return Ok(ControlFlow::Break(()));
            }
            examined += 1;
            if let Some(access) = access {
                events.push(renderer.render(&event, access.membership.or(Some(Membership::Leave)))?);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((events, stopped.map(|pos| if forward { pos } else { pos.next() }.to_string())))
    }

    /// Whether `event` relates to `root`, through matching events only.
    fn leads_to(&self, root: &EventId, event: &StoredEvent, query: &RelationQuery) -> Result<bool> {
        let mut link = None;
        for _ in 0..RECURSION_DEPTH {
            let event = link.as_ref().unwrap_or(event);
            let matches = |relation: &Relation| {
                matches!(event.fate, Fate::Logged(pos) if pos < self.reach.end)
                    && query.kind.as_ref().is_none_or(|kind| *kind == event.kind)
                    && query.rel_type.as_ref().is_none_or(|wanted| *wanted == relation.rel_type)
            };
            let Some(relation) = Relation::of(event.content()?).filter(matches) else { break };
            if relation.event_id == root {
                return Ok(true);
            }
            let Some((_, parent)) = self.data().find(&relation.event_id)? else { break };
            link = Some(parent);
        }
        Ok(false)
    }

    /// Thread roots, the one with the latest reply first.
    pub fn threads<T>(&self, from: Option<&str>, limit: Option<usize>, only_own: bool) -> Result<Chunk<T>> {
        let end = from.map(str::parse::<LogPos>).transpose()?.map_or(Bound::Unbounded, Bound::Included);
        let ignored = self.hs.env.features.ignored_users(&self.reader, &self.viewer.user)?;
        let (mut roots, mut next, mut examined, mut memo) = (Vec::new(), None, 0, AccessMemo::default());
        THREADS.of(&self.id).scan(&self.reader, (Bound::Unbounded, end), Direction::Backward, |pos, root| {
            if roots.len() == page_size(limit) || examined == 2 * MAX_LIMIT {
                next = Some(pos.to_string());
                return Ok(ControlFlow::Break(()));
            }
            examined += 1;
            if let Some((_, mut root)) = self.data().find(&root)?
                && let Some(access) = self.access_to(&mut memo, &root)?
                && let Some(thread) = self.bundle(&root, Form::Full)?.and_then(|bundle| bundle.thread)
                && (thread.current_user_participated || !only_own)
            {
                if ignored.contains(&root.sender) {
                    let rules = weft_store::version::rules(&self.head.version)?;
                    root.rewrite(&root.pdu(&rules)?.redacted(&rules)?);
                }
                roots.push(self.renderer(Form::Full).render(&root, access.membership.or(Some(Membership::Leave)))?);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((roots, next))
    }
}

//! Pages of an event's children, and of a room's threads.

use std::{
    collections::BTreeMap,
    ops::{Bound, ControlFlow},
};

use ruma::{EventId, serde::Raw};
use weft_core::log::{
    index::THREADS,
    record::event::{EventNo, LogPos},
};
use weft_event::Membership;
use weft_store::{Result, db::Direction};

use super::{RoomView, render::Form, visibility::AccessMemo};

pub const RECURSION_DEPTH: u32 = 3;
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
        let end = late.as_deref().map_or(Ok(self.reach.end), |token| self.locate(token))?.min(self.reach.end);
        let (data, ignored) = (self.data(), self.hs.env.features.ignored_users(&self.reader, &self.viewer.user)?);
        let (limit, renderer, mut memo) = (page_size(query.limit), self.renderer(Form::Full), AccessMemo::default());

        let mut events = Vec::new();
        let mut show = |event: EventNo| -> Result<ControlFlow<()>> {
            let event = data.event(event)?;
            if query.kind.as_ref().is_none_or(|kind| *kind == event.kind)
                && !ignored.contains(&event.sender)
                && !self.is_erased(&event)?
                && let Some(access) = self.access_to(&mut memo, &event)?
            {
                if events.len() == limit {
                    return Ok(ControlFlow::Break(()));
                }
                events.push(renderer.render(&event, access.membership.or(Some(Membership::Leave)))?);
            }
            Ok(ControlFlow::Continue(()))
        };
        let mut stopped = None;
        if query.recurse {
            let mut found = self.descendants(parent, query)?;
            found.retain(|pos, _| (start..end).contains(pos));
            while let Some((pos, event)) = if forward { found.pop_first() } else { found.pop_last() } {
                if show(event)?.is_break() {
                    stopped = Some(pos);
                    break;
                }
            }
        } else {
            stopped = data.children(parent, start..end, query.direction, |_, child| {
                let wanted = query.rel_type.as_ref().is_none_or(|wanted| *wanted == child.rel_type);
                if wanted { show(child.event) } else { Ok(ControlFlow::Continue(())) }
            })?;
        }
        Ok((events, stopped.map(|pos| if forward { pos } else { pos.next() }.to_string())))
    }

    /// The events that lead to `root` through matching events only.
    fn descendants(&self, root: &EventId, query: &RelationQuery) -> Result<BTreeMap<LogPos, EventNo>> {
        let (data, mut found, mut parents, mut examined) = (self.data(), BTreeMap::new(), vec![root.to_owned()], 0);
        for _ in 0..RECURSION_DEPTH {
            for parent in std::mem::take(&mut parents) {
                data.children(&parent, ..self.reach.end, query.direction, |pos, child| {
                    examined += 1;
                    if examined > MAX_EXAMINED {
                        return Ok(ControlFlow::Break(()));
                    }
                    if query.rel_type.as_ref().is_none_or(|wanted| *wanted == child.rel_type) {
                        let event = data.event(child.event)?;
                        if query.kind.as_ref().is_none_or(|kind| *kind == event.kind) {
                            found.insert(pos, child.event);
                            parents.push(event.id);
                        }
                    }
                    Ok(ControlFlow::Continue(()))
                })?;
            }
        }
        Ok(found)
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

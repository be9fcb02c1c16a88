//! Searching the messages of a user's rooms.
//!
//! A search scans the Bloom filters (`Sketch`) of those rooms' messages, and reads the newest [`WINDOW`] events that
//! they do not rule out. Results are ordered within that window, and paging past its end opens the next one.

mod found;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    str::FromStr,
    sync::Arc,
};

use ruma::api::client::search::search_events::v3::{Criteria, OrderBy};
use weft_room::{Edits, Hit, LogPos, RoomView, Viewer, standings};
use weft_store::{
    Error, Result,
    db::{Position, Reader},
    text::Query,
};

use self::found::{EventContext, Found, Group, Match};
use crate::SyncLayer;

const WINDOW: usize = 1000;
const DEFAULT_LIMIT: usize = 10;
const MAX_LIMIT: usize = 100;
const MAX_CONTEXT: usize = 20;

/// An event that may match. Later ones sort higher.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    ts: u64,
    pos: LogPos,
    room: usize,
}

#[derive(Clone, Copy)]
struct Token {
    /// The newest event of the window.
    top: Candidate,
    skip: usize,
    count: usize,
    /// When the search began. Later messages are left out, whatever their timestamps, so they do not shift the pages.
    began: Position,
}

impl fmt::Display for Token {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { top: Candidate { ts, pos, room }, skip, count, began } = self;
        write!(out, "{ts}.{pos}.{room}.{skip}.{count}.{}", began.0)
    }
}

impl FromStr for Token {
    type Err = Error;

    fn from_str(token: &str) -> Result<Self> {
        let mut parts = token.split('.');
        let mut read = || {
            let (ts, pos) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            let mut number = || parts.next()?.parse::<u32>().ok().map(|number| number as usize);
            let (room, skip, count) = (number()?, number()?, number()?);
            let began = Position(parts.next().map_or(Some(u64::MAX), |began| began.parse().ok())?);
            Some(Self { top: Candidate { ts, pos, room }, skip, count, began })
        };
        read().ok_or_else(|| Error::invalid_param("Unknown token."))
    }
}

pub struct Search {
    pub criteria: Criteria,
    pub with_context: bool,
    pub from: Option<String>,
}

pub async fn search(hs: &Arc<SyncLayer>, viewer: Viewer, search: Search) -> Result<Found> {
    hs.read(|| search.run(hs, &viewer)).await
}

fn capped(number: ruma::UInt, most: usize) -> usize {
    usize::try_from(number).unwrap_or(most).min(most)
}

impl Search {
    fn views<'a>(&self, hs: &'a Arc<SyncLayer>, reader: &Reader, viewer: &'a Viewer) -> Result<Vec<RoomView<'a>>> {
        let (filter, mut views) = (&self.criteria.filter, Vec::new());
        for (id, standing) in standings(reader, &viewer.user)? {
            let wanted = !filter.not_rooms.contains(&id) && filter.rooms.as_ref().is_none_or(|only| only.contains(&id));
            if wanted && !standing.value.forgotten {
                views.extend(RoomView::at(hs, reader.clone(), viewer, &id, Some(&standing.value))?);
            }
        }
        Ok(views)
    }

    fn run(&self, hs: &Arc<SyncLayer>, viewer: &Viewer) -> Result<Found> {
        let from = self.from.as_deref().map(str::parse::<Token>).transpose()?;
        let query = Query::new(&self.criteria.search_term);
        let reader = hs.reader();
        let began = from.map_or(reader.position, |from| from.began.min(reader.position));
        let views = if query.is_empty() { Vec::new() } else { self.views(hs, &reader, viewer)? };
        let (mut window, mut candidates) = (BTreeSet::new(), 0);
        for (room, view) in views.iter().enumerate() {
            view.candidates(&query, began, |ts, pos| {
                let candidate = Candidate { ts, pos, room };
                if from.is_none_or(|from| candidate <= from.top) {
                    candidates += 1;
                    window.insert(candidate);
                    if window.len() > WINDOW + 1 {
                        window.pop_first();
                    }
                }
            })?;
        }
        let next_window = if window.len() > WINDOW { window.pop_first() } else { None };
        let (mut hits, mut edits) = (Vec::new(), Vec::from_iter(views.iter().map(|_| Edits::up_to(began))));
        for Candidate { pos, room, .. } in window.iter().rev() {
            let hit = views[*room].hit(*pos, &query, &self.criteria, &mut edits[*room])?;
            hits.extend(hit.map(|hit| (&views[*room], hit)));
        }
        if self.criteria.order_by != Some(OrderBy::Recent) {
            hits.sort_by(|(_, a), (_, b)| b.rank.total_cmp(&a.rank));
        }

        let count = from.map_or(hits.len() * candidates / window.len().max(1), |from| from.count);
        let skip = from.map_or(0, |from| from.skip);
        let limit = self.criteria.filter.limit.map_or(DEFAULT_LIMIT, |limit| capped(limit, MAX_LIMIT)).max(1);
        let page: Vec<_> = hits.iter().skip(skip).take(limit).collect();
        let mut answer = self.present(&page, &query)?;
        answer.count = count;
        let next = match window.last() {
            Some(top) if page.len() == limit => Some(Token { top: *top, skip: skip + limit, count, began }),
            _ => next_window.map(|top| Token { top, skip: 0, count, began }),
        };
        answer.next_batch = next.map(|next| next.to_string());
        Ok(answer)
    }

    fn present(&self, page: &[&(&RoomView<'_>, Hit)], query: &Query) -> Result<Found> {
        let mut found = Found::default();
        for (view, hit) in page {
            let context = self.with_context.then(|| self.event_context(view, hit)).transpose()?;
            found.results.push(Match { rank: hit.rank, result: view.event(&hit.id)?, context });
            found.highlights.extend(query.highlights(&hit.text));
            if self.criteria.include_state == Some(true) && !found.state.contains_key(view.room_id()) {
                found.state.insert(view.room_id().to_owned(), view.state()?);
            }
            for (key, name) in [("room_id", view.room_id().as_str()), ("sender", hit.sender.as_str())] {
                if self.criteria.groupings.group_by.iter().any(|by| by.key == Some(key.into())) {
                    let groups = found.groups.entry(key).or_default();
                    let fresh = Group { order: groups.len() + 1, results: Vec::new() };
                    groups.entry(name.to_owned()).or_insert(fresh).results.push(hit.id.clone());
                }
            }
        }
        Ok(found)
    }

    fn event_context(&self, view: &RoomView<'_>, hit: &Hit) -> Result<EventContext> {
        let wanted = &self.criteria.event_context;
        let limits = (capped(wanted.before_limit, MAX_CONTEXT), capped(wanted.after_limit, MAX_CONTEXT));
        let context = view.context(&hit.id, limits, &Default::default())?;
        Ok(EventContext {
            profile_info: if wanted.include_profile { view.senders_in(&context)? } else { BTreeMap::new() },
            start: context.start.to_string(),
            end: context.end.to_string(),
            events_before: context.before,
            events_after: context.after,
        })
    }
}

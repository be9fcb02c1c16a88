//! Walking back through a room's history, for another server and for this one's own backfill.

use std::collections::{BTreeSet, VecDeque};

use ruma::{EventId, OwnedEventId};
use serde_json::value::RawValue;
use weft_event::Pdu;
use weft_store::{Error, Result, db::Direction, version};

use super::ServerView;
use crate::{
    log::record::tables::{LOG, WANTED},
    view::dates::Dated,
};

const MAX_EVENTS: usize = 100;

impl ServerView<'_> {
    /// An event that has its place in the DAG, and the form in which the server may see it. A rejected one counts,
    /// since nothing else leads to the history behind it.
    fn placed(&self, id: &EventId) -> Result<Option<(Pdu, Box<RawValue>)>> {
        let event = self.data().find(id)?.map(|(_, event)| event);
        let event = event.filter(|event| event.states.is_some());
        event.map(|event| Ok((event.pdu(&version::rules(self.version())?)?, self.shown_alone(&event)?))).transpose()
    }

    /// The ancestors of `latest`, nearest first and not past `earliest`, returned oldest first.
    pub fn missing_events(
        &self,
        earliest: &[OwnedEventId],
        latest: &[OwnedEventId],
        min_depth: u64,
        limit: usize,
    ) -> Result<Vec<Box<RawValue>>> {
        let rules = version::rules(self.version())?;
        let mut seen: BTreeSet<OwnedEventId> = earliest.iter().chain(latest).cloned().collect();
        let mut queue = VecDeque::new();
        for id in latest.iter().take(MAX_EVENTS) {
            if let Some((_, event)) = self.data().find(id)? {
                queue.extend(event.pdu(&rules)?.prev_events);
            }
        }
        let mut found = Vec::new();
        while found.len() < limit.min(MAX_EVENTS)
            && let Some(id) = queue.pop_front()
        {
            if seen.insert(id.clone())
                && let Some((pdu, json)) = self.placed(&id)?
                && pdu.depth >= min_depth
            {
                queue.extend(pdu.prev_events);
                found.push((pdu.depth, json));
            }
        }
        found.sort_by_key(|(depth, _)| *depth);
        Ok(found.into_iter().map(|(_, json)| json).collect())
    }

    /// `from` and its ancestors, deepest first.
    pub fn backfill(&self, from: &[OwnedEventId], limit: usize) -> Result<Vec<Box<RawValue>>> {
        let (mut seen, mut frontier, mut found) = (BTreeSet::new(), Vec::new(), Vec::new());
        let mut next: Vec<_> = from.iter().take(MAX_EVENTS).cloned().collect();
        while found.len() < limit.min(MAX_EVENTS) {
            for id in next.into_iter().filter(|id| seen.insert(id.clone())) {
                frontier.extend(self.placed(&id)?);
            }
            frontier.sort_by_key(|(pdu, _)| (pdu.depth, pdu.ts));
            let Some((pdu, json)) = frontier.pop() else { break };
            found.push(json);
            next = pdu.prev_events;
        }
        Ok(found)
    }

    pub fn nearest(&self, ts: u64, direction: Direction) -> Result<Dated> {
        let found = self.data().nearest(ts, direction, |event| Ok(!event.withheld))?;
        found.map(|(_, event)| event).ok_or_else(|| Error::not_found("There is no event on that side of that time."))
    }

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

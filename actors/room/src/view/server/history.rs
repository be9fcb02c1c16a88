//! Walking back through a room's history, for another server.

use std::collections::{BTreeSet, VecDeque};

use ruma::{EventId, OwnedEventId};
use serde_json::value::RawValue;
use weft_event::Pdu;
use weft_store::{Error, Result, db::Direction, version};

use super::ServerView;
use crate::view::dates::{Dated, nearest};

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
        let found = nearest(&self.data(), ts, direction, |event| Ok(!event.withheld))?;
        found.map(|(_, event)| event).ok_or_else(|| Error::not_found("There is no event on that side of that time."))
    }
}

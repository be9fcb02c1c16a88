//! One room's part in a search.

use std::{collections::BTreeMap, ops::ControlFlow};

use ruma::{OwnedEventId, OwnedUserId, api::client::search::search_events::v3::Criteria};
use weft_core::log::{
    index::{REPLACE, Relation, SKETCHES, searchable},
    record::{
        event::{Fate, LogPos, StoredEvent},
        tables::LOG,
    },
};
use weft_store::{
    Result,
    db::{Direction, Position},
    text::Query,
};

use super::{RoomView, filter::passes, visibility::AccessMemo};

pub struct Hit {
    pub id: OwnedEventId,
    pub sender: OwnedUserId,
    pub text: String,
    pub rank: f64,
}

/// Each message's latest edit in one room, as far as one search has looked.
pub struct Edits {
    until: Position,
    latest: BTreeMap<OwnedEventId, Option<OwnedEventId>>,
}

impl Edits {
    /// Later edits are left out, so that they do not shift the pages.
    pub fn up_to(until: Position) -> Self {
        Self { until, latest: BTreeMap::new() }
    }
}

impl RoomView<'_> {
    /// Gives `note` the timestamp and place of each event up to `until` that may match. Only [`Self::hit`] checks
    /// visibility.
    pub fn candidates(&self, query: &Query, until: Position, mut note: impl FnMut(u64, LogPos)) -> Result<()> {
        let end = self.mark_at(until)?.end;
        SKETCHES.of(&self.id).scan(&self.reader, ..end, Direction::Forward, |pos, (ts, sketch)| {
            if sketch.may_match(query) {
                note(ts, pos);
            }
            Ok(ControlFlow::Continue(()))
        })
    }

    /// The message whose present text `event` has: itself, or the one that it is the latest edit of. An edit whose message
    /// the viewer does not get stands for itself.
    fn worded_by(&self, event: &StoredEvent, edits: &mut Edits) -> Result<Option<OwnedEventId>> {
        let relation = Relation::of(event.content()?).filter(|it| it.rel_type == REPLACE && event.state_key.is_none());
        let edited = relation.map(|relation| self.data().find(&relation.event_id)).transpose()?.flatten();
        let message = match &edited {
            Some((_, message))
                if matches!(message.fate, Fate::Logged(_))
                    && self.access_to(&mut AccessMemo::default(), message)?.is_some() =>
            {
                message
            }
            _ => event,
        };
        if message.has_children && !edits.latest.contains_key(&message.id) {
            edits.latest.insert(message.id.clone(), self.latest_edit(message, self.mark_at(edits.until)?.end)?);
        }
        let latest = edits.latest.get(&message.id).and_then(Option::as_ref).unwrap_or(&message.id);
        Ok((*latest == event.id).then(|| message.id.clone()))
    }

    /// An edited message is found by its present text, once.
    pub fn hit(&self, pos: LogPos, query: &Query, criteria: &Criteria, edits: &mut Edits) -> Result<Option<Hit>> {
        let event = self.data().event(LOG.of(&self.id).require(&self.reader, pos)?)?;
        if let Some((key, text)) = searchable(&event)?
            && criteria.keys.as_ref().is_none_or(|keys| keys.iter().any(|wanted| wanted.as_str() == key))
            && let Some(rank) = query.rank(&text)
            && passes(&criteria.filter, &event)
            && self.access_to(&mut AccessMemo::default(), &event)?.is_some()
            && !self.is_erased(&event)?
            && !self.hs.env.features.ignores(&self.reader, &self.viewer.user, &event.sender)?
            && let Some(id) = self.worded_by(&event, edits)?
        {
            return Ok(Some(Hit { id, sender: event.sender, text, rank }));
        }
        Ok(None)
    }
}

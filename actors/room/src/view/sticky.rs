//! A room's sticky events, which a joined member may see whatever the room's history visibility.

use std::{
    collections::BTreeSet,
    ops::{Bound, ControlFlow},
};

use ruma::{OwnedEventId, OwnedUserId};
use weft_core::log::{
    record::event::{Fate, Shown},
    sticky::{STUCK, Sticky, Stuck, has_sticky},
};
use weft_store::{
    Result,
    db::{Direction, Seq},
};

use super::{RoomView, render::Form};

/// A sticky event that has yet to be read. Only [`RoomView::show_sticky`] gives what it holds.
pub struct StickyEvent {
    pub row: Seq,
    stuck: Stuck,
}

impl StickyEvent {
    pub fn bytes(&self) -> usize {
        self.stuck.bytes
    }
}

impl RoomView<'_> {
    /// The first `limit` after `after` that have not ended.
    pub fn sticky(&self, after: Seq, limit: usize) -> Result<Vec<StickyEvent>> {
        let (mut found, now_ms) = (Vec::new(), self.hs.now_ms());
        if self.joined && has_sticky(&self.reader, &self.id, after, now_ms)? {
            let rows = (Bound::Excluded(after), Bound::Unbounded);
            STUCK.of(&self.id).scan(&self.reader, rows, Direction::Forward, |row, stuck| {
                found.extend((stuck.ends_ms > now_ms).then_some(StickyEvent { row, stuck }));
                Ok(if found.len() < limit { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
        }
        Ok(found)
    }

    /// Those of `events` that are still sticky, and that `timeline` does not have.
    pub fn show_sticky(
        &self,
        events: &[StickyEvent],
        timeline: &[Shown],
        ignored: &BTreeSet<OwnedUserId>,
    ) -> Result<Vec<Shown>> {
        let mut shown = Vec::new();
        if events.is_empty() || !self.joined {
            return Ok(shown);
        }
        let sent: BTreeSet<OwnedEventId> = timeline.iter().filter_map(|it| it.get_field("event_id").ok()?).collect();
        for StickyEvent { stuck, .. } in events.iter().filter(|event| !sent.contains(&event.stuck.id)) {
            let Some(number) = self.data().number(&stuck.id)? else { continue };
            let event = self.data().shared(number)?;
            let is_logged = matches!(event.fate, Fate::Logged(_));
            let stands = is_logged || event.fate == Fate::Outlier || stuck.pardoned && event.fate == Fate::SoftFailed;
            // A redaction that is not in the log was never carried out.
            let is_void = event.withheld || !is_logged && event.redacts.is_some();
            let is_heard = event.state_key.is_some() || !ignored.contains(&event.sender);
            if stands && !is_void && is_heard && Sticky::of(&*self.unless_erased(&event)?).is_some() {
                shown.push(self.renderer(Form::Sync).render(&event, None)?);
            }
        }
        Ok(shown)
    }
}

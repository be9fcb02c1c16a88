//! What a subscription must know of a thread.

use ruma::EventId;
use weft_core::log::{
    index::{Relation, THREAD},
    record::event::LogPos,
};
use weft_store::Result;

use super::{RoomView, render::unseen};

impl RoomView<'_> {
    /// Refuses unless the viewer is or was a member, and may see `root`. It need have no reply yet.
    pub fn require_thread(&self, root: &EventId) -> Result<()> {
        if self.insider { self.visible(root).map(drop) } else { Err(unseen()) }
    }

    /// The place of `reply`, if it is a reply in the thread of `root`. Refuses an event that the viewer may not see.
    pub fn place_in_thread(&self, root: &EventId, reply: &EventId) -> Result<Option<LogPos>> {
        let (pos, event, _) = self.visible(reply)?;
        let relation = Relation::of(self.unless_erased(&event)?.content()?);
        Ok(relation.is_some_and(|it| it.rel_type == THREAD && it.event_id == root).then_some(pos))
    }
}

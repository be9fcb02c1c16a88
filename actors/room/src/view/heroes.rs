//! What a client names a room by.

use std::ops::ControlFlow;

use ruma::OwnedUserId;
use weft_core::log::record::{event::Mark, state::Part, tables::JOINED_MEMBERS};
use weft_event::Membership;
use weft_store::{Result, db::Direction};

use super::RoomView;

const HEROES: usize = 5;
/// A room with more members than this is not read whole to find its oldest ones.
const CROWD: u32 = 100;
/// After more new events than this, a room is named again without looking for a redaction among them.
const MAX_EXAMINED: usize = 20;

impl RoomView<'_> {
    /// A field of a state event's content, if it is text and is not empty.
    pub fn state_text(&self, kind: &str, key: &str, name: &str) -> Result<Option<String>> {
        Ok(self.data().slot_field::<String>(self.reach.state, kind, key, name)?.filter(|text| !text.is_empty()))
    }

    pub fn name(&self) -> Result<Option<String>> {
        self.state_text("m.room.name", "", "name")
    }

    pub fn is_named(&self) -> Result<bool> {
        Ok(self.name()?.is_some() || self.state_text("m.room.canonical_alias", "", "alias")?.is_some())
    }

    /// Whether the name, the avatar or the heroes may differ from those at `known`. A redaction changes them, though the
    /// state keeps its events.
    pub fn needs_naming(&self, known: Option<Mark>) -> Result<bool> {
        let Some(known) = known.filter(|known| known.state == self.reach.state) else { return Ok(true) };
        let (data, mut examined, mut changed) = (self.data(), 0, false);
        data.scan_log(known.end..self.reach.end, Direction::Backward, |_, event| {
            examined += 1;
            changed = examined > MAX_EXAMINED || data.shared(event)?.redacts.is_some();
            Ok(if changed { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })?;
        Ok(changed)
    }

    /// The first few others who are joined or invited, or if there are none, who were.
    pub fn heroes(&self) -> Result<Vec<OwnedUserId>> {
        let other = |user: &OwnedUserId| *user != self.viewer.user;
        if self.counts().is_some_and(|(joined, _)| joined > CROWD) {
            let some = JOINED_MEMBERS.of(&self.id).range(&self.reader, .., Direction::Forward, HEROES + 1)?;
            return Ok(some.into_iter().map(|((_, user), ())| user).filter(other).take(HEROES).collect());
        }
        let mut members = Vec::new();
        for ((_, key), entry) in self.data().entries(self.reach.state, Part::Members)? {
            let gone = match entry.membership {
                Some(Membership::Join | Membership::Invite) => false,
                Some(Membership::Leave | Membership::Ban) => true,
                _ => continue,
            };
            members.extend(OwnedUserId::try_from(key).ok().filter(other).map(|user| (gone, entry.event, user)));
        }
        members.sort();
        let all_gone = members.first().is_some_and(|(gone, ..)| *gone);
        Ok(members.into_iter().filter(|(gone, ..)| *gone == all_gone).take(HEROES).map(|(.., user)| user).collect())
    }
}

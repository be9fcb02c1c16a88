//! The presence of each room's members, in the order of its changes. A room's listeners all read the one list.

use std::sync::Arc;

use ruma::{OwnedRoomId, OwnedUserId, RoomId, UserId};
use weft_room::Roster;
use weft_services::ephemeral::presence::Latest;
use weft_store::{
    Result,
    db::{Position, Reader},
    effort,
};

use super::{Inner, Pace, Recency, Trackers};

/// Holds only joined members.
pub(super) struct Company {
    members: Recency<OwnedUserId, Arc<Latest>>,
    /// It has every change after this. With `None` it has everyone's presence.
    from: Option<Position>,
    /// When someone last left. A list that was read before then may have them.
    shrunk: Position,
}

impl Company {
    pub fn new(from: Position) -> Self {
        Self { members: Recency::default(), from: Some(from), shrunk: from }
    }

    pub fn is_whole(&self) -> bool {
        self.from.is_none()
    }
}

impl Inner {
    pub(super) fn presence_changed(&mut self, user: &OwnedUserId, at: Position) -> Result<()> {
        self.touch(user, None, at);
        let Some(latest) = Latest::of(&self.reader, user)? else { return Ok(()) };
        for room in Roster(&self.reader).rooms_of(user)? {
            let Some(audience) = self.audiences.get_mut(&room) else { continue };
            audience.company.members.put(user, latest.at, latest.clone());
            if let Some(crowd) = &mut audience.crowd {
                crowd.announce(&room, audience.listeners.len(), (Pace::Later, latest.at), &mut self.rounds);
                continue;
            }
            for listener in &audience.listeners {
                if let Some(tracker) = self.trackers.get_mut(listener) {
                    tracker.near.put(&room, latest.at, ());
                    tracker.wake(latest.at);
                }
            }
        }
        Ok(())
    }

    pub(super) fn activity_changed(&mut self, user: &OwnedUserId) -> Result<()> {
        let Some(latest) = Latest::of(&self.reader, user)? else { return Ok(()) };
        for room in Roster(&self.reader).rooms_of(user)? {
            self.audiences.get_mut(&room).into_iter().for_each(|it| it.company.members.replace(user, latest.clone()));
        }
        Ok(())
    }

    pub(super) fn company_changed(&mut self, user: &OwnedUserId, room: &OwnedRoomId, at: Position) -> Result<()> {
        let Some(company) = self.audiences.get_mut(room).map(|audience| &mut audience.company) else { return Ok(()) };
        if !Roster(&self.reader).is_joined(room, user)? {
            company.members.remove(user);
            company.shrunk = at;
        } else if let Some(latest) = Latest::of(&self.reader, user)? {
            company.members.put(user, latest.at, latest);
        }
        Ok(())
    }
}

impl Trackers {
    /// For a room that has been deleted, whose members left it unannounced.
    pub(crate) fn forget_company(&self, room: &RoomId) {
        let Inner { reader, audiences, .. } = &mut *self.inner.lock();
        audiences.get_mut(room).into_iter().for_each(|audience| audience.company = Company::new(reader.position));
    }

    /// The presence of a room's members that changed after `since`, or ever, for a `user` who is joined in `reader`.
    pub(crate) fn presence(
        &self,
        reader: &Reader,
        user: &UserId,
        room: &RoomId,
        since: Option<Position>,
    ) -> Result<Vec<Arc<Latest>>> {
        let inner = self.inner.lock();
        let audience = inner.audiences.get(room).filter(|audience| audience.listeners.contains(user));
        if let Some(company) = audience.map(|audience| &audience.company).filter(|company| company.from <= since) {
            // What is newer than `reader` comes with the next sync.
            let changes = company.members.after(since.unwrap_or_default()).filter(|(at, ..)| *at <= reader.position);
            let changes = Vec::from_iter(changes.map(|(.., latest)| latest.clone()));
            effort::spend(changes.len() / 2)?;
            return Ok(changes);
        }
        drop(inner);
        let mut all = Vec::new();
        if Roster(reader).is_joined(room, user)? {
            for member in Roster(reader).members(room)? {
                all.extend(Latest::of(reader, &member)?);
            }
            if let Some(company) = self.inner.lock().audiences.get_mut(room).map(|audience| &mut audience.company)
                && company.shrunk <= reader.position
            {
                all.iter().for_each(|latest| company.members.put(&latest.user, latest.at, latest.clone()));
                company.from = None;
            }
        }
        all.retain(|latest| Some(latest.at) > since);
        Ok(all)
    }
}

//! What travels beside a room's events, in the form of the old endpoints: each event names its room or its user.

use std::collections::BTreeSet;

use ruma::{OwnedUserId, RoomId, UserId};
use serde::Serialize;
use serde_json::Value;
use weft_accounts::account_data::ignored_users;
use weft_room::{RoomView, Roster, Shown, Viewer, show};
use weft_services::ephemeral::{presence::Latest, typing};
use weft_store::{
    Error, Result,
    db::{Position, Reader},
};

use crate::{SyncLayer, classic::PRESENCE_CROWD, receipts::MAX_RECEIPTS};

/// Reads what changed after `since`, or all that holds now.
pub(super) struct Beside<'a> {
    hs: &'a SyncLayer,
    reader: &'a Reader,
    viewer: &'a UserId,
    since: Option<Position>,
    ignored: BTreeSet<OwnedUserId>,
}

pub(super) fn in_room(room: &RoomId, event: &impl Serialize) -> Result<Shown> {
    let mut event = weft_store::json::loosely(&serde_json::to_string(event).map_err(Error::invariant)?);
    event["room_id"] = room.as_str().into();
    show(&event)
}

impl<'a> Beside<'a> {
    pub fn new(hs: &'a SyncLayer, reader: &'a Reader, viewer: &'a Viewer, since: Option<Position>) -> Result<Self> {
        Ok(Self { hs, reader, viewer: &viewer.user, since, ignored: ignored_users(reader, &viewer.user)? })
    }

    pub fn receipts(&self, view: &RoomView<'_>) -> Result<Vec<Shown>> {
        if !view.is_present()? {
            return Ok(Vec::new());
        }
        let (room, shown) = (view.room_id(), |user: &UserId| !self.ignored.contains(user));
        let events = self.hs.receipts.changed(self.reader, (room, self.viewer), self.since, MAX_RECEIPTS, shown)?;
        events.iter().map(|event| in_room(room, event)).collect()
    }

    pub fn typing(&self, view: &RoomView<'_>) -> Result<Option<Shown>> {
        if !view.is_present()? {
            return Ok(None);
        }
        let event = typing::changed(self.reader, view.room_id(), self.since, |user| !self.ignored.contains(user))?;
        event.map(|event| in_room(view.room_id(), &event)).transpose()
    }

    /// Those whose presence goes with a room. Each is read, so a large room has none.
    pub fn company(&self, view: &RoomView<'_>) -> Result<Vec<OwnedUserId>> {
        let is_shown = view.is_present()? && view.counts().is_some_and(|(joined, _)| joined <= PRESENCE_CROWD);
        if is_shown { Roster(self.reader).members(view.room_id()) } else { Ok(Vec::new()) }
    }

    pub fn presence(&self, users: impl IntoIterator<Item = OwnedUserId>) -> Result<Vec<Shown>> {
        let mut events = Vec::new();
        for user in BTreeSet::from_iter(users).difference(&self.ignored).filter(|_| self.hs.config.presence.enabled) {
            if let Some(latest) = Latest::of(self.reader, user)?
                && self.since.map_or(latest.says_anything(), |since| latest.at > since)
            {
                let mut event: Value = weft_store::json::loosely(latest.show(self.hs.now_ms())?.json().get());
                // matrix-js-sdk looks for the user here when it previews a room.
                event["content"]["user_id"] = user.as_str().into();
                events.push(show(&event)?);
            }
        }
        Ok(events)
    }
}

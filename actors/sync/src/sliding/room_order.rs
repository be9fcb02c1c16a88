//! A user's rooms in order of activity.
//!
//! Filling it reads two small rows for each room, and no events or state. From then on it follows the user's tracker. It
//! is kept in memory because a stored order would cost a write for each local member at each message.

use std::collections::BTreeMap;

use ruma::{
    OwnedRoomId, OwnedUserId, RoomId,
    events::{StaticEventContent, room::encryption::RoomEncryptionEventContent},
};
use tokio::sync::watch;
use weft_event::Membership;
use weft_room::{RoomLayer, RoomView, Standing, Viewer, standing, standings};
use weft_store::{
    Result,
    db::{Position, Reader, Stamped},
};

use crate::{SyncLayer, tracker::Recency};

pub(super) struct Entry {
    pub membership: Membership,
    /// Who set the membership.
    pub sender: OwnedUserId,
    pub room_type: Option<String>,
    pub forgotten: bool,
    /// Nothing about the room has changed for the user after this.
    pub touched: Position,
    /// Whether the room is encrypted, which is worked out when a filter first asks.
    pub encrypted: std::cell::Cell<Option<bool>>,
}

#[derive(Default)]
pub(super) struct RoomOrder {
    at: Option<Position>,
    pub entries: BTreeMap<OwnedRoomId, Entry>,
    /// The rooms that lists are made of.
    pub listed: Recency<OwnedRoomId>,
    /// The others: those that the user left, forgot or never got into.
    pub dropped: Recency<OwnedRoomId>,
}

impl RoomOrder {
    /// Catches up with the store. Gives the snapshot that it then agrees with, and what fires at the next change.
    pub fn refresh(&mut self, hs: &SyncLayer, viewer: &Viewer) -> Result<(Reader, watch::Receiver<()>)> {
        // If this fails halfway, the next one starts over.
        let changes = hs.changes(&viewer.user, self.at.take())?;
        let reader = changes.reader;
        if changes.rooms.is_none() {
            *self = Self::default();
            for (room, standing) in standings(&reader, &viewer.user)? {
                self.file(&reader, viewer, &room, Some(standing))?;
            }
        }
        for room in changes.rooms.into_iter().flatten() {
            self.file(&reader, viewer, &room, standing(&reader, &viewer.user, &room)?)?;
        }
        self.at = Some(reader.position);
        Ok((reader, changes.wake))
    }

    fn file(
        &mut self,
        reader: &Reader,
        viewer: &Viewer,
        room: &RoomId,
        standing: Option<Stamped<Standing>>,
    ) -> Result<()> {
        let id = room.to_owned();
        self.listed.remove(&id);
        self.dropped.remove(&id);
        let Some(Stamped { at, value: standing }) = standing else {
            self.entries.remove(room);
            return Ok(());
        };
        let active = match standing.membership {
            Membership::Join => Some(standing.last_activity(reader, room)?.max(at)),
            Membership::Invite | Membership::Knock => Some(at),
            // A room that the user was kicked or banned from stays listed, since they may not know it yet.
            Membership::Leave | Membership::Ban => {
                (standing.sender != viewer.user && standing.departed.is_some() && !standing.forgotten).then_some(at)
            }
        };
        match active {
            Some(active) => self.listed.put(&id, active, ()),
            None => self.dropped.put(&id, at, ()),
        }
        let Standing { membership, sender, room_type, forgotten, .. } = standing;
        let entry =
            Entry { membership, sender, room_type, forgotten, touched: reader.position, encrypted: None.into() };
        self.entries.insert(id, entry);
        Ok(())
    }
}

impl Entry {
    pub fn is_encrypted(&self, hs: &RoomLayer, reader: &Reader, viewer: &Viewer, room: &RoomId) -> Result<bool> {
        const ENCRYPTION: &str = RoomEncryptionEventContent::TYPE;
        if let Some(known) = self.encrypted.get() {
            return Ok(known);
        }
        let standing = standing(reader, &viewer.user, room)?.map(|standing| standing.value);
        let encrypted = match RoomView::at(hs, reader.clone(), viewer, room, standing.as_ref())? {
            Some(view) => view.state_content(ENCRYPTION, "")?.is_some(),
            None => standing.is_some_and(|standing| standing.previewed(ENCRYPTION, "algorithm").is_some()),
        };
        self.encrypted.set(Some(encrypted));
        Ok(encrypted)
    }
}

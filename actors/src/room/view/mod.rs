//! The gate for reads. A view is made for one viewer, and hands out only what that viewer may see.

mod acl;
mod admin;
mod bundle;
mod context;
pub(super) mod dates;
pub mod filter;
mod glimpse;
mod heroes;
mod hole;
mod outline;
mod people;
mod provisional;
mod recent;
mod relations;
mod render;
mod search;
mod server;
mod service;
mod state;
mod tidings;
mod timeline;
mod visibility;

use ruma::{OwnedDeviceId, OwnedRoomId, OwnedUserId, RoomId};

pub use self::{
    acl::check_acl,
    admin::AdminView,
    dates::Dated,
    glimpse::{Glimpse, RequiredState, Wish},
    people::find_people,
    recent::{Ask, Shown, Timeline, show},
    relations::{RECURSION_DEPTH, RelationQuery},
    server::ServerView,
    timeline::Page,
};
pub(crate) use self::{
    outline::{Asker, Lookup, Outline, SPACE_CHILD},
    search::Hit,
    server::{Chore, Survey},
};
pub(crate) use self::{
    state::picture,
    tidings::{Tiding, Walked},
};
use super::{
    Mark, Membership, Standing,
    data::RoomData,
    standing,
    state::Visibility,
    tables::{Head, MARKS},
};
use crate::{
    Error, Homeserver, Result,
    db::{Position, Reader, Seq, Stamped},
};

/// A local user, and the device that asks.
#[derive(Clone, Debug)]
pub struct Viewer {
    pub user: OwnedUserId,
    pub device: OwnedDeviceId,
    /// The application service that acts as the user, if one does.
    pub service: Option<std::sync::Arc<crate::appservice::Service>>,
}

impl Viewer {
    pub fn new(user: OwnedUserId, device: OwnedDeviceId) -> Self {
        Self { user, device, service: None }
    }

    /// An application service may act with no device.
    pub fn has_device(&self) -> bool {
        !self.device.as_str().starts_with(crate::user::NO_DEVICE)
    }

    pub fn joined_rooms(&self, hs: &Homeserver) -> Result<Vec<OwnedRoomId>> {
        super::Roster(&hs.reader()).rooms_of(&self.user)
    }

    pub fn rooms_shared_with(&self, hs: &Homeserver, other: &ruma::UserId) -> Result<Vec<OwnedRoomId>> {
        let (reader, mut shared) = (hs.reader(), Vec::new());
        for room in super::Roster(&reader).rooms_of(&self.user)? {
            if super::Roster(&reader).is_joined(&room, other)? {
                shared.push(room);
            }
        }
        Ok(shared)
    }
}

/// A room as one user may see it at one position.
pub struct RoomView<'a> {
    hs: &'a Homeserver,
    reader: Reader,
    viewer: &'a Viewer,
    id: OwnedRoomId,
    head: Head,
    /// The latest moment that the viewer may see: now, or when they left.
    reach: Mark,
    /// Whether the viewer is or was joined, and so is not just looking into a world-readable room.
    insider: bool,
    /// Whether the room's members are still being fetched.
    partial: bool,
}

impl<'a> RoomView<'a> {
    pub fn open(hs: &'a Homeserver, viewer: &'a Viewer, room: &RoomId) -> Result<Self> {
        let reader = hs.reader();
        let standing = standing(&reader, &viewer.user, room)?.map(|Stamped { value, .. }| value);
        Self::at(hs, reader, viewer, room, standing.as_ref())?
            .ok_or_else(|| Error::forbidden("You are not in this room."))
    }

    /// As [`Self::open`], but an outsider hears what they would of an event that does not exist.
    pub fn open_for_event(hs: &'a Homeserver, viewer: &'a Viewer, room: &RoomId) -> Result<Self> {
        Self::open(hs, viewer, room)
            .map_err(|error| if let Error::Refused(_) = error { render::unseen() } else { error })
    }

    /// `None` if the viewer, whose standing in `reader` is `standing`, may see nothing of the room.
    pub(crate) fn at(
        hs: &'a Homeserver,
        reader: Reader,
        viewer: &'a Viewer,
        room: &RoomId,
        standing: Option<&Standing>,
    ) -> Result<Option<Self>> {
        let data = RoomData { read: &reader, env: &hs.env, id: room };
        let Some(head) = data.head()? else { return Ok(None) };
        let own = standing.filter(|standing| !standing.forgotten).and_then(|standing| match standing.membership {
            Membership::Join => Some(head.mark),
            _ if crate::plants::planted!("sync_after_leave") => standing.departed.and(Some(head.mark)),
            _ => standing.departed,
        });
        let reach = match own {
            Some(reach) => reach,
            None if data.visibility(head.mark.state)? == Visibility::WorldReadable => head.mark,
            None => return Ok(None),
        };
        let partial = super::is_partial(&reader, room)?;
        Ok(Some(Self { hs, reader, viewer, id: room.to_owned(), head, reach, insider: own.is_some(), partial }))
    }

    fn data(&self) -> RoomData<'_> {
        RoomData { read: &self.reader, env: &self.hs.env, id: &self.id }
    }

    /// Refuses a viewer who has left, unless the room is world-readable.
    pub fn require_present(&self) -> Result<()> {
        let joined = self.own_membership()? == Some(Membership::Join);
        if joined || self.data().visibility(self.head.mark.state)? == Visibility::WorldReadable {
            return Ok(());
        }
        Err(Error::forbidden("You are not in this room."))
    }

    pub fn room_id(&self) -> &RoomId {
        &self.id
    }

    pub fn own_membership(&self) -> Result<Option<Membership>> {
        self.data().membership(self.head.mark.state, self.viewer.user.as_str())
    }

    pub fn account_data(&self) -> Result<Vec<crate::account_data::Item>> {
        crate::account_data::changed(&self.reader, &self.viewer.user, Some(&self.id), None)
    }

    pub fn reach(&self) -> Mark {
        self.reach
    }

    /// The room at a sync position, or at the viewer's reach if that is earlier.
    pub fn mark_at(&self, position: Position) -> Result<Mark> {
        let mark =
            MARKS.of(&self.id).last(&self.reader, ..Seq::after(position))?.map(|(_, mark)| mark).unwrap_or_default();
        Ok(if mark.end > self.reach.end { self.reach } else { mark })
    }

    /// The joined and invited counts, if they are known.
    pub fn counts(&self) -> Option<(u32, u32)> {
        (self.reach == self.head.mark && !self.partial).then_some((self.head.joined, self.head.invited))
    }
}

crate::catalog!(dates::TABLES);

//! The gate for reads. A view is made for one viewer, and hands out only what that viewer may see.

mod acl;
mod admin;
mod bundle;
mod context;
pub(crate) mod dates;
mod erasure;
mod evidence;
pub mod filter;
mod heroes;
mod hole;
mod invited;
mod notifiable_events;
mod outline;
mod own;
mod people;
mod policy_lists;
mod predecessor;
mod provisional;
mod recent;
mod relations;
mod render;
mod search;
mod server;
mod service;
mod sliding_room;
mod state;
mod sticky;
mod thread;
mod timeline;
mod visibility;
pub(crate) mod whole;

use ruma::{OwnedDeviceId, OwnedRoomId, OwnedUserId, RoomId};
use weft_core::log::{
    actor::RoomLayer,
    record::{
        data::RoomData,
        event::Mark,
        standing::{Standing, standing},
        state::{StateId, Visibility},
        tables::{Head, MARKS},
    },
};
use weft_event::Membership;
use weft_store::{
    AdminOn, Error, Result,
    db::{Position, Reader, Stamped},
    limits::Allowance,
};

pub use self::{
    acl::check_acl,
    admin::AdminView,
    dates::Dated,
    invited::InvitedView,
    notifiable_events::{Gists, News, NotifiableEvent, Walked},
    outline::{Asker, Lookup, Outline, SPACE_CHILD},
    own::{Chore, OwnView, Survey},
    people::find_people,
    policy_lists::{PolicyLists, Rules},
    predecessor::predecessor,
    recent::{SyncRequest, Timeline, add_own_event, show},
    relations::RelationQuery,
    render::own_event,
    search::{Edits, Hit},
    server::ServerView,
    service::show_grant,
    sliding_room::{RequiredState, SlidingRequest, SlidingRoom},
    state::valid_avatar,
    sticky::StickyEvent,
};

/// Proof of who asks. Outside this crate it comes only from authentication, and can't be changed.
#[derive(Clone, Debug)]
pub struct Viewer(Identity);

impl std::ops::Deref for Viewer {
    type Target = Identity;

    fn deref(&self) -> &Identity {
        &self.0
    }
}

/// A local user, and the device that asks.
#[derive(Clone, Debug)]
pub struct Identity {
    pub user: OwnedUserId,
    pub device: OwnedDeviceId,
    /// The application service that acts as the user, if one does.
    pub service: Option<std::sync::Arc<weft_store::config::services::Service>>,
    /// What the events that are rendered for this request count against.
    allowance: Allowance,
}

impl Viewer {
    pub fn new(user: OwnedUserId, device: OwnedDeviceId) -> Self {
        Self(Identity { user, device, service: None, allowance: Allowance::default() })
    }

    pub fn within(self, allowance: Allowance) -> Self {
        Self(Identity { allowance, ..self.0 })
    }

    pub fn through(self, service: &std::sync::Arc<weft_store::config::services::Service>) -> Self {
        Self(Identity { service: Some(service.clone()), ..self.0 })
    }

    /// An application service may act with no device.
    pub fn has_device(&self) -> bool {
        !self.device.as_str().starts_with(NO_DEVICE)
    }

    pub fn joined_rooms(&self, hs: &RoomLayer) -> Result<Vec<OwnedRoomId>> {
        weft_core::log::record::roster::Roster(&hs.reader()).rooms_of(&self.user)
    }

    pub fn rooms_shared_with(&self, hs: &RoomLayer, other: &ruma::UserId) -> Result<Vec<OwnedRoomId>> {
        let (reader, mut shared) = (hs.reader(), Vec::new());
        for room in weft_core::log::record::roster::Roster(&reader).rooms_of(&self.user)? {
            if weft_core::log::record::roster::Roster(&reader).is_joined(&room, other)? {
                shared.push(room);
            }
        }
        Ok(shared)
    }
}

/// A room as one user may see it at one position.
pub struct RoomView<'a> {
    hs: &'a RoomLayer,
    reader: Reader,
    viewer: &'a Viewer,
    id: OwnedRoomId,
    head: Head,
    /// The latest moment that the viewer may see: now, or when they left.
    reach: Mark,
    /// Whether the viewer is or was joined, and so is not just looking into a world-readable room.
    insider: bool,
    /// Whether they are joined now.
    joined: bool,
    /// Whether the room's members are still being fetched.
    partial: bool,
    /// Whether the viewer is an admin of the server, who asks through the admin API.
    sees_all: bool,
}

impl<'a> RoomView<'a> {
    pub fn open(hs: &'a RoomLayer, viewer: &'a Viewer, room: &RoomId) -> Result<Self> {
        let reader = hs.reader();
        let standing = standing(&reader, &viewer.user, room)?.map(|Stamped { value, .. }| value);
        Self::at(hs, reader, viewer, room, standing.as_ref())?
            .ok_or_else(|| Error::forbidden("You are not in this room."))
    }

    /// The whole log, whatever the room's history visibility.
    pub fn for_admin(admin: &'a AdminOn<impl AsRef<RoomLayer>>, viewer: &'a Viewer, room: &RoomId) -> Result<Self> {
        let AdminView { hs, reader, id, head } = AdminView::open(admin, room)?;
        let (reach, partial) = (head.mark, weft_core::log::incomplete::is_partial(&reader, room)?);
        Ok(Self { hs, reader, viewer, id, head, reach, insider: true, joined: false, partial, sees_all: true })
    }

    /// As [`Self::open`], but an outsider hears what they would of an event that does not exist.
    pub fn open_for_event(hs: &'a RoomLayer, viewer: &'a Viewer, room: &RoomId) -> Result<Self> {
        Self::open(hs, viewer, room)
            .map_err(|error| if let Error::Refused(_) = error { render::unseen() } else { error })
    }

    /// `None` if the viewer, whose standing in `reader` is `standing`, may see nothing of the room.
    pub fn at(
        hs: &'a RoomLayer,
        reader: Reader,
        viewer: &'a Viewer,
        room: &RoomId,
        standing: Option<&Standing>,
    ) -> Result<Option<Self>> {
        let data = RoomData { read: &reader, env: &hs.env, id: room };
        let Some(head) = data.head()? else { return Ok(None) };
        let own = standing.filter(|standing| !standing.forgotten).and_then(|standing| match standing.membership {
            Membership::Join => Some(head.mark),
            _ if weft_store::plants::planted!("sync_after_leave") => standing.departed.and(Some(head.mark)),
            _ => standing.departed,
        });
        let reach = match own {
            Some(reach) => reach,
            None if data.visibility(head.mark.state)? == Visibility::WorldReadable => head.mark,
            None => return Ok(None),
        };
        let joined = standing.is_some_and(|standing| standing.membership == Membership::Join);
        let partial = weft_core::log::incomplete::is_partial(&reader, room)?;
        Ok(Some(Self {
            hs,
            reader,
            viewer,
            id: room.to_owned(),
            head,
            reach,
            insider: own.is_some(),
            joined,
            partial,
            sees_all: false,
        }))
    }

    fn data(&self) -> RoomData<'_> {
        RoomData { read: &self.reader, env: &self.hs.env, id: &self.id }
    }

    /// Whether the viewer may see the room as it is now: they have not left, or it is world-readable.
    pub fn is_present(&self) -> Result<bool> {
        let joined = self.own_membership()? == Some(Membership::Join);
        Ok(joined || self.data().visibility(self.head.mark.state)? == Visibility::WorldReadable)
    }

    pub fn require_present(&self) -> Result<()> {
        if self.is_present()? { Ok(()) } else { Err(Error::forbidden("You are not in this room.")) }
    }

    pub fn room_id(&self) -> &RoomId {
        &self.id
    }

    pub fn own_membership(&self) -> Result<Option<Membership>> {
        self.data().membership(self.head.mark.state, self.viewer.user.as_str())
    }

    /// The viewer's. Most events leave the state as it is, and then their standing says it.
    fn membership_in(&self, state: StateId) -> Result<Option<Membership>> {
        if self.joined && state == self.head.mark.state {
            return Ok(Some(Membership::Join));
        }
        self.data().membership(state, self.viewer.user.as_str())
    }

    pub fn reach(&self) -> Mark {
        self.reach
    }

    /// The room at a sync position, or at the viewer's reach if that is earlier.
    pub fn mark_at(&self, position: Position) -> Result<Mark> {
        let mark = MARKS.of(&self.id).as_of(&self.reader, position)?.unwrap_or_default();
        Ok(if mark.end > self.reach.end { self.reach } else { mark })
    }

    /// The joined and invited counts, if they are known.
    pub fn counts(&self) -> Option<(u32, u32)> {
        (self.reach == self.head.mark && !self.partial).then_some((self.head.joined, self.head.invited))
    }
}

/// What the device ID starts with when an application service acts with no device. No real one does.
pub const NO_DEVICE: char = '\0';

//! A room as another server may see it.

mod history;
mod state;

use std::cmp::Reverse;

use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedServerName, RoomId, RoomVersionId, ServerName, UserId};
use serde_json::value::RawValue;

use crate::{
    Error, Homeserver, Result,
    db::{Global, Reader},
    room::{
        EventNo, Membership, check_acl,
        data::RoomData,
        event::{Fate, StoredEvent},
        state::{Part, Visibility},
        tables::{CREATE_EVENT, Head, ROOM_OF, SERVERS},
        version,
    },
};

pub struct ServerView<'a> {
    hs: &'a Homeserver,
    reader: Reader,
    server: &'a ServerName,
    id: OwnedRoomId,
    head: Head,
}

impl<'a> ServerView<'a> {
    /// For a server with a joined member, or for any server if the room is world-readable.
    pub fn open(hs: &'a Homeserver, server: &'a ServerName, room: &RoomId) -> Result<Self> {
        let view =
            Self::unchecked(hs, server, room)?.ok_or_else(|| Error::forbidden("This server is not in that room."))?;
        check_acl(hs, server, room)?;
        let inside = SERVERS.of(room).get(&view.reader, server)?.is_some();
        if inside || view.data().visibility(view.head.mark.state)? == Visibility::WorldReadable {
            return Ok(view);
        }
        Err(Error::forbidden("Your server is not in that room."))
    }

    pub fn around(hs: &'a Homeserver, server: &'a ServerName, event: &EventId) -> Result<Self> {
        let room = ROOM_OF.of(&Global).get(&hs.reader(), event)?;
        Self::open(hs, server, &room.ok_or_else(|| Error::not_found("There is no such event."))?)
    }

    /// This server's own view, for its federation code. `None` if the room is unknown.
    pub(crate) fn own(hs: &'a Homeserver, room: &RoomId) -> Result<Option<Self>> {
        Self::unchecked(hs, hs.name(), room)
    }

    /// As [`Self::own`], for a room that was known a moment ago.
    pub(crate) fn required(hs: &'a Homeserver, room: &RoomId) -> Result<Self> {
        Self::own(hs, room)?.ok_or_else(|| Error::not_found("The room is gone."))
    }

    /// For a server whose join was just accepted, which a merge may have undone again.
    pub(crate) fn unchecked(hs: &'a Homeserver, server: &'a ServerName, room: &RoomId) -> Result<Option<Self>> {
        let reader = hs.reader();
        let head = RoomData { read: &reader, env: &hs.env, id: room }.head()?;
        Ok(head.map(|head| Self { hs, reader, server, id: room.to_owned(), head }))
    }

    fn data(&self) -> RoomData<'_> {
        RoomData { read: &self.reader, env: &self.hs.env, id: &self.id }
    }

    pub fn version(&self) -> &RoomVersionId {
        &self.head.version
    }

    /// Whether this server has a joined member.
    pub fn is_resident(&self) -> bool {
        self.head.local > 0
    }

    pub fn servers(&self) -> Result<Vec<OwnedServerName>> {
        self.data().servers()
    }

    /// Up to `limit` other servers in the room, those likeliest to hold its history first: its creator's, then the largest.
    pub(crate) fn peers(&self, limit: usize) -> Result<Vec<OwnedServerName>> {
        let creator = self.data().event(CREATE_EVENT)?.sender;
        let mut servers = SERVERS.of(&self.id).all(&self.reader)?;
        servers.retain(|(server, _)| server != self.hs.name());
        servers.sort_by_key(|(server, members)| (server != creator.server_name(), Reverse(*members)));
        Ok(servers.into_iter().take(limit).map(|(server, _)| server).collect())
    }

    pub fn extremities(&self) -> Vec<OwnedEventId> {
        self.head.extremities.iter().map(|extremity| extremity.id.clone()).collect()
    }

    pub(crate) fn has(&self, id: &EventId) -> Result<bool> {
        Ok(self.data().number(id)?.is_some())
    }

    /// Whether the event is here with the state around it.
    pub(crate) fn has_placed(&self, id: &EventId) -> Result<bool> {
        Ok(self.data().find(id)?.is_some_and(|(_, event)| event.states.is_some()))
    }

    /// An event that the room's actor said is owed to a server.
    pub(crate) fn owed(&self, event: EventNo) -> Result<Box<RawValue>> {
        self.data().event(event)?.raw()
    }

    fn find(&self, id: &EventId) -> Result<StoredEvent> {
        let event = self.data().find(id)?.map(|(_, event)| event).filter(|event| event.fate != Fate::Rejected);
        event.ok_or_else(|| Error::not_found("There is no such event in that room."))
    }

    /// The event whole if the server may see it, and redacted otherwise.
    fn shown(&self, event: &StoredEvent) -> Result<Box<RawValue>> {
        let Some(states) = event.states else { return event.raw() };
        let lowest = match self.data().visibility(states.after)?.min(self.data().visibility(states.before)?) {
            Visibility::WorldReadable | Visibility::Shared => return event.raw(),
            Visibility::Invited => Membership::Invite,
            Visibility::Joined => Membership::Join,
        };
        let theirs = |user: &str| <&UserId>::try_from(user).is_ok_and(|user| user.server_name() == self.server);
        let members = self.data().entries(states.after, Part::Members)?;
        let present =
            members.iter().any(|(slot, entry)| entry.membership.is_some_and(|m| m <= lowest) && theirs(&slot.1));
        if present || theirs(event.sender.as_str()) || event.state_key.as_deref().is_some_and(theirs) {
            return event.raw();
        }
        let rules = version::rules(self.version())?;
        Ok(event.pdu(&rules)?.redacted(&rules)?.json)
    }

    pub fn event(&self, id: &EventId) -> Result<Box<RawValue>> {
        let event = self.find(id)?;
        // A server that fills a gap fetches the state by ID, and would keep a redacted copy as its current state.
        let current =
            event.state_key.as_ref().map(|key| self.data().state_event(self.head.mark.state, &event.kind, key));
        if current.transpose()?.flatten().is_some_and(|current| current.id == id) {
            event.raw()
        } else {
            self.shown(&event)
        }
    }
}

//! A room as another server may see it.

mod audit;
mod history;
mod lacks;
mod state;

use std::{cmp::Reverse, collections::BTreeMap};

use parking_lot::Mutex;
use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedServerName, RoomId, RoomVersionId, ServerName, UserId};
use serde_json::value::RawValue;
use weft_event::{Membership, Pdu};
use weft_store::{
    Error, Result,
    db::{Global, Reader},
    version,
};

pub use self::{audit::Survey, lacks::Chore};
use super::acl::check_acl;
use crate::log::{
    actor::RoomLayer,
    incomplete::NAMED_SERVERS,
    policy::Policy,
    record::{
        data::RoomData,
        event::{EventNo, Fate, StoredEvent},
        roster::Roster,
        state::{Part, StateId, Visibility},
        tables::{CREATE_EVENT, Head, ROOM_OF, SERVERS},
    },
};

pub struct ServerView<'a> {
    hs: &'a RoomLayer,
    reader: Reader,
    server: &'a ServerName,
    id: OwnedRoomId,
    head: Head,
    /// The last state that was looked at, and the best membership of the server's users in it. Neighbours share theirs.
    last_standing: Mutex<Option<(StateId, Option<Membership>)>>,
}

impl<'a> ServerView<'a> {
    /// For a server with a joined member.
    pub fn open(hs: &'a RoomLayer, server: &'a ServerName, room: &RoomId) -> Result<Self> {
        let view =
            Self::unchecked(hs, server, room)?.ok_or_else(|| Error::forbidden("This server is not in that room."))?;
        check_acl(hs, server, room)?;
        if Roster(&view.reader).has_member_on(room, server)? {
            return Ok(view);
        }
        Err(Error::forbidden("Your server is not in that room."))
    }

    pub fn around(hs: &'a RoomLayer, server: &'a ServerName, event: &EventId) -> Result<Self> {
        let room = ROOM_OF.of(&Global).get(&hs.reader(), event)?;
        let room = room.map_or_else(|| Self::room_awaiting(hs, event), |room| Ok(Some(room)))?;
        Self::open(hs, server, &room.ok_or_else(|| Error::not_found("There is no such event."))?)
    }

    /// This server's own view, for its federation code. `None` if the room is unknown.
    pub fn own(hs: &'a RoomLayer, room: &RoomId) -> Result<Option<Self>> {
        Self::unchecked(hs, hs.name(), room)
    }

    /// As [`Self::own`], for a room that was known a moment ago.
    pub fn required(hs: &'a RoomLayer, room: &RoomId) -> Result<Self> {
        Self::own(hs, room)?.ok_or_else(|| Error::not_found("The room is gone."))
    }

    /// For a server whose join was just accepted, which a merge may have undone again.
    pub fn unchecked(hs: &'a RoomLayer, server: &'a ServerName, room: &RoomId) -> Result<Option<Self>> {
        let reader = hs.reader();
        let head = RoomData { read: &reader, env: &hs.env, id: room }.head()?;
        Ok(head.map(|head| Self { hs, reader, server, id: room.to_owned(), head, last_standing: Mutex::default() }))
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

    pub fn joined(&self) -> u32 {
        self.head.joined
    }

    pub fn servers(&self) -> Result<Vec<OwnedServerName>> {
        self.data().servers()
    }

    /// Up to `limit` other servers in the room, those likeliest to hold its history first: its creator's, then the largest.
    /// Those that are failing come last.
    pub fn peers(&self, limit: usize) -> Result<Vec<OwnedServerName>> {
        let creator = self.data().event(CREATE_EVENT)?.sender;
        let counted = SERVERS.of(&self.id).all(&self.reader)?;
        let named = NAMED_SERVERS.of(&self.id).all(&self.reader)?.into_iter().map(|(server, ())| (server, 0));
        let mut servers = Vec::from_iter(BTreeMap::from_iter(named.chain(counted)));
        servers.retain(|(server, _)| server != self.hs.name());
        servers.sort_by_key(|(server, members)| (server != creator.server_name(), Reverse(*members)));
        let (mut sound, mut failing) = (Vec::new(), Vec::new());
        for (server, _) in servers {
            if sound.len() == limit {
                break;
            }
            if self.hs.env.features.is_failing(&self.reader, &server) { &mut failing } else { &mut sound }.push(server);
        }
        Ok(sound.into_iter().chain(failing).take(limit).collect())
    }

    /// The length of the longest chain of events.
    pub fn depth(&self) -> u64 {
        self.head.extremities.iter().map(|extremity| extremity.depth).max().unwrap_or(0)
    }

    pub fn extremities(&self) -> Vec<OwnedEventId> {
        self.head.extremities.iter().map(|extremity| extremity.id.clone()).collect()
    }

    pub fn unmet_policy(&self, pdu: &Pdu) -> Result<Option<Policy>> {
        self.data().unmet_policy(self.head.mark.state, &version::rules(self.version())?, pdu)
    }

    pub fn has(&self, id: &EventId) -> Result<bool> {
        Ok(self.data().number(id)?.is_some())
    }

    /// Whether the event is here with the state around it.
    pub fn has_placed(&self, id: &EventId) -> Result<bool> {
        Ok(self.data().find(id)?.is_some_and(|(_, event)| event.states.is_some()))
    }

    /// An event that the room's actor said is owed to a server.
    pub fn owed(hs: &RoomLayer, read: &Reader, id: &RoomId, event: EventNo) -> Result<Box<RawValue>> {
        RoomData { read, env: &hs.env, id }.shared(event)?.raw()
    }

    fn find(&self, id: &EventId) -> Result<StoredEvent> {
        let event = self.data().find(id)?.map(|(_, event)| event).filter(|event| event.fate != Fate::Rejected);
        event.ok_or_else(|| Error::not_found("There is no such event in that room."))
    }

    /// The event whole if the server may see it, and redacted otherwise.
    fn shown(&self, event: &StoredEvent) -> Result<Box<RawValue>> {
        if self.may_see(event)? {
            return event.raw();
        }
        let rules = version::rules(self.version())?;
        Ok(event.pdu(&rules)?.redacted(&rules)?.json)
    }

    fn may_see(&self, event: &StoredEvent) -> Result<bool> {
        let theirs = |user: &str| <&UserId>::try_from(user).is_ok_and(|user| user.server_name() == self.server);
        if theirs(event.sender.as_str()) || event.state_key.as_deref().is_some_and(theirs) {
            return Ok(true);
        }
        // Who may see an outlier is not known, but one that sets state is part of a state or an auth chain.
        let Some(states) = event.states else { return Ok(event.state_key.is_some()) };
        let lowest = match self.data().visibility(states.after)?.min(self.data().visibility(states.before)?) {
            Visibility::WorldReadable | Visibility::Shared => return Ok(true),
            Visibility::Invited => Membership::Invite,
            Visibility::Joined => Membership::Join,
        };
        let mut last = self.last_standing.lock();
        if last.is_none_or(|(state, _)| state != states.after) {
            let members = self.data().entries(states.after, Part::Members)?;
            let best =
                members.iter().filter(|(slot, _)| theirs(&slot.1)).filter_map(|(_, entry)| entry.membership).min();
            *last = Some((states.after, best));
        }
        let allowed = last.and_then(|(_, best)| best).is_some_and(|best| best <= lowest);
        if allowed || !self.is_partial()? {
            return Ok(allowed);
        }
        // Our own events have gone to every server that was said to be in the room. For others', we can't tell yet.
        let named = NAMED_SERVERS.of(&self.id).get(&self.reader, self.server)?.is_some();
        if named && self.hs.is_local(&event.sender) { Ok(true) } else { Err(super::whole::still_joining()) }
    }

    pub fn event(&self, id: &EventId) -> Result<Box<RawValue>> {
        match self.awaited_json(id)? {
            Some(json) => Ok(json),
            None => self.shown_alone(&self.find(id)?),
        }
    }

    /// The current state goes whole, as `/state` gives it. A server would keep a redacted copy as its own, and a redacted
    /// ACL shuts everyone out.
    fn shown_alone(&self, event: &StoredEvent) -> Result<Box<RawValue>> {
        let current =
            event.state_key.as_ref().map(|key| self.data().state_event(self.head.mark.state, &event.kind, key));
        if current.transpose()?.flatten().is_some_and(|current| current.id == event.id) {
            event.raw()
        } else {
            self.shown(event)
        }
    }
}

//! A room as another server may see it.

use std::collections::{BTreeSet, VecDeque};

use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedServerName, RoomId, RoomVersionId, ServerName, UserId};
use serde_json::value::RawValue;

use crate::{
    Error, Homeserver, Result,
    db::{Global, Reader},
    room::{
        EventNo, Membership,
        data::RoomData,
        event::{Fate, StoredEvent},
        state::{Part, Visibility},
        tables::{Head, ROOM_OF, SERVERS},
        version,
    },
};

const MAX_MISSING_EVENTS: usize = 100;

pub struct ServerView<'a> {
    hs: &'a Homeserver,
    reader: Reader,
    server: &'a ServerName,
    id: OwnedRoomId,
    head: Head,
}

/// The state before an event, and the auth chain of that state.
pub struct StateAt<T> {
    pub state: Vec<T>,
    pub auth_chain: Vec<T>,
}

impl<'a> ServerView<'a> {
    /// For a server with a joined member, or for any server if the room is world-readable.
    pub fn open(hs: &'a Homeserver, server: &'a ServerName, room: &RoomId) -> Result<Self> {
        let view =
            Self::unchecked(hs, server, room)?.ok_or_else(|| Error::forbidden("This server is not in that room."))?;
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

    pub fn auth_chain(&self, id: &EventId) -> Result<Vec<Box<RawValue>>> {
        let chain = self.data().auth_closure(self.find(id)?.auth)?;
        chain.into_iter().map(|event| self.data().event(event)?.raw()).collect()
    }

    fn state_before<T>(&self, id: &EventId, form: impl Fn(StoredEvent) -> Result<T>) -> Result<StateAt<T>> {
        let (data, event) = (self.data(), self.find(id)?);
        let states = event.states.ok_or_else(|| Error::not_found("The state at that event is not known."))?;
        let (mut state, mut cited) = (Vec::new(), event.auth);
        for (_, entry) in data.entries(states.before, Part::All)? {
            let event = data.event(entry.event)?;
            cited.extend(&event.auth);
            state.push(form(event)?);
        }
        let chain = data.auth_closure(cited)?.into_iter().map(|event| form(data.event(event)?));
        Ok(StateAt { state, auth_chain: chain.collect::<Result<_>>()? })
    }

    pub fn state_ids(&self, id: &EventId) -> Result<StateAt<OwnedEventId>> {
        self.state_before(id, |event| Ok(event.id))
    }

    pub fn state(&self, id: &EventId) -> Result<StateAt<Box<RawValue>>> {
        self.state_before(id, |event| event.raw())
    }

    /// The ancestors of `latest`, nearest first and not past `earliest`, returned oldest first.
    pub fn missing_events(
        &self,
        earliest: &[OwnedEventId],
        latest: &[OwnedEventId],
        limit: usize,
    ) -> Result<Vec<Box<RawValue>>> {
        let rules = version::rules(self.version())?;
        let mut seen: BTreeSet<OwnedEventId> = earliest.iter().chain(latest).cloned().collect();
        let mut queue = VecDeque::new();
        for id in latest.iter().take(MAX_MISSING_EVENTS) {
            if let Some((_, event)) = self.data().find(id)? {
                queue.extend(event.pdu(&rules)?.prev_events);
            }
        }
        let mut found = Vec::new();
        while found.len() < limit.min(MAX_MISSING_EVENTS)
            && let Some(id) = queue.pop_front()
        {
            if seen.insert(id.clone())
                && let Some((_, event)) = self.data().find(&id)?
                && event.states.is_some()
                && event.fate != Fate::Rejected
            {
                let pdu = event.pdu(&rules)?;
                queue.extend(pdu.prev_events);
                found.push((pdu.depth, self.shown(&event)?));
            }
        }
        found.sort_by_key(|(depth, _)| *depth);
        Ok(found.into_iter().map(|(_, json)| json).collect())
    }
}

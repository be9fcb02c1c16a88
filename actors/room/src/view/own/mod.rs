//! What this server has of a room, for its own decisions. It gives IDs, counts and verdicts, and no event.

mod audit;
mod doubt;
mod holes;
mod lacks;

use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedServerName, RoomId, RoomVersionId};
use std::{cmp::Reverse, collections::BTreeMap};
use weft_core::log::{
    actor::RoomLayer,
    incomplete::NAMED_SERVERS,
    policy::Policy,
    record::{
        data::RoomData,
        event::{Fate, LogPos},
        tables::{CREATE_EVENT, Head, SERVERS},
    },
};
use weft_event::Pdu;
use weft_store::{Error, Result, db::Reader, version};

pub use self::{audit::Survey, lacks::Chore};

pub struct OwnView<'a> {
    pub(super) hs: &'a RoomLayer,
    pub(super) reader: Reader,
    pub(super) id: OwnedRoomId,
    pub(super) head: Head,
}

impl<'a> OwnView<'a> {
    /// `None` if the room is unknown.
    pub fn open(hs: &'a RoomLayer, room: &RoomId) -> Result<Option<Self>> {
        let reader = hs.reader();
        let head = RoomData { read: &reader, env: &hs.env, id: room }.head()?;
        Ok(head.map(|head| Self { hs, reader, id: room.to_owned(), head }))
    }

    /// As [`Self::open`], for a room that was known a moment ago.
    pub fn required(hs: &'a RoomLayer, room: &RoomId) -> Result<Self> {
        Self::open(hs, room)?.ok_or_else(|| Error::not_found("The room is gone."))
    }

    pub(super) fn data(&self) -> RoomData<'_> {
        RoomData { read: &self.reader, env: &self.hs.env, id: &self.id }
    }

    /// Those whom `inviter` has invited, and who have not answered.
    pub fn invited_by(&self, inviter: &ruma::UserId) -> Result<Vec<ruma::OwnedUserId>> {
        let mut invitees = Vec::new();
        for (user, ()) in weft_core::log::record::tables::INVITED_MEMBERS.of(&self.id).all(&self.reader)? {
            let invite = self.data().state_event(self.head.mark.state, weft_event::MEMBER, user.as_str())?;
            invitees.extend(invite.is_some_and(|invite| invite.sender == inviter).then_some(user));
        }
        Ok(invitees)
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

    /// `None` unless the event is in the log.
    pub fn place_of(&self, id: &EventId) -> Result<Option<LogPos>> {
        Ok(self
            .data()
            .find(id)?
            .and_then(|(_, event)| if let Fate::Logged(pos) = event.fate { Some(pos) } else { None }))
    }

    /// Whether the event is here with the state around it.
    pub fn has_placed(&self, id: &EventId) -> Result<bool> {
        Ok(self.data().find(id)?.is_some_and(|(_, event)| event.states.is_some()))
    }
}

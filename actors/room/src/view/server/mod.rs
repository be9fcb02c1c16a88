//! A room as another server may see it.

mod awaited;
mod dropped;
mod erasure;
mod history;
mod state;

use std::collections::BTreeMap;

use parking_lot::Mutex;
use ruma::{EventId, RoomId, ServerName, UserId};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use weft_core::log::{
    actor::RoomLayer,
    incomplete::NAMED_SERVERS,
    record::{
        data::RoomData,
        event::{EventNo, Fate, StoredEvent},
        roster::Roster,
        state::{Part, StateId, Visibility},
        tables::ROOM_OF,
    },
};
use weft_event::{
    MEMBER, Membership, POWER_LEVELS,
    pdu::field,
    rules::{AUTHORISER, THIRD_PARTY_INVITE},
};
use weft_store::{
    Error, Result,
    db::{Global, Reader},
    version,
};

use super::{OwnView, acl::check_acl};

pub struct ServerView<'a> {
    room: OwnView<'a>,
    server: &'a ServerName,
    has_just_joined: bool,
    /// The best membership of the server's users in each state that was looked at. Neighbouring events share theirs.
    memberships: Mutex<BTreeMap<StateId, Option<Membership>>>,
}

impl<'a> std::ops::Deref for ServerView<'a> {
    type Target = OwnView<'a>;

    fn deref(&self) -> &OwnView<'a> {
        &self.room
    }
}

impl<'a> ServerView<'a> {
    fn unchecked(hs: &'a RoomLayer, server: &'a ServerName, room: &RoomId) -> Result<Self> {
        let room = OwnView::open(hs, room)?.ok_or_else(|| Error::forbidden("This server is not in that room."))?;
        Ok(Self { room, server, has_just_joined: false, memberships: Mutex::default() })
    }

    /// For a server with a joined member.
    pub fn open(hs: &'a RoomLayer, server: &'a ServerName, room: &RoomId) -> Result<Self> {
        let view = Self::unchecked(hs, server, room)?;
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

    /// For a server whose `join` the room has accepted, which a merge may have undone again.
    pub fn after_join(hs: &'a RoomLayer, server: &'a ServerName, room: &RoomId, join: &EventId) -> Result<Self> {
        let view = Self::unchecked(hs, server, room)?;
        let event = view.find(join)?;
        let joins =
            event.pdu(&version::rules(view.version())?)?.membership() == Some((&event.sender, Membership::Join));
        if joins && event.sender.server_name() == server && matches!(event.fate, Fate::Logged(_)) {
            return Ok(Self { has_just_joined: true, ..view });
        }
        Err(Error::forbidden("Your server has not joined that room."))
    }

    /// An event that the room's actor said is owed to a server.
    pub fn owed(hs: &RoomLayer, read: &Reader, id: &RoomId, event: EventNo) -> Result<Option<Box<RawValue>>> {
        RoomData { read, env: &hs.env, id }.unless_expired(event)?.map(|stored| stored.raw()).transpose()
    }

    fn find(&self, id: &EventId) -> Result<StoredEvent> {
        let event = self.data().find(id)?.map(|(_, event)| event).filter(|event| event.fate != Fate::Rejected);
        event.ok_or_else(|| Error::not_found("There is no such event in that room."))
    }

    /// The event whole if the server may see it, and redacted otherwise.
    fn shown(&self, event: &StoredEvent) -> Result<Box<RawValue>> {
        let is_whole = self.is_judged_by_content(event)? || self.may_see(event)?;
        if is_whole { self.unless_erased(event) } else { self.redacted(event) }
    }

    /// Whether redaction takes away something that the rules read. A server could then reject the event, or those that cite it.
    fn is_judged_by_content(&self, event: &StoredEvent) -> Result<bool> {
        let has = |name| Ok::<_, Error>(field::<IgnoredAny>(event.content()?, name).is_some());
        Ok(match event.state_key.as_ref().map(|_| event.kind.as_str()) {
            Some(POWER_LEVELS | THIRD_PARTY_INVITE) => true,
            Some(MEMBER) => {
                let rules = version::rules(self.version())?;
                let loses_authoriser = rules.authorization.restricted_join_rule
                    && !rules.redaction.keep_room_member_join_authorised_via_users_server;
                has("third_party_invite")? || loses_authoriser && has(AUTHORISER)?
            }
            _ => false,
        })
    }

    fn is_theirs(&self, user: &str) -> bool {
        <&UserId>::try_from(user).is_ok_and(|user| user.server_name() == self.server)
    }

    fn best_membership(&self, state: StateId) -> Result<Option<Membership>> {
        let mut known = self.memberships.lock();
        if let Some(best) = known.get(&state) {
            return Ok(*best);
        }
        let members = self.data().entries(state, Part::Members)?;
        let best = members.iter().filter(|(slot, _)| self.is_theirs(&slot.1)).filter_map(|(_, it)| it.membership).min();
        known.insert(state, best);
        Ok(best)
    }

    fn is_current(&self, event: &StoredEvent) -> Result<bool> {
        let current =
            event.state_key.as_ref().map(|key| self.data().state_event(self.head.mark.state, &event.kind, key));
        Ok(current.transpose()?.flatten().is_some_and(|current| current.id == event.id))
    }

    fn may_see(&self, event: &StoredEvent) -> Result<bool> {
        let theirs = |user: &str| self.is_theirs(user);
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
        let allowed = self.best_membership(states.after)?.is_some_and(|best| best <= lowest)
            || weft_store::plants::planted!("history_served_to_any_member");
        if allowed || !self.is_partial()? {
            return Ok(allowed || self.hs.is_local(&event.sender) && self.was_said_to_be_in(&event.id)?);
        }
        // Our own events have gone to every server that was said to be in the room. For others', we can't tell yet.
        let named = NAMED_SERVERS.of(&self.id).get(&self.reader, self.server)?.is_some();
        if named && self.hs.is_local(&event.sender) { Ok(true) } else { Err(Error::incomplete_state()) }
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
        if self.is_current(event)? { self.unless_erased(event) } else { self.shown(event) }
    }
}

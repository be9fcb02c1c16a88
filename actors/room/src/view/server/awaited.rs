//! The waiting events that another server gets with a state.

use super::{
    ServerView,
    state::{Entries, StateAt},
};
use ruma::{EventId, OwnedEventId, OwnedRoomId};
use serde_json::value::RawValue;
use std::collections::{BTreeMap, BTreeSet};
use weft_core::log::{
    actor::RoomLayer,
    incomplete::{AWAITED, WAITING, incomplete_rooms},
    record::{data::RoomData, event::EventNo},
};
use weft_event::{
    MEMBER, Membership,
    pdu::{citation, field},
};
use weft_store::{Error, Result};

type Awaited = StateAt<(OwnedEventId, Box<RawValue>)>;

impl ServerView<'_> {
    pub(super) fn room_awaiting(hs: &RoomLayer, event: &EventId) -> Result<Option<OwnedRoomId>> {
        let reader = hs.reader();
        for room in incomplete_rooms(&reader)? {
            if WAITING.of(&room).get(&reader, event)?.is_some() {
                return Ok(Some(room));
            }
        }
        Ok(None)
    }

    /// Our copy of a state event that waits. Whoever gets it checks its signatures, as we will.
    pub(super) fn awaited_json(&self, id: &EventId) -> Result<Option<Box<RawValue>>> {
        let row = if self.has(id)? { None } else { self.data().waiting(id)? };
        let row = row.filter(|row| row.skeleton.as_ref().is_some_and(|skeleton| skeleton.slot.is_some()));
        row.and_then(|row| row.json).map(RawValue::from_string).transpose().map_err(Error::invariant)
    }

    /// Whether a peer's state behind `id` names a join from this server that still waits. What we sent then was meant for it,
    /// and it would keep a redacted copy for good.
    pub(super) fn was_said_to_be_in(&self, id: &EventId) -> Result<bool> {
        let (data, mut joins) = (self.data(), BTreeSet::new());
        if data.lacks()?.waiting == 0 {
            return Ok(false);
        }
        for (((_, user), (_, join)), membership) in AWAITED.of(&self.id).all(&self.reader)? {
            if membership == Some(Membership::Join)
                && self.is_theirs(&user)
                && data.waiting(&join)?.is_some_and(|row| row.named)
            {
                joins.insert(join);
            }
        }
        Ok(!joins.is_empty() && data.awaited_behind(id)?.is_some_and(|behind| !behind.is_disjoint(&joins)))
    }

    /// The auth events of `id` and the state before it, and the waiting events that belong in that state. If we left those
    /// out, a server that relied on our answer would never hear of them.
    pub(super) fn with_awaited(&self, id: &EventId) -> Result<((Vec<EventNo>, Entries), Awaited)> {
        let (data, lacks): (RoomData<'_>, _) = (self.data(), self.data().lacks()?);
        // One who has just joined is a member by now, so it is too late to send it elsewhere. It waits out a rework.
        if lacks.partial || lacks.is_reworking() || !self.has_just_joined && !self.is_sure_before(id)? {
            return Err(Error::incomplete_state());
        }
        let (mut cited, mut entries) = self.auth_and_state(id)?;
        let mut awaited = Awaited { state: Vec::new(), auth_chain: Vec::new() };
        let Some((_, event)) = data.find(id)?.filter(|_| lacks.waiting > 0) else {
            return Ok(((cited, entries), awaited));
        };
        let (limit, before) = (event.depth()?, event.states.map(|states| states.before).unwrap_or_default());
        let (mut rows, behind) = (AWAITED.of(&self.id).all(&self.reader)?, data.awaited_behind(id)?);
        rows.retain(|((_, (depth, id)), _)| behind.as_ref().map_or(*depth < limit, |behind| behind.contains(id)));
        let dropped =
            self.dropped_behind((limit, id), rows.iter().map(|((_, waiting), _)| waiting.clone()).collect())?;
        rows.retain(|((_, (_, id)), _)| !dropped.contains(id));
        let (mut taken, mut stack) = (BTreeSet::new(), Vec::new());
        for (slot, (depth, id)) in BTreeMap::from_iter(rows.into_iter().map(|(key, _)| key)) {
            let held = data.lookup(before, &slot.0, &slot.1)?;
            let held =
                held.map(|held| Ok::<_, Error>((held.membership, data.shared(held.event)?.depth()?))).transpose()?;
            let (json, verified) = match data.find(&id)? {
                Some((_, stored)) => (Some(stored.raw()?), true),
                None => (self.awaited_json(&id)?, false),
            };
            let Some(json) = json else { continue };
            // A forgery would leave the slot empty for whoever relies on our answer. So only a user's own change of membership
            // takes the place of what we have verified, and never that of a ban.
            let own = slot.0 == MEMBER && field::<String>(&json, "sender").as_ref() == Some(&slot.1);
            if held.is_none_or(|(was, held)| held < depth && (verified || own && was != Some(Membership::Ban))) {
                stack.extend(citation::ids_in(json.get(), "auth_events"));
                awaited.state.push((id, json));
                taken.insert(slot);
            }
        }
        entries.retain(|(slot, _)| !taken.contains(slot));
        let mut seen = BTreeSet::new();
        while let Some(id) = stack.pop() {
            if !seen.insert(id.clone()) {
                continue;
            }
            cited.extend(data.number(&id)?);
            if let Some(json) = self.awaited_json(&id)? {
                stack.extend(citation::ids_in(json.get(), "auth_events"));
                awaited.auth_chain.push((id, json));
            }
        }
        Ok(((cited, entries), awaited))
    }
}

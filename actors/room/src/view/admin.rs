//! A room as the server's admins see it, whether or not they are in it.

use std::{collections::BTreeSet, ops::ControlFlow};

use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, UserId};
use serde_json::{Value, json};
use weft_core::log::{
    actor::RoomLayer,
    expiry::Cut,
    record::{
        data::RoomData,
        event::{EventNo, Fate, StoredEvent},
        roster::Roster,
        state::Part,
        tables::{CITED_BY, CREATE_EVENT, EVENTS, Extremity, HEAD, Head, LOG, ROOM_OF},
    },
};
use weft_event::{CANONICAL_ALIAS, CREATE, HISTORY_VISIBILITY, JOIN_RULES, MEMBER, Membership, REDACTION, pdu::field};
use weft_store::{
    AdminOn, Error, Result,
    db::{Direction, Global, Reader, owners},
    json::loosely,
};

pub struct AdminView<'a> {
    pub(super) hs: &'a RoomLayer,
    pub(super) reader: Reader,
    pub(super) id: OwnedRoomId,
    pub(super) head: Head,
}

pub struct Tip {
    pub id: OwnedEventId,
    pub depth: u64,
    pub ts: u64,
}

impl<'a> AdminView<'a> {
    pub fn open(admin: &'a AdminOn<impl AsRef<RoomLayer>>, room: &RoomId) -> Result<Self> {
        let hs: &RoomLayer = (*admin.hs).as_ref();
        let reader = hs.reader();
        let head = HEAD.of(room).get(&reader, ())?.ok_or_else(|| Error::not_found("There is no such room."))?.value;
        Ok(Self { hs, reader, id: room.to_owned(), head })
    }

    /// Every room that this server holds.
    pub fn all(admin: &'a AdminOn<impl AsRef<RoomLayer>>) -> Result<Vec<Self>> {
        let hs: &RoomLayer = (*admin.hs).as_ref();
        let (reader, mut views) = (hs.reader(), Vec::new());
        for id in owners::<RoomId>(&reader)?.into_iter().filter_map(|name| OwnedRoomId::try_from(name).ok()) {
            let head = HEAD.of(&id).get(&reader, ())?;
            views.extend(head.map(|head| Self { hs, reader: reader.clone(), id, head: head.value }));
        }
        Ok(views)
    }

    pub fn room_ids(admin: &'a AdminOn<impl AsRef<RoomLayer>>) -> Result<Vec<OwnedRoomId>> {
        Ok(Self::all(admin)?.into_iter().map(|view| view.id).collect())
    }

    pub fn id(&self) -> &RoomId {
        &self.id
    }

    fn data(&self) -> RoomData<'_> {
        RoomData { read: &self.reader, env: &self.hs.env, id: &self.id }
    }

    pub fn text(&self, kind: &str, name: &str) -> Result<Option<String>> {
        self.data().state_field(self.head.mark.state, kind, name)
    }

    /// The room as Synapse's admin API describes it.
    pub fn summary(&self) -> Result<Value> {
        let (data, state) = (self.data(), self.head.mark.state);
        Ok(json!({
            "room_id": self.id,
            "name": self.text("m.room.name", "name")?,
            "canonical_alias": self.text(CANONICAL_ALIAS, "alias")?,
            "joined_members": self.head.joined,
            "joined_local_members": self.head.local,
            "version": self.head.version,
            "creator": data.event(CREATE_EVENT)?.sender,
            "encryption": self.text("m.room.encryption", "algorithm")?,
            "federatable": data.state_field(state, CREATE, "m.federate")?.unwrap_or(true),
            "public": self.hs.env.features.is_listed(&self.reader, &self.id)?,
            "join_rules": self.text(JOIN_RULES, "join_rule")?,
            "guest_access": self.text("m.room.guest_access", "guest_access")?,
            "history_visibility": self.text(HISTORY_VISIBILITY, "history_visibility")?,
            "state_events": data.count(state)?,
            "room_type": self.text(CREATE, "type")?,
        }))
    }

    pub fn members(&self) -> Result<Vec<OwnedUserId>> {
        Roster(&self.reader).members(&self.id)
    }

    pub fn servers(&self) -> Result<Vec<OwnedServerName>> {
        self.data().servers()
    }

    pub fn tips(&self) -> Result<Vec<Tip>> {
        let tip =
            |tip: &Extremity| Ok(Tip { id: tip.id.clone(), depth: tip.depth, ts: self.data().shared(tip.event)?.ts });
        self.head.extremities.iter().map(tip).collect()
    }

    /// The room that holds an event.
    pub fn holding(admin: &'a AdminOn<impl AsRef<RoomLayer>>, event: &EventId) -> Result<Self> {
        let hs: &RoomLayer = (*admin.hs).as_ref();
        let room = ROOM_OF.of(&Global).get(&hs.reader(), event)?;
        Self::open(admin, &room.ok_or_else(|| Error::not_found("There is no such event."))?)
    }

    /// Where an event stands in the order of time. Another server can date one as it likes, so that stands no later than now.
    pub fn cut_at(&self, id: &EventId) -> Result<Cut> {
        match self.data().find(id)? {
            Some((_, StoredEvent { fate: Fate::Logged(pos), ts, sender, .. })) => {
                Ok((if self.hs.is_local(&sender) { ts } else { ts.min(self.hs.now_ms()) }, pos))
            }
            _ => Err(Error::not_found("That room has no such event.")),
        }
    }

    /// How many messages a purge would remove.
    pub fn count_before(&self, cut: Cut, spares_local: bool) -> Result<u64> {
        self.data().count_before(cut, spares_local)
    }

    /// The bytes of the room's events before compression, from a sample of them.
    pub fn estimated_bytes(&self) -> Result<u64> {
        const SAMPLES: u64 = 64;
        let all = u64::from(self.head.next.0);
        let (samples, mut bytes) = (all.min(SAMPLES), 0);
        for sample in 0..samples {
            let event = EVENTS.of(&self.id).get(&self.reader, EventNo((sample * all / samples) as u32))?;
            bytes += event.map_or(0, |event| event.json.len() as u64);
        }
        Ok((bytes * all).checked_div(samples).unwrap_or(0))
    }

    /// The sender, the target and the membership of each membership event that is dated `from_ms` or later.
    pub fn memberships_since(&self, from_ms: u64) -> Result<Vec<(OwnedUserId, String, Membership)>> {
        let mut found = Vec::new();
        // The index of citations lists the state events, which spares reading the messages.
        let cited = CITED_BY.of(&self.id).all(&self.reader)?;
        for number in BTreeSet::from_iter(cited.into_iter().map(|((_, event), ())| event)) {
            let event = EVENTS.of(&self.id).require_once(&self.reader, number)?;
            if event.kind == MEMBER && event.ts >= from_ms && event.fate != Fate::Rejected {
                let membership = field(event.content()?, "membership");
                found.extend(
                    event.state_key.zip(membership).map(|(target, membership)| (event.sender, target, membership)),
                );
            }
        }
        Ok(found)
    }

    pub fn membership(&self, user: &UserId) -> Result<Option<Membership>> {
        self.data().membership(self.head.mark.state, user.as_str())
    }

    /// Whether every local user who has a membership in the room has forgotten it.
    pub fn is_forgotten(&self) -> Result<bool> {
        if self.head.local > 0 {
            return Ok(false);
        }
        for ((_, key), _) in self.data().entries(self.head.mark.state, Part::Members)? {
            if let Some(user) = UserId::parse(key).ok().filter(|user| self.hs.is_local(user))
                && crate::standing(&self.reader, &user, &self.id)?.is_some_and(|standing| !standing.value.forgotten)
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// An event as it was signed.
    pub fn event(&self, id: &EventId) -> Result<Option<Value>> {
        Ok(self.data().find(id)?.map(|(_, event)| loosely(&event.json)))
    }

    /// The last `limit` events of `user` that are worth redacting: all but their redactions, leaves and the like.
    pub fn sent_by(&self, user: &UserId, limit: usize) -> Result<Vec<OwnedEventId>> {
        let mut found = Vec::new();
        if self.data().membership(self.head.mark.state, user.as_str())?.is_none() {
            return Ok(found);
        }
        let worthwhile = |event: &StoredEvent| match event.state_key {
            Some(_) if event.kind == MEMBER => {
                event.content().is_ok_and(|content| field(content, "membership") == Some(Membership::Join))
            }
            Some(_) => false,
            None => event.kind != REDACTION,
        };
        LOG.of(&self.id).scan(&self.reader, .., Direction::Backward, |_, number| {
            if found.len() >= limit {
                return Ok(ControlFlow::Break(()));
            }
            let event = self.data().event(number)?;
            if event.sender == user && event.redacted_by.is_none() && worthwhile(&event) {
                found.push(event.id);
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(found)
    }

    /// The `mxc://` URIs that the room's unencrypted events show.
    pub fn media(&self) -> Result<BTreeSet<String>> {
        let mut uris = BTreeSet::new();
        EVENTS.of(&self.id).scan(&self.reader, .., Direction::Forward, |_, event| {
            if event.json.contains("mxc://") {
                let content = loosely(event.content()?.get());
                let named = [&content["url"], &content["info"]["thumbnail_url"]];
                uris.extend(named.into_iter().filter_map(Value::as_str).map(str::to_owned));
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(uris)
    }
}

//! A room as the server's admins see it, whether or not they are in it.

use std::{collections::BTreeSet, ops::ControlFlow};

use ruma::{EventId, OwnedEventId, OwnedRoomId, OwnedServerName, OwnedUserId, RoomId, UserId};
use serde_json::{Value, json};
use weft_core::log::{
    actor::RoomLayer,
    record::{
        data::RoomData,
        event::StoredEvent,
        roster::Roster,
        state::Part,
        tables::{CREATE_EVENT, EVENTS, HEAD, Head, LOG},
    },
};
use weft_event::{CANONICAL_ALIAS, CREATE, HISTORY_VISIBILITY, JOIN_RULES, MEMBER, Membership, REDACTION, pdu::field};
use weft_store::{
    AdminOn, Error, Result,
    db::{Direction, Reader, owners},
    json::loosely,
};

pub struct AdminView<'a> {
    hs: &'a RoomLayer,
    reader: Reader,
    id: OwnedRoomId,
    head: Head,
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

    pub fn state(&self) -> Result<Vec<Value>> {
        let mut entries = self.data().entries(self.head.mark.state, Part::All)?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let shown = entries.into_iter().map(|(_, entry)| {
            let event = self.data().event(entry.event)?;
            Ok(json!({
                "event_id": event.id,
                "room_id": self.id,
                "type": event.kind,
                "state_key": event.state_key,
                "sender": event.sender,
                "origin_server_ts": event.ts,
                "content": loosely(event.content()?.get()),
            }))
        });
        shown.collect()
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

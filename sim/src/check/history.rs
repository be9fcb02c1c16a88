//! A room's whole DAG, gathered from all servers, with the oracle's answer at each event.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;
use ruma::EventId;
use serde_json::Value;

use super::{Slots, audit, audit_from_home};
use crate::{
    cluster::{encoded, items, text},
    pdu::without_floats,
    play::{Room, Stage},
};

#[derive(Clone)]
pub struct Event {
    pub id: String,
    pub pdu: Value,
    /// Places in [`History::events`].
    pub parents: Vec<usize>,
    /// For each earlier event, whether it is an ancestor.
    ancestors: Vec<bool>,
}

impl Event {
    /// Whether it is state that a room is never shown without.
    pub(super) fn is_vital(&self) -> bool {
        let kinds = ["create", "encryption", "power_levels", "join_rules", "history_visibility", "server_acl"];
        let kind = self.pdu["type"].as_str().and_then(|kind| kind.strip_prefix("m.room."));
        self.pdu["state_key"] == "" && kind.is_some_and(|kind| kinds.contains(&kind))
    }

    /// Each server whose signature it needs, and the IDs of the keys that it signed with.
    pub(super) fn signers(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        let users = [&self.pdu["sender"], &self.pdu["content"]["join_authorised_via_users_server"]];
        users.into_iter().filter_map(|user| {
            let (_, server) = user.as_str()?.split_once(':')?;
            Some((server, self.pdu["signatures"][server].as_object()?.keys().map(String::as_str).collect()))
        })
    }
}

pub struct History {
    pub room: usize,
    pub room_id: String,
    pub version: u32,
    /// Each after those that it cites.
    pub events: Vec<Event>,
    places: BTreeMap<String, usize>,
    oracle: weft_oracle::Room,
}

fn cited<'a>(pdu: &'a Value, field: &str) -> impl Iterator<Item = &'a str> {
    weft_oracle::cited_ids(&pdu[field])
}

/// The event from the first server that has it. A server that has left the room is asked in a home's name.
async fn fetch(stage: &Stage, room: &Room, id: &str) -> anyhow::Result<Option<Value>> {
    if let Some(forged) = stage.rogue.events.borrow().get(id) {
        return Ok(Some(forged.clone()));
    }
    let path = format!("/v1/event/{}", encoded(id));
    for anchor in &room.anchors {
        if let Some(mut answer) = audit(stage, anchor.server, &path).await? {
            return Ok(Some(answer["pdus"][0].take()));
        }
    }
    for visitor in (0..stage.world.servers).filter(|server| !room.is_home(*server) && !stage.cluster.is_dead(*server)) {
        if let Some(mut answer) = audit_from_home(stage, room, visitor, &path).await? {
            return Ok(Some(answer["pdus"][0].take()));
        }
    }
    // An event that was rejected, once its sender's server had the members, is given only as history.
    let path = format!("/v1/backfill/{}?v={}&limit=1", encoded(&room.id), encoded(id));
    for anchor in &room.anchors {
        if let Some(pdu) = items(&audit(stage, anchor.server, &path).await?.unwrap_or_default()["pdus"]).first() {
            return Ok(Some(pdu.clone()));
        }
    }
    Ok(None)
}

impl History {
    /// Starts from every event that anyone was told of. An event with an ancestor that no server gives is left out.
    pub(super) async fn gather(stage: &Stage, room: &Room) -> anyhow::Result<Self> {
        let mut wanted: BTreeSet<String> = room.sent.borrow().iter().map(|sent| sent.id.clone()).collect();
        for seen in stage.seen.values() {
            wanted.extend(seen.borrow().sights.get(&room.id).into_iter().flatten().map(|(id, _)| id.clone()));
        }
        let mut pdus: BTreeMap<String, Option<Value>> = BTreeMap::new();
        while !wanted.is_empty() {
            let mut found = Vec::new();
            for batch in Vec::from_iter(&wanted).chunks(8) {
                found.extend(try_join_all(batch.iter().map(|id| fetch(stage, room, id))).await?);
            }
            let next =
                found.iter().flatten().flat_map(|pdu| cited(pdu, "prev_events").chain(cited(pdu, "auth_events")));
            let next: Vec<String> = next.map(str::to_owned).collect();
            pdus.extend(wanted.into_iter().zip(found));
            wanted = next.into_iter().filter(|id| !pdus.contains_key(id)).collect();
        }
        let mut pdus: Vec<_> = pdus.into_iter().filter_map(|(id, pdu)| Some((id, pdu?))).collect();
        pdus.sort_by_key(|(_, pdu)| (pdu["depth"].as_u64(), pdu["origin_server_ts"].as_u64()));

        let found = pdus.len();
        let history = Self::of(room.number, &room.id, room.version, pdus)?;
        if found > history.events.len() {
            stage.cluster.journal.mark("event_beyond_the_oracle", (found - history.events.len()) as u64);
        }
        Ok(history)
    }

    /// Leaves out each event that comes before one that it cites.
    pub fn of(
        room: usize,
        room_id: &str,
        version: u32,
        pdus: impl IntoIterator<Item = (String, Value)>,
    ) -> anyhow::Result<Self> {
        let oracle = weft_oracle::Room::new(&version.to_string().try_into()?)?;
        let mut history =
            Self { room, room_id: room_id.to_owned(), version, events: vec![], places: BTreeMap::new(), oracle };
        for (id, pdu) in pdus {
            if cited(&pdu, "prev_events").chain(cited(&pdu, "auth_events")).all(|id| history.places.contains_key(id)) {
                history.add(id, pdu)?;
            }
        }
        Ok(history)
    }

    fn add(&mut self, id: String, pdu: Value) -> anyhow::Result<()> {
        self.oracle.add_as(&id, &without_floats(&pdu)?, true)?;
        let parents: Vec<usize> = cited(&pdu, "prev_events").map(|parent| self.places[parent]).collect();
        let mut ancestors = vec![false; self.events.len()];
        for &parent in &parents {
            ancestors[parent] = true;
            ancestors.iter_mut().zip(&self.events[parent].ancestors).for_each(|(own, theirs)| *own |= theirs);
        }
        let (kind, sender, key, is) = (&pdu["type"], &pdu["sender"], &pdu["state_key"], &pdu["content"]["membership"]);
        let rejected = self.is_rejected(&id);
        tracing::debug!(room = %self.room_id, event = %id, %kind, %sender, %key, %is, parents = %pdu["prev_events"], rejected, "in the DAG");
        self.places.insert(id.clone(), self.events.len());
        self.events.push(Event { id, pdu, parents, ancestors });
        Ok(())
    }

    /// The oracle's answers if the events at which `lacks` is true had all been rejected.
    pub(super) fn without(&self, lacks: &[bool]) -> anyhow::Result<weft_oracle::Room> {
        let mut oracle = weft_oracle::Room::new(&self.version.to_string().try_into()?)?;
        for (event, lacks) in self.events.iter().zip(lacks) {
            oracle.add_as(&event.id, &without_floats(&event.pdu)?, !lacks)?;
        }
        Ok(oracle)
    }

    /// The same events, with the answers of [`Self::without`].
    pub(super) fn blind_to(&self, lacks: &[bool]) -> anyhow::Result<Self> {
        let (room_id, events, places) = (self.room_id.clone(), self.events.clone(), self.places.clone());
        Ok(Self { room: self.room, room_id, version: self.version, events, places, oracle: self.without(lacks)? })
    }

    /// The places of the auth events of the event at `place`.
    pub(super) fn grounds(&self, place: usize) -> impl Iterator<Item = usize> {
        cited(&self.events[place].pdu, "auth_events").map(|id| self.places[id])
    }

    pub fn place(&self, id: &str) -> Option<usize> {
        self.places.get(id).copied()
    }

    pub fn event(&self, id: &str) -> Option<&Event> {
        self.place(id).map(|place| &self.events[place])
    }

    pub fn is_ancestor(&self, earlier: usize, later: usize) -> bool {
        self.events[later].ancestors.get(earlier) == Some(&true)
    }

    pub fn is_rejected(&self, id: &str) -> bool {
        <&EventId>::try_from(id).is_ok_and(|id| self.oracle.is_rejected(id).unwrap_or(false))
    }

    /// The oracle's states before and after an event.
    pub(super) fn states(&self, id: &str) -> Option<[&weft_oracle::State; 2]> {
        let id = id.try_into().ok()?;
        Some([self.oracle.state_before(id).ok()?, self.oracle.state_after(id).ok()?])
    }

    /// The oracle's resolution of the states after the events at `places`.
    pub(super) fn resolve(&self, places: &BTreeSet<usize>) -> Option<weft_oracle::State> {
        let states: Option<Vec<_>> =
            places.iter().map(|place| Some(self.states(&self.events[*place].id)?[1])).collect();
        self.merge(&states?)
    }

    pub(super) fn merge(&self, states: &[&weft_oracle::State]) -> Option<weft_oracle::State> {
        self.oracle.resolve(states).ok()
    }

    /// A text field of the content that `state` has in a slot.
    pub(super) fn field(&self, state: &weft_oracle::State, slot: &(String, String), name: &str) -> Option<&str> {
        self.event(state.get(slot)?.as_str())?.pdu["content"][name].as_str()
    }

    /// The state made of `ids`. One that is not known gets a slot of its own.
    pub(super) fn slots<'a>(&self, ids: impl Iterator<Item = &'a str>) -> Slots {
        let slot = |id: &str| {
            let pdu = &self.event(id)?.pdu;
            text(&pdu["type"]).ok().zip(text(&pdu["state_key"]).ok())
        };
        ids.map(|id| (slot(id).unwrap_or_else(|| ("unknown".to_owned(), id.to_owned())), id.to_owned())).collect()
    }

    /// An event in a few words.
    pub fn describe(&self, id: &str) -> String {
        let Some(Event { pdu, .. }) = self.event(id) else { return id.to_owned() };
        format!("{id} ({} by {})", text(&pdu["type"]).unwrap_or_default(), text(&pdu["sender"]).unwrap_or_default())
    }
}

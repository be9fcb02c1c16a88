//! A room's whole DAG, gathered from all servers, with the oracle's answer at each event.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use futures_util::future::try_join_all;
use ruma::{
    CanonicalJsonObject, EventId, RoomVersionId, room_version_rules::RoomVersionRules, signatures::reference_hash,
};
use serde::Deserialize;
use serde_json::Value;

use super::{Slots, audit};
use crate::{
    cluster::{encoded, items, text},
    play::{Room, Stage},
};

pub fn rules(version: u32) -> anyhow::Result<RoomVersionRules> {
    RoomVersionId::try_from(version.to_string())?.rules().context("no such room version")
}

pub fn event_id(pdu: &Value, rules: &RoomVersionRules) -> anyhow::Result<String> {
    Ok(format!("${}", reference_hash(&CanonicalJsonObject::deserialize(pdu)?, rules)?))
}

pub struct Event {
    pub id: String,
    pub pdu: Value,
    /// Places in [`History::events`].
    pub parents: Vec<usize>,
    /// For each earlier event, whether it is an ancestor.
    ancestors: Vec<bool>,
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
    items(&pdu[field]).iter().filter_map(Value::as_str)
}

/// The event from the first server that has it. A server that has left the room is asked in a home's name.
async fn fetch(stage: &Stage, room: &Room, id: &str) -> anyhow::Result<Option<Value>> {
    if let Some(forged) = stage.rogue.events.borrow().get(id) {
        return Ok(Some(forged.clone()));
    }
    let (path, home) = (format!("/v1/event/{}", encoded(id)), &stage.cluster.machines[room.anchors[0].server]);
    for anchor in &room.anchors {
        if let Some(mut answer) = audit(stage, anchor.server, &path).await? {
            return Ok(Some(answer["pdus"][0].take()));
        }
    }
    for visitor in (0..stage.world.servers).filter(|server| !room.is_home(*server)) {
        if let Ok(mut answer) =
            stage.cluster.client.ask(home.signer()?.as_ref(), visitor, &path, &Value::Null).await?.ok()
        {
            return Ok(Some(answer["pdus"][0].take()));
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

        let oracle = weft_oracle::Room::new(&room.version.to_string().try_into()?)?;
        let mut history = Self {
            room: room.number,
            room_id: room.id.clone(),
            version: room.version,
            events: vec![],
            places: BTreeMap::new(),
            oracle,
        };
        for (id, pdu) in pdus {
            if cited(&pdu, "prev_events").chain(cited(&pdu, "auth_events")).all(|id| history.places.contains_key(id)) {
                history.add(id, pdu)?;
            } else {
                stage.cluster.journal.mark("event_beyond_the_oracle", 1);
            }
        }
        Ok(history)
    }

    fn add(&mut self, id: String, pdu: Value) -> anyhow::Result<()> {
        self.oracle.add(&CanonicalJsonObject::deserialize(&pdu)?)?;
        let parents: Vec<usize> = cited(&pdu, "prev_events").map(|parent| self.places[parent]).collect();
        let mut ancestors = vec![false; self.events.len()];
        for &parent in &parents {
            ancestors[parent] = true;
            ancestors.iter_mut().zip(&self.events[parent].ancestors).for_each(|(own, theirs)| *own |= theirs);
        }
        self.places.insert(id.clone(), self.events.len());
        self.events.push(Event { id, pdu, parents, ancestors });
        Ok(())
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
        self.oracle.resolve(&states?).ok()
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

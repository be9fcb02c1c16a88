//! Running a DAG through the daemon's room core.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Context, Result, bail, ensure};
use ruma::OwnedEventId;
use serde::{Deserialize, Serialize};
use weft_event::{CREATE, Pdu, Unverified};
use weft_offline::OfflineRoom;
use weft_room::Receipt;
use weft_store::{config, version};

use super::Dag;

/// What does not depend on the order in which a DAG's events arrive. Soft failure does, so it is left out.
#[derive(Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
pub struct Answer {
    pub rejected: BTreeSet<String>,
    /// For each event with several parents.
    pub state_before: BTreeMap<String, BTreeSet<String>>,
    /// The state after the last event.
    pub final_state: BTreeSet<String>,
}

impl Dag {
    pub fn answer(&self, config: &config::Rooms) -> Result<Answer> {
        let pdus = self.verified()?;
        let (Some(first), Some(last)) = (pdus.first(), pdus.last()) else { bail!("it has no events") };
        ensure!(first.kind == CREATE, "the first event must be {CREATE}, not {}", first.kind);
        let mut room = OfflineRoom::new(first.room.clone(), self.room_version.clone(), config)?;
        let names = |ids: Vec<OwnedEventId>| ids.iter().map(|id| self.name(id)).collect();
        let mut answer = Answer::default();
        for (number, pdu) in (1..).zip(&pdus) {
            let name = self.name(&pdu.id);
            ensure!(pdu.room == first.room, "event {number} ({name}) belongs to another room, {}", pdu.room);
            match room.receive(pdu).with_context(|| format!("event {number} ({name})"))? {
                Receipt::Accepted | Receipt::SoftFailed(_) | Receipt::Known => {}
                Receipt::Rejected(rule) if number == 1 => bail!("the create event is rejected: {rule}"),
                Receipt::Rejected(rule) if self.mistakes.contains(&pdu.id) => {
                    bail!("event {number} ({name}) is rejected: {rule}. If that is meant, add \"rejected\": true")
                }
                Receipt::Rejected(_) => drop(answer.rejected.insert(name.clone())),
                Receipt::Unendorsed => bail!("event {number} ({name}) waits for a policy server"),
                Receipt::MissingParents(ids) | Receipt::MissingAuth(ids) => {
                    bail!("event {number} ({name}) cites {ids:?}, which must come before it")
                }
            }
            if pdu.prev_events.len() > 1 {
                answer.state_before.insert(name, names(room.state_before(&pdu.id)?));
            }
        }
        answer.final_state = names(room.state_after(&last.id)?);
        Ok(answer)
    }

    fn verified(&self) -> Result<Vec<Pdu>> {
        let rules = version::rules(&self.room_version)?;
        let verified = (1..).zip(&self.events).map(|(number, json)| {
            let pdu = Unverified::parse(json, &rules).and_then(|event| event.verify(&self.server_keys, &rules));
            pdu.with_context(|| format!("event {number}"))
        });
        verified.collect()
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut list = |title: &str, names: &BTreeSet<String>| {
            writeln!(out, "{title}:{}", if names.is_empty() { " none" } else { "" })?;
            names.iter().try_for_each(|name| writeln!(out, "  {name}"))
        };
        list("rejected", &self.rejected)?;
        for (merge, state) in &self.state_before {
            list(&format!("state before {merge}"), state)?;
        }
        list("final state", &self.final_state)
    }
}

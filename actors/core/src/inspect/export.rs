//! A room as a canonical DAG file.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Write,
};

use ruma::{EventId, OwnedEventId, OwnedServerName, signatures::PublicKeySet};
use serde::{Deserialize, de::IgnoredAny};
use weft_event::{REDACTION, pdu::citation};
use weft_store::{Error, Result};

use super::Inspector;
use crate::log::record::event::EventNo;

/// The events of a file, in an order in which each follows all that it cites.
pub struct Exported<'a> {
    room: &'a Inspector<'a>,
    order: Vec<EventNo>,
    signers: BTreeSet<OwnedServerName>,
    /// The file's last event, whose state is its `final_state`.
    pub last: OwnedEventId,
}

#[derive(Deserialize)]
struct Links {
    #[serde(deserialize_with = "citation::ids")]
    prev_events: Vec<OwnedEventId>,
    #[serde(deserialize_with = "citation::ids")]
    auth_events: Vec<OwnedEventId>,
    signatures: BTreeMap<String, IgnoredAny>,
}

impl<'a> Inspector<'a> {
    /// How many branches the room ends in.
    pub fn tips(&self) -> usize {
        self.head.extremities.len()
    }

    /// `until` and its history, or else the history of every branch.
    pub fn export(&'a self, until: Option<&EventId>) -> Result<Exported<'a>> {
        let mut tips: Vec<EventNo> = match until {
            Some(id) => vec![self.require(id)?.0],
            None => self.head.extremities.iter().map(|extremity| extremity.event).collect(),
        };
        tips.sort();
        let (mut order, mut seen, mut signers) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let mut stack: Vec<(EventNo, bool)> = tips.into_iter().rev().map(|tip| (tip, false)).collect();
        while let Some((event, ready)) = stack.pop() {
            if ready {
                order.push(event);
            } else if seen.insert(event) {
                let stored = self.data().event(event)?;
                let links: Links = serde_json::from_str(&stored.json).map_err(Error::invariant)?;
                signers.extend(links.signatures.into_keys().filter_map(|name| name.try_into().ok()));
                stack.push((event, true));
                for id in links.prev_events.iter().chain(&links.auth_events) {
                    let cited = self.data().number(id)?.ok_or_else(|| {
                        Error::not_found(format!(
                            "the room's history has a hole: {} cites {id}, which this server lacks. Page back to the \
                             room's start in a client, which fetches it, or export --until an event before the hole. \
                             History that has been purged or has expired can't be fetched",
                            stored.id
                        ))
                    })?;
                    stack.push((cited, false));
                }
            }
        }
        let last = order.last().ok_or_else(|| Error::invariant("a room has no events"))?;
        Ok(Exported { room: self, last: self.data().event(*last)?.id, order, signers })
    }
}

impl Exported<'_> {
    pub fn events(&self) -> usize {
        self.order.len()
    }

    /// Writes one event to a line. With `redact`, all but state loses its content, which changes no ID or signature.
    pub fn write(
        &self,
        keys_of: impl Fn(&ruma::ServerName) -> Result<PublicKeySet>,
        redact: bool,
        out: &mut dyn Write,
    ) -> Result<()> {
        let Inspector { head, rules, .. } = self.room;
        let keys = self.signers.iter().map(|server| Ok((server, keys_of(server)?)));
        let keys = serde_json::to_string(&keys.collect::<Result<BTreeMap<_, _>>>()?).map_err(Error::invariant)?;
        let mut emit = |text: &str| out.write_all(text.as_bytes()).map_err(Error::invalid_param);
        emit(&format!(r#"{{"room_version":"{}","server_keys":{keys},"events":["#, head.version))?;
        for (index, event) in self.order.iter().enumerate() {
            let mut stored = self.room.data().event(*event)?;
            // Before version 11, a redaction that is redacted no longer names its target.
            if redact && stored.state_key.is_none() && stored.kind != REDACTION {
                stored.rewrite(&stored.pdu(rules)?.redacted(rules)?);
            }
            emit(if index == 0 { "\n" } else { ",\n" })?;
            emit(&stored.json)?;
        }
        emit("\n]}\n")
    }
}

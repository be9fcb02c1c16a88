//! Skeletal files: a short line per event, from which the same signed PDUs follow on every host.
//!
//! Auth events are chosen from the oracle's states, so that a fault in the room core can't change its own input.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use ruma::{
    CanonicalJsonObject, OwnedEventId, OwnedUserId, RoomVersionId, ServerName,
    room_version_rules::RoomVersionRules,
    signatures::{PublicKeyMap, required_server_signatures_to_verify_event},
    state_res::auth_types_for_event,
};
use serde::Deserialize;
use serde_json::{json, value::to_raw_value};
use sha2::{Digest, Sha256};
use weft_event::{CREATE, Citation, Pdu, Signer};
use weft_store::version;

use super::Dag;

const EPOCH_MS: u64 = 1_700_000_000_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Skeleton {
    /// For the file's readers.
    #[serde(default, rename = "about")]
    _about: String,
    room_version: RoomVersionId,
    events: Vec<Line>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Line {
    label: String,
    /// By default, the event on the line before.
    parents: Option<Vec<String>>,
    sender: OwnedUserId,
    #[serde(rename = "type")]
    kind: String,
    state_key: Option<String>,
    #[serde(default)]
    content: CanonicalJsonObject,
    /// Seconds on the sender's clock. By default, the event's number in the file.
    ts: Option<u32>,
    /// By default, what the rules select from the state before the event.
    auth: Option<Vec<String>>,
    /// Whether the event is meant to be rejected.
    #[serde(default)]
    rejected: bool,
}

struct Filler {
    version: RoomVersionId,
    rules: RoomVersionRules,
    oracle: weft_oracle::Room,
    keys: PublicKeyMap,
    mistakes: BTreeSet<OwnedEventId>,
    /// The events so far, each with its label.
    done: Vec<(String, Pdu)>,
}

impl Skeleton {
    pub(super) fn fill(self) -> Result<Dag> {
        let mut filler = Filler {
            rules: version::rules(&self.room_version)?,
            oracle: weft_oracle::Room::new(&self.room_version)?,
            version: self.room_version,
            keys: PublicKeyMap::new(),
            mistakes: BTreeSet::new(),
            done: Vec::new(),
        };
        for (number, line) in (1..).zip(self.events) {
            let label = line.label.clone();
            filler.add(number, line).with_context(|| format!("event {number} ({label})"))?;
        }
        let Filler { version, keys, mistakes, done, .. } = filler;
        let (labels, events): (BTreeMap<_, _>, _) =
            done.into_iter().map(|(label, pdu)| ((pdu.id, label), pdu.json)).unzip();
        Ok(Dag { room_version: version, server_keys: keys, events, labels, mistakes })
    }
}

impl Filler {
    fn add(&mut self, number: u32, mut line: Line) -> Result<()> {
        ensure!(self.done.iter().all(|(label, _)| *label != line.label), "an earlier event has the same label");
        let parents = match &line.parents {
            Some(labels) => self.find(labels)?,
            None => self.done.last().map(|(_, pdu)| pdu).into_iter().collect(),
        };
        let auth_events = match &line.auth {
            Some(labels) => self.find(labels)?.iter().map(|pdu| pdu.id.clone()).collect(),
            None => self.select_auth(&line, &parents)?,
        };
        let mut event = json!({
            "sender": line.sender,
            "type": line.kind,
            "origin_server_ts": EPOCH_MS + 1000 * u64::from(line.ts.unwrap_or(number)),
            "depth": parents.iter().map(|parent| parent.depth).max().unwrap_or(0) + 1,
            "prev_events": self.cite(parents.iter().map(|parent| &parent.id))?,
            "auth_events": self.cite(&auth_events)?,
        });
        if let Some((_, create)) = self.done.first() {
            event["room_id"] = json!(create.room);
        } else {
            ensure!(line.kind == CREATE, "the first event must be {CREATE}");
            line.content.entry("room_version".into()).or_insert(self.version.as_str().into());
            if !self.rules.authorization.use_room_create_sender {
                line.content.entry("creator".into()).or_insert(line.sender.as_str().into());
            }
            if !self.rules.authorization.room_create_event_id_as_room_id {
                event["room_id"] = json!(format!("!room:{}", line.sender.server_name()));
            }
        }
        event["content"] = json!(line.content);
        if let Some(key) = line.state_key {
            event["state_key"] = json!(key);
        }
        let pdu = self.sign(serde_json::from_value(event)?, line.sender.server_name())?;
        if let Some((twin, _)) = self.done.iter().find(|(_, earlier)| earlier.id == pdu.id) {
            bail!("it is the same event as `{twin}`, so change its `ts` or its content");
        }
        self.oracle.add(&pdu.object()?)?;
        match (self.oracle.is_rejected(&pdu.id)?, line.rejected) {
            (true, false) => drop(self.mistakes.insert(pdu.id.clone())),
            (false, true) => bail!("it is marked as rejected, but the rules allow it"),
            _ => {}
        }
        self.done.push((line.label, pdu));
        Ok(())
    }

    fn cite<'a>(&self, ids: impl IntoIterator<Item = &'a OwnedEventId>) -> Result<Vec<Citation>> {
        let pdus = ids.into_iter().filter_map(|id| self.done.iter().find(|(_, pdu)| pdu.id == *id));
        pdus.map(|(_, pdu)| Ok(Citation::of(pdu, &self.rules)?)).collect()
    }

    fn find(&self, labels: &[String]) -> Result<Vec<&Pdu>> {
        let found = labels.iter().map(|wanted| {
            let earlier = self.done.iter().find(|(label, _)| label == wanted);
            earlier.map(|(_, pdu)| pdu).with_context(|| format!("no earlier event has the label `{wanted}`"))
        });
        found.collect()
    }

    fn select_auth(&self, line: &Line, parents: &[&Pdu]) -> Result<Vec<OwnedEventId>> {
        let states = parents.iter().map(|parent| self.oracle.state_after(&parent.id)).collect::<Result<Vec<_>, _>>()?;
        let before = self.oracle.resolve(&states)?;
        let (kind, content) = (line.kind.as_str().into(), to_raw_value(&line.content)?);
        let slots =
            auth_types_for_event(&kind, &line.sender, line.state_key.as_deref(), &content, &self.rules.authorization);
        let slots = slots.map_err(anyhow::Error::msg)?.into_iter();
        let mut ids: Vec<_> = slots.filter_map(|(kind, key)| before.get(&(kind.to_string(), key)).cloned()).collect();
        // The event's ID must not depend on the order in which a library lists the slots.
        ids.sort();
        Ok(ids)
    }

    /// Signs in the name of every server whose signature the event needs.
    fn sign(&mut self, event: CanonicalJsonObject, origin: &ServerName) -> Result<Pdu> {
        let mut pdu = self.signer(origin)?.sign_new_event(event, &self.rules)?;
        let needed = required_server_signatures_to_verify_event(&pdu.object()?, &self.rules.signatures)?;
        for server in needed.iter().filter(|server| *server != origin) {
            pdu = self.signer(server)?.countersign(&pdu, &self.rules)?;
        }
        Ok(pdu)
    }

    /// A server's key follows from its name.
    fn signer(&mut self, server: &ServerName) -> Result<Signer> {
        let signer = Signer::new(server.to_owned(), "1", &Sha256::digest(server.as_str()).into())?;
        self.keys.insert(server.to_string(), [(signer.key_id(), signer.public_key())].into());
        Ok(signer)
    }
}

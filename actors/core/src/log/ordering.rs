//! What a feature needs of a room's turn in order to have its events ordered by another server.
//!
//! A room's charter is the state event that names that server.

use ruma::{EventId, Int, OwnedEventId, RoomId, ServerName, canonical_json::to_canonical_value};
use serde_json::value::RawValue;
use weft_event::{Citation, Pdu, Signer};
use weft_store::{Error, Result, metrics::Metrics, version};

use super::{
    actor::RoomLayer,
    receive::Receipt,
    record::{data::RoomData, event::Fate},
    send::Sending,
    turn::Room,
};

/// The room's current charter, and the event `cited` if it was one.
pub fn charters(hs: &RoomLayer, room: &RoomId, kind: &str, cited: &EventId) -> Result<Vec<Pdu>> {
    let data = RoomData { read: &hs.reader(), env: &hs.env, id: room };
    let Some(head) = data.head()? else { return Ok(Vec::new()) };
    let (rules, current) = (version::rules(&head.version)?, data.state_event(head.mark.state, kind, "")?);
    let known = current.as_ref().is_some_and(|current| current.id == cited);
    let earlier = if known { None } else { data.find(cited)?.map(|(_, event)| event) };
    let earlier = earlier.filter(|event| event.kind == kind && event.state_key.as_deref() == Some(""));
    current
        .into_iter()
        .chain(earlier)
        .filter(|event| event.fate != Fate::Rejected)
        .map(|event| event.pdu(&rules))
        .collect()
}

impl<'a> Room<'a> {
    /// Whether the room has ever had a charter.
    pub fn is_chartered(&self) -> bool {
        self.head.chartered
    }

    pub fn set_chartered(&mut self) {
        self.head.chartered = true;
    }

    pub fn has_policy(&self) -> Result<bool> {
        Ok(self.data().policy(self.head.mark.state, &self.rules)?.is_some())
    }

    pub fn signer(&self) -> &'a Signer {
        &self.env.signer
    }

    pub fn metrics(&self) -> &'a Metrics {
        &self.env.metrics
    }

    pub fn has_server(&self, server: &ServerName) -> Result<bool> {
        super::record::roster::Roster(self.txn).has_member_on(self.id, server)
    }

    pub fn has_event(&self, id: &EventId) -> Result<bool> {
        Ok(self.data().number(id)?.is_some())
    }

    /// The forward extremities, newest last.
    pub fn tips(&self) -> Vec<OwnedEventId> {
        self.head.extremities.iter().map(|extremity| extremity.id.clone()).collect()
    }

    /// Our `pdu` with `parent` as its only parent, if there is one. That must have left the state as it is.
    pub fn sign_after(&self, pdu: Pdu, parent: Option<&Pdu>) -> Result<Pdu> {
        let Some(parent) = parent else { return Ok(pdu) };
        let mut object = pdu.object()?;
        object.retain(|name, _| !matches!(name.as_str(), "event_id" | "hashes" | "signatures"));
        let cited = to_canonical_value([Citation::of(parent, &self.rules)?]).map_err(Error::invariant)?;
        object.insert("prev_events".into(), cited);
        object.insert("depth".into(), Int::try_from(parent.depth + 1).unwrap_or(Int::MAX).into());
        self.env.signer.sign_new_event(object, &self.rules)
    }

    /// Takes in and federates an event that we signed earlier, and that others may have already.
    pub fn publish(&mut self, id: OwnedEventId, json: String, sending: Option<&Sending>) -> Result<OwnedEventId> {
        let pdu = Pdu::from_json(id, RawValue::from_string(json).map_err(Error::invariant)?, &self.rules)?;
        let send = self.plan_sending(&pdu)?;
        let receipt = self.receive(&pdu)?;
        let Some(event) = self.place_of(&pdu.id)?.and(self.data().number(&pdu.id)?) else {
            let rule = if let Receipt::SoftFailed(rule) | Receipt::Rejected(rule) = &receipt {
                rule
            } else {
                "it is too late"
            };
            return Err(Error::forbidden(format!("The room's rules forbid this event: {rule}.")));
        };
        send(self, event)?;
        self.note_sent(&pdu.sender, sending, event);
        Ok(pdu.id)
    }
}

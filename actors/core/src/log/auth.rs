//! The authorization rules, applied to an event's own auth events or to a state.

use std::{collections::BTreeSet, sync::Arc};

use ruma::OwnedEventId;
use weft_event::{
    CREATE, Pdu,
    rules::{self, Ruling},
};
use weft_store::Result;

use super::{
    record::{event::EventNo, state::StateId, tables::CREATE_EVENT},
    turn::Room,
};

fn borrowed(events: &[Arc<Pdu>]) -> Vec<&Pdu> {
    events.iter().map(Arc::as_ref).collect()
}

impl Room<'_> {
    /// The numbers of the auth events of `pdu`, or the IDs of those that the room lacks.
    pub(crate) fn cited(&self, pdu: &Pdu) -> Result<Result<Vec<EventNo>, Vec<OwnedEventId>>> {
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for id in &pdu.auth_events {
            match self.data().number(id)? {
                Some(event) => found.push(event),
                None => missing.push(id.clone()),
            }
        }
        Ok(if missing.is_empty() { Ok(found) } else { Err(missing) })
    }

    pub(crate) fn check_against_cited(&mut self, pdu: &Pdu, cited: &[EventNo]) -> Result<Ruling> {
        let first = self.head.next == CREATE_EVENT;
        if first != (pdu.kind == CREATE) {
            return Ok(Err("a room has one create event, which comes first".to_owned()));
        }
        let mut events = cited.iter().map(|event| self.pdu(*event)).collect::<Result<Vec<_>>>()?;
        let ruling = rules::check_citations(pdu, &borrowed(&events), &self.rules.authorization);
        if !first && self.rules.authorization.room_create_event_id_as_room_id {
            events.push(self.pdu(CREATE_EVENT)?);
        }
        Ok(ruling.and_then(|()| self.check_against(pdu, &events)))
    }

    pub(crate) fn check_against_state(&mut self, pdu: &Pdu, state: StateId) -> Result<Ruling> {
        self.check_again(pdu, state, None)
    }

    /// As [`Self::check_against_state`]. A state that has just the auth events that `pdu` has `passed` allows it too.
    pub(crate) fn check_again(&mut self, pdu: &Pdu, state: StateId, passed: Option<&[EventNo]>) -> Result<Ruling> {
        let rules = &self.rules.authorization;
        let slots = match rules::slots_of(pdu, rules) {
            Ok(slots) => slots,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut read = BTreeSet::new();
        for (kind, key) in slots.into_iter().chain([(CREATE.to_owned(), String::new())]) {
            read.extend(self.data().lookup(state, &kind, &key)?.map(|entry| entry.event));
        }
        let implied = rules.room_create_event_id_as_room_id.then_some(CREATE_EVENT);
        if passed.is_some_and(|cited| read == cited.iter().copied().chain(implied).collect()) {
            return Ok(Ok(()));
        }
        let events = read.into_iter().map(|event| self.pdu(event)).collect::<Result<Vec<_>>>()?;
        Ok(self.check_against(pdu, &events))
    }

    fn check_against(&self, pdu: &Pdu, state: &[Arc<Pdu>]) -> Ruling {
        rules::check(pdu, &borrowed(state), &self.rules.authorization)
    }
}

//! The authorization rules, applied to an event's own auth events or to a state.

use std::{collections::BTreeSet, sync::Arc};

use ruma::{EventId, OwnedEventId, events::StateEventType};
use ruma_state_res::{auth_types_for_event, check_state_dependent_auth_rules, check_state_independent_auth_rules};

use super::{CREATE, EventNo, Pdu, Room, state::StateId, tables::CREATE_EVENT};
use crate::Result;

/// Whether the rules allow an event, and if not, which rule forbids it.
pub(super) type Ruling = std::result::Result<(), String>;

impl Room<'_> {
    /// The numbers of the auth events of `pdu`, or the IDs of those that the room lacks.
    pub(super) fn cited(&self, pdu: &Pdu) -> Result<Result<Vec<EventNo>, Vec<OwnedEventId>>> {
        let (mut found, mut missing) = (Vec::new(), Vec::new());
        for id in &pdu.auth_events {
            match self.data().number(id)? {
                Some(event) => found.push(event),
                None => missing.push(id.clone()),
            }
        }
        Ok(if missing.is_empty() { Ok(found) } else { Err(missing) })
    }

    pub(super) fn check_against_cited(&mut self, pdu: &Pdu, cited: &[EventNo]) -> Result<Ruling> {
        let first = self.head.next == CREATE_EVENT;
        if first != (pdu.kind == CREATE) {
            return Ok(Err("a room has one create event, which comes first".to_owned()));
        }
        if pdu.has_long_key() {
            return Ok(Err("its type or state key is longer than 255 bytes".to_owned()));
        }
        let mut events = cited.iter().map(|event| self.pdu(*event)).collect::<Result<Vec<_>>>()?;
        if !first && self.rules.authorization.room_create_event_id_as_room_id {
            events.push(self.pdu(CREATE_EVENT)?);
        }
        let by_id = |id: &EventId| events.iter().find(|event| event.id == id).cloned();
        Ok(check_state_independent_auth_rules(&self.rules.authorization, pdu, by_id)
            .and_then(|()| self.check_against(pdu, &events)))
    }

    pub(super) fn check_against_state(&mut self, pdu: &Pdu, state: StateId) -> Result<Ruling> {
        self.check_again(pdu, state, None)
    }

    /// As [`Self::check_against_state`]. A state that has just the auth events that `pdu` has `passed` allows it too.
    pub(super) fn check_again(&mut self, pdu: &Pdu, state: StateId, passed: Option<&[EventNo]>) -> Result<Ruling> {
        let rules = &self.rules.authorization;
        let slots =
            auth_types_for_event(&pdu.kind.as_str().into(), &pdu.sender, pdu.state_key.as_deref(), &pdu.content, rules);
        let slots = match slots {
            Ok(slots) => slots,
            Err(reason) => return Ok(Err(reason)),
        };
        let mut read = BTreeSet::new();
        for (kind, key) in slots.into_iter().chain([(StateEventType::RoomCreate, String::new())]) {
            read.extend(self.data().lookup(state, &kind.to_string(), &key)?.map(|entry| entry.event));
        }
        let implied = rules.room_create_event_id_as_room_id.then_some(CREATE_EVENT);
        if passed.is_some_and(|cited| read == cited.iter().copied().chain(implied).collect()) {
            return Ok(Ok(()));
        }
        let events = read.into_iter().map(|event| self.pdu(event)).collect::<Result<Vec<_>>>()?;
        Ok(self.check_against(pdu, &events))
    }

    fn check_against(&self, pdu: &Pdu, state: &[Arc<Pdu>]) -> Ruling {
        check_state_dependent_auth_rules(&self.rules.authorization, pdu, |kind, key| {
            let kind = kind.to_string();
            state.iter().find(|event| event.kind == kind && event.state_key.as_deref() == Some(key)).cloned()
        })
    }
}

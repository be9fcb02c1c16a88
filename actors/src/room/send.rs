//! Events that local users send.

use ruma::{OwnedDeviceId, OwnedEventId, RoomId};

use super::{CREATE, Draft, POWER_LEVELS, REDACTION, Room, tables::SENT};
use crate::{Error, Hs, Result};

/// What makes a client's request the same as an earlier one.
pub struct Sending {
    pub device: OwnedDeviceId,
    /// The part of the path that is neither the room nor the transaction ID.
    pub scope: String,
    pub txn_id: String,
}

pub async fn send_event(hs: &Hs, room: &RoomId, draft: Draft, sending: Option<Sending>) -> Result<OwnedEventId> {
    hs.room(room, move |room| room.send(draft, sending)).await
}

impl Room<'_> {
    /// Sends `draft`. A repeated request, or a repeat of the current state, gives the earlier event.
    pub fn send(&mut self, mut draft: Draft, sending: Option<Sending>) -> Result<OwnedEventId> {
        let sender = draft.sender.clone();
        let key = sending.as_ref().map(|sending| ((&sender, &sending.device), (&sending.scope, &sending.txn_id)));
        if let Some(key) = key
            && let Some(event) = SENT.of(self.id).get(self.txn, key)?
        {
            return Ok(self.data().event(event)?.id);
        }
        if !self.is_resident() && self.head.joined > 0 {
            return Err(Error::forbidden("You are not in this room."));
        }
        if draft.kind == CREATE {
            return Err(Error::bad_json("A room has only one create event."));
        }
        if draft.kind == REDACTION && draft.state_key.is_none() {
            self.aim_redaction(&mut draft)?;
        }
        if draft.kind == POWER_LEVELS {
            self.check_creators_are_unranked(&draft)?;
        }
        let pdu = self.build(draft)?;
        self.check_relation(&pdu)?;
        if let Some(key) = &pdu.state_key
            && let Some(current) = self.current(&pdu.kind, key)?
            && (&current.sender, current.content.get()) == (&pdu.sender, pdu.content.get())
        {
            self.check(&pdu)?;
            return Ok(current.id.clone());
        }
        let event =
            self.admit(&pdu, sending.as_ref().map(|sending| (sending.device.clone(), sending.txn_id.clone())))?;
        if let Some(key) = key {
            SENT.of(self.id).put(self.txn, key, &event);
        }
        Ok(pdu.id)
    }

    /// The room's rules forbid this too, but it is a mistake in the content and not a lack of power.
    fn check_creators_are_unranked(&self, draft: &Draft) -> Result<()> {
        let (power, users) = (self.power()?, draft.content.get("users").and_then(|users| users.as_object()));
        let ranked = power.creators.iter().find(|id| users.is_some_and(|users| users.contains_key(id.as_str())));
        match ranked.filter(|_| self.rules.authorization.explicitly_privilege_room_creators) {
            Some(creator) if self.membership(&draft.sender)? == Some(super::Membership::Join) => {
                Err(Error::bad_json(format!("{creator} created the room, and so can't be given a power level.")))
            }
            _ => Ok(()),
        }
    }

    /// Servers trust each other's redactions of their own users' events, so the check on the user is ours to make.
    fn aim_redaction(&mut self, draft: &mut Draft) -> Result<()> {
        let in_content = draft.content.get("redacts").and_then(|target| target.as_str()?.try_into().ok());
        let id = draft.redacts.take().or(in_content).ok_or_else(|| Error::bad_json("A redaction needs a target."))?;
        if let Some((_, target)) = self.data().find(&id)? {
            if target.kind == CREATE {
                return Err(Error::forbidden("The create event can't be redacted."));
            }
            if target.sender != draft.sender && !self.power()?.allows(&draft.sender, "redact") {
                return Err(Error::forbidden("You may not redact other people's events."));
            }
        }
        draft.redacts = Some(id);
        Ok(())
    }
}
